"""How often the gate passes honest retrains, and refuses planted bad candidates."""

import subprocess
from collections import Counter

import numpy as np

from tests import support
from tests.bad_candidates import blocked_by, examined, missing_more, overruled
from tests.benchmarks.kits import in_parallel, opened_kit, percent
from tests.traffic import local_rows, local_traffic
from vendor_kit import extract
from vendor_kit.evaluation.simulation.traffic import Traffic
from vendor_kit.features.columns import COLUMNS
from vendor_kit.training.retrain import SiteState, first_day_model, retrain

# Programs built with MinGW, .NET assemblies, and installers' stubs and plug-ins.
DEBIAN = (
    *("gcc-mingw-w64-i686-win32-runtime", "gcc-mingw-w64-x86-64-win32-runtime", "gpgv-win32"),
    *("gdb-mingw-w64-target", "libgcrypt-mingw-w64-dev", "libgpg-error-mingw-w64-dev"),
    *("mono-devel", "nsis-common", "win32-loader"),
)
PER_PACKAGE = 100
TRIES = 5


def debian_programs(columns):
    folder = support.CACHE / "debian"
    with support.locked(folder):
        if not (folder / "vectors.npy").exists():
            subprocess.run(
                ["apt-get", "download", *DEBIAN], cwd=support.emptied(folder), check=True
            )
            vectors = []
            for package in sorted(folder.glob("*.deb")):
                subprocess.run(
                    ["dpkg", "-x", package, unpacked := folder / package.stem], check=True
                )
                files = (p.read_bytes() for p in sorted(unpacked.rglob("*")) if p.is_file())
                programs = [data for data in files if data[:2] == b"MZ"]
                vectors += map(extract, programs[:: 1 + len(programs) // PER_PACKAGE])
            np.save(folder / "vectors.npy", np.array(vectors, np.float32))
    return np.load(folder / "vectors.npy")[:, [COLUMNS.index(name) for name in columns]]


def mixed_traffic(name, kit_data, small):
    vectors, labels = local_traffic(name, kit_data.recipe.columns, small)
    if name == "pe" and not small:
        vectors = np.concatenate([vectors, debian_programs(kit_data.recipe.columns)])
        labels = np.zeros(len(vectors), np.int8)
    return Traffic.of(kit_data, vectors, labels)


def honest(kit_data, traffic, count, seeds):
    """Each site makes `count` corrections in its half of the traffic. The rest stays unseen."""
    benign = traffic.rows.labels == 0

    def site(seed):
        rng = np.random.default_rng(seed)
        draw = traffic.draw(rng)
        state = SiteState(
            rng.bytes(32), traffic.corrections(draw, count), traffic.recent(draw, count, rng)
        )
        done, unseen = retrain(kit_data, state), draw.unseen & benign
        flags, before = traffic.flags(done.candidate.model, unseen), traffic.base_flags & unseen
        shares = flags[before].mean(), flags[unseen & ~before].mean(), flags.sum() / before.sum()
        return blocked_by(done.assessment), *shares

    return in_parallel(site, seeds)


def summed_up(sites):
    blocks, left, new, ratio = zip(*sites, strict=True)
    return {
        "passed": f"{blocks.count([])} of {len(blocks)}",
        "blocked by": Counter(name for names in blocks for name in names),
        "unseen false alarms left, %": percent(left),
        "unseen benign files newly flagged, %": percent(new),
        "local false positives, % of the base's": percent(ratio),
    }


def honest_figures(name, kits, sites, small):
    found, about = {}, {}
    for number, kit_name in enumerate(kits):
        with opened_kit(kit_name, small) as kit:
            traffic, margins = mixed_traffic(name, kit.kit_data, small), kit.kit_data.recipe.margins
            most, seeds = traffic.correctable, range(number * sites, (number + 1) * sites)
            counts = {"first day": 0, "half corrected": most // 2, "all corrected": most}
            if kit_name == "pe" and not small:
                counts["30 corrections"] = 30
            about[kit_name] = (
                f"{most} errors to correct; margins {margins.missed}, {margins.false_positives}"
            )
            for label, count in counts.items():
                found.setdefault(label, []).extend(honest(kit.kit_data, traffic, count, seeds))
    return about | {label: summed_up(results) for label, results in found.items()}


def planted(name, runs, small):
    """A run has five tries with fresh secrets, and counts as refused only if all of them are."""
    with opened_kit(name, small) as kit:
        kit_data, holdout = kit.kit_data, kit.kit_data.holdout
        traffic = mixed_traffic(name, kit_data, small)
        models = in_parallel(
            lambda n: first_day_model(kit_data, bytes([n])), range(1 if small else 10)
        )
        novel = holdout.where(kit_data.groups.novel & (holdout.labels == 1)).vectors()

        def attempt(fault, model, rng, number):
            draw = traffic.draw(rng)
            if fault == "worse by twice the margin":
                model = missing_more(kit_data, model, 2 * kit_data.recipe.margins.missed)
            elif fault == "ignores its corrections":
                corrections = traffic.corrections(draw, traffic.correctable)
                return examined(kit_data, model, corrections, attempt=number)
            elif fault == "flags a tenth of local traffic":
                recent = traffic.recent(draw, 0, rng)
                quiet = rng.permutation(recent.vectors[~kit_data.base.flags(recent.vectors)])
                unrelated = rng.permutation(
                    kit_data.reserve.where(kit_data.reserve.labels == 1).vectors()
                )[:1]
                model = overruled(
                    model, np.concatenate([unrelated, quiet[: len(recent) // 10]]), 50, 0
                )
                return examined(kit_data, model, local_rows(unrelated, 1), recent, attempt=number)
            else:
                model = overruled(model, rng.permutation(novel)[: len(novel) // 3], -50)
            return examined(kit_data, model, attempt=number)

        def refused(fault, seed):
            rng = np.random.default_rng(seed)
            tries = enumerate(rng.integers(len(models), size=1 if small else TRIES), 1)
            return all(blocked_by(attempt(fault, models[m], rng, n)) for n, m in tries)

        faults = (
            *("worse by twice the margin", "ignores its corrections"),
            *("flags a tenth of local traffic", "passes a third of novel malware"),
        )
        return {
            f: sum(in_parallel(lambda seed, f=f: refused(f, seed), range(runs))) for f in faults
        }


def run(small):
    if small:
        refused = planted("pe", 1, small)
        assert refused["worse by twice the margin"] == 1
        return {"pe": honest_figures("pe", ["pe"], 1, small), "refused": refused}
    figures = {}
    for name in ("pe", "android"):
        figures[name] = honest_figures(name, [name], 20, small)
        figures[f"{name}, cuts"] = honest_figures(name, [f"{name}-{n}" for n in range(4)], 5, small)
        figures[f"{name}, refused of 20"] = planted(name, 20, small)
    return figures
