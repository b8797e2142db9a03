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


@pytest.mark.parametrize(("quota", "cores"), [(-1, 16), (100_000, 1), (250_000, 3)])
def test_a_quota_counts_under_the_first_version_of_control_groups_too(
    tmp_path, monkeypatch, quota, cores
):
    monkeypatch.setattr("os.process_cpu_count", lambda: 16)
    (group := tmp_path / "cpu,cpuacct/insitu.service").mkdir(parents=True)
    (group / "cpu.cfs_quota_us").write_text(f"{quota}\n")
    (group / "cpu.cfs_period_us").write_text("100000\n")
    lines = "4:cpuset:/\n3:cpu,cpuacct:/insitu.service\n0::/insitu.service\n"
    (listing := tmp_path / "cgroup").write_text(lines)
    assert usable_cores(listing, tmp_path) == cores
