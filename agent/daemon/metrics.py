"""What Prometheus reads."""

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
    generate_latest,
)

_SECONDS = (0.001, 0.002, 0.005, 0.015, 0.05, 0.15, 0.5, 2, 10, 60)
_CHANNELS = ("clamd", "api", "watch", "cli")
_GAUGES = {
    "model": "The number of the model that serves.",
    "problems": "How many problems health lists.",
    "scans_in_progress": "Scans that are running or waiting for a parser.",
    "unrecorded_scans": "Scans since the start whose record was lost to a database fault.",
    "watch_waiting_files": "Files in watched folders that have no verdict yet.",
    "new_corrections": "Corrections that are not in the latest candidate.",
    "models_awaiting_approval": "Models that wait for an admin.",
    "retrain_running": "1 while a scheduled retrain runs.",
    "retrain_paused": "1 while failed candidates pause the schedule.",
    "latest_model_timestamp_seconds": "When the latest model or candidate was made.",
    "drift_alarm": "1 while the drift alarm is raised.",
    "database_up": "0 while this host is cut off from the site's database server.",
    "backlog_scans": "Scans that the site's database server has yet to get from this host.",
    "runs_schedule": "1 on the one host that runs the site's scheduled jobs.",
    "database_bytes": "The size of the database.",
}


class Metrics:
    """The daemon's counters and gauges, in a registry of their own."""

    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        registry = self._registry = CollectorRegistry()
        ProcessCollector(namespace="insitu", registry=registry)

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"insitu_{name}", meaning, labels, registry=registry)

        self._verdicts = counter("verdicts", "Verdicts given.", "channel", "verdict")
        self._refused = counter("refused", "Clients refused or cut off.", "channel", "reason")
        self.retrains = counter("retrains", "Scheduled retrains that ended.", "result")
        self._seconds = Histogram(
            "insitu_scan_seconds",
            "From a whole file to its verdict.",
            ["channel"],
            buckets=_SECONDS,
            registry=registry,
        )
        self.gauges = {
            name: Gauge(f"insitu_{name}", meaning, registry=registry)
            for name, meaning in _GAUGES.items()
        }
        # A series that starts at its first event hides that event from rate().
        for channel in _CHANNELS:
            for word in ("benign", "malicious", "skipped", "error"):
                self._verdicts.labels(channel, word)

    def verdict(self, channel: str, word: str, seconds: float) -> None:
        """Count a verdict and its time."""
        self._verdicts.labels(channel, word).inc()
        self._seconds.labels(channel).observe(seconds)

    def refused(self, channel: str, reason: str) -> None:
        """Count a client that was refused or cut off."""
        self._refused.labels(channel, reason).inc()

    def text(self) -> bytes:
        """All metrics, in Prometheus's text format."""
        return generate_latest(self._registry)
