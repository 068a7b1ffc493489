"""Volume binding with the real volume controller. The tests play the provisioner."""

import pytest

from tests.live.running import node_of, placements, refused, wait_until_bound
from tests.volumes.builders import DRIVER, claim, csi_node, node, pod, storage_class, volume
from tools.waiting import wait_for

CLAIM, SELECTED = "PersistentVolumeClaim", "volume.kubernetes.io/selected-node"
CONTROLLERS = ["persistentvolume-binder", "ephemeral-volume"]


@pytest.fixture(autouse=True)
def _cluster(plane):
    plane.apply([node("a"), node("b"), storage_class("local"), storage_class("dynamic", DRIVER)])


def selected(plane, name):
    def annotation():
        return (
            (plane.get(CLAIM, name) or {}).get("metadata", {}).get("annotations", {}).get(SELECTED)
        )

    return wait_for(annotation, what=f"a node for claim {name}")


def provision(plane, name, on):
    ref = {key: plane.get(CLAIM, name)["metadata"][key] for key in ("namespace", "name", "uid")}
    plane.apply(volume(f"made-{name}", on=on, of="dynamic", claimRef=ref))


def test_static_volumes_go_to_one_pod_each_even_while_the_watch_lags(plane, proxy, launch):
    plane.apply([volume(f"{on}{n}", on=on) for on in "ab" for n in (1, 2)])
    plane.apply([claim(name) for name in "vwxyz"])
    plane.start_controller_manager(CONTROLLERS)
    scheduler = launch()
    with proxy.lagging("persistentvolumes"):
        plane.apply([pod(name, name) for name in "vwxyz"])
        assert "didn't find available persistent volumes" in refused(plane, "z")["message"]
    wait_until_bound(plane, 4)
    plane.apply(volume("b3", on="b"))
    assert node_of(plane, "z") == "b"
    taken = {name: plane.get(CLAIM, name)["spec"]["volumeName"] for name in "vwxyz"}
    assert len(set(taken.values())) == 5
    assert {name: held[0] for name, held in taken.items()} == placements(plane)
    notes = plane.get("PersistentVolume", "b3")["metadata"]["annotations"]
    assert notes["pv.kubernetes.io/bound-by-controller"] == "yes"
    scheduler.assert_sound()


def test_a_volume_that_someone_else_has_just_taken_is_left_to_them(plane, proxy, launch):
    plane.apply([volume("small", 1, on="a"), volume("large", 2, on="a"), claim("x")])
    plane.start_controller_manager(CONTROLLERS)
    scheduler = launch()
    with proxy.lagging("persistentvolumes"):
        plane.apply(
            [volume("small", 1, on="a", claimRef={"namespace": "default", "name": "theirs"})]
        )
        plane.apply(pod("p", "x"))
        assert "has been modified" in refused(plane, "p", "SchedulerError")["message"]
    assert node_of(plane, "p") == "a"
    assert plane.get(CLAIM, "x")["spec"]["volumeName"] == "large"
    assert plane.get("PersistentVolume", "small")["spec"]["claimRef"]["name"] == "theirs"
    scheduler.assert_sound()


def test_provisioning(plane, launch):
    plane.apply([csi_node("a", 1), csi_node("b", 1)])
    plane.start_controller_manager(CONTROLLERS)
    scheduler = launch()
    template = {"spec": claim("", of="dynamic")["spec"]}
    plane.apply(pod("scratch", {"ephemeral": {"volumeClaimTemplate": template}}))
    first = selected(plane, "scratch-v0")
    plane.apply([claim("x", of="dynamic"), pod("p", "x"), pod("q", "x")])
    second = selected(plane, "x")
    assert second != first, "a volume that is still being made counts against the limit"
    assert not any(placements(plane).values())

    # A provisioner that cannot serve a node takes the annotation off again.
    plane.apply(pod("plain", cpu=0))
    node_of(plane, "plain")
    patch = {"metadata": {"annotations": {SELECTED: None}}}
    plane.call("PATCH", plane.path(plane.get(CLAIM, "x")), patch)
    assert refused(plane, "p", "SchedulerError")["message"] == (
        'running PreBind plugin "VolumeBinding": binding volumes: provisioning failed for PVC "x"'
    )
    provision(plane, "x", selected(plane, "x"))
    provision(plane, "scratch-v0", first)
    assert [node_of(plane, name) for name in ("scratch", "p", "q")] == [first, second, second]
    scheduler.assert_sound()


def test_a_pod_follows_a_volume_that_was_made_in_the_wrong_place(plane, launch):
    plane.apply([claim("x", of="dynamic"), pod("p", "x")])
    plane.start_controller_manager(CONTROLLERS)
    launch()
    (other,) = {"a", "b"} - {selected(plane, "x")}
    provision(plane, "x", other)
    assert node_of(plane, "p") == other


def test_room_is_given_back_when_no_volume_comes(plane, launch):
    timeout = [{"name": "VolumeBinding", "args": {"bindTimeoutSeconds": 1}}]
    profiles = [
        {"schedulerName": "default-scheduler"},
        {"schedulerName": "hasty", "pluginConfig": timeout},
    ]
    scheduler = launch(profiles=profiles)
    plane.apply([claim("x", of="dynamic"), claim("y", of="dynamic")])
    (deleted,) = plane.apply(pod("deleted", "x", cpu=4))
    selected(plane, "x")
    plane.apply(pod("late", "y", cpu=4, schedulerName="hasty"))
    selected(plane, "y")
    plane.apply([pod("one", cpu=4), pod("two", cpu=4)])
    wait_until_bound(plane, 1)
    plane.delete(deleted)
    assert {node_of(plane, "one"), node_of(plane, "two")} == {"a", "b"}
    scheduler.wait_for_log("context deadline exceeded: no volume for y after 1s")
    scheduler.assert_sound()
