"""The x64 table of functions and their unwind records."""

import numpy as np

from vendor_kit.features.shortcuts import layout
from vendor_kit.features.shortcuts.layout import Image, Irregular


def check_exceptions(image: Image, address: int, size: int) -> list[str]:
    """pefile's warnings about an x64 function table."""
    functions = np.frombuffer(image.view(address, size // 12 * 12), "<u4").reshape(-1, 3)
    parents = image.unwind_parents(functions[:, 2].astype(np.int64))
    warnings = []
    if len(parents) and (fault := parents[-1]) < layout.NOT_CHAINED:
        if fault == layout.UNREADABLE:
            raise Irregular
        bad_version = fault == layout.BAD_VERSION
        warnings.append(
            "Unsupported version of UNWIND_INFO" if bad_version else "Unknown UNWIND_CODE at"
        )
        parents = parents[:-1]
    chained = np.flatnonzero(parents >= 0)
    if len(chained):
        starts = np.sort(functions[: len(parents), 0])
        wanted = parents[chained].astype(np.uint32)
        exists = starts.take(starts.searchsorted(wanted), mode="clip") == wanted
        records = functions[chained[exists], 2].tolist()
        if len(records) < len(chained):
            warnings.append("FunctionEntry of UNWIND_INFO at")
        if len(set(records)) < len(records):
            warnings.append("Failed parsing FunctionEntry of UNWIND_INFO at")
    return warnings
