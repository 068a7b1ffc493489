"""Devices and claims in files."""

import pytest

from bayplan import InputError
from bayplan.testing import Sandbox
from tests.devices.builders import (
    DRIVER,
    ask,
    claim,
    device_class,
    gpus,
    stored,
    template,
    user,
)
from tests.live.builders import node

LARGE = f'device.capacity["{DRIVER}"].memory.isGreaterThan(quantity("40Gi"))'


def pool(*devices):
    spec = {"count": 2, "capacity": {"cpu": 8, "memory": "8Gi"}, "devices": list(devices)}
    return {"apiVersion": "bayplan/v1", "kind": "NodePool", "metadata": {"name": "n"}, "spec": spec}


def deployment(replicas, **spec):
    pattern = {"metadata": {"labels": {"a": "b"}}, "spec": user("", template="t", **spec)["spec"]}
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": "train"},
        "spec": {
            "replicas": replicas,
            "selector": {"matchLabels": {"a": "b"}},
            "template": pattern,
        },
    }


@pytest.mark.parametrize(("asked", "fitting"), [(ask(), 10), (ask(1, LARGE), 4), (ask("all"), 2)])
def test_replicas_fill_the_devices_of_a_pool(asked, fitting):
    small = {"driver": DRIVER, "count": 3, "capacity": {"memory": {"value": "16Gi"}}}
    large = {"driver": DRIVER, "count": 2, "capacity": {"memory": {"value": "80Gi"}}}
    large["attributes"] = {"ecc": {"bool": False}, "firmware": {"version": "1.2.3"}}
    box = Sandbox(pool(small, large), device_class(), template("t", asked), deployment(11))
    assert box.run().summary.scheduled == fitting


def test_a_preempted_pod_is_replaced_by_one_with_a_new_claim():
    cluster = [node("a", cpu=1), gpus("a", 1), device_class(), template("t")]
    box = Sandbox(cluster, deployment(1, cpu=1))
    [first] = box.run().pods
    box.add(node("b", cpu=1), gpus("b", 1))
    box.add(user("urgent", cpu=1, priority=9, nodeSelector={"kubernetes.io/hostname": "a"}))
    assert box.run().preempted == (f"default/{first.name}",)
    assert sorted(box.where().values()) == ["a", "b"]
    assert stored(box, f"{first.name}-own") is None


def test_a_dumped_pod_that_has_no_claim_yet_gets_one():
    dumped = user("p", template="t")
    dumped["metadata"]["uid"] = "1234"
    box = Sandbox(node("a"), gpus("a", 1), device_class(), template("t"), dumped, claim("p-own"))
    assert box.run().summary.scheduled == 1
    assert "status" not in stored(box, "p-own")


def test_a_template_may_be_added_later():
    box = Sandbox(node("a"), gpus("a", 1), device_class())
    box.add(template("t"), user("p", template="t"))
    assert box.run().summary.scheduled == 1


def test_a_missing_template_is_named():
    result = Sandbox(node("a"), deployment(2)).run()
    assert any("ResourceClaimTemplate default/t is not in the input" in w for w in result.warnings)
    assert all(each.message.endswith("ResourceClaim not created yet") for each in result.pods)


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (pool({"count": 1}), r"spec.devices\[0\].*driver"),
        (pool({"driver": "d", "cuont": 1}), "unknown field `cuont`"),
        (pool({"driver": "d", "count": 129}), r"devices\[0\].count.*128"),
        (pool({"driver": "d", "attributes": {"a": {}}}), "exactly one of int, bool"),
        (pool({"driver": "d", "attributes": {"a": {"version": "1"}}}), "version"),
        (pool({"driver": "d", "capacity": {"m": {"value": "1GB"}}}), "'1GB' is not a quantity"),
        (gpus("a", 1, nodeName="a", allNodes=True), "exactly one of nodeName"),
        (gpus("a", 1, nodename="a"), "exactly one of nodeName"),
        (template("t", ask(-1)), "ResourceClaimTemplate default/t.*greater than zero"),
        (claim("c", constraints=[{"matchAttribute": "numa"}]), "must include its domain"),
        (claim("c", constraints=[{"matchAttribute": "a/b", "requests": ["x"]}]), "names 'x'"),
    ],
)
def test_bad_input_is_refused_with_its_cause(bad, cause):
    with pytest.raises(InputError, match=cause):
        Sandbox(bad)
