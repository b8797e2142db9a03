"""--home wins over INSITU_HOME on every command, wherever it stands."""

import pytest
import typer.main

from agent.cli.main import app
from agent.hosts.invitations import Invitation
from agent.store.membership import Membership
from tests.agent.sites import contents
from tests.support import invoke
from vendor_kit.common.errors import InsituError

HASH = "ab" * 32


def commands(command=None, words=()):
    command = command or typer.main.get_command(app)
    if words and (
        not hasattr(command, "commands") or any(p.name == "home" for p in command.params)
    ):
        yield " ".join(words)
    for name, below in getattr(command, "commands", {}).items():
        yield from commands(below, (*words, name))


def name_the_folder(folder):
    raise InsituError(str(folder), "")


@pytest.mark.parametrize("command", list(commands()))
def test_the_option_wins(command, home, quick_kit, keys, tmp_path, monkeypatch):
    (table := tmp_path / "labels.csv").write_text(f"sha256,label\n{HASH},benign\n")
    url = f"postgresql://insitu@/insitu?host={tmp_path}"  # no server is there
    membership = Membership(host="gateway", role="scanner", url=url)
    (invitation := tmp_path / "invitation").write_text(
        Invitation(membership=membership, settings="", identity_key=None).model_dump_json()
    )
    output = ["-o", tmp_path / "out.csv"]
    arguments = {
        **dict.fromkeys(["show", "approve", "reject", "replay"], (0,)),
        **dict.fromkeys(["explain", "token create", "token revoke"], (HASH,)),
        **{f"label {word}": [HASH] for word in ("benign", "malicious", "confirm", "withdraw")},
        **dict.fromkeys(["label import", "scan", "restore"], (table,)),
        "hosts add": ["gateway", *output],
        "hosts remove": ["gateway"],
        "join": [invitation],
        "move": ["--database", url],
        "alerts show": [1],
        "alerts label": ["benign", 1],
        "label settle": [HASH, "--as", "benign"],
        "backup": [tmp_path / "backup"],
        "kit install": [quick_kit],
        "report": output,
        "score": [table, *output],
        "init": ["--kit", quick_kit, "--trust", keys / "vendor.pub"],
    }.get(command, [])
    (other := tmp_path / "other-place").mkdir()
    (other / "unrelated").touch()  # so that it is no site, and none can be made in it
    monkeypatch.setattr("agent.demo.steps.unused_home", name_the_folder)  # it would take a minute
    monkeypatch.setenv("INSITU_HOME", str(home))
    before, words, option = contents(home), command.split(), ["--home", other]
    lines = [[*option, *words], [*words, *option], ["--home", home, *words, *option]]
    if command == "log verify":
        lines += [["log", *option, "verify"], ["log", "--home", home, "verify", *option]]
    for line in lines:
        done = invoke("insitu", *line, *arguments, expect=(1, 2))
        assert str(other) in done.stdout + done.stderr
    assert contents(home) == before
