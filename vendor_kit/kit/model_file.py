"""A vendor's LightGBM model file, restated as the plain sum of trees that a kit holds."""

import bz2
import gzip
import hashlib
import json
import lzma
import re
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from vendor_kit.common.errors import InsituError
from vendor_kit.model.trees import END_OF_TREES, Booster, fields
from vendor_kit.tables.sheet import require_regular, shown

_MEBIBYTE, _MOST_MEBIBYTES = 1 << 20, 2048
_MOST_CATEGORY_WORDS = 1 << 24
_UNPACKERS: dict[bytes, Callable[..., Any]] = {
    b"\xfd7zXZ": lzma.open,
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
}
# Pickles, then the zlib, LZ4 and LZMA streams that joblib may wrap them in.
_PICKLE = re.compile(rb'\x80[\x02-\x05]|\(?[a-z]*c[\w.]+\n\w+\n|x[\x01^\x9c\xda]|\x04"M\x18|]\0\0')
_EXPORT = (
    "Where you trust the file, load it and call .booster_.save_model('model.txt') on the"
    " classifier, or .save_model() on a Booster."
)
_USE_CODES = (
    "Replace each category column by its .cat.codes, in the table and for training, name those"
    " columns in categorical_feature, and train again."
)

Categories = dict[int, list[int]]  # for a column, the value that each of its codes stands for


@dataclass(frozen=True)
class ModelFile:
    """`booster` takes a table's values and gives log-odds. `text` is as LightGBM saved it."""

    booster: Booster
    text: str
    categories: Categories
    sha256: str  # of the file, once unpacked


def read_model(path: Path) -> ModelFile:
    """Read a text model, which may be compressed. Nothing in the file is ever run."""
    content = _unpacked(path)
    text = _text(path, content)
    body, finished, tail = text.partition(END_OF_TREES)
    head, *trees = body.split("\nTree=")
    if not finished or not trees:
        Booster.parse(text)  # says what is wrong
    header = fields(head)
    scale = _steepness(header) / (len(trees) if "average_output" in header else 1)
    head = re.sub(r"(?m)^objective=.*", "objective=binary sigmoid:1", head)
    head = re.sub(r"(?m)^average_output\n", "", head)
    booster = Booster.parse("\nTree=".join([head, *trees]) + finished)
    categories = _categories(header, tail, booster)
    if scale != 1 or categories:
        trees = [_restated(tree, scale, categories) for tree in trees]
        booster = Booster.parse("\nTree=".join([head, *trees]) + finished)
    return ModelFile(booster, text, categories, hashlib.sha256(content).hexdigest())


def _unpacked(path: Path) -> bytes:
    require_regular(path)
    with path.open("rb") as stream:
        start = stream.read(8)
    opener = next((way for magic, way in _UNPACKERS.items() if start.startswith(magic)), open)
    try:
        with opener(path, "rb") as stream:
            blocks = list(islice(iter(partial(stream.read, _MEBIBYTE), b""), _MOST_MEBIBYTES + 1))
    except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
        raise InsituError(f"{path} cannot be unpacked: {error}.", "Copy it again.") from error
    if len(blocks) > _MOST_MEBIBYTES:
        raise InsituError(f"{path} holds over 2 GiB.", "Give a LightGBM text model.")
    return b"".join(blocks)


def _text(path: Path, content: bytes) -> str:
    if _PICKLE.match(content):
        raise InsituError(
            f"{path} is a pickle or joblib file. insitu never loads one: it can run code, and"
            " may hold steps besides the model, such as a scaler.",
            f"{_EXPORT} If steps come before the model, train it again on the unchanged columns.",
        )
    text = content.decode("utf-8-sig", "replace").replace("\r\n", "\n")
    if not text.startswith("tree\n"):
        kind = "JSON" if text[:1] == "{" else "another kind of file" if text else "empty"
        raise InsituError(
            f"{path} is not a usable LightGBM text model: it is {kind}.",
            "Give the file that LightGBM's save_model() writes: plain, .xz, .gz or .bz2.",
        )
    # Byte offsets, which changed line ends make wrong, and LightGBM can do without.
    return re.sub(r"(?m)^tree_sizes=.*\n", "", text, count=1)


