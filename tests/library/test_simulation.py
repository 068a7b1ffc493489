"""`bayplan.Simulation`, used as from a notebook or a training loop."""

import asyncio
import json
from inspect import signature

import pytest

from bayplan import InputError, Placement, Plugin, Simulation
from bayplan._objects import KINDS
from bayplan.testing import GPU, Sandbox, node, nodes, pod, pods


def workload(kind, name, replicas=None, cpu=1):
    labels = {"app": name}
    template = {"metadata": {"labels": labels}, "spec": pod(name, cpu=cpu)["spec"]}
    spec = {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template}
    return {"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}


def priority_class(name, value):
    head = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass"}
    return head | {"metadata": {"name": name}, "value": value}


def test_files_dicts_and_lists_mix(tmp_path):
    (tmp_path / "node.json").write_text(json.dumps(node("a", cpu=2)))
    result = Simulation(tmp_path, pod("one", cpu=1), [pods(2, cpu=1)]).run()
    assert [each.node for each in result.pods] == ["a", "a", None]
    assert "1 Insufficient cpu" in result.pods[-1].message
    assert (result.fits, result.nodes[0].requested["cpu"]) == (False, 2000)


def test_a_step_tries_one_pod_in_queue_order():
    sim = Simulation(node("a", gpu=1), pod("low", gpu=1), pod("high", gpu=1, priority=5))
    assert sim.step() == Placement("default", "high", "a")
    assert [each.name for each in sim.pending] == ["low"]
    assert sim.nodes.free(GPU).tolist() == [0]
    assert "Insufficient nvidia.com/gpu" in sim.step().message
    assert sim.step() is None


def test_stepping_decides_as_running_does():
    objects = nodes(7), pods(40, cpu="700m")
    stepped = list(iter(Simulation(objects, seed=3).step, None))
    assert stepped == list(Simulation(objects, seed=3).run().pods)
    assert stepped != list(Simulation(objects, seed=4).run().pods)


def test_explain_changes_nothing():
    sim = Sandbox(node("a"), pod("low", cpu=4, node="a"), pod("high", cpu=4, priority=5))
    assert sim.explain("high").preemption.victims == ("default/low",)
    assert sim.where() == {"low": "a", "high": None}


@pytest.mark.parametrize(
    ("change", "home"),
    [
        (lambda sim: sim.add(node("c")), "c"),
        (lambda sim: sim.add(node("a", cpu=8)), "a"),
        (lambda sim: sim.remove("Pod", "default/first"), "a"),
        (lambda sim: sim.patch("node", "b", {"spec": {"unschedulable": False}}), "b"),
    ],
)
def test_a_change_wakes_the_pod_that_it_helps(change, home):
    sim = Sandbox(node("a"), node("b", unschedulable=True), pod("first", cpu=4), pod("next", cpu=4))
    assert not sim.run().fits
    change(sim)
    assert sim.placement("next").node is None
    assert sim.run().fits
    assert sim.placement("next").node == home


def test_added_objects_are_admitted_and_expanded_like_the_first():
    sim = Sandbox(node("a"), workload("DaemonSet", "agent"))
    sim.add(priority_class("urgent", 9), node("b"), workload("Deployment", "web", 3))
    sim.add(pod("late", priority_class_name="urgent", namespace="shop"))
    assert sim.pod("shop/late").priority == 9
    assert sim.run().summary.scheduled == 2 + 3 + 1
    sim.remove("Deployment", "web")
    sim.remove("Node", "b")
    assert [name.split("-")[0] for name in sim.where() if name != "shop/late"] == ["agent"]
    sim.add(workload("Deployment", "web", 1))
    assert len(sim.pending) == 1


@pytest.mark.parametrize(
    ("kind", "stored"), [("Deployment", "ReplicaSet"), ("StatefulSet", "StatefulSet")]
)
def test_a_removed_workload_leaves_nothing_behind(kind, stored):
    class Looks(Plugin):
        def __init__(self):
            self.store = self.handle.watch(next(k for k in KINDS if k.kind == stored))

        def score(self, cycle, nodes):
            return 0

    sim = Sandbox(node("a"), workload(kind, "web", 1), workload(kind, "db", 1), plugins=[Looks])
    sim.remove(kind, "web")
    assert [each.metadata.name[:2] for each in sim.plugin(Looks).store] == ["db"]


def test_what_a_simulation_gives_can_be_passed_back_to_it():
    sim = Simulation(node("a"), pod("huge", cpu=9, namespace="shop"))
    assert repr(sim) == "<Simulation: 1 node, 1 pod, 1 pending>"
    assert sim.explain(sim.pending[0]).outcome == "Unschedulable"
    assert sim.placement(sim.pending[0]).message == "has not been tried yet"


def test_one_bad_object_keeps_the_others_out_and_leaves_no_trace():
    sim = Sandbox(node("a"))
    with pytest.raises(InputError, match=r"Pod default/bad: .*'lots' is not a quantity"):
        sim.add(priority_class("urgent", 9), node("b"), pod("good"), pod("bad", cpu="lots"))
    assert (sim.where(), len(sim.nodes)) == ({}, 1)
    sim.add(pod("later", priority_class_name="urgent"))
    assert sim.pod("later").priority == 0
    assert "PriorityClass 'urgent' is not in the input" in sim.result().warnings[0]


def test_background_work_follows_the_virtual_clock():
    class Ticker(Plugin):
        def __init__(self):
            self.ticks = []
            self.handle.every(60, self.tick)

        async def tick(self):
            self.ticks.append(self.handle.now())

        def score(self, cycle, nodes):
            return 0

    sim = Sandbox(node("a"), pod("web"), plugins=[Ticker])
    start = sim.now
    sim.run()
    sim.advance(150)
    assert sim.now - start == 150
    assert [tick - start for tick in sim.plugin(Ticker).ticks] == [0, 60, 120]


def test_it_works_inside_a_running_event_loop():
    async def notebook_cell():
        with Simulation(node("a")) as sim:
            sim.add(pod("web"))
            return sim.step().node

    assert asyncio.run(notebook_cell()) == "a"


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda sim: sim.remove("Pod", "ghost"), "there is no Pod ghost"),
        (lambda sim: sim.explain("ghost"), "ghost"),
        (lambda sim: sim.add(7), "7 is not a file"),
        (lambda sim: sim.add(workload("Deployment", "web", 1)), "is there already"),
        (lambda sim: sim.advance(-1), "zero or more seconds"),
        (lambda sim: sim.patch("Node", "a", {"spec": {"taints": 1}}), "Node a: .*spec.taints"),
        (lambda sim: sim.plugin(type("Absent", (Plugin,), {})), "Absent is not enabled"),
        (lambda sim: sim.plugin("Mine"), "pass the plugin's class"),
        (lambda sim: sim.plugin(type("NodeName", (Plugin,), {})), "is another class"),
        (lambda sim: sim.explain(pod("new")), "add a manifest first"),
        (lambda sim: sim.close() or sim.run(), "is closed"),
        (lambda sim: Simulation(plugins="mine.py"), "must be a list"),
    ],
)
def test_misuse_is_named(misuse, message):
    with pytest.raises(InputError, match=message):
        misuse(Simulation(node("a"), workload("Deployment", "web", 1)))


