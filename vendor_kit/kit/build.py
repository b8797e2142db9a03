"""From tables, a model or both to a signed kit."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from vendor_kit.common.arrays import Vectors
from vendor_kit.common.files import scratch_folder
from vendor_kit.common.progress import Progress, silent
from vendor_kit.common.side_jobs import SideJobs
from vendor_kit.features.columns import COLUMNS, EXTRACTOR_VERSION
from vendor_kit.features.synthetic import synthetic_pe
from vendor_kit.kit import kit_file, plan
from vendor_kit.kit.keys import VendorKey, fingerprint
from vendor_kit.kit.manifest import Findings, Manifest
from vendor_kit.kit.measure import measure_kit
from vendor_kit.kit.probes import Probes
from vendor_kit.kit.row_streams import write_evasions, write_groups, write_rows
from vendor_kit.kit.split import PARTS, Split, split_rows
from vendor_kit.kit.tune import tune_kit
from vendor_kit.model.forests import Forest, Model
from vendor_kit.model.rows import Rows
from vendor_kit.model.similarity import group_rows
from vendor_kit.model.threshold import at_rate
from vendor_kit.model.trees import Booster
from vendor_kit.tables.read import select_columns
from vendor_kit.tables.table import Table
from vendor_kit.training.distributed import train_on_cluster
from vendor_kit.training.kit_data import KitData
from vendor_kit.training.plain import reseeded, train_plain
from vendor_kit.training.settings import Recipe

_PROBE_STYLES = ("ordinary", "suspicious", "in-house")
_PROBE_ROWS = 8


@dataclass(frozen=True)
class BuildRequest:
    """What the vendor asked for."""

    key: VendorKey
    output: Path
    fpr: float = 0.01
    wrapped: Booster | None = None
    threshold: float | None = None
    ship: int | None = None  # training rows that go into the kit; all if None
    version: int | None = None  # the time of the build if None
    settings: plan.BuildSettings = field(default_factory=plan.BuildSettings)
    threads: int = 1
    scheduler: str | None = None  # of the Dask cluster that trains the base
    rebalance: Callable[[Recipe, Split, Rows, NDArray[np.datetime64]], Split] | None = None


def build_kit(
    order: BuildRequest, tables: Iterable[Table], progress: Progress = silent
) -> Manifest:
    """Split the rows, train and tune, measure, and write the signed kit."""
    # Beside the output, since the system's temporary folder may be memory.
    with scratch_folder(order.output.parent, ".building-") as folder:
        kit_data, findings = _prepare(order, iter(tables), folder, progress)
        rows = kit_data.reference.vectors()[:_PROBE_ROWS]
        return _sign(order, kit_data.recipe, kit_data.base, findings, rows, folder)


def wrap_model(order: BuildRequest, booster: Booster, threshold: float) -> Manifest:
    """A kit without rows."""
    columns = plan.wrapped_columns(booster, None)
    recipe = plan.make_recipe(columns, None, order.fpr, order.settings, on_top_of_base=True)
    base = Model(columns, (Forest((booster,)),), threshold)
    rows = np.random.default_rng(0).random((_PROBE_ROWS, len(columns)), np.float32).round()
    with scratch_folder(order.output.parent, ".building-") as folder:
        return _sign(order, recipe, base, None, rows, folder)


def _spool(
    tables: Iterable[Table], columns: tuple[str, ...], path: Path, progress: Progress
) -> tuple[Rows, NDArray[np.datetime64]]:
    dates = []

    def parts() -> Iterator[Rows]:
        done = 0
        for table in tables:
            dates.append(table.seen)
            progress("Reading rows", done := done + len(table), None)
            yield Rows.of(select_columns(table, columns), table.labels)

    return write_rows(path, len(columns), parts()), np.concatenate(dates)


def _prepare(
    order: BuildRequest, tables: Iterator[Table], folder: Path, progress: Progress
) -> tuple[KitData, Findings]:
    first = next(tables)
    columns = plan.wrapped_columns(order.wrapped, first.columns) if order.wrapped else first.columns
    width = len(columns)
    read = _spool(itertools.chain([first], tables), columns, folder / "all", progress)
    progress("Splitting", 0, None)
    split = split_rows(*read)
    if order.rebalance:
        progress("Searching for the class ratio", 0, None)
        recipe = plan.make_recipe(columns, split.training, order.fpr, order.settings)
        split = order.rebalance(recipe, split, *read)
    shipped = split.training
    if order.ship is not None:
        shipped = shipped.only(np.random.default_rng(0).permutation(len(shipped))[: order.ship])
    sets = shipped, split.reserve, split.calibration, split.holdout
    with ThreadPoolExecutor(order.threads) as pool:
        training, reserve, calibration, holdout = pool.map(
            lambda name, rows: write_rows(folder / name, width, [rows]), PARTS, sets
        )
    on_top = order.wrapped is not None or len(shipped) < len(split.training)
    recipe = plan.make_recipe(columns, training, order.fpr, order.settings, on_top_of_base=on_top)
    base = _base(order, recipe, split.training if on_top else training, calibration, progress)
    kit_data = KitData(recipe, base, training, reserve, calibration, holdout).for_training()
    if order.threshold is not None:
        # Sites are compared with the base, so they must aim at the rate that it really has.
        benign = base.verdicts(kit_data.base_calibration_margins[calibration.labels == 0])
        kit_data = kit_data.with_recipe(
            target_fpr=np.clip(benign.sum(), 1, len(benign) - 1).item() / len(benign)
        )
    # The control is one long fit, and so fills the cores that the search would leave idle.
    beside = order.threads // 2
    threads = order.threads - beside
    with SideJobs(2 if beside else 1) as side_jobs:
        seed_only = side_jobs.start(
            lambda: reseeded(kit_data, 1, beside or 1, side_jobs.until_closed)
        )
        progress("Finding near-duplicates", 0, None)
        learnt = split.training if on_top else kit_data.training
        groups = group_rows(holdout, learnt, kit_data.space, threads)
        write_groups(folder / kit_file.GROUPS, groups)
        tuned = tune_kit(
            replace(kit_data, known_groups=groups),
            order.settings,
            all_training=split.training if on_top else None,
            fixed_cut=order.threshold is not None,
            threads=threads,
            progress=progress,
        )
        tuned.require_passable()
        findings, evasions = measure_kit(
            tuned, seed_only, split.cleaning, order.settings.attacked, order.threads, progress
        )
    write_evasions(folder / kit_file.EVASIONS, width, evasions)
    return tuned.kit_data, findings


def _base(
    order: BuildRequest, recipe: Recipe, training: Rows, calibration: Rows, progress: Progress
) -> Model:
    if order.wrapped:
        base = Model(recipe.columns, (Forest((order.wrapped,)),))
    elif order.scheduler:
        base = train_on_cluster(order.scheduler, recipe, training, progress)
    else:
        return train_plain(recipe, training, calibration, 0, order.threads, progress)
    if order.threshold is not None:
        return replace(base, threshold=order.threshold)
    return at_rate(base, calibration, order.fpr)


def _probe_files() -> dict[bytes, Vectors]:
    from vendor_kit.features.extract import extract

    files = (synthetic_pe(style, 0) for style in _PROBE_STYLES)
    return {content: np.asarray(extract(content).vector, np.float32) for content in files}


def _sign(
    order: BuildRequest,
    recipe: Recipe,
    base: Model,
    findings: Findings | None,
    probe_rows: Vectors,
    folder: Path,
) -> Manifest:
    scans_files = plan.scans_files(recipe.columns)
    files = _probe_files() if scans_files else {}
    if files:
        positions = [COLUMNS.index(name) for name in recipe.columns]
        probe_rows = np.vstack([probe_rows, *(vector[positions] for vector in files.values())])
    (folder / kit_file.BASE).write_bytes(base.to_bytes())
    (folder / kit_file.PROBES).write_text(Probes.of(base, probe_rows, files).model_dump_json())
    names = [
        kit_file.BASE,
        kit_file.PROBES,
    ]
    if findings:
        names += [*PARTS, kit_file.EVASIONS, kit_file.GROUPS]
    now = datetime.now(UTC)
    manifest = Manifest(
        lineage=order.settings.lineage or fingerprint(order.key.founder),
        version=order.version or int(now.strftime("%Y%m%d%H%M%S")),
        created=now.replace(microsecond=0),
        extractor_version=EXTRACTOR_VERSION if scans_files else None,
        report_key=order.key.report_key.hex(),
        threshold=base.threshold,
        recipe=recipe,
        findings=findings,
        members=tuple(kit_file.describe_member(folder / name) for name in names),
    )
    kit_file.write_kit(order.output, manifest, folder, order.key)
    return manifest
