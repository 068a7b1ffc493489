"""Extended resources that a DeviceClass meets, offline."""

import json
import subprocess
import sys

import pytest

from bayplan._objects import RESOURCE_CLAIM
from bayplan._plugins.dynamic_resources.plugin import DynamicResources
from bayplan.testing import GPU, Sandbox, node, pod, pods, profile
from tests.devices.builders import FINALIZER, allocated, asking, described, device_class, gpus
from tests.devices.test_life import Slow, Veto, settled

CLASS = device_class(extendedResourceName=GPU)


def cluster(*objects, version="1.36", **options):
    return Sandbox(node("a"), *objects, emulated_version=version, **options)


def claims(box):
    return list(box.plugin(DynamicResources).handle.api.objects[RESOURCE_CLAIM].values())


@pytest.mark.parametrize("resource", [GPU, "deviceclass.resource.kubernetes.io/gpu"])
def test_a_pod_gets_a_claim_that_goes_with_it(resource):
    box = cluster(CLASS, gpus("a", 3), pods(2, resources={resource: 2}))
    assert settled(box) == {"pod-0": "a", "pod-1": None}
    [claim], status = claims(box), box.pod("pod-0").status.extended_resource_claim_status
    assert status.resource_claim_name == claim.metadata.name
    assert claim.is_reserved_for(box.pod("pod-0").uid)
    assert box.explain("pod-0").best == ("a",)
    assert described(box, "pod-1") == (
        f"the claim for {resource}: request container-0-request-0 needs 2 devices of class gpu, "
        "and 2 of the 3 that match are in use"
    )
    box.remove("Pod", "pod-0")
    assert settled(box) == {"pod-1": "a"}
    assert len(claims(box)) == 1


def test_before_1_36_the_node_must_offer_the_resource():
    box = cluster(CLASS, gpus("a", 1), pod("p", gpu=1), version="1.35")
    assert f"1 Insufficient {GPU}" in box.explain("p").message


def test_a_node_that_offers_the_resource_needs_no_claim_and_uses_no_device():
    box = cluster(node("plugin", gpu=1), CLASS, gpus("plugin", 4), gpus("a", 1), pods(3, gpu=1))
    assert sorted(map(str, settled(box).values())) == ["None", "a", "plugin"]
    assert len(claims(box)) == 1
    [on_plugin] = [name for name, home in box.where().items() if home == "plugin"]
    box.remove("Pod", on_plugin)
    assert settled(box)["pod-2"] == "plugin"


@pytest.mark.parametrize("missing", range(4), ids=["node", "class", "slice", "cpu"])
def test_a_pod_is_woken_by_what_it_lacked(missing):
    parts = [node("b"), CLASS, gpus("b", 1)]
    late = parts.pop(missing) if missing < 3 else parts.append(pod("filler", cpu=4, node="b"))
    others = [pod(f"big-{cpu}", cpu=cpu) for cpu in range(5, 40)]
    box = Sandbox(
        node("a", cpu="1m"), parts, pod("p", cpu=1, gpu=1), others, emulated_version="1.36"
    )
    assert settled(box)["p"] is None
    box.add(late) if late else box.remove("Pod", "filler")
    assert settled(box)["p"] == "b"


def test_the_newest_class_wins():
    classes = [device_class(name, extendedResourceName=GPU) for name in ("a", "b", "c")]
    for each, year in zip(classes, (2024, 2025, 2025), strict=True):
        each["metadata"]["creationTimestamp"] = f"{year}-01-01T00:00:00Z"
    box = cluster(classes, gpus("a", 1), pod("p", gpu=1))
    box.run()
    assert claims(box)[0].spec.devices.requests[0].exactly.device_class_name == "b"


def test_init_containers_borrow_the_devices_of_later_containers():
    def container(name, count, **fields):
        return {"name": name, "image": "app", "resources": {"limits": {GPU: count}}, **fields}

    init = [
        container("first", 5),
        container("side", 1, restartPolicy="Always"),
        container("last", 5),
    ]
    box = cluster(CLASS, gpus("a", 6), pod("p", cpu=1, gpu=2, initContainers=init))
    assert settled(box) == {"p": "a"}
    lent, side, main = (f"container-{c}-request-{r}" for c, r in ((2, 0), (1, 0), (3, 1)))
    counts = {each.name: each.exactly.count for each in claims(box)[0].spec.devices.requests}
    assert counts == {side: 1, lent: 3, main: 2}
    mappings = box.pod("p").status.extended_resource_claim_status.request_mappings
    assert {(each.container_name, each.request_name) for each in mappings} == {
        *(("first", side), ("first", main), ("first", lent)),
        *(("side", side), ("last", main), ("last", lent), ("main", main)),
    }


