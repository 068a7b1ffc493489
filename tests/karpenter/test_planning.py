"""Which nodes Karpenter launches, and why it launches none."""

import pytest

from bayplan._objects import ZONE
from bayplan.testing import node, pod, pods
from tests.karpenter.builders import (
    EC2,
    NOT_READY,
    POOL,
    TYPE,
    launched,
    limited,
    member,
    node_claim,
    node_class,
    node_pool,
    rule,
    why_pending,
)
from tests.questions.builders import (
    REQUIRED,
    apart,
    claim,
    deployment,
    dumped,
    mounting,
    over_zones,
    running,
    thing,
    volume,
    workload,
)

CORES = "karpenter.kwok.sh/instance-cpu"
TAINT = {"key": "team", "value": "ml", "effect": "NoSchedule"}


def test_the_cheapest_type_that_holds_the_pods_and_daemons_is_launched(grow):
    web = deployment("web", 3, cpu="1300m")
    assert launched(grow("simulate", node_pool(), web)) == ["medium"]
    reply = grow("simulate", node_pool(), web, workload("DaemonSet", "logs", cpu="1m"))
    assert reply.json["launched"] == [
        {"name": "general-new-1", "autoscaler": "Karpenter", "pool": "general"}
        | {"instanceType": "large", "zone": "a", "capacityType": "on-demand", "price": 4}
    ]
    assert [each["node"] for each in reply.json["pods"]] == ["general-new-1"] * 4


def test_pools_are_tried_by_weight_and_then_by_descending_name(grow):
    one, pools = pod("p", cpu=1), [node_pool("a"), node_pool("b")]
    assert launched(grow("simulate", pools, one), "pool") == [("b",)]
    pools[0]["spec"]["weight"] = 1
    assert launched(grow("simulate", pools, one), "pool") == [("a",)]


@pytest.mark.parametrize(
    ("operator", "bound", "chosen"), [("Gt", "4", "large"), ("Gte", "4", "medium")]
)
def test_a_requirement_may_be_a_bound(grow, operator, bound, chosen):
    pool = node_pool("general", rule(CORES, bound, operator=operator))
    assert launched(grow("simulate", pool, pod("p"))) == [chosen]


@pytest.mark.parametrize("team", [rule("team", operator="Exists"), rule("team", "x", "y")])
def test_a_label_that_the_pool_leaves_open_takes_each_pods_value(grow, team):
    asking = [pod(name, node_selector={"team": name[0]}) for name in ("x1", "y1", "x2")]
    reply = grow("simulate", node_pool("general", team), asking)
    nodes = {each["name"]: each["node"] for each in reply.json["pods"]}
    assert (reply.status, len(launched(reply))) == (0, 2)
    assert nodes["x1"] == nodes["x2"] != nodes["y1"]


def test_min_values_keeps_a_node_from_growing_into_too_few_types(grow):
    pool = node_pool("general", rule(TYPE, operator="Exists", minValues=2))
    assert launched(grow("simulate", pool, pods(4, cpu="1500m"))) == ["medium", "medium"]


def test_a_soft_taint_is_tolerated_last(grow):
    soft = node_pool("soft", taints=[TAINT | {"effect": "PreferNoSchedule"}], spec={"weight": 9})
    assert launched(grow("simulate", soft, node_pool(), pod("p")), "pool") == [("general",)]
    assert launched(grow("simulate", soft, pod("p")), "pool") == [("soft",)]


def test_a_volume_decides_the_zone_whichever_label_names_it(grow):
    disk = [volume("disk", "topology.ebs.csi.aws.com/zone", "c"), claim("data", "disk")]
    pool = node_pool(nodeClassRef=EC2)
    reply = grow("simulate", pool, node_class(), disk, pod("p", volumes=mounting("data")))
    assert (reply.status, launched(reply, "zone")) == (0, [("c",)])


def test_pods_past_a_new_nodes_attach_limit_get_another(grow):
    drivers = [{"name": "disks.example.com", "nodeID": "old", "allocatable": {"count": 2}}]
    limit = thing("storage.k8s.io/v1", "CSINode", "old", spec={"drivers": drivers})
    users = [
        each
        for name in "pqr"
        for each in (volume(name), claim(name, name), pod(name, volumes=mounting(name)))
    ]
    reply = grow("simulate", node_pool(), member("old", unschedulable=True), limit, users)
    assert (reply.status, launched(reply)) == (0, ["small", "small"])


def test_the_node_class_sets_pods_a_node_and_zones(grow):
    pool, few = node_pool(nodeClassRef=EC2), node_class(["b"], kubelet={"maxPods": 2})
    reply = grow("simulate", pool, few, pods(3))
    assert (launched(reply, "zone"), reply.json["findings"]) == ([("b",), ("b",)], [])
    (doubt,) = grow("simulate", pool, pods(3)).json["findings"]
    assert doubt["reason"] == "PartialInput"
    assert "EC2NodeClass default of Karpenter's NodePool general is not in" in doubt["message"]


