"""Which report speaks for each site. No I/O.

- A site is its key. A name belongs to the key that the roster has for it.
- The order in which reports are given decides nothing but which copy of one is the repeat.
- A site's log, not its clock, says which report is later, wherever it can.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from vendor_kit.audit.fleet.intake import LeftOut, Received, Refusal
from vendor_kit.audit.fleet.roster import Known, Sites, plain_name
from vendor_kit.audit.report import MOST_EARLIER_HEADS, AuditLog, head_number


@dataclass
class Admission:
    """The reports that count in an audit, and those that do not."""

    admitted: list[Received] = field(default_factory=list)  # one for each site
    left_out: list[LeftOut] = field(default_factory=list)
    enrolled: set[str] = field(default_factory=set)  # keys that were new to the roster


def admit(arrivals: Iterable[Received | LeftOut], roster: Sites) -> Admission:
    """Brings `roster` up to date."""
    result = Admission()
    distinct: dict[str, Received] = {}
    for arrival in arrivals:
        if isinstance(arrival, LeftOut):
            result.left_out.append(arrival)
        elif (first := distinct.setdefault(arrival.digest, arrival)) is not arrival:
            result.left_out.append(arrival.left_out(Refusal.REPEATED, f"It repeats {first.path}."))
    for key, reports in _by_rightful_key(list(distinct.values()), roster, result).items():
        if key not in roster:
            result.enrolled.add(key)
        latest = _advance(reports, roster)
        for each in reports:
            if each is latest:
                result.admitted.append(each)
            else:
                reason = f"The site has sent a later report, dated {roster[key].reported:%F}."
                result.left_out.append(each.left_out(Refusal.SUPERSEDED, reason))
    return result


def _by_rightful_key(
    reports: Sequence[Received], roster: Sites, result: Admission
) -> dict[str, list[Received]]:
    owners = {plain_name(known.name): known.key for known in roster.values()}
    claims, by_key = defaultdict(set), defaultdict(list)
    for each in reports:
        claims[plain_name(each.name)].add(each.key)
    for each in reports:
        name = plain_name(each.name)
        if owners.get(name, each.key) != each.key:
            reason = (
                f"It is signed by key {each.key}, but the roster has {owners[name]} for this name."
                " If the site confirms the new key, audit again with --forget and its name."
            )
        elif name not in owners and len(claims[name]) > 1:
            reason = (
                f"It is signed by key {each.key}, and another key claims this name too. Ask the"
                " site for its key and audit that report alone first, or have one site renamed."
            )
        else:
            by_key[each.key].append(each)
            continue
        result.left_out.append(each.left_out(Refusal.OTHER_KEY, reason))
    return by_key


def _advance(reports: Sequence[Received], roster: Sites) -> Received | None:
    """Move one site's entry through its reports. Returns the one that the entry ends at."""
    vouched = {head for each in reports for head in each.report.audit_log.heads_of_earlier_reports}
    tips = [each for each in reports if each.report.audit_log.head not in vouched]
    latest, lost = None, None
    for each in sorted(tips or reports, key=lambda r: (r.report.created, r.digest)):
        known, report = roster.get(each.key), each.report
        if known and known.report == each.digest:
            lost = known.lost_head
        elif known and known.log_head not in report.audit_log.heads_of_earlier_reports:
            if report.created < known.reported:
                continue
            lost = lost if _out_of_reach(known.log_head, report.audit_log) else known.log_head
        latest = each
        roster[each.key] = Known(
            name=each.name,
            key=each.key,
            reported=report.created,
            report=each.digest,
            log_head=report.audit_log.head,
            lost_head=lost,
        )
    return latest


def _out_of_reach(head: str, log: AuditLog) -> bool:
    """Whether so many reports have been written since that this head is no longer listed."""
    listed = [head_number(each) for each in log.heads_of_earlier_reports]
    return len(listed) == MOST_EARLIER_HEADS and head_number(head) < min(listed)
