"""Gangs on the real API server, with PodGroup as a custom resource."""

from collections import Counter

import pytest

from bayplan.testing import nodes, pod, profile
from tests.gangs.builders import REQUIRED, USUAL, alternately, gang, group, members, racks, running
from tests.live.builders import priority_class
from tests.live.running import BAYPLAN, OPEN_METRICS, Running, condition, configuration, placements
from tools.controlplane import ControlPlane
from tools.waiting import wait_for

SCHEMA = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
DEFINITION = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {
        "name": "podgroups.scheduling.x-k8s.io",
        "annotations": {"api-approved.kubernetes.io": "unapproved, for a test"},
    },
    "spec": {
        "group": "scheduling.x-k8s.io",
        "scope": "Namespaced",
        "names": {"kind": "PodGroup", "plural": "podgroups"},
        "versions": [
            {
                "name": "v1alpha1",
                "served": True,
                "storage": True,
                "schema": SCHEMA,
                "subresources": {"status": {}},
            }
        ],
    },
}
IN_A_RACK = {"annotations": {REQUIRED: "rack"}}
STUCK_IN_PRE_BIND = """
import bayplan

class Stuck(bayplan.Plugin):
    async def pre_bind(self, cycle, node_name):
        if cycle.pod.name > "a-1":
            await self.handle.until(lambda: False, 600)
"""


@pytest.fixture(scope="module")
def _plane_with_pod_groups(kubernetes_binaries):
    with ControlPlane() as plane:
        yield plane


@pytest.fixture
def plane(_plane_with_pod_groups):
    plane = _plane_with_pod_groups
    plane.apply([DEFINITION, priority_class("urgent", 9)])
    plane.kubectl("wait", "--for=condition=Established", "crd", "--all")
    yield plane
    plane.reset()


def start(plane, *flags, **args):
    profiles = profile({"Coscheduling": args}, plugins=USUAL)["profiles"]
    argv = [BAYPLAN, "run", "-v=2", OPEN_METRICS, f"--cert-dir={plane.dir / 'serving'}", *flags]
    config = configuration(plane.kubeconfig(), profiles=profiles)
    return Running(plane, argv, config).wait_for_log("scheduling for")


def racks_of(plane, name):
    homes = (home for each, home in placements(plane).items() if each.startswith(f"{name}-"))
    return Counter(home[:2] for home in homes if home)


def leaving(plane):
    return [each for each in plane.items("Pod") if "deletionTimestamp" in each["metadata"]]


def set_phase(plane, name, phase):
    path = f"{plane.path(pod(name, namespace='default'))}/status"
    plane.call("PATCH", path, {"status": {"phase": phase}})


def test_gangs_take_turns_and_preempt_only_if_they_can_complete(plane):
    plane.apply([*nodes(2, gpu=8), group("a", 10), group("b", 10)])
    scheduler = start(plane)

    def bound():
        return Counter(name[0] for name, home in placements(plane).items() if home)

    first = members("a", 10)
    plane.apply(alternately(first, members("b", 10)))
    wait_for(lambda: bound() == {"a": 10}, 30, "gang a")
    wait_for(lambda: "there is room for 6" in condition(plane, "b-0").get("message", ""))
    assert scheduler.metric("scheduler_cache_size", type="pods") == 10

    for each in first[:4]:
        plane.delete(each)
    wait_for(lambda: bound() == {"a": 6, "b": 10}, 30, "gang b")

    plane.apply(group("c", 17))
    plane.apply(members("c", 17, priority_class_name="urgent"))
    wait_for(lambda: "there is room for 16" in condition(plane, "c-16").get("message", ""))
    assert leaving(plane) == []

    def finish_evictions():
        for each in leaving(plane):  # There is no kubelet.
            plane.delete(each)
        assert bound().total() <= 16
        return bound()["c"] >= 3

    for each in members("c", 17)[3:]:
        plane.delete(each)
    plane.apply(group("c", 3))
    wait_for(finish_evictions, 30, "gang c")
    assert "Traceback" not in scheduler.log


