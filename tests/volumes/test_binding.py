"""What recorded decisions cannot show: which volume a pod gets, and what happens next."""

import pytest

from bayplan._framework import Plugin, Reject, Wait
from bayplan._objects import HOSTNAME, STORAGE_CAPACITY, VOLUME, VOLUME_CLAIM, ZONE
from tests.volumes.builders import (
    DRIVER,
    Memory,
    bound,
    capacity,
    claim,
    csi_driver,
    csi_node,
    node,
    pod,
    storage_class,
    volume,
)

NODES = [node("a", "east"), node("b", "east"), node("c", "west")]
LOCAL, DYNAMIC = storage_class("local"), storage_class("dynamic", DRIVER)
NO_VOLUME = "didn't find available persistent volumes to bind"


def volume_of(cluster, name):
    found = cluster.find(VOLUME_CLAIM, name)
    return found.spec.volume_name if found.bound else None


def test_two_pods_never_get_one_volume():
    cluster = Memory(NODES, LOCAL, volume("on-a", on="a"), volume("on-b", on="b"))
    cluster.put([[claim(name), pod(name, name)] for name in "xyz"])
    placed = cluster.run()
    assert {placed["x"], placed["y"]} == {"a", "b"}
    assert f"3 node(s) {NO_VOLUME}" in placed["z"]
    for name in "xy":
        assert volume_of(cluster, name) == f"on-{placed[name]}"
        assert cluster.find(VOLUME, f"on-{placed[name]}").spec.claim_ref.name == name


def test_smaller_claims_choose_first_and_take_the_smallest_volume():
    volumes = [volume(f"{size}g", size, on="a") for size in (9, 5, 2, 7)]
    claims = [claim("big", 4), claim("small", 3)]
    cluster = Memory(NODES, LOCAL, volumes, claims, pod("db", "big", "small"))
    assert cluster.run() == {"db": "a"}
    assert (volume_of(cluster, "small"), volume_of(cluster, "big")) == ("5g", "7g")


def test_a_claim_mounted_twice_takes_one_volume():
    volumes = [volume("one", 1, on="a"), volume("two", 2, on="a")]
    cluster = Memory(NODES, LOCAL, volumes, claim("data"), pod("db", "data", "data"))
    assert cluster.run() == {"db": "a"}
    assert cluster.find(VOLUME, "two").free


class Holds(Plugin):
    def permit(self, cycle, node):
        return Wait(30) if "held" in cycle.pod.name else None


@pytest.mark.parametrize("profile", ["default-scheduler", "second"])
def test_a_reserved_volume_is_gone_for_every_profile_until_it_is_given_back(profile):
    cluster = Memory(NODES, LOCAL, volume("only", on="a"), claim("x"), claim("y"), plugins=[Holds])
    cluster.put(pod("held", "x"), pod("rival", "y", schedulerName=profile))
    cluster.world.wait(cluster.world.run_ready())
    assert NO_VOLUME in cluster.scheduler.queue.entries["default/rival"].message
    assert cluster.find(VOLUME, "only").free, "nothing is written before PreBind"
    assert cluster.run()["rival"] == "a"
    assert (volume_of(cluster, "x"), volume_of(cluster, "y")) == (None, "only")


def test_pods_that_share_a_claim_and_wait_together_are_bound_together():
    class Gang(Plugin):
        def permit(self, cycle, node):
            for waiting in self.handle.waiting():
                return waiting.allow(self.name)
            return Wait(30)

    for of in ("local", "dynamic"):
        objects = [NODES, LOCAL, DYNAMIC, volume("on-a", on="a"), volume("on-b", on="b")]
        cluster = Memory(objects, claim("x", of=of), pod("p", "x"), pod("q", "x"), plugins=[Gang])
        placed = cluster.run()
        assert placed["p"] == placed["q"] in ("a", "b", "c")


def test_a_refusal_after_reserve_leaves_the_claim_free_to_go_anywhere():
    class Refuses(Plugin):
        def permit(self, cycle, node):
            return Reject("no")

    cluster = Memory(NODES, DYNAMIC, claim("x", of="dynamic"), pod("p", "x"), plugins=[Refuses])
    assert cluster.run()["p"].endswith("1 no.")
    assert cluster.fits(pod("p", "x")) == {"a", "b", "c"}


@pytest.mark.parametrize(
    ("objects", "mode", "reach"),
    [
        ([], "ReadWriteOnce", {"a", "b"}),
        ([], "ReadWriteMany", {"a", "b", "c"}),
        ([csi_node("a", topologyKeys=[HOSTNAME])], "ReadWriteOnce", {"a"}),
        ([csi_driver(), capacity("a", 5)], "ReadWriteOnce", {"a"}),
    ],
)
def test_a_provisioned_volume_ties_later_pods_to_its_topology(objects, mode, reach):
    first = pod("first", "x", nodeSelector={HOSTNAME: "a"})
    cluster = Memory(NODES, DYNAMIC, objects, claim("x", of="dynamic", mode=mode), first)
    assert cluster.run() == {"first": "a"}
    assert cluster.fits(pod("later", "x")) == reach


