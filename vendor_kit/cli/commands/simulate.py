"""simulate."""

from pathlib import Path
from typing import Annotated

import typer

from vendor_kit.cli.terminal import JsonOption, print_json, progress_bar, say
from vendor_kit.common.cores import usable_cores

app = typer.Typer()


@app.command()
def simulate(
    kit: Annotated[Path, typer.Argument(metavar="KIT")],
    local_tables: Annotated[
        list[Path],
        typer.Argument(
            metavar="LOCAL_TABLE...", help="Labelled rows that stand for sites' traffic."
        ),
    ],
    sites: Annotated[int, typer.Option(min=2, max=50, help="How many sites to simulate.")] = 10,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="HTML", help="Also write a page.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="The same seed gives the same figures.")] = 0,
    attacked: Annotated[
        int, typer.Option(metavar="N", min=1, help="Malware rows to attack each site with.")
    ] = 400,
    jobs: Annotated[int | None, typer.Option(min=1, max=256, help="Default: all cores.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Retrain simulated sites from a kit, attack them, and measure what the kit will achieve."""
    from vendor_kit.cli.simulation_summary import print_simulation
    from vendor_kit.common.files import write_atomically
    from vendor_kit.evaluation.simulation import results
    from vendor_kit.evaluation.simulation.experiment import Experiment
    from vendor_kit.evaluation.simulation.traffic import Traffic
    from vendor_kit.gate.diversity import Knowledge
    from vendor_kit.kit.kit_file import open_kit
    from vendor_kit.kit.outputs import check_output
    from vendor_kit.tables.stored import stored_table

    if output:
        check_output(output, [kit, *local_tables])
    with (
        open_kit(kit, None) as opened,
        progress_bar() as progress,
        stored_table(local_tables, opened.kit_data.recipe.columns, progress) as table,
    ):
        kit_data = opened.kit_data.for_training()
        experiment = Experiment(
            kit_data,
            [found for found in opened.evasions if found.attacker is Knowledge.BASE],
            Traffic.of(kit_data, table.vectors, table.labels, table.copies + table.unlabelled),
            sites=sites,
            seed=seed,
            attacked_rows=attacked,
            jobs=jobs or usable_cores(),
            progress=progress,
        )
        result = results.simulate(experiment)
    print_json(result) if as_json else print_simulation(result)
    if output:
        from vendor_kit.evaluation.simulation.page import simulation_page

        write_atomically(output, simulation_page(result, opened.manifest))
        if not as_json:
            say(f"Wrote {output}.")