def test_a_gang_gets_its_rack_and_its_status_and_a_last_member_runs_alone(plane):
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": "j", "uid": "1", "controller": True}
    made, *pods, again = gang("a", 4, 3, **IN_A_RACK)
    for each in (*pods, again):
        each["metadata"]["ownerReferences"] = [owner]
    plane.apply([*racks(2, 5, 3), made, *pods])
    scheduler = start(plane)

    def has_status(**wanted):
        return wanted.items() <= plane.get("PodGroup", "a").get("status", {}).items()

    wait_for(lambda: racks_of(plane, "a") == {"r2": 3}, 30, "the gang")
    wait_for(lambda: has_status(phase="Scheduling", occupiedBy="default/j"))
    for name in ("a-0", "a-1", "a-2"):
        set_phase(plane, name, "Running")
    wait_for(lambda: has_status(phase="Running", running=3))

    scheduler.stop()  # What ends meanwhile counts too.
    for name, phase in (("a-0", "Succeeded"), ("a-1", "Succeeded"), ("a-2", "Failed")):
        set_phase(plane, name, phase)
    plane.apply(again)
    scheduler = start(plane)
    wait_for(lambda: placements(plane)["a-3"], 30, "the replacement")
    set_phase(plane, "a-3", "Succeeded")
    wait_for(lambda: has_status(phase="Finished", running=0, succeeded=3, failed=1))
    assert "Traceback" not in scheduler.log


def test_room_stays_held_for_a_slow_victim_even_across_a_restart(plane):
    small = running("small", ["r0-0", "r0-1"])
    large = running("large", ["r1-0", "r1-1", "r1-2"])
    plane.apply([*racks(2, 3), *small, *large])
    scheduler = start(plane, permitWaitingTimeSeconds=1)
    plane.apply(gang("a", 2, priority_class_name="urgent", **IN_A_RACK))

    def nominated():
        return {each["status"].get("nominatedNodeName") for each in plane.items("Pod")} - {None}

    def names():
        return [each["metadata"]["name"] for each in leaving(plane)]

    wait_for(lambda: names() == ["small-0", "small-1"] and nominated() == {"r0-0", "r0-1"}, 30)
    assert condition(plane, "small-0", "DisruptionTarget")["reason"] == "PreemptionByScheduler"
    plane.delete(small[1])  # There is no kubelet. The other victim is still writing a checkpoint.
    scheduler.process.kill()
    scheduler = start(plane, permitWaitingTimeSeconds=1)
    plane.apply(pod("opportunist", gpu=1))
    wait_for(lambda: condition(plane, "opportunist").get("reason") == "Unschedulable", 30)
    assert (names(), nominated(), racks_of(plane, "a")) == (["small-1"], {"r0-0", "r0-1"}, {})

    plane.delete(small[2])
    wait_for(lambda: racks_of(plane, "a") == {"r0": 2}, 30, "the gang")
    assert (names(), placements(plane)["opportunist"]) == ([], None)
    assert "Traceback" not in scheduler.log


def test_a_gang_that_is_half_bound_at_a_restart_is_completed_before_others(plane, tmp_path):
    (plugin := tmp_path / "stuck.py").write_text(STUCK_IN_PRE_BIND)
    plane.apply([*racks(4, 2), *gang("a", 4, **IN_A_RACK)])
    scheduler = start(plane, f"--plugin={plugin}")
    wait_for(lambda: racks_of(plane, "a") == {"r0": 2}, 30, "half of the gang")
    scheduler.process.kill()
    plane.apply([*gang("b", 2, **IN_A_RACK), *gang("c", 2, **IN_A_RACK)])
    scheduler = start(plane)
    wait_for(lambda: racks_of(plane, "a") == {"r0": 4}, 30, "the rest of the gang")
    wait_for(lambda: racks_of(plane, "b") == {"r1": 2}, 30, "the next gang")
    wait_for(lambda: "has room for 0" in condition(plane, "c-0").get("message", ""))
    assert "Traceback" not in scheduler.log
