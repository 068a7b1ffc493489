"""What keeps two inputs from quadratic work gives the answers of the plain way."""

from random import Random

import numpy as np
import pytest

from bayplan._objects import HOSTNAME, REQUIRED
from bayplan._plugins.default_preemption import DefaultPreemption
from bayplan.testing import Sandbox, node, pod
from tests.config.helpers import profile
from tests.manifests.builders import dumped, obj


def crowded(random):
    """Full nodes, whose pods have no budget, one or two. Few nodes can spare two pods."""
    objects = []
    for name in map("n{}".format, range(30)):
        objects.append(node(name, cpu=4))
        for number in range(4):
            labels = {"app": random.choice("aaaabbbbcd"), "tier": random.choice("xyyyyy")}
            fields = {"labels": labels, "priority": random.randrange(3), "node": name}
            objects.append(pod(f"{name}-{number}", cpu=1, **fields))
    for key, value in (("app", "a"), ("app", "b"), ("app", "c"), ("tier", "x")):
        spec = {"selector": {"matchLabels": {key: value}}, "minAvailable": 0}
        status = {"disruptionsAllowed": random.choice([0, 0, 1])}
        if value == "c":
            status["disruptedPods"] = {f"n{n}-0": "2026-01-01T00:00:00Z" for n in range(30)}
        objects.append(dumped(obj("PodDisruptionBudget", value, spec=spec), **status))
    return objects


@pytest.mark.parametrize("seed", range(4))
def test_violations_in_columns_are_those_of_each_pod(seed):
    box = Sandbox(crowded(Random(seed)))
    budgets, victims = box.plugin(DefaultPreemption)._budgets, box.nodes.pods(below_priority=9)
    plain = [*map(bool, budgets.violated_by(victims))]
    assert {*plain} == {True, False}
    assert budgets.violating(victims, box.nodes).tolist() == plain


@pytest.mark.parametrize("seed", range(4))
def test_searching_many_batches_at_once_chooses_as_one_by_one(seed, monkeypatch):
    def homes():
        args = {"minCandidateNodesAbsolute": 2, "minCandidateNodesPercentage": 0}
        box = Sandbox(
            crowded(Random(seed)),
            [pod(f"high-{n}", cpu=2, priority=9) for n in range(12)],
            config=profile(args={"DefaultPreemption": args}),
        )
        box.run()
        return box.where()

    def one_by_one(*arguments):
        for some in batches(*arguments):
            places = np.arange(len(some))
            yield from (some.take(places[at : at + 2]) for at in places[::2])

    at_once, batches = homes(), DefaultPreemption._batches
    monkeypatch.setattr(DefaultPreemption, "_batches", one_by_one)
    assert at_once == homes()
    assert all(at_once[f"high-{n}"] for n in range(12))


@pytest.mark.parametrize(
    ("rule", "repelled"),
    [
        ({"key": "tier", "operator": "In", "values": ["0", "1"]}, {0, 1}),
        ({"key": "odd", "operator": "Exists"}, {1}),
    ],
)
def test_a_selector_of_many_namespaces_counts_the_pods_of_just_those(rule, repelled):
    labels = [{"tier": "0"}, {"tier": "1", "odd": ""}, {"tier": "2"}]
    spaces = [obj("Namespace", f"s{n}", {"labels": labels[n % 3]}) for n in range(30)]
    term = {"topologyKey": HOSTNAME, "labelSelector": {"matchLabels": {"app": "db"}}}
    term["namespaceSelector"] = {"matchExpressions": [rule]}
    shy = {"affinity": {"podAntiAffinity": {REQUIRED: [term]}}}
    for tier in range(3):
        neighbour = pod("db", namespace=f"s{tier}", labels={"app": "db"}, node="a")
        before = Sandbox(spaces, node("a"), neighbour, pod("shy", **shy))
        # Here the count is there already, and has to take the neighbour in.
        after = Sandbox(spaces, node("a"), pod("first", **shy))
        after.run()
        after.add(neighbour, pod("shy", **shy))
        for box in (before, after):
            box.run()
            assert box.placement("shy").node == (None if tier in repelled else "a")
