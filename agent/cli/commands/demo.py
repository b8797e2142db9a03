"""demo."""

import shlex

import typer

from agent.cli.context import HomeOption, actor
from vendor_kit.cli.invocation import command_line
from vendor_kit.cli.terminal import JsonOption, note, print_json, progress_bar, say

app = typer.Typer()
_CONSOLE = "127.0.0.1:8320"


@app.command()
def demo(home: HomeOption = None, as_json: JsonOption = False) -> None:
    """Run the whole loop on synthetic files, and leave a site in ./insitu-demo to go on with."""
    from agent.demo.steps import Demo, unused_home

    folder = unused_home(home)
    with progress_bar() as progress:
        outcome = Demo(folder, actor(), note if as_json else say, progress).run()
    if as_json:
        print_json(outcome)
        return
    samples = folder / "samples"
    tool = min((samples / "in-house").iterdir())
    say()
    say(f"The site is in {folder}. To go on with it:")
    say(f"  export INSITU_HOME={shlex.quote(str(folder.absolute()))}")
    commands: tuple[list[object], ...] = (
        ["status"],
        ["show", outcome.model],
        ["scan", samples / "suspicious"],
        ["explain", tool],
        ["label", "benign", samples / "in-house"],
        ["retrain"],
        ["rollback"],
    )
    for arguments in commands:
        say(f"  {command_line('insitu', *arguments)}")
    say()
    say(f"For the web console, run these, open http://{_CONSOLE}/ and sign in with the token:")
    say(f"  {command_line('insitu', 'token', 'create', 'me', '--role', 'analyst')}")
    say(f"  {command_line('insitu', 'daemon', '--console', _CONSOLE)}")
