"""ResourceStrategy, beside the default scorers."""

from collections import Counter

import pytest

from bayplan import InputError
from bayplan.testing import GPU, Sandbox, node, nodes, pod, pods, profile

MIXED = nodes(4, "gpu", cpu=64, memory="256Gi", gpu=8), nodes(2, "cpu", cpu=16, memory="64Gi")


def cluster(*objects, **args):
    config = profile({"ResourceStrategy": args})
    return Sandbox(*objects, config=config, plugins=["ResourceStrategy"])


def homes(result, prefix):
    return Counter(each.node for each in result.pods if each.name.startswith(prefix))


def test_gpus_are_packed_cpu_is_spread_and_gpu_nodes_are_spared():
    work = pods(16, "train", gpu=1, cpu=4, memory="16Gi"), pods(12, "web", cpu=2, memory="4Gi")
    ours, stock = cluster(MIXED, work).run(), Sandbox(MIXED, work).run()
    assert list(homes(ours, "train").values()) == [8, 8]
    assert homes(ours, "web") == {"cpu-0": 6, "cpu-1": 6}
    assert list(homes(stock, "train").values()) == [4, 4, 4, 4]
    assert any(name.startswith("gpu") for name in homes(stock, "web"))


def test_the_score_is_the_weighted_mean_of_each_resources_own_strategy():
    resources = [
        {"name": GPU, "type": "MostAllocated", "weight": 3},
        {"name": "cpu", "type": "LeastAllocated"},
        {"name": "example.com/unasked", "type": "MostAllocated", "weight": 50},
    ]
    small = node("small", cpu=4, gpu=2, resources={"example.com/unasked": 1})
    sim = cluster(small, node("big", cpu=10, gpu=8), pod("p", cpu=1, gpu=1), resources=resources)
    scores = {each.name: each.scores["ResourceStrategy"] for each in sim.explain("p").nodes}
    assert scores == {"small": 5 * ((3 * 50 + 75) // 4), "big": 5 * ((3 * 12.5 + 90) // 4)}


def test_gpu_nodes_take_the_overflow_unless_they_are_required_to_be_kept():
    work = pods(3, "web", cpu=16)
    assert [each.node[:3] for each in cluster(MIXED, work).run().pods] == ["cpu", "cpu", "gpu"]
    daemon = pod("driver", node_selector={"kubernetes.io/hostname": "gpu-0"})
    owner = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "driver", "controller": True}
    daemon["metadata"]["ownerReferences"] = [owner]
    sim = cluster(MIXED, work, daemon, scarcePolicy="Require")
    sim.run()
    assert f"4 node(s) were kept for pods that use {GPU}" in sim.placement("web-2").message
    assert sim.where()["driver"] == "gpu-0"


@pytest.mark.parametrize(
    ("resources", "message"),
    [
        ([{"name": "cpu", "type": "Packed"}], r"resources\[0\].type: Invalid enum value"),
        ([{"name": "cpu", "type": "MostAllocated", "weight": 0}], r"resources\[0\].weight"),
        (2 * [{"name": "cpu", "type": "MostAllocated"}], "cpu is listed twice"),
    ],
)
def test_bad_args_are_named(resources, message):
    with pytest.raises(InputError, match=message):
        cluster(resources=resources)
