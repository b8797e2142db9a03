import pytest

from vendor_kit.common.cores import usable_cores


@pytest.mark.parametrize(
    ("above", "own", "cores"),
    [("max", "max", 16), ("max", "100000", 1), ("250000", "max", 3), ("200000", "9900000", 2)],
)
def test_the_tightest_quota_counts(tmp_path, monkeypatch, above, own, cores):
    monkeypatch.setattr("os.process_cpu_count", lambda: 16)
    (group := tmp_path / "system.slice/insitu.service").mkdir(parents=True)
    (group / "cpu.max").write_text(f"{own} 100000\n")
    (group.parent / "cpu.max").write_text(f"{above} 100000\n")
    (listing := tmp_path / "cgroup").write_text("0::/system.slice/insitu.service\n")
    assert usable_cores(listing, tmp_path) == cores
    assert usable_cores(tmp_path / "missing", tmp_path) == 16