def test_a_startup_taint_needs_no_toleration_but_something_to_remove_it(grow):
    pool = node_pool(startupTaints=[NOT_READY])
    agent = workload("DaemonSet", "agent", tolerations=[{"operator": "Exists"}])
    assert grow("simulate", pool, agent, pod("p")).json["warnings"] == []
    reply = grow("simulate", pool, pod("p"))
    assert reply.status == 0
    assert "no DaemonSet in the input tolerates it" in reply.err


@pytest.mark.parametrize("has_joined", [False, True])
def test_a_node_on_its_way_is_filled_first_and_counts_against_the_limit(grow, has_joined):
    starting = [member("n", taints=[f"{NOT_READY['key']}:NoSchedule"])] * has_joined
    coming = [*starting, node_claim("n", "n" if has_joined else None)]
    logs = dumped(workload("DaemonSet", "logs", cpu=1))
    reply = grow("simulate", limited(cpu=8), coming, logs, pods(7, cpu=1))
    hosts = [each["node"] for each in reply.json["pods"] if each["name"].startswith("pod")]
    assert launched(reply) == ["medium"]
    assert [hosts.count(each) for each in ("n", "general-new-1", None)] == [3, 2, 2]
    assert "Karpenter has launched n, which" in reply.err


def test_a_claim_does_not_bring_back_a_removed_node(grow):
    cluster = node_pool(), member("n"), node_claim("n", "n"), pod("p", cpu=1)
    assert launched(grow("simulate --remove-nodes n", *cluster)) == ["small"]


def test_a_lost_zone_gets_no_new_nodes(grow):
    reply = grow(f"simulate --remove-nodes {ZONE}=a", node_pool(), member("n"), pod("p"))
    assert launched(reply, "zone") == [("b",)]


def test_spread_counts_the_pods_that_run(grow):
    rules = {"cpu": 3, "topology_spread_constraints": over_zones("web")}
    web = [running("web-0", "n", **rules), *(running(f"web-{n}", "", **rules) for n in (1, 2))]
    assert launched(grow("simulate", node_pool(), member("n"), web), "zone") == [("b",), ("c",)]


def test_a_running_pods_anti_affinity_keeps_others_out_of_its_zone(grow):
    shy = running("shy-0", "n", cpu=4, affinity=apart("web", ZONE))
    reply = grow("simulate", node_pool(), member("n"), shy, deployment("web", 1))
    assert (reply.status, launched(reply, "zone")) == (0, [("b",)])


def test_simulate_shows_the_first_decision_and_says_how_it_ends(grow):
    cluster = node_pool(), deployment("db", 3, affinity=apart("db", ZONE))
    reply = grow("simulate", *cluster)
    assert (reply.status, launched(reply, "zone")) == (1, [("a",)])
    assert "2 pods shown as Pending would be placed after all, and 2 more nodes" in reply.err
    reply = grow("check", *cluster)
    assert (reply.status, launched(reply, "zone")) == (0, [("a",), ("b",), ("c",)])


def _in_zone(zone):
    return [volume("disk", ZONE, zone), claim("data", "disk"), pod("p", volumes=mounting("data"))]


_LOCAL = [volume("disk", "kubernetes.io/hostname", "gone"), *_in_zone("a")[1:]]
_NEAR_NOBODY = {"podAffinity": apart("nobody", ZONE)["podAntiAffinity"]}
_BY_NAME = {"nodeSelectorTerms": [{"matchFields": [rule("metadata.name", "gone")]}]}
_ON_LINUX = pod("p", node_selector={"kubernetes.io/os": "linux"})
_UNREADY = node_pool() | {"status": {"conditions": [{"type": "Ready", "status": "False"}]}}


def _listening(made):
    spec = made["spec"].get("template", made)["spec"]
    spec["containers"][0]["ports"] = [{"containerPort": 80, "hostPort": 80}]
    return made


