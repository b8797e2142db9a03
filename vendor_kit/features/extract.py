"""Both steps together, in this process. For files from strangers, use `pool.ExtractorPool`."""

from vendor_kit.features.record import RawRecord, parse_file, raw_record
from vendor_kit.features.result import Extraction
from vendor_kit.features.strings import string_examples
from vendor_kit.features.vector import vectorize

__all__ = ["describe", "extract", "raw_record", "vectorize"]


def extract(data: bytes) -> Extraction:
    """The file's vector, or the reason why it has none."""
    found = parse_file(data)
    if found.error:
        return Extraction(None, error=found.error)
    return Extraction(vectorize(found.record), found.cut)


def describe(data: bytes) -> RawRecord | None:
    """The raw record with examples of its matching strings, for a person to read."""
    found = parse_file(data)
    return None if found.error else {**found.record, "string_examples": string_examples(data)}
