"""The writes of a preemption. No kubelet runs, so a victim lingers until the test removes it."""

import pytest

from tests.live.builders import node, pod, pods, priority_class
from tests.live.proxy import answer, apply_then, cut, hang
from tests.live.running import condition, events, node_of, placements, refused
from tools.waiting import wait_for

WAITS = """
from bayplan._framework import Plugin, Wait

class Waits(Plugin):
    def permit(self, cycle, node):
        return Wait(600) if cycle.pod.name == "victim" else None
"""
URGENT = pod("urgent", cpu=4, priorityClassName="high")


@pytest.fixture(autouse=True)
def _one_node(plane):
    plane.apply([node("a"), priority_class("high", 1000)])


def terminating(plane, name):
    return "deletionTimestamp" in plane.get("Pod", name)["metadata"]


def nomination(plane, name):
    return plane.get("Pod", name)["status"].get("nominatedNodeName")


def test_a_victim_is_marked_and_deleted_and_its_room_is_held(plane, proxy, launch):
    (victim,) = plane.apply(pod("victim", cpu=2, nodeName="a"))
    (urgent,) = plane.apply(URGENT)
    scheduler = launch()
    (event,) = wait_for(lambda: events(plane, "Preempted"))
    assert event["note"] == f"Preempted by pod {urgent['metadata']['uid']} on node a"
    assert (event["type"], event["action"]) == ("Normal", "Preempting")
    assert (event["regarding"]["name"], event["related"]["name"]) == ("victim", "urgent")
    target = condition(plane, "victim", "DisruptionTarget")
    assert (target["status"], target["reason"]) == ("True", "PreemptionByScheduler")
    assert target["message"] == "default-scheduler: preempting to accommodate a higher priority pod"
    assert terminating(plane, "victim")
    (delete,) = proxy.seen("^DELETE")
    assert delete.json() == {"preconditions": {"uid": victim["metadata"]["uid"]}}
    assert wait_for(lambda: nomination(plane, "urgent")) == "a"

    plane.apply(pod("small"))
    refused(plane, "small")
    plane.delete(victim)
    assert node_of(plane, "urgent") == "a"
    assert scheduler.metric("scheduler_preemption_victims_sum") == 1
    scheduler.assert_sound()


def test_a_nomination_survives_a_restart_and_yields_to_a_higher_priority(plane, launch):
    plane.apply([priority_class("top", 2000), pod("victim", cpu=2, nodeName="a"), URGENT])
    first = launch()
    wait_for(lambda: nomination(plane, "urgent") and terminating(plane, "victim"))
    first.process.kill()
    plane.apply(pod("small"))
    launch()
    refused(plane, "small")
    plane.apply(pod("top", cpu=4, priorityClassName="top"))
    wait_for(lambda: (nomination(plane, "top"), nomination(plane, "urgent")) == ("a", None))


def test_a_victims_namesake_is_left_alone(plane, proxy, launch):
    plane.apply([node("a", unschedulable=True), pod("victim", cpu=4, nodeName="a"), URGENT])
    scheduler = launch()
    refused(plane, "urgent")
    with proxy.lagging():
        plane.delete(pod("victim"))
        plane.apply([pod("victim", nodeName="elsewhere"), node("a", unschedulable=False)])
        assert node_of(plane, "urgent") == "a"
    assert proxy.seen("PATCH .*/pods/victim/status")
    assert not terminating(plane, "victim")
    assert not condition(plane, "victim", "DisruptionTarget")
    scheduler.assert_sound()


def test_evictions_that_fail_hold_up_nothing_and_are_made_again(plane, proxy, launch):
    plane.apply([node("b", cpu=1), pod("victim", cpu=4, nodeName="a"), URGENT])
    for fault, times in ((hang, 1), (answer(500), 4), (apply_then(cut), 1)):
        proxy.on("^DELETE", fault, times)
    scheduler = launch(scale=0.15)
    wait_for(lambda: proxy.seen("^DELETE"))
    plane.apply(pod("small"))
    assert node_of(plane, "small") == "b"
    wait_for(lambda: terminating(plane, "victim"))
    plane.delete(pod("victim"))
    assert node_of(plane, "urgent") == "a"
    assert len(proxy.seen("^DELETE")) >= 6
    assert scheduler.metric("scheduler_cache_size", type="pods") == 2


def test_a_victim_at_permit_is_rejected_and_not_deleted(plane, proxy, launch, tmp_path):
    (tmp_path / "waits.py").write_text(WAITS)
    plane.apply(pod("victim", cpu=4))
    scheduler = launch(f"--plugin={tmp_path / 'waits.py'}")
    wait_for(lambda: scheduler.metric("scheduler_cache_size", type="assumed_pods"))
    plane.apply(URGENT)
    assert node_of(plane, "urgent") == "a"
    assert wait_for(lambda: events(plane, "Preempted"))[0]["regarding"]["name"] == "victim"
    assert not proxy.seen("^DELETE")
    scheduler.assert_sound()


def test_a_victim_whose_bind_is_unsent_is_rejected_and_not_deleted(plane, proxy, launch):
    """The binds of other pods take up every connection, so the victim's waits for one."""
    plane.apply(
        [node("b", cpu=1), *pods(40, cpu="1m", nodeSelector={"kubernetes.io/hostname": "b"})]
    )
    stall = proxy.on("/binding", hang)
    scheduler = launch()
    wait_for(lambda: scheduler.metric("bayplan_binds_in_flight") == 40)
    plane.apply(pod("victim", cpu=4))
    wait_for(lambda: scheduler.metric("bayplan_binds_in_flight") == 41)
    plane.apply(URGENT)
    wait_for(lambda: events(plane, "Preempted"))
    stall.lift()
    proxy.cut_all()
    assert node_of(plane, "urgent") == "a"
    assert not proxy.seen("^DELETE|/victim/binding")
    assert placements(plane)["victim"] is None
