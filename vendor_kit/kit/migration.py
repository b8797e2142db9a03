"""The manifest of a format 1 kit, as the current format has it."""

import hashlib
import json

from vendor_kit.attacks.control import PE_RULES
from vendor_kit.training.settings import Hardening

# Of release 0.1.0's built-in rules for PE files, as JSON. Real edits break them.
_FIRST_PE_RULES = "a314fa235be98e1196a7a7df18e0dd299cc488e6a5faa449d563214c46af019a"


def from_format_1(content: bytes) -> bytes:
    """`content` has been verified, so a release wrote it."""
    manifest = json.loads(content)
    recipe = manifest["recipe"]
    if hashlib.sha256(json.dumps(recipe["control"]).encode()).hexdigest() == _FIRST_PE_RULES:
        recipe["control"] = PE_RULES.model_dump()
    kept = {k: v for k, v in recipe["hardening"].items() if k in Hardening.model_fields}
    hardening = Hardening(base_share=float(recipe["on_top_of_base"]), **kept)
    recipe["hardening"] = hardening.model_dump()
    return json.dumps(manifest).encode()
