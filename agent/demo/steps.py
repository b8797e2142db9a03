"""From keygen to approval, through the functions that the commands call."""

import itertools
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from agent.api import Site
from agent.demo import vendor
from agent.reports.model_report import ModelReport
from vendor_kit.common.errors import InsituError
from vendor_kit.common.progress import Progress
from vendor_kit.gate.statistics import Rate

# Each folder's style and size. The vendor has seen none of these files.
_SAMPLES = {
    "corrected": ("in-house", 60),
    "in-house": ("in-house", 60),
    "ordinary": ("ordinary", 60),
    "suspicious": ("suspicious", 60),
}
_UNCORRECTED = tuple(_SAMPLES)[1:]


@dataclass(frozen=True)
class DemoResult:
    """Where the demo left its site, and what its two models flagged."""

    home: Path
    model: int
    flagged_before: dict[str, Rate]  # by folder of samples
    flagged_after: dict[str, Rate]
    synthetic: bool = True


def unused_home(wanted: Path | None) -> Path:
    """`wanted` if it is new or empty, or else the first such of insitu-demo, insitu-demo-2, ..."""
    numbered = (Path(f"insitu-demo-{number}") for number in itertools.count(2))
    return next(
        home
        for home in itertools.chain([wanted] if wanted else [], [Path("insitu-demo")], numbered)
        if not home.exists() or (home.is_dir() and not any(home.iterdir()))
    )


@dataclass(frozen=True)
class Demo:
    """The whole loop on synthetic files. `tell` is given each line of its account."""

    home: Path
    actor: str
    tell: Callable[[str], None]
    progress: Progress

    def run(self) -> DemoResult:
        """Go from the vendor's keys to an approved model."""
        self.tell("Every file in this demo is synthetic and harmless, the 'malicious' ones too.")
        self.tell("The figures are measured as it runs, but say nothing about real malware.")
        self._start_site()

        self._step("3. The site scans its files. Its in-house tools look odd to the base.")
        with Site.open(self.home, actor=self.actor) as site:
            before = self._flagged(site)
            for folder, rate in before.items():
                self.tell(f"   {folder:<11} {rate.count:>2} of {rate.total} flagged")
            self._correct(site)
            model = self._retrain(site)
            site.approve(model.number)
            self._step(f"6. The admin approves model {model.number}, and the site scans again.")
            after = self._flagged(site)
        for folder, rate in after.items():
            was = before[folder].count
            self.tell(f"   {folder:<11} {rate.count:>2} of {rate.total} flagged (was {was})")
        self.tell("   None of these files was corrected or trained on.")
        return DemoResult(self.home, model.number, before, after)

    def _step(self, title: str) -> None:
        self.tell("")
        self.tell(title)

    def _start_site(self) -> None:
        count = 2 * vendor.FILES_PER_CLASS
        self._step(f"1. The vendor makes keys, extracts {count:,} PE files and signs a kit.")
        self.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Hidden at first, since a site starts only in a folder that holds nothing else.
        with tempfile.TemporaryDirectory(prefix=".demo-", dir=self.home) as scratch:
            shipped = Path(scratch, "vendor")
            margins = vendor.ship_kit(shipped, self.progress).recipe.margins
            self.tell(
                f"   Its holdout is small, so its gate's margins are wide: {margins.missed:.0%}"
                f" missed, {margins.false_positives:.0%} false positives."
            )
            self._step("2. The admin verifies the kit and starts a site from it.")
            kit, trust = shipped / vendor.KIT, shipped / "vendor.pub"
            Site.create(self.home, kit, trust, name="synthetic demo", actor=self.actor).close()
            shipped.rename(self.home / "vendor")
        seeds = itertools.count(vendor.FILES_PER_CLASS)
        for folder, (style, size) in _SAMPLES.items():
            vendor.write_files(self.home / "samples" / folder, style, itertools.islice(seeds, size))

    def _flagged(self, site: Site) -> dict[str, Rate]:
        folders = [self.home / "samples" / name for name in _UNCORRECTED]
        flagged = [
            Path(str(verdict.path)).parent.name
            for verdict in site.scan_all(folders)
            if verdict.verdict == "malicious"
        ]
        return {name: Rate.counted(flagged.count(name), _SAMPLES[name][1]) for name in _UNCORRECTED}

    def _correct(self, site: Site) -> None:
        folder, note = self.home / "samples" / "corrected", "Synthetic in-house tool"
        done = site.label(folder, "benign", author="demo", note=note, progress=self.progress)
        accepted = done.counts()["accepted"]
        self._step(f"4. An analyst labels {accepted} other in-house tools benign.")

    def _retrain(self, site: Site) -> ModelReport:
        self._step("5. The site retrains with a secret of its own, and the gate tests the result.")
        model = site.retrain(progress=self.progress)
        if model.passed:
            self._describe(model)
            return model
        raise InsituError(
            "The candidate did not pass the gate, so it was not approved.",
            f"`insitu --home {self.home} show {model.number}` says why.",
        )

    def _describe(self, model: ModelReport) -> None:
        found, number = model.assessment, model.number
        assert found is not None
        base, ours = found.base, found.candidate.efficacy
        self.tell(f"   Model {number} passed. On the vendor's holdout:")
        for name, was, now in (
            ("missed", base.missed, ours.missed),
            ("false positives", base.false_positives, ours.false_positives),
        ):
            self.tell(f"   {name:<16} {now.count:>2} of {now.total} (the base: {was.count})")
        for each in found.candidate.evasion:
            share = each.evaded.rate
            self.tell(f"   An attacker who has {each.attacker} gets {share:.0%} of malware in.")
