"""The benchmark's validator accepts good placements and catches each kind of bad one."""

import pytest

from bench.objects import ZONE, Workload, apart, near, node, node_name, pod, spread_over
from bench.validate import InvalidPlacement, validate


def cluster(old, new):
    """Zones 0, 1, 2 and 0 again. The last node is tainted; one pod runs on the first."""
    nodes = [node(i, pool=f"pool-{i}") for i in range(4)]
    nodes[3]["spec"]["taints"] = [{"key": "dedicated", "effect": "NoSchedule"}]
    running = pod("old", "web", 3000, nodeName=node_name(0), **old)
    urgent = {"kind": "PriorityClass", "metadata": {"name": "urgent"}, "value": 10}
    return Workload(nodes, [running], [pod("new", "web", **new)], [urgent])


def on(index):
    return {"default/new": node_name(index)}


@pytest.mark.parametrize(
    ("old", "new", "good", "bad", "fault"),
    [
        ({}, {}, 0, 9, "no known node"),
        ({}, {"milli_cpu": 1001}, 1, 0, "overbooked on cpu"),
        ({}, {"memory_mi": 32 * 1024}, 1, 0, "overbooked on memory"),
        ({}, {}, 2, 3, "does not tolerate dedicated"),
        ({}, {"nodeSelector": {"pool": "pool-1"}}, 1, 2, "node selector"),
        ({}, {"affinity": apart("web")}, 1, 0, "new has a pod of its anti-affinity"),
        ({"affinity": apart("web")}, {}, 1, 0, "old has a pod of its anti-affinity"),
        ({}, {"affinity": near("web")}, 0, 1, "no pod of its affinity"),
        (
            {},
            {"topologySpreadConstraints": spread_over("web", ZONE, "DoNotSchedule", 1)},
            1,
            0,
            "skew",
        ),
    ],
)
def test_a_broken_rule_is_named(old, new, good, bad, fault):
    validate(cluster(old, new), on(good))
    with pytest.raises(InvalidPlacement, match=fault):
        validate(cluster(old, new), on(bad))


def test_only_a_higher_priority_may_evict():
    urgent = cluster({}, {"milli_cpu": 2000, "priorityClassName": "urgent"})
    validate(urgent, on(0), ["default/old"])
    with pytest.raises(InvalidPlacement, match="old was evicted"):
        validate(cluster({}, {"milli_cpu": 2000}), on(0), ["default/old"])


def test_a_rule_that_it_cannot_check_is_refused():
    with pytest.raises(ValueError, match="cannot validate resourceClaims"):
        validate(cluster({}, {"resourceClaims": [{"name": "gpu"}]}), on(1))
