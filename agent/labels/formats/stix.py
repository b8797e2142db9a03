"""What STIX 2 says in ways of its own: hashes inside patterns, and verdicts by reference."""

import re
from collections.abc import Iterator

_LITERAL = r"'(?:[^'\\]|\\.)*+'"
_COMPARISON = re.compile(
    rf"(?<![\w-])file:hashes\.['\"]?(MD5|SHA-?1|SHA-?256)['\"]?\s*"
    rf"(?:=\s*({_LITERAL})|IN\s*\(([^()]*+)\))",
    re.IGNORECASE,
)
# With any of these, the file is only one of the things that must be seen.
_MORE_THAN_A_FILE = re.compile(r"FOLLOWEDBY|REPEATS|\]\s*AND\s*[(\[]")


def pattern_hashes(pattern: str) -> list[dict[str, str]]:
    """Give the hashes, by algorithm, of each file that matches an indicator's pattern."""
    if not pattern or _MORE_THAN_A_FILE.search(pattern):
        return []
    hashes = [
        (algorithm.lower().replace("-", ""), literal.strip(" '"))
        for algorithm, one, several in _COMPARISON.findall(pattern)
        for literal in (one or several).split(",")
    ]
    if " OR " not in pattern and len(dict(hashes)) == len(hashes):
        return [dict(hashes)] if hashes else []
    return [dict([pair]) for pair in sorted(hashes, key=lambda pair: -len(pair[1]))]


def with_references(items: list[object]) -> Iterator[object]:
    """Give each object of a bundle what the others say of it: a verdict, or that it is revoked."""
    said: dict[str, dict[str, object]] = {}
    for item in items:
        if not isinstance(item, dict) or "id" not in item:
            continue
        if item.get("revoked") is True:  # A bundle may hold its earlier versions too.
            said.setdefault(str(item["id"]), {})["revoked"] = True
        elif item.get("type") in ("malware", "malware-analysis"):
            samples = item.get("sample_refs") or [item.get("sample_ref")]
            verdict = "malware" if item["type"] == "malware" else item.get("result")
            for sample in samples if isinstance(samples, list) and verdict else ():
                about = said.setdefault(str(sample), {})
                about["result"] = f"{about.get('result', '')}, {verdict}"[-200:]
    for item in items:
        yield item | said.get(str(item.get("id")), {}) if said and isinstance(item, dict) else item
