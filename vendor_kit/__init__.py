"""The vendor's side of insitu: features, training, the gate, kits and audits.

The names here are the Python API, which docs/python.md describes. All else may change.
"""

from vendor_kit.api import build, extract, extract_table, keygen, open_kit
from vendor_kit.common.errors import InsituError

__all__ = ["InsituError", "build", "extract", "extract_table", "keygen", "open_kit"]
