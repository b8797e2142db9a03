import json

import pytest


@pytest.fixture(scope="session")
def known(shared):
    return lambda name: json.loads((shared / "data/known-answers" / f"{name}.json").read_text())
