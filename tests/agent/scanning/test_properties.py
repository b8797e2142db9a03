"""Seeded, random containers."""

import random

from tests.agent.scanning import makers
from tests.agent.scanning.fuzz import fuzz
from tests.agent.scanning.makers import BAD, GOOD, NOISE


def wrapped(data, wrappers, rng):
    names = rng.choices(list(wrappers), k=rng.randint(2, 4))
    for name in names:
        data = wrappers[name](data)
        if rng.random() < 0.3:
            members = [("a", data), ("b", GOOD), ("c", NOISE)]
            data = makers.zipped(rng.sample(members, 3))
    return data, names


def test_a_flagged_program_is_found_under_any_nesting(scan):
    large = ("zip before other data", "mail, many headers")
    wrappers = {k: v for k, v in (makers.ORDINARY | makers.ODD).items() if k not in large}
    for seed in range(150):
        data, names = wrapped(BAD, wrappers, random.Random(seed))
        assert scan(data).verdict == "malicious", (seed, names)


def test_no_nesting_of_ordinary_containers_makes_a_fault(scan):
    for seed in range(150):
        data, names = wrapped(GOOD, makers.ORDINARY, random.Random(seed))
        assert scan(data).verdict == "benign", (seed, names)


def test_damage_never_hides_what_can_still_be_extracted(scan, tmp_path):
    words, missed = fuzz(scan, 600, tmp_path)
    assert missed == []
    assert min(words["malicious"], words["Broken.Archive"]) > 30
