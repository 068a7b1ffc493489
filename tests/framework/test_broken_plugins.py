"""A broken plugin fails one pod's attempt, by name. The scheduler goes on and nothing leaks."""

import asyncio
import logging

import numpy as np
import pytest

import bayplan._framework.hooks
from bayplan import (
    NODE,
    POD,
    Change,
    InputError,
    Nominate,
    Only,
    Plugin,
    Reject,
    Simulation,
    Wait,
)
from bayplan.testing import Sandbox, nodes, pod
from tests.engine import rig

ASYNC = ("post_filter", "pre_bind", "post_bind")
GOOD_ANSWERS = {"score": 0, "score_node": 0, "sort_key": (0,)}


class Books(Plugin):
    def __init__(self):
        self.reserved = set()

    def reserve(self, cycle, node):
        self.reserved.add(cycle.pod.name)

    def unreserve(self, cycle, node_name):
        self.reserved.discard(cycle.pod.name)


def breaking(hook, fault):
    """A plugin whose hook does `fault(*arguments)` for the pod named bad."""

    def call(self, first, *rest):
        bad = getattr(first, "pod", first).name == "bad"
        return fault(first, *rest) if bad else GOOD_ANSWERS.get(hook)

    async def call_async(*arguments):
        return call(*arguments)

    return type("Broken", (Plugin,), {hook: call_async if hook in ASYNC else call})


def survive(plugin, bad_cpu=3):
    """The message of the pod that failed, once it is known that the others took all the room."""
    good = pod("good-0", cpu=4), pod("good-1", cpu=4)
    sim = Simulation(nodes(2), pod("bad", cpu=bad_cpu), plugins=[Books, plugin])
    sim.run()
    message = sim.placement("bad").message
    assert sim.nodes.requested("cpu").sum() == 0
    sim.remove("Pod", "bad")
    sim.add(good)
    assert sim.run().fits
    assert sim.plugin(Books).reserved == {"good-0", "good-1"}
    return message


def named(hook):
    return '"Broken" filter plugin' if hook.startswith("filter") else 'plugin "Broken"'


def divide(*_):
    return 1 / 0


@pytest.mark.parametrize(
    "hook",
    [
        *("pre_enqueue", "sort_key", "pre_filter", "filter", "filter_node", "post_filter"),
        *("pre_score", "score", "score_node", "reserve", "permit", "pre_bind"),
    ],
)
def test_an_exception_is_reported_once_with_its_traceback(hook, caplog):
    message = survive(breaking(hook, divide), bad_cpu=9 if hook == "post_filter" else 3)
    assert f"{named(hook)}: ZeroDivisionError: division by zero" in message
    assert caplog.text.count("in divide\n") == 1


def write_to_column(cycle, nodes):
    nodes.free("cpu")[0] = 0


def write_to_some_rows(cycle, nodes):
    column = nodes.take(np.array([1])).allocatable("cpu")
    column += 1


def write_to_labels(cycle, node):
    node.labels["mine"] = "yes"


def cancelled(*_):
    raise asyncio.CancelledError


@pytest.mark.parametrize(
    ("hook", "fault", "message"),
    [
        ("score", lambda *_: np.zeros(3), "answered with shape (3,) for 2 nodes"),
        ("score", lambda *_: np.zeros((2, 1)), "answered with shape (2, 1)"),
        ("score", lambda *_: np.array([1, np.nan]), "gave node node-1 the score nan"),
        ("score", lambda *_: np.array([101, 0]), "gave node node-0 the score 101"),
        ("score", lambda *_: np.array([0, -1]), "gave node node-1 the score -1"),
        ("score", lambda *_: np.array([-0.0, 100.5]), "gave node node-1 the score 100.5"),
        ("score", lambda *_: np.array([-0.5, 1], np.float32), "the score -0.5"),
        ("score", lambda *_: np.inf, "the score inf"),
        ("score", lambda *_: None, "answered with None; expected numbers"),
        ("score", write_to_column, "read-only"),
        ("score", write_to_some_rows, "read-only"),
        ("score_node", lambda _, n: 1 if n.name == "node-0" else None, "answered with None"),
        ("score_node", lambda *_: "high", "answered with 'high'"),
        ("filter", lambda *_: np.ones(2, bool), "answered with a bare array"),
        ("filter", lambda *_: Reject("no", where=np.ones(3, bool)), "one bool for each of 2 nodes"),
        ("filter", lambda *_: Reject("no", where=np.array([0, 1])), "not int64"),
        ("filter", lambda *_: Reject(np.ones(2, bool)), "first argument is the reason"),
        ("filter_node", lambda *_: False, "answered with False; expected a Reject or None"),
        ("filter_node", write_to_labels, "does not support item assignment"),
        ("pre_filter", lambda *_: Only("node-0"), "a list of node names"),
        ("sort_key", lambda *_: ("text", None), "a tuple of numbers and strings"),
        ("reserve", lambda *_: True, "expected Reject, SKIP or None"),
        ("permit", lambda *_: Wait(float("nan")), "a wait of zero or more seconds"),
        ("post_filter", lambda *_: Nominate(7), "the name of a node"),
        ("post_filter", lambda *_: Nominate("node-0", ["default/web"]), "victims that are pods"),
        ("pre_bind", cancelled, "cancelled"),
        ("post_filter", cancelled, "cancelled"),
    ],
)
def test_a_wrong_answer_says_what_was_wrong(hook, fault, message, caplog):
    said = survive(breaking(hook, fault), bad_cpu=9 if hook == "post_filter" else 3)
    assert named(hook) in said
    assert message in said
    assert said in caplog.text


