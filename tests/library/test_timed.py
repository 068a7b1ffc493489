"""`Simulation(timed=True)`: a replay that a program steps through, changes and forks."""

import pickle

import msgspec
import pandas as pd
import polars as pl
import pytest

from bayplan import InputError, Plugin, Simulation
from bayplan.testing import node
from tests.kubelet.builders import pod, pool
from tests.replay.helpers import replay
from tests.replay.test_long_queue import overload


def task(name, duration, arrival=0, **fields):
    return pod(name, script={"arrival": str(arrival), "duration": str(duration)}, **fields)


@pytest.mark.parametrize("seed", range(3))
def test_however_time_passes_the_history_is_that_of_the_command(seed):
    objects = overload(seed, tasks=25)
    sim = Simulation(objects, timed=True)
    sim.advance(150)
    sim.history()
    copies = sim.fork(), pickle.loads(pickle.dumps(sim))
    while sim.jump():
        while sim.step():
            pass
    for each in copies:
        each.run()
    expected = replay(*objects)
    assert [each.history() for each in copies] == [expected, expected]
    assert (sim.history().events, sim.history().jobs) == (expected.events, expected.jobs)


def test_a_jump_stops_before_any_pod_is_tried():
    sim = Simulation(node("n"), task("a", 50, 10, cpu=4), task("b", 5, 20, cpu=4), timed=True)
    start, seen = sim.now, []
    while sim.jump():
        seen.append((sim.now - start, [each.name for each in sim.pending]))
    assert seen == [(10, ["a"]), (20, ["b"]), (60, ["b"]), (65, [])]


def test_data_frames_take_the_columns():
    sim = Simulation(node("n", gpu=1), [task(name, 3600, gpu=1) for name in "abc"], timed=True)
    sim.advance(5400)
    assert sim.jobs()["state"] == ["finished", "running", "pending"]
    for frame in (pd.DataFrame, pl.DataFrame):
        jobs = frame(sim.jobs())
        assert (jobs["wait"].mean(), jobs["gpu_hours"].sum()) == (1800, 1.5)
        assert len(frame(sim.events())) == len(sim.history().events) == 8
    assert msgspec.to_builtins(sim.history())["jobs"][0]["completionTime"] == 3600


def test_it_can_be_changed_on_the_way_and_after_its_end():
    sim = Simulation(node("n"), node("gone"), task("a", 100, cpu=4, node="gone"), timed=True)
    sim.advance(50)
    sim.remove("Node", "gone")
    sim.patch("Node", "n", {"metadata": {"labels": {"disk": "ssd"}}})
    sim.add(task("now", 10, node_selector={"disk": "ssd"}), task("later", 10, arrival="3d"))
    sim.run()
    sim.add(task("last", "2d"))
    sim.run()
    jobs, history = sim.jobs(), sim.history()
    assert jobs["state"] == ["deleted", "finished", "finished", "finished"]
    assert jobs["end"] == [50, 60, 259210, 432010]
    assert (history.timeline[-1].nodes_up, history.warnings) == (1, ())


def test_a_bad_annotation_adds_nothing():
    sim = Simulation(pool(), timed=True)
    with pytest.raises(InputError, match="bayplan/duration"):
        sim.add(task("good", 1), task("bad", "long"))
    assert sim.pending == []


def test_what_needs_time_says_so():
    with pytest.raises(InputError, match="timed=True"):
        Simulation().jobs()
    with pytest.raises(InputError, match="timed=True"):
        Simulation("tasks.csv")


@pytest.mark.parametrize("timed", [False, True])
def test_background_work_that_fails_is_in_the_warnings(timed):
    class Poller(Plugin):
        def __init__(self):
            self.handle.every(60, self._poll)

        async def _poll(self):
            raise OSError("down")

        def score(self, cycle, nodes):
            return 0

    sim = Simulation(node("n"), plugins=[Poller], timed=timed)
    sim.advance(130)
    assert sim.result().warnings == (
        "the background work of plugin Poller failed 3 times; the first error was OSError: down",
    )
