"""The `insitu` and `insitu-vendor` lines of the docs' ```sh examples.

Every one must parse. It is also run, beside a demo site, unless it needs more than that: root, a
daemon, a cluster, an absolute path or a shell. It may fail only for lack of a file of the reader's
own, and then the rest of its example is only parsed.
"""

import re
import shlex
from importlib.metadata import entry_points
from itertools import groupby
from pathlib import Path
from sys import modules

import pytest
from typer.main import get_command

from tests import reference
from tests.support import ROOT, invoke

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
COMMANDS = ("insitu", "insitu-vendor")
# The last four take long, and have tests of their own. `starter` would also reach the internet.
NEEDS_MORE = re.compile(
    r"\bsudo\b|[$*<>|]|[ =][/~]|--scheduler| (daemon|demo|simulate|timeline|starter)( |$)"
)


def examples(page):
    blocks = re.findall(r"^ *```sh\n(.*?)^ *```", page.read_text(), re.MULTILINE | re.DOTALL)
    return [block.replace("\\\n", " ").splitlines() for block in blocks]


def commands_in(line):
    """Each of our commands in the line, without `sudo` or `uv run`, pipes and redirections."""
    words = shlex.shlex(line, posix=True, punctuation_chars=True)
    words.whitespace_split = True
    for _, part in groupby(words, lambda word: set(word) <= set("|&;<>()")):
        text = shlex.join(part)
        if found := re.fullmatch(r"(?:sudo (?:-u \S+ )?|uv run |\w+=\S+ )*(insitu\S*.*)", text):
            command = shlex.split(found[1])
            if command[0] in COMMANDS:
                yield command


def parse(name, *arguments):
    def disarm(command):
        command.callback = None
        for inner in getattr(command, "commands", {}).values():
            disarm(inner)
        return command

    main = entry_points(group="console_scripts")[name].load()
    disarm(get_command(modules[main.__module__].app)).main(list(arguments), standalone_mode=False)


def lacks_a_file(command, error):
    names = (word for word in command[2:] if re.search("[./]", word) and not Path(word).exists())
    return any(name.rstrip("/") in error for name in names)


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda p: p.name)
def test_examples_work(page, demo, monkeypatch):
    monkeypatch.setenv("INSITU_HOME", "insitu-demo")
    faults = []
    for example in examples(page):
        runnable = True
        for line in example:
            if home := re.fullmatch(r"export INSITU_HOME=([\w-]+)", line):
                monkeypatch.setenv("INSITU_HOME", home[1])
            for command in commands_in(line):
                try:
                    parse(*command)
                except Exception as error:
                    faults.append(f"{line}: {error}")
                    continue
                if runnable and not NEEDS_MORE.search(line.partition(" #")[0]):
                    done = invoke(*command, expect=None)
                    print(done.returncode, line)
                    runnable = done.returncode < 2
                    if not runnable and not lacks_a_file(command, done.stderr):
                        faults.append(f"{line}: {done.stderr}")
    assert not faults, "\n".join(faults)


def test_a_wrong_example_is_noticed():
    (command,) = commands_in("sudo -u insitu insitu label list --stat x | head  # a remark")
    with pytest.raises(Exception, match="--stat"):
        parse(*command)


def test_the_reference_is_current():
    assert reference.PAGE.read_text() == reference.page(), "Run `python -m tests.reference`."


def test_the_reference_explains_every_option():
    assert re.findall(r"^\| `-.*\|  \|$", reference.page(), re.MULTILINE) == []


def prose(page):
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_links_lead_somewhere_and_the_readme_to_every_page():
    broken = []
    for page in [*PAGES, ROOT / "CHANGELOG.md"]:
        for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {name}#{anchor}")
    assert broken == []
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in prose(PAGES[0])] == []


def test_the_files_that_contributors_are_sent_to_exist():
    names = re.findall(r"`([\w/]+(?:\.py|/))`", prose(ROOT / "docs/contributing.md"))
    paths = [str(p) for top in ("agent", "vendor_kit", "tests") for p in (ROOT / top).rglob("*")]
    assert len(names) > 20
    assert [name for name in names if not any(f"/{name}" in f"{path}/" for path in paths)] == []