def test_a_sandbox_raises_on_a_wrong_answer_in_explain_too():
    sim = Sandbox(nodes(2), pod("bad"), plugins=[breaking("score", lambda *_: 101)])
    with pytest.raises(Exception, match="must be from 0 to 100"):
        sim.explain("bad")


def test_faults_in_callbacks_are_logged_and_change_nothing(caplog):
    async def divide_async(*_):
        divide()

    class Broken(Plugin):
        unreserve = could_help = wake_key = divide
        post_bind = divide_async

        def __init__(self):
            self.handle.watch(POD, divide)
            self.handle.watch(NODE).follow(divide)
            self.handle.nodes.follow(divide)
            self.handle.every(10, divide_async)

        def permit(self, cycle, node):
            return None if len(self.handle.nodes) > 1 else Reject("not alone")

    sim = Simulation(nodes(1), pod("web", cpu=1), plugins=[Books, Broken])
    assert not sim.run().fits
    assert (sim.plugin(Books).reserved, sim.nodes.requested("cpu").sum()) == (set(), 0)
    sim.add(nodes(2))
    assert sim.run().fits
    for doing in ("to unreserve", "could_help", "wake_key", "was bound", "a change", "background"):
        assert any(doing in line and "Broken" in line for line in caplog.messages), doing


def test_an_index_that_fails_on_some_pod_fails_its_reader_until_that_pod_is_gone():
    def team(pod):
        return [pod.labels["team"]]

    class Broken(Plugin):
        def score(self, cycle, nodes):
            return nodes.holding(team, "red")

    red = {"team": "red"}
    sim = Simulation(nodes(2), pod("first", labels=red), plugins=[Broken])
    assert sim.run().fits
    sim.add(pod("stray", cpu=1, node="node-0"), pod("second", labels=red))
    assert "plugin \"Broken\": KeyError: 'team'" in sim.step().message
    sim.remove("Pod", "stray")
    assert sim.run().fits
    assert sim.nodes.requested("cpu").sum() == 0


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({"score": lambda self, nodes: 0}, r"must take \(self, cycle, nodes\)"),
        ({"score": lambda self, pod, nodes: 0}, "The pod is cycle.pod"),
        ({"score": lambda self, cycle, node: 0}, "write filter_node or score_node"),
        ({"__init__": lambda self, args: None}, "declare Args and read self.args"),
        ({"wakes_on": [POD]}, "wakes_on must be a dict"),
        ({"wakes_on": {"Pod": Change.ANY}}, "wakes_on must be a dict"),
        ({"wake_on": {POD: Change.ANY}}, "Rename it to wakes_on"),
        ({"wieght": 3}, "Rename it to weight"),
        ({"__init__": lambda self: self.handle.spawn(asyncio.sleep(0))}, "use handle.every"),
    ],
)
def test_mistakes_that_can_be_seen_at_the_start_are_errors_there(body, message):
    with pytest.raises(InputError, match=message):
        Simulation(plugins=[type("Broken", (Plugin,), {"score": lambda *_: 0} | body)])


@pytest.mark.parametrize(("seconds", "warnings"), [(0.001, 0), (0.02, 1), (0.5, 1)])
def test_a_slow_plugin_is_named_once(seconds, warnings, monkeypatch, caplog):
    clock = [0.0]
    monkeypatch.setattr(bayplan._framework.hooks, "perf_counter", lambda: clock[0])

    class Slow(Plugin):
        def score(self, cycle, nodes):
            clock[0] += seconds
            return 0

    with caplog.at_level(logging.WARNING):
        Simulation(nodes(2), [pod(f"p{i}") for i in range(100)], plugins=[Books, Slow]).run()
    assert [line.split(":")[0] for line in caplog.messages] == warnings * ["plugin Slow is slow"]


def test_a_traceback_is_repeated_each_minute_but_not_on_the_virtual_clock(caplog):
    class Broken(Plugin):
        def filter(self, cycle, nodes):
            raise KeyError("oops")

    rig.Rig(rig.node("n"), rig.pod("p"), plugins=[Broken]).run(seconds=150)
    assert len(caplog.records) == 3
    caplog.clear()
    sim = Simulation(nodes(1), plugins=[Broken])
    for name in "abc":
        sim.add(pod(name))
        sim.advance(600)
    assert len(caplog.records) == 1
