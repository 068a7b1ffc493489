"""Pods of one shape share their failed attempts, and are placed as if each had made its own."""

from collections import Counter
from random import Random

import pytest

from bayplan import POD, Change, Plugin, Reject
from bayplan._scheduler import cohorts, core, shapes
from bayplan._scheduler.scheduler import Scheduler
from bayplan.testing import Sandbox, node
from tests.kubelet.builders import pod, pool, scripted, workload
from tests.replay.helpers import replay, told


def duration(pod):
    return float(pod.annotations["bayplan/duration"])


class ShortestFirst(Plugin):
    fixed_order = True

    def sort_key(self, pod, since):
        return -pod.priority, duration(pod) // 400, since


class ByTeam(Plugin):
    fixed_order = True

    def sort_key(self, pod, since):
        return (pod.labels["team"],)


class FairShare(Plugin):
    def __init__(self):
        self._served = Counter()

    def sort_key(self, pod, since):
        return self._served[pod.labels["team"]], since

    def reserve(self, cycle, node):
        self._served[cycle.pod.labels["team"]] += 1


class OneTeamANode(Plugin):
    def filter_node(self, cycle, node):
        if any(each.labels["team"] != cycle.pod.labels["team"] for each in node.pods):
            return Reject("node(s) were another team's")
        return None


class OneTeamANodeWithKey(OneTeamANode):
    wakes_on = {POD: Change.DELETED | Change.ADDED}

    def shape_key(self, pod):
        return pod.labels["team"]


class OpeningHours(Plugin):
    def pre_enqueue(self, pod):
        is_closed = pod.labels["team"] == "a" and self.handle.now() % 2000 > 1500
        return Reject("closed") if is_closed else None


class Meddler(Plugin):
    """Activates, relabels and deletes pods that wait."""

    def __init__(self):
        self._pods, self._random = self.handle.watch(POD), Random(0)

    def reserve(self, cycle, node):
        if waiting := [p for p in self._pods if not p.node_name and p.uid != cycle.pod.uid]:
            self.handle.after(self._random.choice([0, 7, 100]), lambda: self._meddle(waiting))

    def _meddle(self, waiting):
        chosen, api = self._random.choice(waiting), self.handle.api
        match self._pods.get(chosen.name, "default") and self._random.randrange(6):
            case 1:
                self.handle.activate([chosen])
            case 2:
                self.handle.spawn(api.delete(POD, chosen.name, "default"))
            case 3:
                patch = {"metadata": {"labels": {"seen": "yes"}}}
                self.handle.spawn(api.patch(POD, chosen.name, "default", patch))


PLUGINS = [[], [ShortestFirst], [ByTeam], [FairShare], [OneTeamANode], [OneTeamANodeWithKey]]
PLUGINS += [[OpeningHours], [Meddler], []]


def overload(seed, tasks=45):
    """Coarse times make wake-ups, backoffs and five-minute retries fall together."""
    random = Random(seed)
    tick, gap = random.choice([0.25, 1, 1, 50, 100]), random.choice([0.5, 3, 40, 200])
    longest = random.choice([20, 500, 3000])
    frail = {"arrival": "100", "failure": "700", "recovery": "1900"}
    objects = [pool(count=random.randint(1, 3)), node("frail", annotations=scripted(frail))]
    sizes, priorities = random.sample([1, 2, 3, 4, 5], 3), random.choice([[0], [0, 0, 5]])
    time = 0
    for number in range(tasks):
        time += random.expovariate(1 / gap)
        times = {
            "arrival": time // tick * tick,
            "duration": random.uniform(0, longest) // tick * tick,
        }
        task = pod(
            f"t{number}",
            script={key: str(value) for key, value in times.items()},
            cpu=random.choice(sizes),
            memory=random.choice(["1Gi", "2Gi"]),
            priority=random.choice(priorities),
        )
        objects.append(job := workload("Job", task))
        job["spec"]["template"]["metadata"]["labels"]["team"] = random.choice("ab")
    return objects


class NoOffset(Random):
    """Each failed attempt draws the node at which preemption starts, which would shift all ties."""

    def randrange(self, size):
        return 0