def _steepness(header: dict[str, str]) -> float:
    """What LightGBM multiplies the trees' output by, on its way to a probability."""
    objective = header.get("objective", "custom")
    if objective == "custom":
        raise InsituError(
            "The model has a custom objective, so its file does not say how its output becomes"
            " a probability.",
            "If its output is log-odds, as with focal loss, put the line"
            " `objective=binary sigmoid:1` in the file, above `feature_names`.",
        )
    if found := re.fullmatch(r"cross_entropy|binary sigmoid:(\d+(?:\.\d+)?(?:e-?\d+)?)", objective):
        return float(found[1] or 1)
    raise InsituError(
        f"The model's objective is {shown(objective)}, and a kit takes only binary classifiers.",
        "Train it with objective=binary, and label 1 for malware.",
    )


def _categories(header: dict[str, str], tail: str, booster: Booster) -> Categories:
    """LightGBM trains on a pandas category's codes, and lists the values after the trees."""
    listed = re.search(r"(?m)^pandas_categorical:(.*)", tail)
    if not listed and "end of parameters" not in tail and booster.nodes.category_words.any():
        raise InsituError(
            "The model is cut short after its trees, where it would list its categories.",
            "Copy the whole file.",
        )
    try:
        lists = [list(values) for values in (listed and json.loads(listed[1])) or []]
    except (ValueError, TypeError, RecursionError) as error:
        raise InsituError(
            "The model's last line, pandas_categorical, is damaged.", "Copy the whole file."
        ) from error
    if all(values == list(range(len(values))) for values in lists):
        return {}
    stated = re.search(r"(?m)^\[categorical_feature: ([\d,]*)\]", tail)
    columns = sorted(map(int, re.findall(r"\d+", stated[1]))) if stated else []
    if not _hold_codes(columns, lists, header.get("feature_infos", "").split()):
        raise InsituError(
            f"The model was trained on {len(lists)} pandas category columns, and its file does"
            " not say which they are: some are ordered, or categorical_feature named others.",
            _USE_CODES,
        )
    splits = int(np.count_nonzero(booster.nodes.category_words))
    highest = 32 * _MOST_CATEGORY_WORDS // max(splits, 32)
    for column, values in zip(columns, lists, strict=True):
        for value in values:
            if not (isinstance(value, int | float) and 0 <= value <= highest and value % 1 == 0):
                raise InsituError(
                    f"The model's column {shown(booster.names[column])} is a pandas category"
                    f" with the value {shown(value)}. A kit's categories are whole numbers,"
                    f" here from 0 to {highest:,}.",
                    _USE_CODES,
                )
    return {column: list(map(int, values)) for column, values in zip(columns, lists, strict=True)}


def _hold_codes(columns: list[int], lists: list[list[Any]], infos: list[str]) -> bool:
    """Whether each column's values in training, which `infos` lists, can be its list's codes."""
    return len(columns) == len(lists) and all(
        column < len(infos)
        and all(int(code) < len(values) for code in re.findall(r"(?<![-\d])\d+", infos[column]))
        for column, values in zip(columns, lists, strict=True)
    )


def _restated(tree: str, scale: float, categories: Categories) -> str:
    """One tree's text, with its outputs scaled, and values in place of codes."""
    old = fields(tree)
    new = {
        key: [float(value) * scale for value in old[key].split()]
        for key in ("leaf_value", "internal_value")
        if key in old
    } | (_category_sets(old, categories) if "cat_threshold" in old else {})
    for key, values in new.items():
        tree = re.sub(rf"(?m)^{key}=.*", f"{key}={' '.join(map(repr, values))}", tree)
    return tree


def _category_sets(tree: dict[str, str], categories: Categories) -> dict[str, list[Any]]:
    bounds = np.array(tree["cat_boundaries"].split(), int)
    sets = np.split(np.array(tree["cat_threshold"].split(), "<u4"), bounds[1:-1])
    splits = (tree[key].split() for key in ("split_feature", "decision_type", "threshold"))
    for column, kind, which in zip(*splits, strict=True):
        if int(kind) & 1 and (values := categories.get(int(column))):
            goes_left = np.unpackbits(sets[int(which)].view(np.uint8), bitorder="little")
            left = [value for value, chosen in zip(values, goes_left, strict=False) if chosen]
            bits = np.zeros(32 * (max(left, default=0) // 32 + 1), bool)
            bits[left] = True
            sets[int(which)] = np.packbits(bits, bitorder="little").view("<u4")
    return {
        "cat_boundaries": np.cumsum([0, *map(len, sets)]).tolist(),
        "cat_threshold": np.concatenate(sets).tolist(),
    }
