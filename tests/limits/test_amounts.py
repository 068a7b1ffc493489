"""Huge numbers, and counts that would be work without end."""

import pytest

from bayplan._questions.capacity import copies
from tests.manifests.builders import claim_spec, container, dumped, node, obj, pod, pool, workload


def sized(**capacity):
    return pool(capacity={"cpu": 4, "memory": "16Gi"} | capacity)


@pytest.mark.parametrize("stored", [dumped, dict])
@pytest.mark.parametrize(
    ("resource", "room", "asked"), [("memory", "40Pi", "80Pi"), ("cpu", "1e399", "1e400")]
)
def test_an_amount_that_is_cut_down_never_fits_and_is_told_of(ask, stored, resource, room, asked):
    huge = stored(pod(containers=[container(requests={resource: asked})]))
    reply = ask("simulate", sized(**{resource: room}), huge, pod("small"))
    assert {p["name"]: p["node"] for p in reply.json["pods"]} == {"p": None, "small": "general-0"}
    assert f"Node general-0: {resource} is beyond the limit" in reply.err
    assert f"Pod default/p: the request of {resource} is beyond the limit" in reply.err


def test_a_claim_is_not_bound_to_a_smaller_volume_beyond_the_limit(ask):
    volume = {"capacity": {"storage": "40Pi"}, "accessModes": ["ReadWriteOnce"]}
    user = pod(volumes=[{"name": "v", "persistentVolumeClaim": {"claimName": "c"}}])
    for size, status in (("1Pi", 0), ("80Pi", 1)):
        claim = obj("PersistentVolumeClaim", "c", spec=claim_spec(size, storageClassName=""))
        reply = ask("simulate", pool(), obj("PersistentVolume", "v", spec=volume), claim, user)
        assert reply.status == status
    assert "the request of storage is beyond the limit of 32Pi" in reply.err


CSI_NODE = obj("CSINode", "a", spec={"drivers": [{"name": "d", "allocatable": {"count": 10**30}}]})


@pytest.mark.parametrize(
    ("broken", "field"),
    [
        (CSI_NODE | {"apiVersion": "storage.k8s.io/v1"}, "allocatable.count"),
        (dumped(pod(priority=2**31)), "spec.priority"),
        (pod(terminationGracePeriodSeconds=2**63), "terminationGracePeriodSeconds"),
        (obj("PriorityClass", "high", value=10**30), "value"),
        (dumped(node("b"), images=[{"names": ["i"], "sizeBytes": 10**30}]), "sizeBytes"),
        (workload("Job", backoffLimit=10**30), "backoffLimit"),
    ],
)
def test_an_integer_must_fit_its_bits(ask, broken, field):
    reply = ask("simulate", node("a"), broken)
    assert reply.status == 2
    assert f"{field}: Expected `int` <=" in reply.err


DEVICES = [{"driver": "gpu.example.com", "count": 128}]
DAEMONS = [workload("DaemonSet", f"d{n}") for n in range(11)]


@pytest.mark.parametrize(
    ("flags", "objects", "limit"),
    [
        ("--add-nodes a=60000 --add-nodes b=60000", [pool("a"), pool("b")], "100,000 nodes"),
        ("--add-nodes general=100000", [pool()], "100,000 nodes"),
        (f"--add-nodes general={'9' * 5000}", [pool()], "100,000 more nodes"),
        ("--add-nodes general=99000", [pool(), *DAEMONS], "1,000,000 pods of DaemonSets"),
        ("--add-nodes general=9000", [pool(devices=DEVICES)], "1,000,000 devices"),
        ("", [pool(count=9000, devices=DEVICES)], "spec.devices: pools may have 1,000,000"),
        ("--scale deploy/web=1000000000", [pool(), workload()], "between 0 and 1,000,000 pods"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_a_count_beyond_its_limit_is_refused_before_any_is_made(ask, flags, objects, limit):
    reply = ask(f"simulate {flags}", *objects)
    assert reply.status == 2
    assert limit in reply.err


def test_copies_are_counted_while_something_will_end_the_count(ask, monkeypatch):
    monkeypatch.setattr(copies, "MOST_IN_ENDLESS_ROOM", 50)
    roomy, free = sized(pods=10**9), pod(containers=[container()])
    assert ask("capacity p", roomy, pod(cpu="20m")).json["copies"] == 199
    assert ask("capacity p", sized(pods=200), free).json["copies"] == 199
    reply = ask("capacity p", roomy, free)
    assert reply.status == 2
    assert "room for more than the limit of 1,000,000" in reply.err
