"""Corrections that an admin wants one retrain to do without."""

from collections.abc import Iterable

from agent.store import corrections, models
from agent.store.site import Site
from vendor_kit.common.errors import InsituError
from vendor_kit.gate.assessment import Assessment


def excluded(site: Site, suspects_of: Iterable[int], authors: Iterable[str]) -> set[str]:
    """The SHA-256 of the corrections that a retrain was asked to leave out."""
    names: set[str] = set()
    with site.database.reading() as connection:
        for number in suspects_of:
            stored = models.detail(
                connection, models.entry(connection, number).number, "assessment"
            )
            suspects = Assessment.model_validate_json(stored).suspects if stored else ()
            if not suspects:
                raise InsituError(
                    f"No correction was blamed for model {number}.",
                    "Name a candidate that did not pass; `insitu models` lists them.",
                )
            names.update(suspect.sha256 for suspect in suspects)
        for author in authors:
            if not (found := corrections.files_corrected_by(connection, author)):
                raise InsituError(
                    f"No standing correction is by {author}.", "`insitu label list` shows authors."
                )
            names |= found
    return names
