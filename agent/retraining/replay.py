"""Make a model again from what the site recorded, and compare digests."""

from dataclasses import dataclass

from agent.retraining import inputs
from agent.retraining.attempts import retrain_lock
from agent.retraining.provenance import Provenance, library_versions
from agent.store import kits, models
from agent.store.site import Site
from vendor_kit.common.errors import InsituError
from vendor_kit.common.progress import Progress, silent
from vendor_kit.kit.kit_file import Kit
from vendor_kit.model.forests import Model
from vendor_kit.tables.table import UNLABELLED
from vendor_kit.training.candidate import train_candidate
from vendor_kit.training.site_forests import SiteTrainer


@dataclass(frozen=True)
class Replay:
    """Whether training a model again gave the same digest."""

    model: int
    digest: str
    replayed_digest: str
    matches: bool
    repaired: bool  # its file was damaged, and has been written again
    changed_libraries: dict[str, tuple[str, str]]  # then, now


def replay(site: Site, number: int, progress: Progress = silent) -> Replay:
    """Train a model again from its record, and mend its file if that is damaged."""
    with site.database.reading() as connection:
        entry = models.entry(connection, number)
        kit_entry = kits.entry(connection, entry.kit_id)
        recorded = models.detail(connection, number, "provenance")
    provenance = Provenance.model_validate_json(recorded) if recorded else None
    if provenance and provenance.format == 1:
        raise InsituError(
            f"Model {number} was trained by release 0.1.0, which trained in another way.",
            "It still scans as it did. To replay it, use that release on a backup made with it.",
        )
    with retrain_lock(site), inputs.installed_kit(site, kit_entry) as kit:
        model = _train_again(site, kit, number, provenance, progress) if provenance else kit.base
    content, path = model.to_bytes(), site.model_path(entry.digest)
    digest = models.digest_of(content)
    repaired = digest == entry.digest and not (path.exists() and path.read_bytes() == content)
    if repaired:
        site.write(path, content)
    if digest == entry.digest:
        site.share(path)
    now = library_versions()
    then = provenance.libraries if provenance else now
    changed = {name: (then[name], now[name]) for name in now if then[name] != now[name]}
    return Replay(number, entry.digest, digest, digest == entry.digest, repaired, changed)


def _train_again(
    site: Site, kit: Kit, number: int, provenance: Provenance, progress: Progress
) -> Model:
    columns = kit.manifest.recipe.columns
    with site.database.reading() as connection:
        trained = [row for row in models.rows_of(connection, number) if not row.held_out]
        rows = inputs.local_rows(connection, trained, columns)
        earlier = inputs.models_over(site, connection, provenance.earlier, columns)
    active, unlabelled = next(iter(earlier.values()), kit.base), rows.labels == UNLABELLED
    secret, restraining = site.secret(provenance.epoch), rows.where(unlabelled)
    kit_data = kit.kit_data.for_training()
    trainer = SiteTrainer(kit_data, secret, active, restraining, provenance.threads, progress)
    return train_candidate(trainer, rows.where(~unlabelled), provenance.blend).model
