"""What it takes, beside its rows, to train a model again."""

from importlib.metadata import version
from typing import Literal

from vendor_kit.common.records import Record
from vendor_kit.training.blend_names import Blend


class Provenance(Record):
    """What `replay` needs to know of a model, beside its kit and its rows."""

    format: Literal[1, 2] = 2
    epoch: int
    blend: Blend
    threads: int
    earlier: tuple[int, ...]  # the active model, unless that was the base
    libraries: dict[str, str]


def library_versions() -> dict[str, str]:
    """Of the libraries that can change a model's digest."""
    return {name: version(name) for name in ("insitu", "lightgbm", "numba", "numpy", "scipy")}
