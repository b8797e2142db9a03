"""The site's side of insitu: scanning, corrections, retraining and the daemon.

The names here are the Python API, which docs/python.md describes. All else may change.
"""

from agent.api import Site
from agent.scanning.verdict import Verdict
from vendor_kit.common.errors import InsituError

__all__ = ["InsituError", "Site", "Verdict"]
