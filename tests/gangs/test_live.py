"""Coscheduling on the real API server, with PodGroup as a custom resource."""

from collections import Counter

from bayplan.testing import nodes, profile
from tests.gangs.builders import USUAL, alternately, group, members
from tests.live.builders import priority_class
from tests.live.running import BAYPLAN, OPEN_METRICS, Running, condition, configuration, placements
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
        "versions": [{"name": "v1alpha1", "served": True, "storage": True, "schema": SCHEMA}],
    },
}


def test_gangs_take_turns_and_preempt_only_if_they_can_complete(fresh_plane):
    plane = fresh_plane()
    plane.apply([DEFINITION, *nodes(2, gpu=8)])
    plane.kubectl("wait", "--for=condition=Established", "crd", "--all")
    # Before the start, or the scheduler could see members before their group, out of turn.
    plane.apply([group("a", 10), group("b", 10)])
    profiles = profile({"Coscheduling": {"permitWaitingTimeSeconds": 900}}, plugins=USUAL)
    config = configuration(plane.kubeconfig(), profiles=profiles["profiles"])
    argv = [BAYPLAN, "run", "-v=2", OPEN_METRICS, f"--cert-dir={plane.dir / 'serving'}"]
    scheduler = Running(plane, argv, config).wait_for_log("scheduling for")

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

    def leaving():
        return [each for each in plane.items("Pod") if "deletionTimestamp" in each["metadata"]]

    plane.apply([priority_class("urgent", 9), group("c", 17)])
    plane.apply(members("c", 17, priority_class_name="urgent"))
    wait_for(lambda: "there is room for 16" in condition(plane, "c-16").get("message", ""))
    assert leaving() == []

    def finish_evictions():
        for each in leaving():  # There is no kubelet.
            plane.delete(each)
        assert bound().total() <= 16
        return bound()["c"] >= 3

    for each in members("c", 17)[3:]:
        plane.delete(each)
    plane.apply(group("c", 3))
    wait_for(finish_evictions, 30, "gang c")
    assert "Traceback" not in scheduler.log
