"""A daemon's part as one of a site's hosts: it keeps in contact, and proves each new kit."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from agent.daemon.service import Service
from agent.kits.install import check_host
from agent.retraining.inputs import installed_kit
from agent.store import kits
from agent.store.database import StorageError
from agent.store.hosts import HostRefusedError
from agent.store.server_link import ServerLink
from vendor_kit.common.errors import InsituError

_CONTACT_SECONDS = 1
_RETRY_SECONDS = 30


class _Presence:
    def __init__(self, service: Service, link: ServerLink) -> None:
        self._service, self._link = service, link
        self._proved: str | None = None

    def prove_kit(self) -> None:
        """A host that computes other vectors than the vendor did would mislead the training."""
        site = self._service.site
        with site.local.reading() as connection:
            entry = kits.current(connection)
        if entry.digest != self._proved:
            try:
                with installed_kit(site, entry) as kit:
                    check_host(kit, site.settings.scan)
            except StorageError:
                return  # the kit has yet to be fetched
            except (InsituError, OSError) as error:
                raise HostRefusedError(
                    f"This host is refused: {error}", "`insitu doctor` checks it again."
                ) from error
            self._proved = entry.digest

    def keep_proving(self) -> None:
        while not self._service.stopping.wait(
            _RETRY_SECONDS if self._link.refusal else _CONTACT_SECONDS
        ):
            try:
                self.prove_kit()
                self._link.refusal = None
            except InsituError as error:
                self._link.refusal = error

    def keep_in_contact(self) -> None:
        service = self._service
        while not service.stopping.is_set():
            with suppress(InsituError):  # the link tells of a server that is down
                model = service.scanner.classifier().number
                self._link.note_contact(model, " ".join(service.problems()) or None)
            service.stopping.wait(_CONTACT_SECONDS)
        with suppress(InsituError):
            self._link.give_up_schedule()


@contextmanager
def presence(service: Service, link: ServerLink) -> Iterator[list[threading.Thread]]:
    """Gives the threads that must live. A host that fails the kit's probes does not start."""
    host = _Presence(service, link)
    host.prove_kit()
    # Not the scheduler's threads, since a server that hangs must not hold up a stop.
    contact = threading.Thread(target=host.keep_in_contact, name="contact", daemon=True)
    proving = threading.Thread(target=host.keep_proving, name="kit check", daemon=True)
    contact.start()
    proving.start()
    try:
        yield [contact, proving, *link.threads]
    finally:
        service.stopping.set()
        contact.join(_CONTACT_SECONDS)
