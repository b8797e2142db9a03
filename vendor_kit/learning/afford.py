"""How much hardening a kit can afford. Only calibration rows are consulted."""

from vendor_kit.learning.settings import Hardening
from vendor_kit.records import Record


class Affordability(Record):
    hardening: Hardening
    chance_of_passing: float
    extra_missed: float