@pytest.mark.parametrize("seed", range(18))
def test_pods_are_placed_as_if_each_had_been_tried(seed, monkeypatch):
    monkeypatch.setattr(core, "Random", NoOffset)
    monkeypatch.setattr(cohorts, "_MOST_RANK_BITS", 6)
    objects, plugins = overload(seed), PLUGINS[seed % len(PLUGINS)]
    shared = replay(*objects, plugins=plugins)
    monkeypatch.setattr(core, "CohortQueue", shapes.ShapeQueue)
    monkeypatch.setattr(shapes._Readers, "shape_key", lambda self, pod: None)
    alone = replay(*objects, plugins=plugins)
    assert not any("error" in each for each in alone.warnings)
    assert shared.events == alone.events
    assert shared.summary == alone.summary


@pytest.mark.parametrize("seed", range(4))
def test_so_are_gangs(seed, monkeypatch, tmp_path):
    random, rows = Random(seed), ["name,arrival,duration,cpu,memory,priority,gang_size,topology"]
    for number in range(30):
        cpu, size = random.choice([(1, 1), (4, 1), (4, 2), (2, 3), (4, 3)])
        times = f"{20 * number},{random.randrange(400)}"
        rows.append(f"t{number},{times},{cpu},1Gi,{random.choice([0, 0, 0, seed % 2])},{size},rack")
    (path := tmp_path / "tasks.csv").write_text("\n".join(rows))
    cluster = [node(f"n{i}", labels={"rack": str(i % 2)}) for i in range(5)]
    monkeypatch.setattr(core, "Random", NoOffset)
    attempts, histories = calls(monkeypatch, Scheduler, "attempt"), []
    for _ in range(2):
        sim = Sandbox(cluster, path, plugins=["Coscheduling"], timed=True)
        sim.run()
        histories.append((sim.history().events, len(attempts)))
        attempts.clear()
        monkeypatch.setattr(core, "CohortQueue", shapes.ShapeQueue)
        monkeypatch.setattr(shapes._Readers, "shape_key", lambda self, pod: None)
    (shared, few), (alone, many) = histories
    assert shared == alone
    assert few < many


def tasks(count, gap, sizes):
    script = ({"arrival": str(gap * i), "duration": str(100 + i % 7)} for i in range(count))
    return [pod(f"t{i}", script=each, cpu=sizes[i % len(sizes)]) for i, each in enumerate(script)]


def calls(monkeypatch, owner, name):
    made, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given: made.append(None) or original(*given))
    return made


@pytest.mark.parametrize(
    ("gap", "sizes"), [(0, [4]), (31, [4]), (31, [3, 4]), (17, [1, 1, 1, 4]), (13, [2, 9])]
)
def test_the_work_for_each_task_does_not_grow_with_the_queue(gap, sizes, monkeypatch):
    attempts = calls(monkeypatch, Scheduler, "attempt")
    moves = calls(monkeypatch, cohorts.CohortQueue, "_move")
    replay(pool(), *tasks(200, gap, sizes))
    assert len(attempts) < 5 * 200
    assert len(moves) < 30 * 200


def test_a_plugin_that_may_read_anything_sees_every_pod():
    class OnlyTheLast(Plugin):
        def pre_filter(self, cycle, nodes):
            is_early = cycle.pod.name != "t9" and self.handle.now() % 86400 < 1000
            return Reject("too early") if is_early and cycle.pod.name != "t0" else None

    outcome = replay(pool(), *tasks(10, 1, [4]), plugins=[OnlyTheLast])
    assert told(outcome, "bound")[:2] == [(0, "bound", "t0"), (100, "bound", "t9")]


def test_pods_that_never_fit_end_with_the_reason_of_the_end():
    outcome = replay(
        pool(),
        pod("hog", script={"duration": "1h"}, memory="7Gi"),
        *(pod(f"t{i}", script={"arrival": str(i)}, cpu=9, memory="2Gi") for i in range(9)),
    )
    assert len(outcome.pending) == 9
    assert {"memory" in each.message for each in outcome.pending} == {False}