@pytest.mark.parametrize(
    ("objects", "reason"),
    [
        ([limited(cpu=5), member("n"), pod("p", cpu=5)], "its limit of 5 cpu, with 4 in use"),
        ([limited(nodes=1), member("n"), pod("p", cpu=5)], "its limit of 1 nodes, with 1 in use"),
        ([node_pool(taints=[TAINT]), pod("p")], "has the taint team=ml:NoSchedule, which the pod"),
        ([node_pool(), pod("p", node_selector={"disk": "ssd"})], "has no node with disk=ssd"),
        ([node_pool(), pod("p", cpu=8)], "the pod needs 8 cpu, and the largest has 7.9"),
        ([node_pool(), pod("p", gpu=1)], "has no instance type with nvidia.com/gpu"),
        ([node_pool(), *_in_zone("d")], f"has no node with {ZONE}=d, which a volume needs"),
        ([node_pool(), *_LOCAL], "the volume of the claim data is tied to its node"),
        ([node_pool(), pod("p", volumes=mounting("data"))], "the claim data is missing"),
        ([node_pool(), pod("p", affinity=_NEAR_NOBODY)], f"meets the pod affinity by {ZONE}"),
        ([node_pool(), pod("p", affinity={"nodeAffinity": {REQUIRED: _BY_NAME}})], "matchFields"),
        (
            [node_pool(), _listening(workload("DaemonSet", "proxy")), _listening(pod("p"))],
            "runs a DaemonSet that takes host port 80",
        ),
        ([node_pool("general", rule(TYPE, "huge")), pod("p")], "leaves it no known instance type"),
        (
            [node_pool("general", rule("karpenter.k8s.aws/instance-category", "m")), pod("p")],
            "requires karpenter.k8s.aws/instance-category=m, which leaves it no known",
        ),
        ([node_pool(spec={"replicas": 2}), pod("p")], "has a fixed number of replicas"),
        (
            [node_pool(nodeClassRef=EC2 | {"name": "typo"}), dumped(node_class()), pod("p")],
            "names the EC2NodeClass typo, which does not exist",
        ),
        (
            [node_pool(nodeClassRef=EC2), node_class(amiFamily="Windows2022"), _ON_LINUX],
            "has no node with kubernetes.io/os=linux",
        ),
        ([_UNREADY, pod("p")], "its NodePool general is not Ready"),
        ([member("n"), pod("p", cpu=5)], "is not known, as the input has none of its NodePools"),
    ],
)
def test_why_no_node_is_launched(grow, objects, reason):
    reply = grow("simulate", objects)
    assert (reply.status, launched(reply)) == (1, [])
    assert reason in why_pending(reply)


def test_without_a_catalogue_the_types_are_those_of_the_nodes(ask):
    cluster = node_pool(), member("n", "b"), running("web-0", "n", cpu=3), pod("p", cpu=3)
    reply = ask("simulate --autoscale", *cluster)
    assert launched(reply, "instanceType", "zone", "price") == [("medium", "b", None)]
    assert "among the 1 instance type of the cluster's nodes" in reply.err
    reply = ask("simulate --autoscale", node_pool(), pod("p"))
    assert "no instance type is known" in why_pending(reply)


def test_a_pod_that_the_scheduler_refuses_on_the_new_node_stays_pending(grow, tmp_path):
    (plugin := tmp_path / "picky.py").write_text(
        "import bayplan\n"
        "class Picky(bayplan.Plugin):\n"
        "    def filter(self, cycle, nodes):\n"
        f"        return bayplan.Reject('no', where=nodes.has_label({POOL!r}))\n"
    )
    cluster = node_pool(), node("n", cpu=1), pod("p", cpu=2)
    reply = grow(f"simulate --plugin {plugin}", *cluster)
    assert (reply.status, launched(reply)) == (1, ["medium"])
    assert "on node general-new-1, but the scheduler does not agree" in why_pending(reply)
    reply = grow(f"explain --plugin {plugin}", *cluster)
    assert (reply.status, reply.json["pods"][0]["launched"]) == (1, [])


@pytest.mark.parametrize(
    ("broken", "cause"),
    [
        (limited(cpu="lots"), "Karpenter's NodePool general: spec: limits.cpu"),
        (node_pool("x", rule(CORES, "²", operator="Gt")), "requirements[0]: values"),
        (node_pool("x", rule(ZONE, operator="in")), "requirements[0].operator"),
        (thing("karpenter.sh/v1", "NodePool", "x", spec={"count": 3}), "template"),
        (node_pool(spec={"limit": {"cpu": 1}}), "no field 'limit'; did you mean limits?"),
        (node_pool(taint=[TAINT]), "spec.template.spec: there is no field 'taint'"),
        (node_class(kubelet={"maxpods": 8}), "did you mean maxPods?"),
        (node_class(kubelet={"kubeReserved": {"cpu": "x"}}), "spec.kubelet.kubeReserved"),
    ],
)
def test_a_bad_object_is_named(grow, broken, cause):
    reply = grow("simulate", node_pool("good", nodeClassRef=EC2), broken, pod("p"))
    assert reply.status == 2
    assert cause in " ".join(reply.err.split())


def test_fields_that_are_not_read_pass(grow):
    unread = "evictionSoft evictionSoftGracePeriod evictionMaxPodGracePeriod cpuCFSQuota clusterDNS"
    settings = node_class(kubelet=dict.fromkeys(unread.split(), 1))
    pool = node_pool(
        nodeClassRef=EC2, expireAfter="1h", terminationGracePeriod="1h", spec={"disruption": {}}
    )
    assert launched(grow("simulate", pool, settings, pod("p"))) == ["small"]


def test_an_older_api_is_not_dropped_in_silence(grow):
    reply = grow("simulate", node_pool() | {"apiVersion": "karpenter.sh/v1beta1"}, pod("p"))
    assert "Karpenter's NodePool: is left out" in reply.json["warnings"][0]
