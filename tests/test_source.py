"""Rules for the source that neither ruff nor import-linter can hold."""

import re
from collections import Counter

from tests.support import ROOT


def lines_matching(pattern, *folders):
    for path in (path for folder in folders for path in (ROOT / folder).rglob("*.py")):
        for found in re.findall(pattern, path.read_text(), re.MULTILINE):
            yield path.relative_to(ROOT), found


def test_no_two_public_classes_have_one_name():
    names = Counter(name for _, name in lines_matching(r"^class ([A-Z]\w*)", "agent", "vendor_kit"))
    # The Python API's wraps the store's.
    assert {name: count for name, count in names.items() if count > 1} == {"Site": 2}


def test_tests_import_nothing_from_benchmarks():
    imports = lines_matching(r"^\s*(?:from|import) tests(?:\.| import .*)benchmarks", "tests")
    assert {str(path.parent) for path, _ in imports} == {"tests/benchmarks"}
