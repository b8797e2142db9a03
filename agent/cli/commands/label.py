"""label: record, import, list and take back corrections."""

import gc
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from agent import Site
from agent.cli import label_output
from agent.cli.context import HomeOption, actor, open_site, site_home
from vendor_kit.cli.terminal import JsonOption, progress_bar
from vendor_kit.common.errors import InsituError

app = typer.Typer()
label = typer.Typer(help="Correct verdicts.", no_args_is_help=True)
app.add_typer(label, name="label")


class Word(StrEnum):
    """A label, as the command line spells it."""

    BENIGN = "benign"
    MALICIOUS = "malicious"

    @property
    def number(self) -> int:
        """The label as it is stored."""
        return int(self is Word.MALICIOUS)


_TARGETS = typer.Argument(
    metavar="PATH_OR_HASH...", help="PE files, containers, folders, hashes, or a past scan's name."
)
Targets = Annotated[list[str], _TARGETS]
OptionalTargets = Annotated[list[str] | None, _TARGETS]
Author = Annotated[str | None, typer.Option(metavar="NAME", help="Whose word it is. Default: you.")]
ByAuthor = Annotated[str | None, typer.Option(metavar="NAME", help="Only this author's.")]
BySource = Annotated[Path | None, typer.Option(metavar="FILE", help="Only those imported from it.")]
Note = Annotated[str, typer.Option(metavar="TEXT", help="Why.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show each result, and change nothing.")]


def _add_labelling_command(word: Word) -> None:
    @label.command(word.value, help=f"Say that these files are {word}. It applies at once.")
    def command(
        targets: Targets,
        author: Author = None,
        note: Note = "",
        dry_run: DryRun = False,
        home: HomeOption = None,
        as_json: JsonOption = False,
    ) -> None:
        with Site.open(site_home(home)) as site, progress_bar() as progress:
            done = site.label(
                targets, word.value, author=author, note=note, dry_run=dry_run, progress=progress
            )
        label_output.show_import(done, dry_run, as_json)
        if done.counts()["passed_over"] == len(done.rows):
            raise InsituError(f"Nothing was labelled: {done.rows[0].reason}.", "See each result.")


for _word in Word:
    _add_labelling_command(_word)


@label.command("import")
def import_file(
    file: Annotated[
        Path,
        typer.Argument(
            metavar="FILE",
            help="An export, a list of hashes, a table, a folder or an archive; - for stdin.",
        ),
    ],
    word: Annotated[
        Word | None,
        typer.Option("--as", case_sensitive=False, help="The label of rows that have none."),
    ] = None,
    mapping: Annotated[
        list[str] | None,
        typer.Option("--map", metavar="WORD=LABEL", help="Give a word a label. May be repeated."),
    ] = None,
    label_column: Annotated[
        str | None, typer.Option(metavar="NAME", help="The column that holds the labels.")
    ] = None,
    hash_column: Annotated[
        str | None, typer.Option(metavar="NAME", help="The column that holds the files' hashes.")
    ] = None,
    again: Annotated[
        bool, typer.Option("--again", help="Also record rows that were withdrawn or overruled.")
    ] = False,
    author: Author = None,
    note: Note = "",
    dry_run: DryRun = False,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Import what analysts have judged elsewhere: all of it, or on an error nothing."""
    from agent.labels.formats import Labelling, read_claims
    from agent.labels.formats.labelling import parse_mapping
    from agent.labels.importing import ImportOptions, import_claims, kit_columns
    from agent.labels.targets import seekable, source_name

    gc.set_threshold(200_000)  # Rows pile up by the million, and hardly any are garbage.
    words = parse_mapping(mapping or ())
    labelling = Labelling(word.number if word else None, words, label_column, hash_column)
    order = ImportOptions(actor(), author or actor(), source_name(file), note, again, dry_run)
    with open_site(home) as site, seekable(file) as path, progress_bar() as progress:
        done = import_claims(site, read_claims(path, labelling, kit_columns(site)), order, progress)
    label_output.show_import(done, dry_run, as_json)


@label.command("list")
def list_corrections(
    targets: OptionalTargets = None,
    state: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="applied, waiting, disputed, unconfirmed, withdrawn, superseded or overruled.",
        ),
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="Also those that have ended.")] = False,
    author: ByAuthor = None,
    source: BySource = None,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """List corrections, oldest first."""
    from agent.labels.listing import listed
    from agent.labels.targets import source_name, target_digests

    name = source_name(source) if source else None
    with open_site(home) as site, site.database.reading() as connection:
        digests = target_digests(connection, targets) if targets else None
        found = listed(connection, digests, state, author, name, ended=everything)
    label_output.show_list(found, as_json)


@label.command()
def confirm(
    targets: OptionalTargets = None,
    everything: Annotated[bool, typer.Option("--all", help="All that await it.")] = False,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Let a benign MD5 or SHA-1 apply to the file that was seen after it."""
    from agent.labels import corrections
    from agent.labels.targets import target_digests

    if bool(targets) == everything:
        raise InsituError(
            "Give either files and hashes, or --all.",
            "`insitu label list --state unconfirmed` shows what awaits confirming.",
        )
    with open_site(home) as site:
        with site.database.reading() as connection:
            digests = target_digests(connection, targets) if targets else None
        with site.database.writing() as connection:
            outcomes = corrections.confirm(connection, digests, actor())
    label_output.show_confirmed(outcomes, as_json)


@label.command()
def withdraw(
    targets: OptionalTargets = None,
    author: ByAuthor = None,
    source: BySource = None,
    note: Note = "",
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Take corrections back, and name the models that were trained on them."""
    from agent.labels import corrections
    from agent.labels.targets import source_name, target_digests

    name = source_name(source) if source else None
    with open_site(home) as site:
        with site.database.reading() as connection:
            digests = target_digests(connection, targets or ())
        with site.database.writing() as connection:
            ending = corrections.withdraw(
                connection, digests, actor(), author=author, source=name, note=note
            )
    label_output.show_ending(ending, "withdrawn", as_json)


@label.command()
def undo(
    step: Annotated[
        int | None, typer.Argument(metavar="[STEP]", min=1, help="Default: your last.")
    ] = None,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Take back all that one of your labelling commands or imports did."""
    from agent.triage.bulk import undo_step

    with open_site(home) as site, site.database.writing() as connection:
        ending = undo_step(connection, actor(), step)
    label_output.show_ending(ending, "withdrawn", as_json)


@label.command()
def settle(
    targets: Targets,
    word: Annotated[Word, typer.Option("--as", case_sensitive=False, help="The label that holds.")],
    note: Note = "",
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Decide files on which analysts disagree. `label list --state disputed` shows them."""
    from agent.labels import corrections
    from agent.labels.targets import target_digests

    with open_site(home) as site:
        with site.database.reading() as connection:
            digests = target_digests(connection, targets)
        with site.database.writing() as connection:
            ending = corrections.settle(connection, digests, word.number, actor(), note)
    label_output.show_ending(ending, "overruled", as_json)
