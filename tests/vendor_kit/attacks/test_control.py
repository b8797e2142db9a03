"""The table of what an attacker controls, held to real edits of real, harmless files."""

import numpy as np
import pytest

from tests import pe_edits
from vendor_kit import extract
from vendor_kit.attacks import edits
from vendor_kit.attacks.control import PE_RULES
from vendor_kit.features.columns import COLUMNS

CONTROL = PE_RULES.over(COLUMNS)
NAMES = np.array(COLUMNS)


def vectors(files):
    return np.array([extract(data) for data in files], np.float32)


@pytest.fixture(scope="module")
def programs(corpus):
    files, donor = pe_edits.small_programs(corpus)
    return files[::2], vectors(files[::2]), donor


@pytest.mark.parametrize("edit", pe_edits.EDITS)
def test_no_fixed_column_moves_and_no_growing_column_falls(programs, edit):
    files, before, donor = programs
    edited = [edit(data, donor) for data in files]
    before, after = before[list(map(bool, edited))], vectors(filter(None, edited))
    assert (after != before).any(axis=1).sum() >= 20
    assert not NAMES[(after != before).any(axis=0) & ~CONTROL.controlled].tolist()
    assert not NAMES[(after < before).any(axis=0) & CONTROL.grow].tolist()


def test_a_library_named_twice_hides_its_functions(programs):
    """Which is why they are free, and not growing."""
    files, before, donor = programs
    row = next(n for n, data in enumerate(files) if pe_edits.import_a_library_again(data, donor))
    fallen = vectors([pe_edits.import_a_library_again(files[row], donor)])[0] < before[row]
    assert any(name.startswith("imports.function.") for name in NAMES[fallen])


def test_appending_on_vectors_matches_appending_to_files(programs):
    files, before, donor = programs
    real, simulated = vectors(data + donor for data in files), before.copy()
    donors = np.repeat(vectors([donor]), len(files), axis=0)
    edits.append_bytes(simulated, donors, np.ones(len(files), np.float32))
    # The windows of the entropy histogram fall differently on bytes that have moved.
    for group, tolerance in (("histogram.", 1e-3), ("byteentropy.", 0.5), ("strings.char.", 0.02)):
        span = np.char.startswith(NAMES, group)
        error, change = (abs(real - other)[:, span].sum() for other in (simulated, before))
        assert error < tolerance * change, group
    for name in ("general.size", "general.entropy", "section.overlay_size", "strings.count"):
        column = COLUMNS.index(name)
        assert simulated[:, column] == pytest.approx(real[:, column], rel=0.01), name


def test_simulated_edits_keep_a_vector_consistent(programs):
    _, hosts, _ = programs
    rng = np.random.default_rng(0)
    chosen = rng.random((len(hosts), len(edits.EDITS))) < 0.5
    variants = edits.edited(hosts, rng.permutation(hosts), chosen, rng)
    for group in ("histogram.", "byteentropy.", "strings.char."):
        shares = variants[:, np.char.startswith(NAMES, group)]
        assert shares.sum(axis=1) == pytest.approx(1, abs=1e-3)
    size, overlay = (
        variants[:, COLUMNS.index(n)] for n in ("general.size", "section.overlay_size")
    )
    assert ((overlay >= 0) & (overlay <= size)).all()
