"""Synthetic rows of the extractor's full width, and a site that retrains on them.

Each column group is drawn from a random real, harmless file, the continuous groups are jittered,
and the published EMBER2024 model labels the higher-scoring half as malicious.
"""

import lzma
import subprocess
import time
from functools import cache, partial
from pathlib import Path

import numpy as np
from pyarrow import parquet
from sklearn.metrics import roc_auc_score

from agent.store import models
from agent.store.site import Site
from tests import support
from tests.benchmarks.kits import build
from tests.traffic import as_table
from vendor_kit.features.columns import CATEGORICAL, COLUMNS
from vendor_kit.gate.assessment import Assessment
from vendor_kit.kit.kit_file import open_kit
from vendor_kit.kit.plan import BuildSettings
from vendor_kit.model.forests import Forest, Model
from vendor_kit.model.trees import Booster
from vendor_kit.tables.read import read_batches
from vendor_kit.tables.write import TableWriter

GROUPS = np.array([name.split(".")[0] for name in COLUMNS])
JITTERED = np.isin(GROUPS, ("general", "histogram", "byteentropy", "strings")) & ~np.isin(
    COLUMNS, CATEGORICAL
)
CORRECTIONS = 200
SMALL = BuildSettings(
    learner={"trees": 4, "column_share": 0.1, "bins": 15}, hardening={"evasions": 20}, attacked=10
)
_BATCH = 1600


@cache
def _golden():
    table = parquet.read_table(support.SHARED / "data/ember3/golden.parquet", columns=list(COLUMNS))
    return np.column_stack(table.columns).astype(np.float32)


@cache
def _labeller():
    text = lzma.decompress((support.SHARED / "data/ember3/EMBER2024_all.model.xz").read_bytes())
    model = Model(COLUMNS, (Forest((Booster.parse(text.decode()),)),))
    return model, np.median(model.margins(draw(_BATCH, np.random.default_rng(0))))


def _jittered(vectors, rng):
    shape = len(vectors), JITTERED.sum()
    vectors[:, JITTERED] *= 1 + 0.1 * rng.standard_normal(shape, np.float32).clip(-4, 4)
    return vectors


def draw(count, rng):
    vectors = np.empty((count, len(COLUMNS)), np.float32)
    for group in np.unique(GROUPS):
        first, last = np.flatnonzero(group == GROUPS)[[0, -1]]
        span = slice(first, last + 1)
        vectors[:, span] = _golden()[rng.integers(len(_golden()), size=count), span]
    return _jittered(vectors, rng)


def tables(training_rows):
    """Enough rows to leave about so many for training, once `build` has split them."""
    total = round(min(training_rows / 0.47, (training_rows + 100_000) / 0.97))
    (model, median), rng = _labeller(), np.random.default_rng(1)
    for start in range(0, total, _BATCH):
        vectors = draw(min(_BATCH, total - start), rng)
        yield as_table(COLUMNS, vectors, model.margins(vectors) > median)


def in_house(base, count):
    """One kind of false positive: the same structure around other contents, and all flagged."""
    rng = np.random.default_rng(2)
    examples = draw(200, rng)
    vectors = draw(20 * count, rng)
    vectors[:, ~JITTERED] = examples[base.margins(examples).argmax(), ~JITTERED]
    return vectors[base.flags(vectors)][:count]


def write_table(path, parts):
    with TableWriter(path) as writer:
        for table in parts:
            writer.write(table)
    return path


def local_table(path, count):
    """Labelled rows that no kit has."""
    (model, median), vectors = _labeller(), draw(count, np.random.default_rng(3))
    return write_table(path, [as_table(COLUMNS, vectors, model.margins(vectors) > median)])


def retrain_figures(folder, training_rows, settings, repeats=1):
    """Build a kit in `folder`, and retrain at a site before and after it corrects one kind of
    false positive."""
    rows = write_table(folder / "rows.parquet", tables(training_rows))
    started = time.perf_counter()
    path, home = build(folder, read_batches([rows]), settings=settings), folder / "site"
    build_seconds = time.perf_counter() - started
    rows.unlink()
    with open_kit(path, None) as kit:
        local, holdout = in_house(kit.base, 2 * CORRECTIONS), kit.kit_data.holdout
        corrected = as_table(COLUMNS, local[::2], np.zeros(len(local[::2])))
        insitu = partial(support.invoke, "insitu", "--home", home)
        insitu("init", "--kit", path, "--trust", folder / "vendor.pub")
        first_day = [timed_retrain(home)[0] for _ in range(repeats - 1)]
        insitu("label", "import", write_table(folder / "local.parquet", [corrected]))
        seconds, gigabytes = np.median([timed_retrain(home) for _ in range(repeats)], axis=0)
        with Site.open(home) as site, site.database.reading() as connection:
            latest = models.entries(connection)[-1]
            model, found = (
                models.load(site, latest),
                models.detail(connection, latest.number, "assessment"),
            )
        found = Assessment.model_validate_json(found)
        main = Model(COLUMNS, model.forests[:1])
        return {
            "training rows": len(kit.kit_data.training),
            "build seconds": round(build_seconds),
            "kit megabytes": round(path.stat().st_size / 1e6),
            "hardening": kit.manifest.recipe.hardening.model_dump(),
            "tried": {
                t.step: round(100 * t.extra_missed, 1) for t in kit.manifest.findings.affordability
            },
            "first day's seconds": [round(each, 1) for each in first_day],
            "seconds": round(seconds, 1),
            "peak gigabytes": round(gigabytes, 2),
            "AUC": round(roc_auc_score(holdout.labels, holdout.margins(model)), 5),
            "its main forest's AUC": round(roc_auc_score(holdout.labels, holdout.margins(main)), 5),
            "the base's AUC": round(roc_auc_score(holdout.labels, holdout.margins(kit.base)), 5),
            "blocked by": [f"{c.name}: {c.reason}" for c in found.gate.checks if c.blocks],
            "unseen false alarms left": f"{model.flags(local[1::2]).sum()} of {len(local[1::2])}",
            "missed": str(found.candidate.efficacy.missed),
            "missed by one plain forest": str(kit.manifest.findings.plain.missed),
            "certified": str(found.candidate.certified),
            "gets in": {e.attacker: str(e.evaded) for e in found.candidate.evasion},
        }


def timed_retrain(home):
    """The whole command, as a process. Returns its seconds and its peak resident gigabytes."""
    command = [support.BIN / "insitu", "--home", home, "retrain", "--json"]
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        peak = 0
        # The child's own high-water mark: its rusage would include ours from before the exec.
        while process.poll() is None:
            with Path(f"/proc/{process.pid}/status").open() as status:
                peak = max([peak, *(int(s.split()[1]) for s in status if s.startswith("VmHWM"))])
            time.sleep(0.05)
    assert process.returncode in (0, 1)
    return time.perf_counter() - started, peak * 1024 / 1e9
