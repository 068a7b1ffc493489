"""What differs between releases and has no recorded case."""

import pytest

from bayplan import InputError, Simulation
from bayplan.testing import Sandbox, node, nodes, pod, pods, profile
from tests.questions.builders import dumped, workload
from tests.volumes import builders as storage

GT_LT = {"TaintTolerationComparisonOperators": True}


def fits(*objects, version, gates=None):
    return Sandbox(*objects, emulated_version=version, feature_gates=gates).run().fits


def scores(plugin, *objects, version, **more):
    explained = Sandbox(*objects, emulated_version=version, **more).explain("p")
    return {each.name: each.scores.get(plugin) for each in explained.nodes}


def memory(size):
    return {"memory": f"{size}Gi"}


def resizing(*sizes, conditions=(), **status):
    """A running pod with a container for each pair: what it asks for, and what it still has."""
    made = dumped(pod("old", node="n"))
    made["spec"]["containers"] = [
        {"name": f"c{i}", "image": "app", "resources": {"requests": memory(asked)}}
        for i, (asked, _) in enumerate(sizes)
    ]
    states = [
        {"name": f"c{i}", "resources": {"requests": memory(has)}, "allocatedResources": memory(has)}
        for i, (_, has) in enumerate(sizes)
    ]
    status |= {"phase": "Running", "containerStatuses": states, "conditions": list(conditions)}
    return made | {"status": status}


def held(running, version, **gates):
    sim = Sandbox(node("n"), running, emulated_version=version, feature_gates=gates)
    return int(sim.nodes.requested("memory")[0]) / 2**30


def test_containers_that_swap_sizes_count_by_each_releases_rule():
    swapping = resizing((1, 3), (3, 1))
    assert [held(swapping, each) for each in ("1.32", "1.33", "1.36", "1.37")] == [4, 6, 6, 4]
    assert held(swapping, "1.34", InPlacePodVerticalScaling=False) == 4
    assert held(resizing((1, 3), (1, 2)), "1.37") == 5


@pytest.mark.parametrize("version", ["1.33", "1.37"])
def test_an_infeasible_resize_does_not_count(version):
    infeasible = {"type": "PodResizePending", "status": "True", "reason": "Infeasible"}
    assert held(resizing((9, 2), conditions=[infeasible]), version) == 2


def test_a_pod_that_shrinks_as_a_whole_still_holds_its_old_size():
    old = resizing((1, 1), resources={"requests": memory(7)}, allocatedResources=memory(7))
    old["spec"]["resources"] = {"requests": memory(2)}
    assert [held(old, each) for each in ("1.33", "1.35", "1.36", "1.37")] == [1, 2, 7, 7]
    assert held(old, "1.35", InPlacePodLevelResourcesVerticalScaling=True) == 7
    cluster = node("n", memory="8Gi"), old, pod("p", memory="5Gi")
    assert fits(*cluster, version="1.35") and not fits(*cluster, version="1.36")


def test_from_1_37_the_pods_own_status_stands_for_its_containers():
    old = resizing((1, 1), resources={"requests": memory(3)}, allocatedResources=memory(2))
    assert (held(old, "1.36"), held(old, "1.37")) == (1, 3)


def test_two_releases_count_the_same_pod_apart_in_one_process():
    cluster = node("n"), resizing((1, 3))
    older, newer = (Simulation(*cluster, emulated_version=each) for each in ("1.32", "1.33"))
    copy = older.fork()
    for sim in (older, newer, copy):
        sim.add(pod("p", memory="14Gi"))
    assert [sim.run().fits for sim in (older, newer, copy)] == [True, False, True]


def test_pod_level_resources_are_dropped_with_a_warning_before_1_34():
    large = pod("p")
    large["spec"]["resources"] = {"requests": {"cpu": "8"}}
    result = Sandbox(node("n"), large, emulated_version="1.33").run()
    assert result.fits and "drops spec.resources" in result.warnings[0]
    assert not fits(node("n"), large, version="1.34")


