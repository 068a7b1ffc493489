"""Attach limits and exclusive use, as pods and volumes come and go."""

from bayplan._objects import VOLUME_ATTACHMENT
from bayplan._questions.simulate import simulate
from tests.volumes.builders import (
    DRIVER,
    Memory,
    attachment,
    bound,
    claim,
    csi_node,
    node,
    pod,
    storage_class,
)

FULL = "exceed max volume count"
EBS = {"awsElasticBlockStore": {"volumeID": "vol-1"}}
AZURE_BLOB = {"azureDisk": {"diskName": "d", "diskURI": "https://example.com/d.vhd"}}


def test_a_volume_counts_once_from_reserve_through_provisioning():
    cluster = Memory(node("a"), csi_node("a", 2), storage_class("dynamic", DRIVER))
    cluster.put([[claim(name, of="dynamic"), pod(name, name)] for name in "xyz"], pod("too", "x"))
    placed = cluster.run()
    assert FULL in placed.pop("z")
    assert placed == {"x": "a", "y": "a", "too": "a"}
    assert cluster.obstacles(pod("z", "z")) == {
        "a": f"{DRIVER} has 2 of 2 volumes attached, and the pod needs 1 more"
    }


def test_a_full_node_wakes_its_pod_only_when_a_volume_may_have_left():
    plain, holder = pod("plain", nodeName="a"), pod("holder", "x", nodeName="a")
    cluster = Memory(node("a"), csi_node("a", 1), bound("x"), bound("y"), bound("z"), plain, holder)
    cluster.put(pod("y", "y"), pod("z", "z"))
    cluster.run()
    cluster.remove(plain)
    cluster.put(csi_node("a", 1, topologyKeys=["rack"]))
    assert cluster.woken() == set()
    cluster.remove(holder)
    assert cluster.run()["y"] == "a"
    cluster.put(csi_node("a", 2))
    assert cluster.run()["z"] == "a"


def test_offline_a_volume_is_detached_when_its_last_pod_leaves():
    first, second = pod("first", "x", nodeName="a"), pod("second", "x", nodeName="a")
    cluster = Memory(node("a"), csi_node("a", 1), bound("x"), bound("y"), attachment("pv-x", "a"))
    cluster.put(first, second, pod("next", "y"))
    cluster.remove(first)
    assert cluster.find(VOLUME_ATTACHMENT, "pv-x-a")
    cluster.remove(second)
    assert cluster.run() == {"next": "a"}


def test_a_disk_that_csi_cannot_take_fails_its_own_pod_and_no_other():
    cluster = Memory(node("a"), csi_node("a", 1), bound("x"), pod("old", AZURE_BLOB, nodeName="a"))
    cluster.put(pod("new", AZURE_BLOB), pod("other", "x"))
    assert cluster.run() == {
        "new": 'running "NodeVolumeLimits" filter plugin: converting volume(v0) from inline to '
        "csi: kind(Shared) is not supported in csi migration",
        "other": "a",
    }


def test_preemption_frees_an_exclusive_claim_only_by_evicting_its_user():
    cluster = Memory(node("a"), node("b"))
    for namespace, on in (("default", "a"), ("shop", "b")):
        user = pod("user", "data", namespace=namespace, nodeName=on, priority=5 if on == "a" else 0)
        cluster.put(bound("data", "ReadWriteOncePod", namespace), user)
    urgent = pod("urgent", "data", priority=9)
    assert cluster.obstacles(urgent)["b"] == "claim default/data is mounted by default/user on a"
    cluster.put(urgent)
    assert cluster.run() == {"urgent": "a"}
    assert simulate(cluster.world).preempted == ("default/user",)


def test_a_disk_freed_in_another_namespace_wakes_its_pod():
    holder = pod("holder", EBS, namespace="shop", nodeName="a")
    cluster = Memory(node("a"), holder, pod("next", EBS))
    assert "had no available disk" in cluster.run()["next"]
    assert cluster.obstacles(pod("next", EBS)) == {
        "a": "EBS volume vol-1 is mounted by shop/holder"
    }
    cluster.remove(holder)
    assert cluster.woken() == {"next"}
