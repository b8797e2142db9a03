"""Settings as people save them give the clean result, or an error that names the cause."""

import pytest

from agent.store.settings import SiteSettings
from vendor_kit.common.configuration import read_settings
from vendor_kit.common.errors import InsituError

CLEAN = 'name = "Zürich"\n[scan]\njobs = 3\n'


def read(tmp_path, content):
    path = tmp_path / "site.toml"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_settings(path, SiteSettings)


SAME = {
    "clean": CLEAN,
    "notepad": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "quoted number": CLEAN.replace("3", '"3"'),
}


@pytest.mark.parametrize("content", SAME.values(), ids=SAME)
def test_same_result(tmp_path, content):
    settings = read(tmp_path, content)
    assert (settings.name, settings.scan.jobs) == ("Zürich", 3)


REFUSED = {
    "no-break space": (CLEAN.replace("= 3", "=\xa03"), r"reads 'jobs =\xa03'"),
    "curly quotes": (CLEAN.replace('"', "\u201d"), r"name = \u201d"),
    "cut short": (CLEAN[:10], "Close the last quote"),
    "utf-16": (CLEAN.encode("utf-16"), "not UTF-8"),
    "misspelt": (CLEAN.replace("jobs", "job"), "scan.job: unknown key"),
    "out of range": (CLEAN.replace("3", "0"), "scan.jobs"),
    "nested": ("name = " + "[" * 5000, "nested too deeply"),
}


@pytest.mark.parametrize(("content", "cause"), REFUSED.values(), ids=REFUSED)
def test_refused(tmp_path, content, cause):
    with pytest.raises(InsituError) as refusal:
        read(tmp_path, content)
    assert cause in f"{refusal.value.cause} {refusal.value.remedy}"