def restarting_all():
    made = pod("p", restart_policy="Never")
    rule = {"action": "RestartAllContainers", "exitCodes": {"operator": "In", "values": [42]}}
    made["spec"]["containers"][0] |= {"restartPolicy": "Never", "restartPolicyRules": [rule]}
    return made


@pytest.mark.parametrize(
    ("needy", "feature"),
    [
        (restarting_all(), "RestartAllContainersOnContainerExits"),
        (pod("p", host_network=True, host_users=False), "UserNamespacesHostNetworkSupport"),
    ],
)
def test_a_pod_waits_for_a_node_that_declares_its_feature(needy, feature):
    assert fits(node("n"), needy, version="1.35")
    sim = Sandbox(node("n"), needy, pod("plain", host_network=True), emulated_version="1.36")
    sim.run()
    assert sim.where() == {"p": None, "plain": "n"}
    assert "1 node(s) didn't match Pod's required features." in sim.placement("p").message
    sim.patch("node", "n", {"status": {"declaredFeatures": [feature]}})
    assert sim.run().fits


def tolerating(operator, value):
    toleration = {"key": "sla", "operator": operator, "value": value, "effect": "NoSchedule"}
    return pod("p", tolerations=[toleration])


@pytest.mark.parametrize(
    ("operator", "value", "taint", "tolerated"),
    [
        ("Gt", "900", "950", True),
        ("Gt", "950", "950", False),
        ("Gt", "99", "100", True),
        ("Gt", "-1", "0", True),
        ("Lt", "900", "950", False),
        ("Lt", "951", "950", True),
        ("Gt", "1", "0950", False),
        ("Gt", "1", "high", False),
        ("Gt", "1", str(2**63), False),
    ],
)
def test_a_toleration_compares_numbers(operator, value, taint, tolerated):
    cluster = node("n", taints=[f"sla={taint}:NoSchedule"]), tolerating(operator, value)
    assert fits(*cluster, version="1.35", gates=GT_LT) is tolerated


def test_comparisons_need_their_gate_and_a_number():
    tainted, comparing = node("n", taints=["sla=950:NoSchedule"]), tolerating("Gt", "900")
    (finding,) = Sandbox(tainted, comparing, emulated_version="1.37").run().findings
    assert (finding.reason, finding.severity) == ("Invalid", "error")
    assert "has TaintTolerationComparisonOperators off" in finding.message
    assert not fits(tainted, dumped(comparing), version="1.37")
    assert fits(tainted, dumped(comparing), version="1.37", gates=GT_LT)
    with pytest.raises(InputError, match="value: must be a whole number"):
        fits(tainted, tolerating("Gt", "9.5"), version="1.37", gates=GT_LT)


def test_a_daemon_set_compares_too():
    daemons = workload("DaemonSet", "d", tolerations=tolerating("Gt", "900")["spec"]["tolerations"])
    cluster = [node(f"n{level}", taints=[f"sla={level}:NoSchedule"]) for level in (800, 950)]
    sim = Sandbox(cluster, daemons, emulated_version="1.36", feature_gates=GT_LT)
    assert [each.node for each in sim.run().pods] == ["n950"]


def test_an_image_volume_scores_and_then_raises_the_bound():
    cluster = nodes(2)
    cluster[0]["status"]["images"] = [{"names": ["model:latest"], "sizeBytes": 2000 * 2**20}]
    mounting = pod("p", volumes=[{"name": "weights", "image": {"reference": "model"}}])
    found = [
        scores("ImageLocality", cluster, mounting, version=each)["node-0"]
        for each in ("1.35", "1.36", "1.37")
    ]
    assert found == [0, 100, 49]  # Half the nodes have it, so it counts as 1,000 MiB.


def test_matched_volumes_score_by_the_space_that_is_left():
    cluster = [
        *map(storage.node, "ab"),
        storage.storage_class("local"),
        storage.volume("tight", 10, on="a"),
        storage.volume("roomy", 40, on="b"),
        storage.claim("data", 8),
        storage.pod("p", "data"),
    ]
    assert scores("VolumeBinding", cluster, version="1.36") == {"a": None, "b": None}
    assert scores("VolumeBinding", cluster, version="1.37") == {"a": 20, "b": 80}
    shape = [{"utilization": 0, "score": 0}, {"utilization": 100, "score": 10}]
    packing = profile({"VolumeBinding": {"shape": shape}})
    assert scores("VolumeBinding", cluster, version="1.37", config=packing) == {"a": 80, "b": 20}
    with pytest.raises(InputError, match=r"shape: needs StorageCapacityScoring.* 1\.36"):
        scores("VolumeBinding", cluster, version="1.36", config=packing)


