"""The oldest release of each library that the project allows is the one that is tested."""

import tomllib
from importlib.metadata import version

from packaging.requirements import Requirement

from tests.support import ROOT


def test_each_floor_is_the_locked_release():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    groups = project["dependencies"], *project["optional-dependencies"].values()
    floors = {
        requirement.name: bound.version
        for requirement in (Requirement(line) for group in groups for line in group)
        for bound in requirement.specifier
        if bound.operator != "<"
    }
    assert len(floors) == sum(map(len, groups))
    assert floors == {name: version(name) for name in floors}
