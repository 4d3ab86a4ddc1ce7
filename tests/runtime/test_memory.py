"""Limits as Docker, systemd and SLURM set them, on made-up cgroup trees."""

from types import SimpleNamespace

import psutil
import pytest

from widelimit.runtime import memory

MB = 10**6
UNLIMITED_V1 = 2**63 - 4096


@pytest.fixture
def machine(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "_MEMBERSHIPS", tmp_path / "cgroup")
    monkeypatch.setattr(memory, "_CGROUPS", tmp_path / "mount")
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=64_000 * MB))

    def build(version, group, groups):
        """`groups` maps folders below the mount to their limit, use and cached files."""
        controller = "" if version == 2 else "memory"
        (tmp_path / "cgroup").write_text(f"9:name=systemd:/other\n4:{controller}:{group}\n")
        names = ("max", "current") if version == 2 else ("limit_in_bytes", "usage_in_bytes")
        prefix = "" if version == 2 else "total_"
        for level, (limit, used, cached) in groups.items():
            (folder := tmp_path / "mount" / controller / level).mkdir(parents=True, exist_ok=True)
            (folder / f"memory.{names[0]}").write_text(f"{limit}\n")
            (folder / f"memory.{names[1]}").write_text(f"{used}\n")
            (folder / "memory.stat").write_text(
                f"anon 1\n{prefix}inactive_file {cached}\n{prefix}active_file 0\n"
            )

    return build


@pytest.mark.parametrize(("version", "unlimited"), [(1, UNLIMITED_V1), (2, "max")])
def test_a_batch_jobs_limit_binds_its_steps_and_counts_their_siblings(machine, version, unlimited):
    groups = {"slurm/job_7": (2000 * MB, 1500 * MB, 300 * MB), "slurm/job_7/step_0": (unlimited, 100 * MB, 0)}
    machine(version, "/slurm/job_7/step_0", groups)
    assert memory.available_memory() == 800 * MB
    memory.require_memory(700 * MB, "This", "ask for less")
    with pytest.raises(MemoryError, match=r"This needs about 1\.0 GB, and 0\.8 GB is free; ask for less"):
        memory.require_memory(1000 * MB, "This", "ask for less")


def test_the_tightest_of_a_units_limit_and_its_slices_binds(machine):
    groups = {"user.slice": (9000 * MB, 1000 * MB, 0), "user.slice/run.scope": (500 * MB, 100 * MB, 0)}
    machine(2, "/user.slice/run.scope", groups)
    assert memory.available_memory() == 400 * MB


@pytest.mark.parametrize(("version", "group"), [(1, "/docker/abc"), (2, "/")])
def test_a_container_sees_its_own_group_at_the_top(machine, version, group):
    machine(version, group, {"": (1000 * MB, 400 * MB, 0)})
    assert memory.available_memory() == 600 * MB


def test_without_limits_the_machines_memory_counts(machine):
    assert memory.available_memory() == 64_000 * MB
    machine(1, "/", {"": (UNLIMITED_V1, 400 * MB, 0)})
    assert memory.available_memory() == 64_000 * MB
