"""Which model answers: the active one, or the one before while the active one cannot be loaded."""

import logging
import threading
import time

from sqlalchemy import Connection

from agent.scanning.judge import Judge
from agent.store import models
from agent.store.site import Site
from vendor_kit.common.errors import InsituError

_RETRY_SECONDS = 1
_log = logging.getLogger("insitu")


class Serving:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._loading = threading.Lock()
        self._retry_at = 0.0
        self.fault: str | None = None
        with site.database.reading() as connection:
            activation = models.last_activation(connection)
            self._activation: int = activation.id
            self.judge = Judge.load(site, connection, activation.model)

    def current(self, connection: Connection) -> Judge:
        activation = models.last_activation(connection)
        with self._loading:
            # Only forward: a thread with an older view of the database must not undo a change.
            is_new = activation.id > self._activation
            is_retry = self.fault and activation.id == self._activation
            if is_new or (is_retry and time.monotonic() >= self._retry_at):
                self._load(connection, activation.model)
                self._activation = activation.id
            return self.judge

    def _load(self, connection: Connection, number: int) -> None:
        try:
            if number != self.judge.number:
                self.judge = Judge.load(self._site, connection, number)
                _log.info("Model %d is serving.", number)
            self.fault = None
        except (InsituError, OSError) as error:
            fault = f"Model {self.judge.number} serves in place of model {number}: {error}"
            if fault != self.fault:
                _log.error(fault)
            self.fault, self._retry_at = fault, time.monotonic() + _RETRY_SECONDS