def test_devices_are_held_before_the_claim_exists_and_count_with_the_pods_other_claims():
    claim, both = asking("slow")
    both["spec"]["containers"] = pod("", gpu=1)["spec"]["containers"]
    box = cluster(CLASS, gpus("a", 2), claim, both, pod("next", gpu=1), plugins=[Slow])
    assert settled(box) == {"slow": None, "next": None}
    with box.fork() as fork:
        fork.add(pod("late", gpu=1))
        fork.advance(1)
        assert not any(fork.where().values())
    box.remove("Pod", "slow")
    assert settled(box) == {"next": "a"}


def test_a_failed_attempt_deletes_its_claim():
    box = cluster(CLASS, gpus("a", 1), pod("vetoed", gpu=1), plugins=[Veto])
    assert "vetoed" in box.step().message
    assert claims(box) == []
    box.add(pod("next", gpu=1))
    assert settled(box) == {"vetoed": None, "next": "a"}


def test_a_claim_from_an_earlier_attempt_is_replaced():
    old, waiting = allocated("old", "a", users=["p"]), pod("p", gpu=1)
    waiting["metadata"]["uid"] = "p"
    old["metadata"] |= {
        "annotations": {"resource.kubernetes.io/extended-resource-claim": "true"},
        "ownerReferences": [{"kind": "Pod", "name": "p", "uid": "p", "controller": True}],
    }
    box = cluster(CLASS, gpus("a", 1), old, waiting)
    assert "deletion of ResourceClaim completed" in box.explain("p").message
    assert settled(box) == {"p": "a"}
    [new] = claims(box)
    assert new.metadata.name != "old"
    assert new.metadata.finalizers == (FINALIZER,)


def test_a_dump_without_claims_gets_a_warning():
    running = pod("p", gpu=1, node="a")
    running["metadata"] |= {"uid": "p", "resourceVersion": "1"}
    running["status"] = {"extendedResourceClaimStatus": {"resourceClaimName": "gone"}}
    warnings = cluster(CLASS, gpus("a", 1), running).run().warnings
    assert "the devices of default/p seem free" in str(warnings)


def test_resource_scores_count_devices_as_they_are_taken():
    strategy = {"type": "MostAllocated", "resources": [{"name": GPU}]}
    config = profile({"NodeResourcesFit": {"scoringStrategy": strategy}})
    objects = node("b", gpu=5), CLASS, gpus("a", 4), pod("first", gpu=1)
    box = cluster(objects, config=config)
    box.run()
    box.add(pod("p", gpu=1))
    scores = {each.name: each.scores["NodeResourcesFit"] for each in box.explain("p").nodes}
    assert scores == {"a": 50, "b": 20}


def test_a_gang_spans_nodes_with_and_without_the_resource():
    group = {
        "apiVersion": "scheduling.x-k8s.io/v1alpha1",
        "kind": "PodGroup",
        "metadata": {"name": "g"},
        "spec": {"minMember": 3, "minResources": {GPU: 3}},
    }
    members = pods(3, gpu=1, labels={"scheduling.x-k8s.io/pod-group": "g"})
    box = cluster(node("b", gpu=1), CLASS, gpus("a", 2), group, members, plugins=["Coscheduling"])
    assert sorted(map(str, settled(box).values())) == ["a", "a", "b"]


@pytest.fixture
def ask(tmp_path):
    """Runs a command on two nodes of two devices, and a Deployment of `replicas` GPU pods."""

    def run(replicas, *arguments):
        labels, spec = {"app": "x"}, pod("", gpu=1)["spec"]
        template = {"metadata": {"labels": labels}, "spec": spec}
        objects = [
            CLASS,
            {
                "apiVersion": "bayplan/v1",
                "kind": "NodePool",
                "metadata": {"name": "gpu"},
                "spec": {
                    "count": 2,
                    "capacity": {"cpu": 8, "memory": "32Gi"},
                    "devices": [{"driver": "gpu.example.com", "count": 2}],
                },
            },
            {
                "apiVersion": "apps/v1",
                "kind": "Deployment",
                "metadata": {"name": "x"},
                "spec": {
                    "replicas": replicas,
                    "selector": {"matchLabels": labels},
                    "template": template,
                },
            },
        ]
        path = tmp_path / "input.json"
        path.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}))
        flags = ["-f", path, "--emulated-version", "1.36", "-o", "json"]
        done = subprocess.run(
            [sys.executable, "-m", "bayplan", *arguments, *flags], capture_output=True
        )
        assert done.stdout, done.stderr
        return done.returncode, json.loads(done.stdout)

    return run


@pytest.mark.parametrize(("replicas", "status"), [(2, 0), (3, 1)])
def test_a_drain_counts_devices(ask, replicas, status):
    assert ask(replicas, "drain", "gpu-0")[0] == status
