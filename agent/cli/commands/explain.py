"""explain."""

from pathlib import Path
from typing import Annotated

import typer

from agent.cli.context import HomeOption, open_site
from vendor_kit.cli.terminal import JsonOption, print_json, waiting

app = typer.Typer()


@app.command()
def explain(
    target: Annotated[str, typer.Argument(metavar="PATH_OR_HASH")],
    model: Annotated[int | None, typer.Option(min=0, help="Default: the active model.")] = None,
    row: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="PATH is a table; explain its row N.")
    ] = None,
    top: Annotated[int, typer.Option(metavar="N", min=1, help="How many reasons to give.")] = 10,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Say why a file scores as it does, and which corrected files are like it. Records nothing."""
    from agent.scanning.workers import extractor_pool

    with open_site(home) as site, extractor_pool(site.settings.scan, 1) as pool:
        if row is None:
            pool.warm()
        from agent.cli.explain_output import print_explanation
        from agent.explain import explain
        from agent.explain import subject as explain_subject
        from agent.scanning.classifier import Classifier

        with site.database.reading() as connection, waiting("Finding similar files"):
            classifier = Classifier.load(site, connection, model)
            if row is None:
                subject = explain_subject.find_subject(connection, classifier, target, pool)
            else:
                subject = explain_subject.table_row(classifier, Path(target), row)
            found = explain.explain(site, connection, classifier, subject, top)
    if as_json:
        print_json(found.as_json())
    else:
        print_explanation(found)
