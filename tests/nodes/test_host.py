import psutil
import pytest

from bayplan._live.nodes.host import host_pool

MI = 2**20


@pytest.mark.parametrize(
    "files",
    [
        {
            "proc/self/cgroup": "0::/a/b\n",
            "sys/fs/cgroup/a/b/memory.max": "max\n",
            "sys/fs/cgroup/a/b/cpu.max": "50000 100000\n",
            "sys/fs/cgroup/a/memory.max": f"{300 * MI}\n",
            "sys/fs/cgroup/a/cpu.max": "max 100000\n",
        },
        {
            "proc/self/cgroup": "4:memory:/unseen\n3:cpu,cpuacct:/a\n1:name=systemd:/\n",
            "sys/fs/cgroup/memory/memory.limit_in_bytes": f"{300 * MI}\n",
            "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": "-1\n",
            "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": "100000\n",
            "sys/fs/cgroup/cpu,cpuacct/a/cpu.cfs_quota_us": "5000\n",
            "sys/fs/cgroup/cpu,cpuacct/a/cpu.cfs_period_us": "10000\n",
        },
    ],
    ids=["v2", "v1"],
)
def test_cgroup_limits_bound_the_node(tmp_path, files):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    machine = host_pool(tmp_path).machine
    assert (machine.capacity["cpu"], machine.capacity["memory"]) == (500, 300 * MI)
    assert machine.allocatable["memory"] == 200 * MI


def test_without_cgroups_it_is_the_whole_machine(tmp_path):
    assert host_pool(tmp_path).machine.capacity["memory"] == psutil.virtual_memory().total
