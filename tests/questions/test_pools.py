"""The cluster's own pools, other instance types for them, and what a change costs."""

import pytest

from bayplan._controllers.nodes import NodeController
from bayplan._objects import CSI_NODE, HOSTNAME, NODE, RESOURCE_SLICE, ZONE
from bayplan._objects.node import INSTANCE_TYPE
from bayplan.testing import node, pod
from tests.questions.builders import apart, deployment, dumped, pool, running, thing, workload
from tests.worlds import world_of

GROUP = "eks.amazonaws.com/nodegroup"
TYPES = """\
name,cpu,memory,allocatable_cpu,allocatable_memory,arch,price,spot_price
small,4,16Gi,4,16Gi,,0.2,0.05
medium,8,32Gi,8,32Gi,,0.36,
large,16,64Gi,16,64Gi,,0.9,
tiny,1,4Gi,1,4Gi,,0.01,
frugal,8,32Gi,8,32Gi,arm64,0.1,
"""


def member(name, zone="a", kind="small", labels=None, **fields):
    own = {GROUP: "web", INSTANCE_TYPE: kind, "kubernetes.io/arch": "amd64"}
    return dumped(node(name, zone=zone, labels=own | (labels or {}), **fields))


def new_nodes(count, *objects, name="web", **setup):
    return world_of(*objects, **setup).controller(NodeController).new_nodes(name, count)


@pytest.fixture
def types(tmp_path):
    (path := tmp_path / "types.csv").write_text(TYPES)
    return path


@pytest.mark.parametrize(
    "label",
    [
        GROUP,
        "alpha.eksctl.io/nodegroup-name",
        "cloud.google.com/gke-nodepool",
        "kubernetes.azure.com/agentpool",
        "kops.k8s.io/instancegroup",
        "karpenter.sh/nodepool",
    ],
)
def test_any_providers_pool_can_grow(ask, label):
    cluster = dumped(node("old", labels={label: "Web_1"}))
    wanted = deployment("app", 3, cpu=3, node_selector={label: "Web_1"})
    assert ask("simulate --add-nodes Web_1=1", cluster, wanted).status == 1
    answer = ask("simulate --add-nodes Web_1=2", cluster, wanted).json
    assert {each["node"] for each in answer["pods"]} == {"old", "web-1-new-0", "web-1-new-1"}
    size = ask("capacity --pool Web_1", cluster, wanted).json
    assert (size["currentNodeCount"], size["nodeCount"], size["hourly"]) == (1, 3, None)


def test_a_new_node_has_what_the_pool_has_and_nothing_of_one_node_or_moment():
    def one(name, zone, labels=None, taints=(), gpu=4, **fields):
        own = {"role": "gpu", "rack": name + "-rack", "lvm/node": name, "ebs/zone": zone}
        taints = ["gpu=yes:NoSchedule", *taints]
        return member(name, zone, labels=own | (labels or {}), taints=taints, gpu=gpu, **fields)

    leaving = [
        "node.kubernetes.io/unschedulable:NoSchedule",
        "ToBeDeletedByClusterAutoscaler:NoSchedule",
    ]
    cluster = [
        one("n1", "a", {"debug": "on"}, ["bad-disk:NoSchedule"], gpu=3, memory="15Gi"),
        one("n2", "a"),
        one("n3", "a"),
        one("n4", "b", taints=leaving, unschedulable=True),
    ]
    cluster[1]["status"]["images"] = [{"names": ["app"], "sizeBytes": 10**9}]
    made = [each for each, _ in new_nodes(3, *cluster)]
    assert [each.labels[ZONE] for each in made] == ["b", "b", "a"]
    for each in made:
        own = {key: each.labels.get(key) for key in ("role", "rack", "debug", "lvm/node", HOSTNAME)}
        assert list(own.values()) == ["gpu", None, None, each.name, each.name]
        assert each.labels["ebs/zone"] == each.labels[ZONE]
        assert [str(taint) for taint in each.taints] == ["gpu=yes:NoSchedule"]
        assert (each.unschedulable, dict(each.images)) == (False, {})
        assert (each.allocatable["nvidia.com/gpu"], each.allocatable["memory"]) == (4, 15 * 2**30)


