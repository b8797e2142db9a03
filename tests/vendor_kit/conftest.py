import json

import pytest

from tests.traffic import SYNTHETIC_CONTROL, synthetic_table
from vendor_kit.kit.build import BuildRequest, build_kit
from vendor_kit.kit.keys import read_vendor_key
from vendor_kit.kit.kit_file import open_kit
from vendor_kit.kit.plan import BuildSettings


@pytest.fixture(scope="session")
def known(shared):
    return lambda name: json.loads((shared / "data/known-answers" / f"{name}.json").read_text())


@pytest.fixture(scope="module")
def kit(quick_kit):
    with open_kit(quick_kit, None) as opened:
        yield opened


@pytest.fixture(scope="module")
def kit_data(kit):
    return kit.kit_data


@pytest.fixture(scope="session")
def synthetic_kit(once, keys):
    """Synthetic rows and default margins. It needs no shared data."""

    def make(folder):
        settings = BuildSettings(
            attacked=100,
            control=SYNTHETIC_CONTROL,
            learner={"trees": 80, "leaves": 15, "rate": 0.2},
            hardening={"evasions": 1000, "base_weight": 0.003, "certified_share": 0.3},
        )
        order = BuildRequest(
            read_vendor_key(keys / "vendor.key"), folder / "kit", settings=settings
        )
        build_kit(order, [synthetic_table(8000)])

    with open_kit(once("synthetic-kit", make) / "kit", None) as opened:
        yield opened


@pytest.fixture
def synthetic(synthetic_kit):
    return synthetic_kit.kit_data
