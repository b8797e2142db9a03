"""A kit's manifest in words."""

from vendor_kit.cli.terminal import print_table, say
from vendor_kit.kit.manifest import Findings, Manifest


def print_manifest(manifest: Manifest) -> None:
    recipe = manifest.recipe
    use = "scans PE files" if manifest.extractor_version else "for vectors only"
    control = recipe.control.over(recipe.columns)
    say(f"Kit {manifest.lineage}, version {manifest.version}: {use}")
    say(
        f"{len(recipe.columns)} columns; an attacker sets {control.free.sum()} and can raise"
        f" {control.grow.sum()}"
    )
    say(f"Threshold {manifest.threshold:.6f}")
    if manifest.findings:
        _print_findings(manifest, manifest.findings)
    else:
        say("No rows: sites can scan and correct, but not retrain.")


def _print_findings(manifest: Manifest, findings: Findings) -> None:
    recipe, cleaning = manifest.recipe, findings.cleaning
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
    say("The base, with counts and 95% intervals:")
    say(f"  calibration false positives  {findings.calibration_false_positives}")
    say(f"  holdout false positives      {findings.holdout.false_positives}")
    say(f"  holdout missed malware       {findings.holdout.missed}")
    if findings.calibration_false_positives.total * recipe.target_fpr < 3:
        say(f"  Too few benign rows to show a {recipe.target_fpr:.2%} rate: trust the upper bound.")
    say()
    say(
        f"Gate margins: {recipe.margins.missed:.2%} missed malware,"
        f" {recipe.margins.false_positives:.2%} false positives."
        f" An equally good model passes {findings.chance_of_passing:.0%} of the time."
    )
    say(f"Sites train {'on top of the base' if recipe.on_top_of_base else 'afresh'}.")
    if findings.affordability:
        say()
        say("Hardening, tried on the calibration rows:")
        print_table(
            ("", "points missed beyond the base", "chance of passing", ""),
            (
                (
                    tried.step,
                    f"{100 * tried.extra_missed:+.2f}",
                    f"{tried.chance_of_passing:.0%}",
                    "kept" if tried.kept else "",
                )
                for tried in findings.affordability
            ),
        )
