"""Objects that join an input after it was loaded."""

import pytest

from bayplan import Simulation
from bayplan._errors import InputError
from bayplan._objects import NODE, POD, REPLICA_SET, VOLUME, VOLUME_CLAIM
from tests.manifests.builders import (
    autoscaler,
    claim_spec,
    dumped,
    names,
    obj,
    pod,
    pool,
    running_web,
    spec,
    stateful,
    workload,
)


def added(simulation, kind, *objects):
    stored = simulation._world.api.objects[kind]
    before = dict(stored)
    simulation.add(*objects)
    return [each for key, each in stored.items() if each is not before.get(key)]


def volume(name, size):
    fields = {"accessModes": ["ReadWriteOnce"], "capacity": {"storage": size}}
    return obj("PersistentVolume", name, spec=fields)


def claim(name):
    return obj("PersistentVolumeClaim", name, spec=claim_spec())


def test_a_volume_is_not_given_to_a_second_claim():
    loaded = Simulation([volume("small", "1Gi"), claim("first")])
    [second] = added(loaded, VOLUME_CLAIM, volume("large", "2Gi"), claim("second"))
    assert second.spec.volume_name == "large"


@pytest.mark.parametrize(
    ("good", "kind"),
    [(stateful(), VOLUME_CLAIM), (claim("c"), VOLUME), (workload(), REPLICA_SET), (pool(), NODE)],
)
def test_a_failed_addition_leaves_no_trace(good, kind):
    fresh, failed = (Simulation([volume("only", "1Gi")]) for _ in range(2))
    with pytest.raises(InputError, match="not a quantity"):
        failed.add([good, workload("Job", "bad", spec("x"))])
    assert names(added(failed, kind, good)) == names(added(fresh, kind, good)) != []


def test_a_pool_is_not_added_twice():
    with pytest.raises(InputError, match="NodePool general: is there already"):
        Simulation([pool()]).add([pool()])


def test_added_workloads_are_autoscaled_and_checked():
    loaded = Simulation([pool(), autoscaler(4)])
    assert len(added(loaded, POD, workload(tolerations=[]))) == 4
    [warning] = loaded.result().warnings
    assert "spec.tolerations is ignored" in warning


def test_an_added_dump_is_not_doubled():
    assert names(added(Simulation([]), POD, *running_web(2))) == ["web-abc-0", "web-abc-1"]


def test_added_pods_keep_their_order_and_a_finished_one_can_replace_a_running_one():
    given = pod("a"), dumped(pod("b"), phase="Succeeded"), pod("c")
    assert names(added(Simulation([]), POD, *given)) == ["a", "b", "c"]
