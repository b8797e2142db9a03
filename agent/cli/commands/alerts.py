"""alerts: list clusters of open alerts, look into one, and label them."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from agent.cli.commands.label import DryRun, Note, Word
from agent.cli.context import HomeOption, actor, open_site, pass_on_home
from agent.cli.file_output import print_files, when
from vendor_kit.cli.terminal import JsonOption, print_json, print_table, progress_bar, say
from vendor_kit.common.errors import InsituError
from vendor_kit.common.wording import counted

if TYPE_CHECKING:
    from agent.store.site import Site
    from agent.triage.alerts import Cluster
    from agent.triage.bulk import Labelled
    from agent.triage.traits import Traits

app = typer.Typer()
alerts = typer.Typer()
app.add_typer(alerts, name="alerts")
Limit = Annotated[int, typer.Option("--limit", "-n", min=1, max=100_000, metavar="N")]
_LABELLED_SHOWN = 10


@contextmanager
def _caught_up(home: Path | None) -> Iterator[Site]:
    from agent.triage.alerts import catch_up

    with open_site(home) as site:
        with progress_bar() as progress:
            catch_up(site, progress=progress)
        yield site


@alerts.callback(invoke_without_command=True)
def list_clusters(
    context: typer.Context, limit: Limit = 50, home: HomeOption = None, as_json: JsonOption = False
) -> None:
    """List the open alerts in clusters of look-alikes, and label them in bulk."""
    if context.invoked_subcommand:
        pass_on_home(home)
        return
    from agent.triage.alerts import alert_queue

    with _caught_up(home) as site, site.database.reading() as connection:
        queue = alert_queue(connection, limit)
    if as_json:
        print_json(queue)
        return
    if queue.clusters:
        print_table(
            ("CLUSTER", "ALERTS", "LAST SEEN (UTC)", "LATEST"),
            ((c.cluster, f"{c.alerts:,}", when(c.last_seen), _latest(c)) for c in queue.clusters),
        )
        say()
        say(f"{counted(queue.alerts, 'open alert')} in {counted(queue.total_clusters, 'cluster')}.")
        if queue.total_clusters > limit:
            say(f"These are the first {limit:,}. --limit N gives more.")
        say("`insitu alerts show N` lists a cluster; `insitu alerts label benign N...` clears it.")
    if not queue.complete:
        say("Some alerts could not be grouped. `insitu files --verdict malicious` lists them all.")
    elif not queue.clusters:
        say("No alert is open.")


def _latest(cluster: Cluster) -> str:
    name = "".join(file.path or file.sha256 for file in cluster.examples[:1])
    return f"{name}  [{cluster.remark}]" if cluster.remark else name


@alerts.command()
def show(
    number: Annotated[int, typer.Argument(metavar="CLUSTER", min=1)],
    limit: Limit = 200,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """List a cluster's members, and say what they share."""
    from agent.scanning.classifier import Classifier
    from agent.triage.alerts import cluster_numbered, labelled_members, open_alerts
    from agent.triage.files import find_files
    from agent.triage.traits import shared_traits

    with _caught_up(home) as site, site.database.reading() as connection:
        cluster = cluster_numbered(connection, number)
        traits = shared_traits(connection, Classifier.load(site, connection), number)
        members = find_files(connection, open_alerts(cluster=number), limit)
        labelled = labelled_members(connection, number, _LABELLED_SHOWN)
    if as_json:
        print_json(vars(cluster) | vars(members) | {"shared": traits, "labelled": labelled})
        return
    remark = f", and {cluster.remark}" if cluster.remark else ""
    say(f"Cluster {number} has {counted(cluster.alerts, 'open alert')}{remark}.")
    if members.files:
        _print_traits(traits, cluster)
        say()
        print_files(members.files)
    if members.more:
        say(f"These are the latest {limit:,}. --limit N gives more.")
    if labelled:
        say()
        say(f"Labelled already: {cluster.benign:,} benign and {cluster.malicious:,} malicious.")
        print_files(labelled)


def _print_traits(traits: Traits, cluster: Cluster) -> None:
    say()
    if cluster.alerts > 1:
        who = "they" if traits.compared == cluster.alerts else f"the latest {traits.compared}"
        say(f"What {who} share:")
    for name, value in traits.facts().items():
        say(f"  {name:<10}{value}")
    for number, reason in enumerate(traits.reasons):
        say(f"  {'' if number else 'Why':<10}{reason}")


@alerts.command()
def label(
    word: Annotated[Word, typer.Argument(metavar="benign|malicious", case_sensitive=False)],
    clusters: Annotated[list[int] | None, typer.Argument(metavar="[CLUSTER]...", min=1)] = None,
    everything: Annotated[bool, typer.Option("--all", help="Every open alert.")] = False,
    matching: Annotated[
        str | None,
        typer.Option(metavar="TEXT", help="Only alerts with this in their name or path."),
    ] = None,
    without: Annotated[
        list[str] | None,
        typer.Option("--except", metavar="NAME_OR_HASH", help="Leave this file open. Repeatable."),
    ] = None,
    note: Note = "",
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False,
    dry_run: DryRun = False,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Label open alerts in one step, which `insitu label undo` takes back."""
    from agent.labels.targets import known_file
    from agent.triage.bulk import Selection, label_files, selected_files
    from agent.triage.files import summaries

    matching = (matching or "").strip()
    if everything == bool(clusters or matching):
        raise InsituError(
            "Give clusters or --matching TEXT, or else --all.",
            "`insitu alerts` lists the clusters.",
        )
    with _caught_up(home) as site:
        with site.database.reading() as connection:
            left = [known_file(connection, name) for name in without or ()]
            selection = Selection((), clusters or (), matching, everything, left)
            names = selected_files(connection, selection)
            shown = summaries(connection, names) if dry_run else []
        if not names:
            raise InsituError("No open alert is among those.", "`insitu alerts` lists them.")
        if dry_run and as_json:
            print_json({"dry_run": True, "files": shown})
        elif dry_run:
            print_files(shown)
            say(f"Dry run: would label {counted(len(names), 'file')} {word}.")
        else:
            if sys.stdin.isatty() and not yes:
                question = f"Label {counted(len(names), 'file')} {word}?"
                typer.confirm(question, abort=True, err=True)
            with site.database.writing() as connection:
                done = label_files(connection, names, word.number, actor(), "alerts", note)
            print_json(done) if as_json else _print_labelled(done, word)


def _print_labelled(done: Labelled, word: Word) -> None:
    say(f"Labelled {counted(done.labelled, 'file')} {word}. `insitu label undo` takes that back.")
    if done.disputed:
        say(f"Another analyst disputes {done.disputed:,}: `insitu label list --state disputed`.")
