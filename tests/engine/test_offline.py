"""A simulation ends, and not before everything that can move has moved."""

from itertools import count

import pytest

from bayplan._config import load_configuration
from bayplan._framework import Plugin, Reject, Wait
from bayplan._objects import NODE, POD
from bayplan._offline.blocking import Blocking
from bayplan._offline.engine import Engine
from bayplan._offline.journal import Journal
from tests.engine.rig import node, pod, pod_document


def simulate(pods, plugins=(), comeback=None):
    """The pods that end up on the one node. A victim comes back with `comeback` in its spec."""
    engine, serials = Engine(load_configuration(None, plugins=plugins), 0, Journal()), count()

    def replacement(victim):
        assert next(serials) < 20, "the simulation goes round in circles"
        return [(POD, pod("low", **comeback))]

    if comeback is not None:
        engine.replacement = replacement
    engine.api.load({NODE: [node("n", 1)], POD: pods})
    Blocking()(engine.run_until())
    assert next(serials) < 20
    return [each.name for each in engine.scheduler.cluster.node("n").pods]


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
