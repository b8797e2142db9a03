import pytest

from vendor_kit.kit.kit_file import open_kit


@pytest.fixture(scope="module")
def kit(quick_kit):
    with open_kit(quick_kit, None) as opened:
        yield opened


@pytest.fixture(scope="module")
def material(kit):
    return kit.material