def test_a_new_node_has_the_attach_limits_and_healthy_devices_of_a_pool_that_is_gone():
    drivers = [{"name": "ebs", "nodeID": "i-1", "allocatable": {"count": 25}}]
    limits = thing("storage.k8s.io/v1", "CSINode", "old", spec={"drivers": drivers})
    devices = [{"name": "gpu-0", "taints": [{"key": "hot", "effect": "NoSchedule"}]}]
    spec = {"driver": "gpu.example.com", "nodeName": "old", "pool": {"name": "old"}}
    slice_ = thing("resource.k8s.io/v1", "ResourceSlice", "s", spec=spec | {"devices": devices})
    made = new_nodes(2, member("old"), limits, slice_, remove_nodes=("old",))
    for each, objects in made:
        assert dict(objects)[CSI_NODE].limits == {"ebs": 25}
        copy = dict(objects)[RESOURCE_SLICE].spec
        assert (copy.node_name, [d.taints for d in copy.devices]) == (each.name, [()])
    assert len({dict(objects)[RESOURCE_SLICE].spec.pool.name for _, objects in made}) == 2


@pytest.mark.parametrize("daemon", ["static pod", "DaemonSet's pod alone", "DaemonSet"])
def test_a_new_node_runs_its_pools_daemons_once(ask, daemon):
    objects = [
        running("proxy-old", "old", kind="Node" if daemon == "static pod" else "DaemonSet", cpu=1)
    ]
    if daemon == "DaemonSet":
        objects.append(dumped(workload("DaemonSet", "proxy", cpu=1), uid="proxy"))
    answer = ask("simulate --add-nodes web=2", member("old"), objects).json
    assert [each["requested"]["cpu"] for each in answer["nodes"]] == [1000] * 3


def test_a_mixed_pool_grows_by_its_commonest_type_and_says_so(ask):
    cluster = [member("a", kind="large", cpu=16), member("b"), member("c")]
    answer = ask("simulate --add-nodes web=1 --add-nodes web/large=1", cluster).json
    sizes = {each["name"]: each["allocatable"]["cpu"] for each in answer["nodes"]}
    assert (sizes["web-new-0"], sizes["web-large-new-0"]) == (4000, 16000)
    assert any("commonest, small (on-demand)" in each for each in answer["warnings"])
    world = world_of(*cluster)
    twin, _ = world.controller(NodeController).new_node_like(world.api.find(NODE, "a"))
    assert (twin.name, twin.allocatable["cpu"]) == ("web-new-0", 16000)


def test_a_pool_keeps_the_nodes_that_run_pods_wherever_they_are_listed(ask):
    cluster = [member("a"), member("b"), member("c"), running("app-1", "c", cpu=1)]
    assert ask("capacity --pool web", cluster).json["nodeCount"] == 1


def test_a_pool_is_replaced_by_one_of_another_type(ask, types):
    cluster = [member(name, taints=["web:NoSchedule"]) for name in "abcd"]
    rules = {"node_selector": {GROUP: "web"}, "tolerations": [{"operator": "Exists"}]}
    cluster += [running(f"app-{name}", name, cpu=4, **rules) for name in "abcd"]
    flags = f"--remove-nodes {GROUP}=web --add-nodes web/medium=2 --instance-types {types}"
    reply = ask(f"simulate {flags}", cluster, pod("intolerant"))
    assert [each["name"] for each in reply.json["pods"] if not each["node"]] == ["intolerant"]
    cost = {"before": 0.8, "added": 2, "removed": 4, "hourly": -0.08, "monthly": -58.4}
    assert reply.json["cost"] == cost | {"unpriced": []}
    text = ask(f"simulate {flags} -o text", cluster).out
    assert "Adding 2 nodes and removing 4 nodes saves 0.08 an hour, or 58 a month." in text


def test_a_node_is_priced_by_its_capacity_type_and_an_unknown_price_is_said(ask, types):
    spot = member("a", labels={"eks.amazonaws.com/capacityType": "SPOT"})
    odd = member("b", kind="odd", labels={GROUP: "other"})
    flags = f"simulate --instance-types {types} --add-nodes web=2"
    cost = ask(flags, spot, odd).json["cost"]
    assert (cost["before"], cost["hourly"]) == (None, 0.1)
    cost = ask(f"{flags} --add-nodes other=1", spot, odd).json["cost"]
    assert (cost["hourly"], cost["monthly"], cost["unpriced"]) == (None, None, ["odd"])
    assert "no price for odd" in ask(f"{flags} --add-nodes other=1 -o text", spot, odd).out
    assert ask("simulate --add-nodes web=2", spot).json["cost"] is None