def test_provisioned_claims_share_a_capacity_unless_a_volume_matches():
    cluster = [
        *map(storage.node, "abc"),
        storage.storage_class("dynamic", storage.DRIVER),
        storage.csi_driver(),
        *(storage.capacity(name, size) for name, size in (("a", 100), ("b", 40), ("c", 100))),
        storage.volume("ready", 20, on="c", of="dynamic"),
        *(storage.claim(name, 10, of="dynamic") for name in ("one", "two")),
        storage.pod("p", "one", "two"),
    ]
    assert scores("VolumeBinding", cluster, version="1.37") == {"a": 80, "b": 50, "c": 50}


def test_a_driver_can_keep_pods_off_nodes_that_lack_it():
    driver = storage.csi_driver(capacity=False)
    cluster = [storage.node("n"), storage.bound("data"), storage.pod("p", "data")]
    assert fits(cluster, driver, version="1.37")
    driver["spec"]["preventPodSchedulingIfMissing"] = True
    assert fits(cluster, driver, version="1.36")
    sim = Sandbox(cluster, driver, storage.csi_node("n", driver="other"), emulated_version="1.37")
    reason = f"1 {storage.DRIVER} CSI driver is not installed on the node."
    assert reason in sim.run().pods[0].message
    sim.add(storage.csi_node("n"))
    assert sim.run().fits


def test_1_31_reads_an_attach_limit_from_the_node_unless_the_csi_node_has_one():
    limit = f"attachable-volumes-csi-{storage.DRIVER}"
    cluster = [node("n", resources={limit: 1}), *map(storage.bound, "ab"), storage.pod("p", *"ab")]
    assert fits(cluster, version="1.32")
    assert fits(cluster, storage.csi_node("n", 2), version="1.31")
    sim = Sandbox(cluster, emulated_version="1.31")
    assert "exceed max volume count" in sim.run().pods[0].message
    sim.patch("node", "n", {"status": {"allocatable": {limit: "2"}}})
    assert sim.run().fits


def test_an_unused_attachment_counts_from_1_32():
    cluster = [node("n"), storage.csi_node("n", 1), *map(storage.bound, ("old", "new"))]
    cluster += [dumped(storage.attachment("pv-old", "n")), storage.pod("p", "new")]
    sims = (Sandbox(cluster, emulated_version=each) for each in ("1.31", "1.32"))
    assert [sim.explain("p").outcome for sim in sims] == ["Schedulable", "Unschedulable"]


def test_1_37_says_what_preemption_found():
    cluster = node("n"), pod("low", cpu=4, node="n"), pod("p", cpu=1, priority=5)
    older, newer = (
        Sandbox(cluster, emulated_version=each).explain("p").message for each in ("1.36", "1.37")
    )
    assert older == "0/1 nodes are available: 1 Insufficient cpu."
    found = "preemption: found a potential placement for pod on node n, preempting 1 victims"
    assert newer == f"{older} {found}"


def test_from_1_35_a_tie_goes_to_the_first_node_whatever_the_seed():
    def chosen(version):
        tied = (Sandbox(nodes(9), pods(1), seed=n, emulated_version=version) for n in range(8))
        return {sim.run().pods[0].node for sim in tied}

    assert chosen("1.35") == {"node-0"} != chosen("1.34")


def test_a_pod_with_claims_is_never_placed_without_its_devices():
    claiming = dumped(pod("p", resource_claims=[{"name": "gpu", "resourceClaimName": "gpu"}]))
    (placement,) = Sandbox(node("n"), claiming, emulated_version="1.33").run().pods
    assert placement.node is None
    assert "Kubernetes 1.33 has DynamicResourceAllocation off" in placement.message
