"""An explanation in words."""

from agent.explain.explain import BaseView, Explanation, Said, Similar
from agent.explain.words import is_hashed
from vendor_kit.cli.terminal import say

_GROUPS = 6
_NAMED = 4


def print_explanation(found: Explanation) -> None:
    """Print what `insitu explain` found."""
    verdict = found.verdict
    say(f"{verdict.verdict}  {verdict.path or ''}".rstrip())
    say(f"SHA-256 {verdict.sha256}")
    for said in found.corrections:
        say(f"Corrected as {said.label} by {_author(said)}.")
    if verdict.reason:
        say(f"{verdict.reason}.")
    say(
        f"Model {verdict.model} calls it {found.model_verdict}: score {verdict.score:.6f},"
        f" threshold {verdict.threshold:.6f}."
    )
    if verdict.reliable is False:
        say("That score is unreliable: few of the vendor's files of that class score like it.")
    if verdict.certified:
        say()
        say(
            "The model's verdict is certified: no change that the kit allows an attacker clears it."
        )
        say("That rests on these features, and on the vendor's table of what an attacker controls:")
        for ground in found.certified_by:
            say(f"  {ground.words} ({'can only grow' if ground.can_grow else 'fixed'})")
    say()
    past = found.margin - found.threshold_margin
    say(f"That is {abs(past):.2f} points {'above' if past >= 0 else 'below'} the threshold.")
    say("What weighs most, in points (+ is towards malicious):")
    for reason in found.reasons:
        say(f"{reason.contribution:+8.2f}  {reason.words}")
        _print_behind(reason.behind, 12)
    say(f"{found.rest:+8.2f}  all else")
    groups = list(found.groups.items())[:_GROUPS]
    say("By kind: " + ", ".join(f"{name} {points:+.2f}" for name, points in groups))
    if not found.traced and any(is_hashed(reason.column) for reason in found.reasons):
        say("Give the file itself to see the names behind the hash buckets.")
    if found.base:
        _print_base(found.base, verdict.model)
    if found.similar:
        _print_similar(found.similar)


def _author(said: Said) -> str:
    return f"{said.author} ({said.note})" if said.note else said.author


def _print_behind(names: list[str], indent: int) -> None:
    for name in names[:_NAMED]:
        say(" " * indent + name)
    if len(names) > _NAMED:
        say(" " * indent + "and more, which --json lists")


def _print_base(base: BaseView, number: int) -> None:
    say()
    say(
        f"The base, model {base.model}, calls it {base.verdict}: score {base.score:.6f},"
        f" threshold {base.threshold:.6f}."
    )
    say(f"{'base':>8}{f'model {number}':>10}  where they differ most")
    for difference in base.differences:
        say(f"{difference.in_base:+8.2f}{difference.in_model:+10.2f}  {difference.words}")
        _print_behind(difference.behind, 22)


def _print_similar(similar: list[Similar]) -> None:
    say()
    say("Most similar corrected files (unrelated files lie about 1 apart):")
    for other in similar:
        near = ", a near-duplicate" if other.near_duplicate else ""
        authors = ", ".join(map(_author, other.corrections))
        say(f"{other.distance:8.2f}  {other.sha256}  {other.label} by {authors}{near}")
        _print_behind([other.path] if other.path else [], 10)
