"""The demo's vendor: synthetic files, keys, tables and a kit."""

import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from vendor_kit import extract_table
from vendor_kit.common.cores import usable_cores
from vendor_kit.common.progress import Progress
from vendor_kit.features.synthetic import synthetic_pe
from vendor_kit.gate.checks import Tolerances
from vendor_kit.kit.build import BuildRequest, build_kit
from vendor_kit.kit.keys import generate_keys
from vendor_kit.kit.manifest import Manifest
from vendor_kit.kit.plan import BuildSettings
from vendor_kit.tables.read import read_batches
from vendor_kit.training.settings import Hardening, Learner

FILES_PER_CLASS = 1500
KIT = "demo.kit"
_LABELS: dict[str, Literal["benign", "malicious"]] = {
    "ordinary": "benign",
    "suspicious": "malicious",
}
_SETTINGS = BuildSettings(
    lineage="synthetic-demo",
    learner=Learner(trees=60, leaves=15, rate=0.2, column_share=0.3, bins=31),
    hardening=Hardening(evasions=300, base_weight=0.02, certified_share=0.15),
    # A holdout of 450 files a class cannot test the default margins.
    margins=Tolerances(missed=0.12, false_positives=0.05),
    attacked=100,
)


def write_files(folder: Path, style: str, seeds: Iterable[int]) -> Path:
    """Fill a new folder with a synthetic file for each seed."""
    folder.mkdir(parents=True)
    for seed in seeds:
        (folder / f"{style}-{seed}.exe").write_bytes(synthetic_pe(style, seed))
    return folder


def ship_kit(folder: Path, progress: Progress) -> Manifest:
    """Leave in `folder` what keygen, extract and build write."""
    key = generate_keys(folder)
    cores = min(usable_cores(), 4)
    tables = []
    for style, label in _LABELS.items():
        files = write_files(folder / style, style, range(FILES_PER_CLASS))
        tables.append(folder / f"{label}.parquet")
        extract_table(files, tables[-1], label=label, jobs=cores, progress=progress)
        shutil.rmtree(files)
    order = BuildRequest(key, folder / KIT, fpr=0.02, version=1, settings=_SETTINGS, threads=cores)
    return build_kit(order, read_batches(tables), progress)
