"""Write docs/reference.md from the commands' own help and from configs/site.toml.

python -m tests.reference
"""

import inspect
import re

from typer import Context
from typer.main import get_command

from agent.cli.main import app as agent_app
from agent.store.settings import SiteSettings
from tests.support import ROOT
from vendor_kit.cli.main import app as vendor_app

PAGE = ROOT / "docs/reference.md"
HEAD = """\
<!-- Written by `uv run python -m tests.reference`. Change the help text or the setting instead. -->
# Reference

Every command, option and setting: [insitu](#insitu), [insitu-vendor](#insitu-vendor) and
[site.toml](#sitetoml). [configs/build.toml](../configs/build.toml) describes a kit's settings.

| Common to the commands | Meaning |
|---|---|
| `--home DIR` | The site, for `insitu`. Default: `INSITU_HOME`, else `/var/lib/insitu` if it exists, else `~/.local/share/insitu`. |
| `--json` | Print only JSON on standard output. |
| Exit code 1 | The answer is no: a file is malicious, a candidate did not pass, or a check failed. |
| Exit code 2 | An error. The message gives its cause and a remedy. |
"""  # noqa: E501
PROGRAMS = {"insitu": get_command(agent_app), "insitu-vendor": get_command(vendor_app)}
COMMON = {"--home", "--json", "--help"}
BOUNDS = {"ge": "at least", "gt": "above", "le": "at most", "lt": "below"}


def table(header, rows):
    def line(cells):
        cells = (" ".join(cell.split()).replace("|", "\\|") for cell in cells)
        return f"| {' | '.join(cells)} |"

    return [line(header), "|---" * len(header) + "|", *map(line, rows), ""]


def commands(command, name):
    """Each command that does something, with its full name."""
    inner = getattr(command, "commands", {})
    if not inner or (command.invoke_without_command and " " in name):
        yield name, command
    for word in sorted(inner):
        if not inner[word].hidden:
            yield from commands(inner[word], f"{name} {word}")


def is_option(parameter):
    return parameter.param_type_name == "option"


def spelled(parameter):
    if not is_option(parameter):
        return parameter.metavar or parameter.name.upper()
    usage, _ = parameter.get_help_record(Context(PROGRAMS["insitu"]))
    usage = re.sub(r"<(?:int|float)[ \w]*>", "N", usage)
    return re.sub(r"<\w+>", "TEXT", usage).translate(dict.fromkeys(b"<>[]")).replace(" list", " ")


def meaning(parameter):
    default = getattr(parameter.default, "value", parameter.default)
    has_default = type(default) in (int, float, str) and default != "" and not parameter.required
    text = parameter.help or ""
    return f"{text} Default: {default}." if has_default and "Default" not in text else text


def command_section(name, command):
    parameters = [p for p in command.params if COMMON.isdisjoint(p.opts) and not p.hidden]
    needed = [
        spelled(p).split(", ")[-1] if p.required else f"[{spelled(p)}]"
        for p in parameters
        if p.required or not is_option(p)
    ]
    lines = (
        [f"### {name}", "", f"`{' '.join([name, *needed])}`", ""] if needed else [f"### {name}", ""]
    )
    lines += [inspect.cleandoc(command.help), ""]
    rows = [(f"`{spelled(p)}`", meaning(p)) for p in parameters if is_option(p) or p.help]
    return lines + (table(("Argument", "Meaning"), rows) if rows else [])


def allowed(key):
    model = SiteSettings
    for part in key.split("."):
        field = model.model_fields[part]
        model = field.annotation
    limits = (
        (word, getattr(rule, kind, None))
        for rule in field.metadata
        for kind, word in BOUNDS.items()
    )
    return ", ".join(f"{word} {limit:,}" for word, limit in limits if limit is not None)


def settings_rows():
    """A comment in the sample describes the keys that follow it."""
    sample = (ROOT / "configs/site.toml").read_text().partition("\n\n")[2]
    section, comment, is_used = "", "", False
    for line in sample.splitlines():
        if heading := re.fullmatch(r"\[(.+)\]", line):
            section, comment = f"{heading[1]}.", ""
        elif setting := re.fullmatch(r"(# )?(\w+) = (.*)", line):
            key, default = section + setting[2], "" if setting[1] else f"`{setting[3]}`"
            yield f"`{key}`", default, allowed(key), "As above." if is_used and comment else comment
            is_used = True
        elif line:
            comment, is_used = ("" if is_used else comment) + line.removeprefix("#"), False


def page():
    lines = [HEAD]
    for name, program in PROGRAMS.items():
        lines += [f"## {name}", "", program.help, ""]
        for found in commands(program, name):
            lines += command_section(*found)
    lines += [
        "## site.toml",
        "",
        "A site's settings, in its home. A relative path starts there.",
        "",
    ]
    return "\n".join(lines + table(("Setting", "Default", "Allowed", "Meaning"), settings_rows()))


if __name__ == "__main__":
    PAGE.write_text(page())