def test_a_sandbox_raises_what_the_scheduler_would_only_log():
    class Broken(Plugin):
        def filter_node(self, cycle, node):
            return node.labels["rack"]

    objects = node("a"), pod("web")
    sim = Simulation(objects, plugins=[Broken])
    assert "KeyError" in sim.step().message
    assert sim.result().warnings[0].startswith("1 scheduling attempt ended in an error")
    with pytest.raises(KeyError, match="rack"):
        Sandbox(objects, plugins=[Broken]).step()


@pytest.mark.parametrize("kind", ["StatefulSet", "statefulsets", "sts"])
def test_a_workload_takes_its_pods_along_however_its_kind_is_spelt(kind):
    sim = Simulation(node("a"), workload("StatefulSet", "db", 2))
    sim.run()
    assert sim.nodes.requested("cpu").tolist() == [2000]
    sim.remove(kind, "db")
    assert sim.nodes.requested("cpu").tolist() == [0]


def test_a_node_takes_along_the_daemon_that_waits_for_it():
    sim = Simulation(node("a", cpu=1), workload("DaemonSet", "logs", cpu=2))
    assert not sim.run().fits
    sim.remove("Node", "a")
    assert sim.pending == []


@pytest.mark.parametrize("kind", ["StatefulSet", "Deployment"])
def test_patching_a_workload_is_refused_since_no_pods_would_follow(kind):
    sim = Simulation(node("a"), workload(kind, "web", 2))
    with pytest.raises(InputError, match="remove and add it"):
        sim.patch(kind, "web", {"spec": {"replicas": 3}})


def test_a_patch_cannot_move_a_pod():
    sim = Simulation(node("a"), node("b"), pod("p", node="a"))
    with pytest.raises(InputError, match=r"cannot change spec\.nodeName"):
        sim.patch("Pod", "p", {"spec": {"nodeName": "b"}})
    sim.patch("Pod", "p", {"metadata": {"labels": {"app": "web"}}})
    assert sim.placement("p").node == "a"


def test_a_sandbox_takes_every_argument_of_a_simulation():
    assert [*signature(Sandbox).parameters] == [*signature(Simulation).parameters]


def test_a_patch_cannot_rename():
    sim = Simulation(node("a"))
    with pytest.raises(InputError, match=r"cannot change metadata\.name"):
        sim.patch("Node", "a", {"metadata": {"name": "b"}})
    assert [each.name for each in sim.nodes] == ["a"]
