"""Both steps together, in this process. For files from strangers, use `pool.ExtractorPool`."""

from vendor_kit.features.record import raw_record, survey
from vendor_kit.features.result import Extraction
from vendor_kit.features.vector import vectorize

__all__ = ["extract", "raw_record", "vectorize"]


def extract(data: bytes) -> Extraction:
    found = survey(data)
    if found.error:
        return Extraction(None, error=found.error)
    return Extraction(vectorize(found.record), found.cut)
