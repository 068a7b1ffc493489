"""A simulation ends, and not before everything that can move has moved."""

from itertools import count

import pytest

from bayplan import testing
from bayplan._framework import Plugin, Reject, Wait
from bayplan._objects import NODE, POD
from bayplan._world.world import Controller
from tests.engine.rig import node, pod, pod_document
from tests.worlds import unstarted


def simulate(pods, plugins=(), comeback=None):
    """The pods that end up on the one node. A victim comes back with `comeback` in its spec."""
    world, serials = unstarted(plugins=plugins), count()

    class Replaces(Controller):
        def pod_ended(self, ended):
            world.enqueue(self)

        def reconcile(self):
            assert next(serials) < 20, "the simulation goes round in circles"
            world.api.put(POD, pod("low", **comeback))

    if comeback is not None:
        world.add_controller(Replaces(world))
    world.api.put(NODE, node("n", 1))
    world.api.load(POD, pods)
    world.settle()
    assert next(serials) < 20
    return [each.name for each in world.scheduler.cluster.node("n").pods]


@pytest.mark.parametrize("answer", [Wait(10), Reject("no")], ids=["times out", "is rejected"])
def test_a_preemptor_that_is_never_permitted_stops_evicting_its_victims_successors(answer):
    class Never(Plugin):
        def permit(self, cycle, node):
            return answer if cycle.pod.priority else None

    pods = [pod("low", nodeName="n"), pod("high", priority=9)]
    assert simulate(pods, [Never], comeback={}) == ["low"]


def test_a_preemptor_gives_up_on_a_victim_that_comes_back_already_bound():
    pods = [pod("low", nodeName="n"), pod("high", priority=9)]
    assert simulate(pods, comeback={"nodeName": "n"}) == ["low"]


def test_a_preemption_that_was_under_way_in_the_input_is_seen_through():
    victim = pod_document("low", nodeName="n")
    victim["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z"
    target = {"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}
    victim["status"] = {"conditions": [target]}
    preemptor = pod_document("high", priority=9) | {"status": {"nominatedNodeName": "n"}}
    assert simulate([POD.convert(victim), POD.convert(preemptor)]) == ["high"]


def activating(name, other, after_backoff):
    """A plugin that rejects the pod `name`, and has the pod `other` tried again each time."""

    class Activates(Plugin):
        def __init__(self):
            self.attempts, self._pods = 0, self.handle.watch(POD)

        def pre_filter(self, cycle, nodes):
            if cycle.pod.name != name:
                return None
            self.attempts += 1
            assert self.attempts < 1000, "the simulation goes round in circles"
            self.handle.activate([self._pods.get(other, "default")], after_backoff=after_backoff)
            return Reject("not yet", resolvable=False)

    Activates.name = f"Rejects-{name}"
    return Activates


@pytest.mark.parametrize("after_backoff", [False, True])
def test_plugins_that_activate_each_others_failing_pods_come_to_an_end(after_backoff):
    plugins = [activating("a", "b", after_backoff), activating("b", "a", after_backoff)]
    objects = testing.node("n"), *map(testing.pod, "abc")
    sim = testing.Sandbox(objects, plugins=plugins)
    assert not sim.run().fits
    assert sim.where() == {"a": None, "b": None, "c": "n"}
    assert "not yet" in sim.placement("a").message


def test_a_pod_that_is_woken_in_vain_very_often_still_gets_its_last_chance():
    class OpensLate(Plugin):
        """Each `other` wakes the pod `patient`, which only the last of them lets in."""

        def __init__(self):
            self._seen, self._pods = set(), self.handle.watch(POD)

        def pre_filter(self, cycle, nodes):
            if cycle.pod.name == "patient":
                return None if len(self._seen) == 300 else Reject("not yet", resolvable=False)
            self._seen.add(cycle.pod.name)
            self.handle.activate([self._pods.get("patient", "default")])
            return Reject("never", resolvable=False)

    objects = testing.node("n"), testing.pod("patient", priority=1), testing.pods(300, "other")
    assert testing.Sandbox(objects, plugins=[OpensLate]).run().summary.scheduled == 1


def test_a_pod_that_waits_for_a_time_is_retried_for_as_long_as_the_clock_is_advanced():
    class Tomorrow(Plugin):
        def __init__(self):
            self._opens = self.handle.now() + 86400

        def pre_filter(self, cycle, nodes):
            if self.handle.now() < self._opens:
                return Reject("not yet", resolvable=False)
            self.admitted = self.handle.now() - self._opens
            return None

    sim = testing.Sandbox(testing.node("n"), testing.pod("p"), plugins=[Tomorrow])
    sim.advance(2 * 86400)
    assert sim.plugin(Tomorrow).admitted <= 300