def test_provisioning_uses_up_the_published_capacity():
    cluster = Memory(NODES, DYNAMIC, csi_driver(), capacity("a", 5), capacity("b", 3))
    cluster.put([[claim(name, 2, "dynamic"), pod(name, name)] for name in "wxyz"])
    placed = cluster.run()
    assert sorted(placed[name] for name in "wxy") == ["a", "a", "b"]
    assert "3 node(s) did not have enough free storage" in placed["z"]
    assert cluster.find(STORAGE_CAPACITY, "a").largest_volume == 2**30


def test_only_a_change_that_could_help_wakes_a_pod():
    cluster = Memory(NODES, LOCAL, DYNAMIC, csi_driver(), claim("x", 5), claim("y", 5, "dynamic"))
    cluster.put(pod("static", "x"), pod("dynamic", "y"), pod("early", "z"))
    cluster.run()
    cluster.put(volume("small", 4), volume("other", 9, of="other"), capacity("a", 4), claim("w"))
    assert cluster.woken() == set()
    for change, name in [
        (volume("big", 5), "static"),
        (capacity("a", 5), "dynamic"),
        (claim("z"), "early"),
    ]:
        cluster.put(change)
        assert cluster.woken() == {name}
    assert not cluster.scheduler.queue.entries


def test_each_obstacle_is_put_in_words():
    zonal = [{"matchLabelExpressions": [{"key": ZONE, "values": ["east"]}]}]
    started = claim("started", of="dynamic")
    started["metadata"]["annotations"] = {"volume.kubernetes.io/selected-node": "a"}
    cluster = Memory(
        NODES, LOCAL, DYNAMIC | {"allowedTopologies": zonal}, csi_driver(), capacity("a", 3),
        bound("old", zone="east"), bound("labelled", labels={ZONE: "east__north"}), started,
        claim("new", 5, "dynamic"), claim("static", 5), claim("promised"),
        volume("aside", on="a", claimRef={"namespace": "default", "name": "promised"}),
    )  # fmt: skip

    def said(name):
        return cluster.obstacles(pod("p", name))

    assert said("old") == {"c": "claim old is in zone east"}
    assert said("labelled") == {
        "c": f"volume pv-labelled has {ZONE} east or north; the node has west"
    }
    assert said("new") == {
        "a": "claim new needs 5Gi, and class dynamic has room for 3Gi here",
        "b": "claim new needs 5Gi, and class dynamic has room for none here",
        "c": "no free volume of class dynamic here suits claim new (5Gi), "
        f"and the class provisions only where {ZONE}=east",
    }
    assert said("static")["a"].endswith("suits claim static (5Gi), and the class provisions none")
    assert said("started")["b"] == "claim started is already being provisioned for node a"
    assert (
        said("promised")["b"]
        == f"volume aside is set aside for claim promised, and needs {HOSTNAME}=a"
    )


@pytest.mark.parametrize(
    ("stuck", "why"),
    [
        (claim("x", of="typo"), "names class typo, which does not exist"),
        (claim("x", of=""), "has no volume and no storage class"),
        (claim("x", volumeName="pv"), "asks for volume pv, but is not bound to it"),
        (claim("x", of="now"), "has no volume yet, and class now does not wait for a pod"),
    ],
)
def test_an_unbound_immediate_claim_is_named(stuck, why):
    cluster = Memory(
        NODES, LOCAL, storage_class("now", DRIVER, volumeBindingMode="Immediate"), stuck
    )
    cycle, refusal = cluster.cycle(pod("p", "x"))
    assert refusal.reason == "pod has unbound immediate PersistentVolumeClaims"
    plugin = cluster.profile.plugins[refusal.plugin]
    assert plugin.describe(cycle, cluster.nodes[0], refusal.reason) == f"claim x {why}"


def test_a_pod_without_claims_or_disks_skips_every_volume_hook():
    cluster = Memory(NODES)
    cycle, _ = cluster.cycle(pod("p", {"emptyDir": {}}, {"projected": {"sources": []}}))
    assert {
        "VolumeBinding",
        "VolumeZone",
        "VolumeRestrictions",
        "NodeVolumeLimits",
    } <= cycle._skipped
    cluster.profile.reserve(cycle, cluster.nodes[0])
    assert cluster.profile.binds_plainly(cycle)


@pytest.mark.parametrize(
    ("kind", "document", "field"),
    [
        (VOLUME_CLAIM, claim("x", "lots"), "requests.storage"),
        (VOLUME_CLAIM, claim("x", mode="RWO"), "accessModes"),
        (VOLUME, volume("x", -1), "capacity.storage"),
        (STORAGE_CAPACITY, capacity("a", "some"), "capacity"),
    ],
)
def test_a_bad_field_is_named(kind, document, field):
    with pytest.raises(ValueError, match=field):
        kind.convert(document)
