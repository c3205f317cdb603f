"""What a worker offers under the limits of control groups. The files are laid out as the kernel has them."""

import pytest

from gpuqueue.model.nodes import Node
from gpuqueue.worker.node import host
from gpuqueue.worker.node.cgroups import ControlGroups, Memory

GIB = 2**30
V1_NO_LIMIT = 9223372036854771712


@pytest.fixture
def groups(tmp_path):
    def make(cgroup, mounts, files):
        """Each mount is the group at its top, its folder, and its type with its options."""
        lines = [f"1 0 0:1 {top} {tmp_path}/{folder} rw shared:9 - {kind}\n" for top, folder, kind in mounts]
        for name, text in {"cgroup": cgroup, "mountinfo": "".join(lines), **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(str(text))
        return ControlGroups(tmp_path)

    return make


def test_version_2_has_the_limits_of_parents_too(groups):
    files = {
        "my fs/pod/box/memory.max": "max\n",
        "my fs/pod/box/memory.high": 6 * GIB,
        "my fs/pod/box/memory.current": GIB,
        "my fs/pod/box/cpu.max": "max 100000\n",
        "my fs/pod/memory.max": 8 * GIB,
        "my fs/pod/memory.current": 7 * GIB,
        "my fs/pod/cpu.max": "250000 100000\n",
    }
    found = groups("0::/pod/box\n", [("/", r"my\040fs", "cgroup2 cgroup2 rw")], files)
    assert (found.cores(), found.memory()) == ([2], [Memory(6144, 5120), Memory(8192, 1024)])


def test_version_1_is_read_where_only_the_containers_own_group_is_mounted(groups):
    mounts = [
        ("/docker/c0", "cpu,cpuacct", "cgroup cgroup rw,cpu,cpuacct"),
        ("/docker/c0", "memory", "cgroup cgroup rw,memory"),
        ("/docker/other", "other", "cgroup cgroup rw,memory"),
    ]
    files = {
        "cpu,cpuacct/cpu.cfs_quota_us": 50000,
        "cpu,cpuacct/cpu.cfs_period_us": 100000,
        "memory/memory.limit_in_bytes": V1_NO_LIMIT,
        "memory/memory.usage_in_bytes": 3 * GIB,
        "memory/memory.stat": f"inactive_file 0\nhierarchical_memory_limit {4 * GIB}\ntotal_inactive_file {2 * GIB}\n",
        "other/memory.limit_in_bytes": GIB,
    }
    found = groups("4:memory:/docker/c0\n2:cpu,cpuacct:/docker/c0\n0::/\n", mounts, files)
    assert (found.cores(), found.memory()) == ([1], [Memory(4096, 3072)])


def test_no_limit_and_no_control_groups_give_nothing(groups, tmp_path):
    files = {"v1/cpu.cfs_quota_us": -1, "v1/cpu.cfs_period_us": 100000, "v1/memory.limit_in_bytes": V1_NO_LIMIT}
    unlimited = groups("1:cpu,memory:/\n", [("/", "v1", "cgroup cgroup rw,cpu,memory")], files)
    for found in (unlimited, ControlGroups(tmp_path / "nothing")):
        assert (found.cores(), found.memory()) == ([], [])


def test_a_worker_offers_its_limits_and_counts_the_page_cache_as_free(groups, monkeypatch):
    files = {
        "fs/cpu.max": "100000 100000",
        "fs/memory.max": 2 * GIB,
        "fs/memory.current": 2 * GIB,
        "fs/memory.stat": f"anon {GIB // 2}\nactive_file {GIB}\ninactive_file {GIB // 2}\n",
    }
    found = groups("0::/\n", [("/", "fs", "cgroup2 cgroup2 rw")], files)
    monkeypatch.setattr(host, "_groups", lambda: found)
    monkeypatch.setattr(host, "_machine_memory", lambda: Memory(500000, 400000))
    node = host.with_free_resources(Node("a", "a", None, offered=host.capacity()), host.HostClaims([], []), [])
    assert (node.offered, node.free) == ({"cpus": 1, "ram_mib": 2048}, {"cpus": 1, "ram_mib": 1536})
