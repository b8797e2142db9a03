"""The parser's pool as the site's settings describe it. Light, so that it can start first."""

from agent.store.settings import ScanSettings
from vendor_kit.features.pool import ExtractorPool, Limits


def extractor_pool(settings: ScanSettings, jobs: int | None = None) -> ExtractorPool:
    """Parsers under the site's limits. `jobs` overrides their number."""
    limits = Limits(
        max_file_bytes=settings.max_file_mib << 20,
        seconds=settings.seconds,
        memory_bytes=settings.worker_memory_mib << 20,
    )
    return ExtractorPool(jobs or settings.jobs, limits)
