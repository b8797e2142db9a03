"""A kit's manifest in words."""

from vendor_kit.cli.shares import percent
from vendor_kit.cli.terminal import print_table, say
from vendor_kit.gate.assessment import HoldoutResult
from vendor_kit.kit.manifest import Findings, Manifest


def print_manifest(manifest: Manifest) -> None:
    """What a kit holds, and what was measured when it was built."""
    recipe = manifest.recipe
    use = "scans PE files" if manifest.extractor_version else "for vectors only"
    control = recipe.control.over(recipe.columns)
    say(f"Kit {manifest.lineage}, version {manifest.version}: {use}")
    say(f"Threshold {manifest.threshold:.6f}")
    say(
        f"{len(recipe.columns)} columns; an attacker sets {control.free.sum()} and can raise"
        f" {control.grow.sum()}"
    )
    if manifest.findings:
        _print_findings(manifest, manifest.findings)
    else:
        say("No rows: sites can scan and correct, but not retrain.")


def print_evasion(site: HoldoutResult) -> None:
    """The table of end-to-end evasion."""
    print_table(
        ("The attacker has", "malware that gets in", "worst attack"),
        ((f"  {each.attacker}", each.evaded, each.attack) for each in site.evasion),
    )
    say(f"Certified, so that no allowed change clears it: {site.certified}")


def print_base(findings: Findings) -> None:
    """What `build` measured of the base."""
    base, rows = findings.base, list[tuple[str, object]]()
    if base:
        rows += [("malware that its attacker gets in", base.evasion[-1].evaded)]
        rows += [("malware certified", base.certified)]
    rows += [("holdout missed malware", findings.holdout.missed)]
    if base and base.novel and findings.plain:
        rows += [("  of malware unlike any training row", base.novel.missed)]
        rows += [("  by its main forest alone, at an equal rate", findings.plain.missed)]
    rows += [("holdout false positives", findings.holdout.false_positives)]
    if base and base.novel:
        rows += [("  of files unlike any training row", base.novel.false_positives)]
    rows += [("calibration false positives", findings.calibration_false_positives)]
    print_table(("The base", "count; 95% interval"), ((f"  {name}", rate) for name, rate in rows))


def _print_findings(manifest: Manifest, findings: Findings) -> None:
    recipe, cleaning = manifest.recipe, findings.cleaning
    if findings.site:
        say()
        say("A simulated site on its first day, attacked with the holdout's malware:")
        print_evasion(findings.site)
    say()
    say(
        f"Read {cleaning.rows_read} rows; dropped {cleaning.duplicates} duplicates,"
        f" {cleaning.unlabelled} unlabelled, and {cleaning.conflicting_rows} rows of"
        f" {cleaning.conflicting_vectors} vectors that carry both labels."
    )
    say(f"Split {'by time' if cleaning.split_by_time else 'at random (no usable dates)'}:")
    print_table(
        ("", "benign", "malicious"),
        ((name, counts.benign, counts.malicious) for name, counts in findings.sets.items()),
    )
    say()
    print_base(findings)
    if findings.calibration_false_positives.total * recipe.target_fpr < 3:
        say(f"  Too few benign rows to show a {recipe.target_fpr:.2%} rate: trust the upper bound.")
    say()
    say(
        f"Gate margins: {recipe.margins.missed:.2%} missed malware,"
        f" {recipe.margins.false_positives:.2%} false positives."
        f" An honest site passes about {findings.chance_of_passing:.0%} of the time."
    )
    for shortfall in findings.shortfalls:
        say(str(shortfall))
    if findings.affordability:
        say()
        say("Hardening, tried on the calibration rows:")
        print_table(
            ("", "gets in", "points missed beyond one forest", "chance of passing", ""),
            (
                (
                    tried.step,
                    percent(tried.evasion),
                    f"{100 * tried.extra_missed:+.2f}",
                    f"{tried.chance_of_passing:.0%}",
                    "kept" if tried.kept else "",
                )
                for tried in findings.affordability
            ),
        )
