import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier

from tests.vendor_kit.features.reference import FullParse, full_sample
from vendor_kit.features.columns import COLUMNS
from vendor_kit.features.extract import extract
from vendor_kit.features.synthetic import synthetic_pe

STYLES = ("ordinary", "suspicious", "in-house")


@pytest.fixture(scope="module")
def vectors():
    results = [[extract(synthetic_pe(style, seed)) for seed in range(300)] for style in STYLES]
    assert not any(result.cut or result.error for each in results for result in each)
    return np.array([[result.vector for result in each] for each in results])


@pytest.mark.parametrize("is_64_bit", [True, False])
def test_pefile_reads_back_what_was_built(is_64_bit):
    pe = FullParse(data=full_sample(is_64_bit))
    assert [entry.dll for entry in pe.DIRECTORY_ENTRY_IMPORT][-1] == b"other.dll"
    assert pe.DIRECTORY_ENTRY_DEBUG[0].entry.PdbFileName == b"a.pdb\0"
    leaf = pe.DIRECTORY_ENTRY_RESOURCE.entries[0].directory.entries[0].directory.entries[0].data
    assert pe.get_data(leaf.struct.OffsetToData, leaf.struct.Size) == b"resource"
    assert pe.RICH_HEADER.values == [0x1010000, 3, 0x1020000, 9]
    assert pe.get_overlay() == b"overlay"
    assert all(warning.startswith(("Byte", "Imported symbols")) for warning in pe.get_warnings())


def test_synthetic_files_are_repeatable_small_and_varied(vectors):
    assert synthetic_pe("ordinary", 1) == synthetic_pe("ordinary", 1)
    assert 4000 < vectors[..., 0].min() < vectors[..., 0].max() < 40_000
    varied = {COLUMNS[place].split(".")[0] for place in np.flatnonzero(vectors[0].std(axis=0))}
    assert len(varied) == 12


def test_a_model_is_good_but_not_perfect_and_flags_in_house_tools(vectors):
    labels = np.repeat([0, 1], 150)
    model = RandomForestClassifier(40, random_state=0)
    model.fit(np.vstack(vectors[:2, :150]), labels)
    assert 0.85 < model.score(np.vstack(vectors[:2, 150:]), labels) < 1
    assert model.predict(vectors[2]).mean() > 0.8
