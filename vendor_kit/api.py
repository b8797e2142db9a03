"""The vendor's work, for Python programs and for the commands.

Each function imports what it needs, so that `import vendor_kit` and `--help` stay quick.
"""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from vendor_kit.common.cores import usable_cores
from vendor_kit.common.errors import InsituError
from vendor_kit.common.paths import StrPath, listed
from vendor_kit.common.progress import Progress, silent

if TYPE_CHECKING:
    from vendor_kit.common.arrays import Vectors
    from vendor_kit.evaluation.slots import Dates
    from vendor_kit.kit.kit_file import Kit
    from vendor_kit.kit.manifest import Manifest
    from vendor_kit.kit.split import Split
    from vendor_kit.model.rows import Rows
    from vendor_kit.tables.extraction import ExtractedTable
    from vendor_kit.training.settings import Recipe


def extract(data: bytes, *, allow_cut: bool = False) -> Vectors:
    """The 2,568 float32 values of one PE file, in the EMBER version 3 format.

    A worker process parses it, under limits on time and memory. A file that cannot be parsed is
    an error, and so is one that is cut short, unless `allow_cut` is set.
    """
    from vendor_kit.features.pool import shared_pool

    if not isinstance(data, bytes | bytearray | memoryview):
        raise TypeError(f"extract takes the file's bytes, not a {type(data).__name__}")
    found = shared_pool(os.getpid()).extract(bytes(data))
    if found.vector is None:
        remedy = "Try again." if found.is_retry else "Give a whole Windows program (a PE file)."
        raise InsituError(f"{found.error}.", remedy)
    if found.cut and not allow_cut:
        raise InsituError("The file is cut short.", "Give all of it, or set allow_cut=True.")
    return found.vector


def extract_table(
    paths: StrPath | Iterable[StrPath],
    output: StrPath,
    *,
    label: Literal["benign", "malicious"] | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: Progress = silent,
) -> ExtractedTable:
    """Write a Parquet or CSV table of features, from PE files, folders or EMBER2024 records."""
    from vendor_kit.common.cluster import cluster_client
    from vendor_kit.features.bulk import extract_locally, extract_on_cluster
    from vendor_kit.features.pool import Limits
    from vendor_kit.tables.extraction import Extractor, write_features
    from vendor_kit.tables.table import UNLABELLED
    from vendor_kit.tables.words import label_number

    number = label_number(label) if label else UNLABELLED
    with ExitStack() as stack:
        extractor: Extractor = partial(
            extract_locally, jobs=jobs or usable_cores(), limits=Limits()
        )
        if scheduler:
            client = stack.enter_context(cluster_client(scheduler))
            extractor = partial(extract_on_cluster, client=client, limits=Limits())
        return write_features(_paths(paths), Path(output), extractor, number, progress)


def keygen(directory: StrPath, *, succeeds: StrPath | None = None) -> str:
    """Write vendor.key, vendor.pub and report.key, and return the public key's fingerprint.

    `succeeds` is an earlier vendor.key, which then endorses the new one.
    """
    from vendor_kit.kit.keys import fingerprint, generate_keys, read_vendor_key

    earlier = read_vendor_key(Path(succeeds)) if succeeds else None
    return fingerprint(generate_keys(Path(directory), earlier).public)


def build(
    tables: StrPath | Iterable[StrPath],
    key: StrPath,
    output: StrPath,
    *,
    fpr: float = 0.01,
    model: StrPath | None = None,
    threshold: float | None = None,
    ship: int | None = None,
    version: int | None = None,
    config: StrPath | None = None,
    search_ratio: bool = False,
    scheduler: str | None = None,
    note: Callable[[str], None] = warnings.warn,
    progress: Progress = silent,
) -> Manifest:
    """Split the rows, train and measure the base, and write a kit that `key` signs.

    The options are those of `insitu-vendor build`. `note` is told what was left out or changed.
    """
    from vendor_kit.common.configuration import read_settings
    from vendor_kit.kit.build import BuildRequest, build_kit, wrap_model
    from vendor_kit.kit.keys import read_vendor_key
    from vendor_kit.kit.model_file import read_model
    from vendor_kit.kit.outputs import check_kit_output
    from vendor_kit.kit.plan import BuildSettings
    from vendor_kit.kit.wrap import check_model, checked_rows
    from vendor_kit.tables.read import read_batches, shared_columns

    for name, share in (("fpr", fpr), ("threshold", threshold)):
        if share is not None and not 0 < share < 1:
            raise InsituError(f"{name} is {share}.", "Give a number between 0 and 1, such as 0.01.")
    if threshold is not None and model is None:
        raise InsituError("--threshold belongs to --model.", "Use --fpr for a model trained here.")
    if model and (search_ratio or scheduler):
        raise InsituError(
            "--search-ratio and --scheduler are for a base trained here.", "Drop them, or --model."
        )
    sources = _paths(tables)
    check_kit_output(Path(output), [Path(key), Path(model or key), *sources])
    given = read_model(Path(model)) if model else None
    order = BuildRequest(
        key=read_vendor_key(Path(key)),
        output=Path(output),
        fpr=fpr,
        wrapped=given.booster if given else None,
        threshold=threshold,
        ship=ship,
        version=version,
        settings=read_settings(Path(config), BuildSettings) if config else BuildSettings(),
        threads=usable_cores(),
        scheduler=scheduler,
        rebalance=partial(_rebalance, note) if search_ratio else None,
    )
    if sources and given:
        return build_kit(order, checked_rows(given, sources, note), progress)
    if sources:
        columns = shared_columns(sources, note).only
        return build_kit(order, read_batches(sources, columns=columns), progress)
    if not given or threshold is None:
        raise InsituError(
            "There are no rows to build from.", "Give a TABLE, or both --model and --threshold."
        )
    check_model(given)
    return wrap_model(order, given.booster, threshold)


def open_kit(path: StrPath, trust: StrPath | None) -> AbstractContextManager[Kit]:
    """Verify a kit, and open it for a `with` block.

    `trust` is the vendor's public key. With None, this shows only that the kit is whole.
    """
    from vendor_kit.kit import keys, kit_file

    trusted = None if trust is None else keys.read_public_key(Path(trust))
    return kit_file.open_kit(Path(path), trusted)


def _rebalance(
    note: Callable[[str], None], recipe: Recipe, split: Split, rows: Rows, seen: Dates
) -> Split:
    from vendor_kit.evaluation.ratio import rebalance

    thinned, found = rebalance(recipe, split, rows, seen)
    note(f"Training on {found.best:.0%} malware; the months searched hold {found.natural:.0%}.")
    return thinned


def _paths(given: StrPath | Iterable[StrPath]) -> list[Path]:
    return [Path(path) for path in listed(given)]