def test_a_node_pool_over_a_dump_is_a_change_at_its_own_price(ask):
    assert ask("simulate", member("a"), pool("more", 3, price=0.5)).json["cost"]["hourly"] == 1.5
    assert ask("simulate", pool("all", 3, price=0.5)).json["cost"]["hourly"] == 0


@pytest.mark.parametrize(
    ("flags", "error"),
    [
        ("simulate --add-nodes wbe=0", "no pool named 'wbe': it has web"),
        ("simulate --add-nodes web/huge=1", "the instance type 'huge' is not known"),
        ("capacity --pool web/x*", "matches no instance type"),
        ("capacity --pool wbe/*", "no pool named 'wbe'"),
        ("simulate --node-group web=3", "give a pool, its minimum and its maximum"),
        ("simulate --node-group web=3:2", "the minimum, 3, is above the maximum, 2"),
        ("simulate --node-group api=1:2", "no pool named 'api'"),
        ("simulate --expander least-wast", "did you mean least-waste?"),
    ],
)
def test_slips_are_errors(ask, flags, error):
    reply = ask(flags, member("a"))
    assert (reply.status, reply.out) == (2, "")
    assert error in reply.err


def ranking(reply):
    return [(e["pool"], e["nodeCount"], e["hourly"], e["leftOver"]) for e in reply.json["ranking"]]


def test_pools_are_ranked_each_without_the_others_idle_nodes(ask):
    pools = pool("a", 5, price=0.2), pool("b", 1, cpu=8, price=0.3), pool("c", 0, cpu=64)
    reply = ask("capacity --pool a,b --pool c", *pools, deployment("app", 8, cpu=2))
    assert ranking(reply) == [("b", 2, 0.6, 0), ("a", 4, 0.8, 0), ("c", 1, None, 0)]
    assert (reply.status, reply.json["pool"], reply.json["hourly"]) == (0, "b", 0.3)
    assert "no price is known for c" in reply.err


def test_a_type_that_leaves_pods_over_loses_and_another_architecture_must_be_asked_for(ask, types):
    cluster = member("old"), running("busy-1", "old", cpu=4), deployment("app", 8, cpu=2)
    reply = ask(f"capacity --pool web/* --instance-types {types}", *cluster)
    assert ranking(reply) == [
        ("web/medium", 2, 0.72, 0),
        ("web/small", 4, 0.8, 0),
        ("web/large", 1, 0.9, 0),
        ("web/tiny", 0, 0, 8),
    ]
    assert "web/frugal: left out for being of another architecture" in reply.err
    reply = ask(f"capacity --pool web/f* --instance-types {types}", *cluster)
    assert ranking(reply) == [("web/frugal", 2, 0.2, 0)]
    assert "no node is arm64 yet" in reply.err


def together(app):
    term = {"topologyKey": HOSTNAME, "labelSelector": {"matchLabels": {"app": app}}}
    return {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}


@pytest.mark.parametrize(
    "apps",
    [
        [deployment("a", 9, cpu=3, memory="2Gi"), deployment("b", 6, cpu=1, memory="9Gi")],
        [deployment("a", 6, cpu=1, affinity=apart("a")), workload("DaemonSet", "d", cpu=1)],
        [deployment("a", 5, cpu=3, affinity=together("a"))],
    ],
)
def test_the_short_cuts_find_what_sizing_every_type_finds(ask, tmp_path, apps):
    shapes = [(cpu, ratio) for cpu in (2, 4, 6, 8, 12, 16, 32) for ratio in (2, 4, 8)]
    rows = [f"t{c}x{r},{c},{c * r}Gi,{c**1.1 * (0.03 + 0.004 * r):.4f}" for c, r in shapes]
    (path := tmp_path / "types.csv").write_text("\n".join(["name,cpu,memory,price", *rows]))
    every = ",".join(row.partition(",")[0] for row in rows)
    quick = ask(f"capacity --pool * --instance-types {path}", apps)
    full = ask(f"capacity --pool {every} --instance-types {path}", apps)
    assert (quick.json["candidateCount"], len(ranking(full))) == (21, 21)
    assert ranking(quick) == ranking(full)[:5]


def test_a_node_that_is_named_as_its_zone_or_pool_does_not_rename_them():
    for name in ("a", "web"):
        ((made, _),) = new_nodes(1, member(name, zone="a"))
        assert (made.labels[ZONE], made.labels[GROUP]) == ("a", "web")
