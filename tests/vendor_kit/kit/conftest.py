import numpy as np
import pyarrow as pa
import pytest

from tests.support import invoke


@pytest.fixture(scope="session")
def rows():
    """Synthetic rows of five columns that are not the extractor's."""
    rng = np.random.default_rng(0)
    labels = np.arange(1200) % 2
    columns = {f"c{n}": (rng.normal(size=1200) + labels).astype(np.float32) for n in range(5)}
    return pa.table({"label": labels, **columns})


@pytest.fixture
def build(keys, tmp_path):
    """Runs `build`, which writes tmp_path/out.kit."""

    def build(*arguments, expect=0):
        output = ("--key", keys / "vendor.key", "-o", tmp_path / "out.kit")
        return invoke("insitu-vendor", "build", *output, *arguments, expect=expect)

    return build
