"""From the published files to a signed kit, by steps that a later run need not repeat."""

import errno
import fcntl
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from vendor_kit.common.errors import InsituError
from vendor_kit.common.files import atomic_writer, sync_directory
from vendor_kit.common.progress import Progress
from vendor_kit.kit.build import BuildRequest, build_kit
from vendor_kit.kit.manifest import Manifest
from vendor_kit.kit.model_file import read_model
from vendor_kit.kit.wrap import Comparison
from vendor_kit.starter import published
from vendor_kit.starter.sample import sample_weeks
from vendor_kit.starter.weeks import find_model, find_weeks
from vendor_kit.tables.read import read_batches

# A leading underscore keeps them out when the folder is read as a table.
SAMPLE, _BUILDING = "_insitu-sample", "_insitu-building"

Note = Callable[[str], None]


def make_starter(
    order: BuildRequest,
    rows: int,
    folder: Path,
    source: Path | None,
    note: Note,
    progress: Progress,
) -> Manifest:
    """Work in `folder`. The published files are in `source`, or else are fetched to `folder`."""
    note(f"EMBER2024 is published under the {published.LICENCE} licence by {published.CREDIT}.")
    note("The kit holds its model and some of its rows: pass that licence and credit on with it.")
    if source is None:
        with _held(source := folder):
            _fetch(folder, note, progress)
    elif not source.is_dir():
        raise InsituError(f"{source} is not a folder.", "Give --from the folder with the files.")
    weeks, path = find_weeks(source), find_model(source)
    model = read_model(path)
    if model.sha256 != published.MODEL_SHA256:
        note(f"Warning: {path} is not the model that was published in 2025.")
    comparison = Comparison(model)
    with _held(folder):
        tables = sample_weeks(weeks, rows, folder / SAMPLE, order.threads, note, progress)
        # Built here, so that a kill leaves nothing beside the output, and the next run clears up.
        scratch = folder / _BUILDING
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir()
        try:
            inner = replace(order, wrapped=model.booster, output=scratch / "kit")
            manifest = build_kit(inner, comparison.checked(read_batches(tables)), progress)
            _move(inner.output, order.output)
        finally:
            shutil.rmtree(scratch)
    return manifest


@contextmanager
def _held(folder: Path) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / ".lock").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InsituError(
                f"Another `starter` is working in {folder}.", "Wait for it to end."
            ) from None
        yield


def _fetch(folder: Path, note: Note, progress: Progress) -> None:
    if not (missing := [file for file in published.FILES if not (folder / file.name).exists()]):
        note(f"The files are in {folder} already.")
        return
    from vendor_kit.starter.download import download

    gigabytes = sum(file.megabytes for file in missing) / 1000
    note(f"Fetching about {gigabytes:.1f} GB from the Hugging Face Hub into {folder}:")
    for file in missing:
        note(f"  {file.name} ({file.megabytes:,} MB), from the {file.repo_type} {file.repo}")
    for file in missing:
        download(file, folder, progress)


def _move(kit: Path, output: Path) -> None:
    try:
        kit.replace(output)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        with kit.open("rb") as built, atomic_writer(output) as copy:
            shutil.copyfileobj(built, copy)
    sync_directory(output.parent)
