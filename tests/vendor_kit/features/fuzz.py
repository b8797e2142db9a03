"""Fuzz the fast paths against a full pefile parse. Needs atheris; not part of the test suite.

python -m tests.vendor_kit.features.fuzz FOLDER -max_total_time=300
"""

import os
import sys
import tempfile
from pathlib import Path
from random import Random

import atheris

if __name__ == "__main__":
    # Kernels check their bounds here, so they must not share the usual cache.
    os.environ |= {"NUMBA_BOUNDSCHECK": "1", "XDG_CACHE_HOME": tempfile.mkdtemp()}
    import vendor_kit.features.shortcuts.relocations  # noqa: F401  (Numba cannot compile probes)
    from vendor_kit.features import hashing, strings  # noqa: F401

    with atheris.instrument_imports(include=["vendor_kit"]):
        from tests.vendor_kit.features import reference, signatures
        from vendor_kit.features.builder import PeSpec, build_pe
        from vendor_kit.features.extract import extract

    def check(data):
        reference.assert_equal_to_full_parse(data)
        extract(data)

    def mutate(data, longest, seed):
        """Mostly in place: an inserted byte would move every table away from its address."""
        random = Random(seed)
        if len(data) < 64 or random.random() < 0.05:
            return atheris.Mutate(data, longest)
        for _ in range(100):  # much of a small file is padding
            start = random.randrange(len(data) - 8)
            if any(old := data[start : start + 8]):
                break
        new = atheris.Mutate(old, len(old))
        return data[:start] + new + data[start + len(new) :]

    blob = signatures.signature(signatures.time_stamped(1)).dump()
    seeds = [
        reference.full_sample(True),
        reference.full_sample(False),
        build_pe(PeSpec(signature=blob)),
    ]
    for number, seed in enumerate(seeds):
        Path(sys.argv[1], f"seed-{number}").write_bytes(seed)
    atheris.Setup(sys.argv, check, custom_mutator=mutate)
    atheris.Fuzz()
