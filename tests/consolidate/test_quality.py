"""Plans against brute force, against packings that are known, and on recorded clusters."""

import gzip
import json
from itertools import permutations, product
from pathlib import Path
from random import Random

import numpy as np
import pytest

from bayplan._questions.consolidate import draining
from bayplan._questions.consolidate.search import Deadline, LayoutSearch, Needs, Problem, strategy
from bayplan._scheduler.trial import Trial
from bayplan.testing import node
from tests.consolidate.builders import cluster, moves
from tests.questions.builders import apart, packing_configuration, running

HERE = Path(__file__).parent


class Tiny:
    """A few pods on four nodes. The first two pods repel each other."""

    def __init__(self, seed):
        random = Random(seed)
        self.room = [random.choice([8, 10, 12]) for _ in range(4)]
        self.sizes, self.homes = [], []
        while len(self.homes) < 6:
            self.sizes[len(self.homes) :] = [random.randint(1, 7)]
            if self.fits([*self.homes, home := random.randrange(4)]):
                self.homes.append(home)

    def fits(self, where):
        loads = [sum(s for s, n in zip(self.sizes, where, strict=True) if n == i) for i in range(4)]
        pair = [n for n in where[:2] if n is not None]
        return all(np.less_equal(loads, self.room)) and len(set(pair)) == len(pair)

    def objects(self):
        return [node(f"{i}", cpu=cpu) for i, cpu in enumerate(self.room)] + [
            running(f"pair-{i}", f"{home}", cpu=size, affinity=apart("pair"))
            if i < 2
            else running(f"p{i}-{i}", f"{home}", cpu=size)
            for i, (size, home) in enumerate(zip(self.sizes, self.homes, strict=True))
        ]


@pytest.mark.parametrize("seed", range(8))
def test_a_steered_plan_is_the_best_there_is(ask, seed):
    tiny = Tiny(seed)
    answer, where = ask("consolidate --steer", tiny.objects()).json, list(tiny.homes)
    for name, _, target in moves(answer):
        where[int(name[-1])] = int(target)
        assert tiny.fits(where)
    assert not {int(name) for name in answer["removable"]} & set(where)
    layouts = filter(tiny.fits, product(range(4), repeat=6))
    best = min((len(set(each)), np.not_equal(each, tiny.homes).sum()) for each in layouts)
    assert (answer["nodes"]["after"], np.not_equal(where, tiny.homes).sum()) == best
    assert answer["nodes"]["lowerBound"] <= best[0]


@pytest.mark.parametrize("seed", range(8))
def test_a_plain_plan_holds_in_every_order_and_on_every_tie(ask, saved, seed):
    tiny, configuration = Tiny(seed), saved(packing_configuration())
    answer = ask(f"consolidate --config {configuration}", tiny.objects()).json
    freed = {int(name) for name in answer["removable"]}

    def always_fit(where, order):
        """Each takes the node that it leaves the fullest."""
        if not order:
            return True
        layouts = {n: [*where[: order[0]], n, *where[order[0] + 1 :]] for n in {*range(4)} - freed}
        fill = {
            n: sum(s for s, m in zip(tiny.sizes, each, strict=True) if m == n) / tiny.room[n]
            for n, each in layouts.items()
            if tiny.fits(each)
        }
        best = [n for n in fill if fill[n] == max(fill.values())]
        return bool(best) and all(always_fit(layouts[n], order[1:]) for n in best)

    start = [None if home in freed else home for home in tiny.homes]
    evicted = [pod for pod, home in enumerate(start) if home is None]
    assert all(always_fit(start, order) for order in permutations(evicted))


def full_nodes(count, pods_each, resources, random):
    """The sizes of pods that fill that many nodes of 1,000 of each resource to the brim."""
    shares = random.uniform(1, 2, (count, pods_each, resources))
    sizes = (1000 * shares / shares.sum(1, keepdims=True)).astype(np.int64)
    return random.permutation(sizes.reshape(-1, resources))


@pytest.mark.parametrize(
    ("count", "pods_each", "resources", "most"), [(30, 3, 5, 30), (100, 10, 2, 102)]
)
def test_the_search_finds_a_packing_that_was_planted(
    monkeypatch, count, pods_each, resources, most
):
    monkeypatch.setattr(strategy, "_VAIN_PARTS", 0)
    size = full_nodes(count, pods_each, resources, np.random.default_rng(0))
    nodes, plain = len(size) // (pods_each // 2), np.zeros(len(size), np.intp)
    everywhere, home = np.ones(nodes, np.bool_), np.arange(len(size)) % nodes
    room = np.full((nodes, resources), 1000)
    problem = Problem(
        size, room, home, everywhere[None], plain, plain, [frozenset()],
        np.ones(nodes), everywhere, ~everywhere, [],
    )  # fmt: skip
    assert Needs(problem, [], []).least(problem.cost) == pytest.approx(count)
    (search := LayoutSearch(problem, most, Deadline(3600), 0)).free_nodes()
    where = home.copy()
    for pod, target in search.moves:
        where[pod] = target
        assert (size[where == target].sum(0) <= 1000).all()
    assert len(set(where)) <= most


def test_most_of_a_half_empty_pool_can_go_and_drain_agrees(bayplan, monkeypatch, tmp_path):
    monkeypatch.setattr(draining, "_VAIN_ORDERS", 1)
    monkeypatch.setattr(draining, "_PLACEMENTS", 2000)
    packed = HERE.parent / "verdicts/cases/eks-like.json.gz"
    (path := tmp_path / "eks.json").write_bytes(gzip.decompress(packed.read_bytes()))
    flags = "-f", path, "-o", "json"
    answer = bayplan(
        "consolidate", "-l", "karpenter.sh/nodepool=default", "--time-limit", 3600, *flags
    )
    assert len(freed := answer.json["removable"]) >= 14
    assert all(bayplan("drain", *freed, "--seed", seed, *flags).json["safe"] for seed in (1, 2))


def test_a_plain_plan_does_not_play_all_its_pods_for_each_node_that_stays(ask, monkeypatch):
    """Every node has room for one more large pod, until small ones have been spread over it."""
    monkeypatch.setattr(draining, "_VAIN_ORDERS", 1)
    monkeypatch.setattr(draining, "_PLACEMENTS", 0)
    placed, place = [], Trial.place
    monkeypatch.setattr(Trial, "place", lambda *args: placed.append(1) or place(*args))
    answer = ask("consolidate --time-limit 3600", cluster(*[[6, *[0.5] * 7]] * 90, cpu=16)).json
    assert len(answer["removable"]) >= 17
    orders_of_nodes = 2  # The first, and one in vain
    assert len(placed) < orders_of_nodes * len(answer["moves"]) * len(answer["staying"])


def test_a_steered_plan_is_cheaper_than_what_karpenter_did(ask, saved, monkeypatch):
    monkeypatch.setattr(strategy, "_VAIN_PARTS", 0)
    monkeypatch.setattr(strategy, "_VAIN_ROUNDS", 1)
    case = json.loads(gzip.decompress((HERE / "cases/000.json.gz").read_bytes()))
    flags = f"--steer --autoscale --max-moves {case['podsEvicted']} --time-limit 3600"
    types = saved([case["instanceTypes"]])
    answer = ask(f"consolidate {flags} --instance-types {types}", case["cluster"]).json
    assert answer["price"]["before"] == pytest.approx(case["before"]["price"])
    assert answer["price"]["after"] < 0.9 * case["after"]["price"]
    assert len(answer["moves"]) <= case["podsEvicted"]
