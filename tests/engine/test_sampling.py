"""percentageOfNodesToScore, and the choice among nodes that tie."""

from collections import Counter

import pytest

from bayplan._framework import Only, Plugin
from bayplan._objects import ZONE
from bayplan._scheduler.sampling import sample_size
from tests.engine.rig import Rig, configuration, node, pod


@pytest.mark.parametrize(
    ("nodes", "percentage", "size"),
    [(99, 10, 99), (120, 0, 100), (1000, 0, 420), (5000, 0, 500), (9000, 0, 450), (500, 100, 500)],
)
def test_sample_size(nodes, percentage, size):
    assert sample_size(nodes, percentage) == size


def scored(nodes, pods, percentage):
    seen = []

    class Watcher(Plugin):
        def score(self, cycle, nodes):
            seen.append([int(each.name) for each in nodes])
            return 0

    config = configuration(percentageOfNodesToScore=percentage)
    Rig(*nodes, *(pod(f"p{i}") for i in range(pods)), plugins=[Watcher], config=config).run()
    return seen


def test_each_search_starts_where_the_last_one_stopped():
    first, second, third = scored([node(str(i)) for i in range(250)], 3, 10)
    assert (first, second) == (list(range(100)), list(range(100, 200)))
    assert third == [*range(200, 250), *range(50)]


def test_a_pod_that_pre_filter_ties_to_some_nodes_moves_the_start_by_that_many():
    seen = []

    class Ties(Plugin):
        def pre_filter(self, cycle, nodes):
            return Only(["7", "8", "9"]) if cycle.pod.name == "tied" else None

        def score(self, cycle, nodes):
            seen.append(int(nodes[0].name))
            return 0

    nodes = [node(str(i)) for i in range(250)]
    Rig(*nodes, pod("tied"), pod("free"), plugins=[Ties]).run()
    assert seen == [7, 3]


def test_nodes_that_do_not_fit_are_passed_over_and_not_counted():
    nodes = [node(str(i), unschedulable=bool(i % 2)) for i in range(500)]
    assert scored(nodes, 2, 10) == [list(range(0, 200, 2)), list(range(200, 400, 2))]


def test_a_sample_takes_from_each_zone_in_turn():
    (sample,) = scored([node(str(i), labels={ZONE: str(i // 100)}) for i in range(400)], 1, 10)
    assert Counter(i // 100 for i in sample) == dict.fromkeys(range(4), 25)


def test_a_lone_feasible_node_is_not_scored():
    assert scored([node("0"), node("1", unschedulable=True)], 1, 100) == []


def test_ties_are_broken_evenly_and_by_the_seed():
    def choices(seed):
        rig = Rig(*(node(name) for name in "abc"), node("worse", 2), seed=seed)
        for _ in range(300):
            yield rig.put(pod("p")).run().where("p")
            rig.delete("p")

    chosen = list(choices(1))
    assert chosen == list(choices(1)) != list(choices(2))
    assert set(chosen) == set("abc")
    assert min(Counter(chosen).values()) > 75
