import copy
import os
import pickle
import subprocess
import sys
import threading
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np
import pytest

import bayplan
from bayplan import POD, InputError, Plugin, Reject, Simulation
from bayplan.testing import Sandbox, node, nodes, pod, pods, profile
from tests.devices import builders as devices
from tests.gangs.builders import LABEL, USUAL, Gatekeeper, group, members
from tests.volumes import builders as volumes

COPIES = {
    "fork": Simulation.fork,
    "deepcopy": copy.deepcopy,
    "pickle": lambda sim: pickle.loads(pickle.dumps(sim)),
    "fork of a pickle": lambda sim: pickle.loads(pickle.dumps(sim)).fork(),
}


@pytest.fixture(params=COPIES.values(), ids=COPIES)
def copied(request):
    return request.param


def deployment(name, replicas):
    labels = {"app": name}
    template = {"metadata": {"labels": labels}, "spec": pod(name, cpu=2)["spec"]}
    spec = {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec}


def busy():
    """Pods in the queue, a gang that backs off, and one that waits at Permit."""
    sim = Sandbox(
        [node(f"n{index}", gpu=1, zone="abc"[index % 3]) for index in range(6)],
        deployment("web", 11),
        [volumes.storage_class("local"), volumes.volume("disk", on="n2"), volumes.claim("data")],
        [group("late", 2), members("late", 2, node_selector={"kubernetes.io/hostname": "n0"})],
        config=profile({"Coscheduling": {"podGroupBackoffSeconds": 30}}, plugins=USUAL),
        plugins=[Gatekeeper],
        seed=3,
    )
    sim.advance(1)
    train = members("train", 2), members("train", 1, "slow", labels={"held": "9"})
    sim.add(group("train", 3), train, volumes.pod("db", "data"), pod("big", cpu=9))
    sim.step()
    assert sim.nodes.requested("nvidia.com/gpu").sum() == 3
    assert not sim.pod("train-0").node_name
    return sim


def go_on(sim):
    sim.add(pods(3, "urgent", cpu=3, priority=10), pods(9, "small", cpu="100m"))
    story = [sim.step() for _ in range(4)]
    sim.remove("Node", "n1")
    sim.add(node("n9", cpu=16, gpu=2))
    sim.advance(400)
    result = sim.run()
    return story, sim.now, sim.where(), result.pods, result.preemptions, result.nodes


def test_a_copy_goes_on_as_the_original_would_and_neither_affects_the_other(copied):
    expected, sim = go_on(busy()), busy()
    first, second = copied(sim), copied(sim)
    assert type(first) is Sandbox
    assert expected[4], "no pod was preempted, so no new pod got a name"
    assert go_on(first) == expected
    assert go_on(sim) == expected
    assert go_on(second) == expected


def test_a_plugin_is_copied_with_its_callbacks_and_arrays(copied):
    class Counting(Plugin):
        @dataclass
        class Args:
            period: int = 1

        def __init__(self):
            self.table = np.zeros((2, 2), np.int64)
            self.column = self.table[:, 1]
            self.events, self.names, ticks = [], [], 0

            async def tick():
                nonlocal ticks
                ticks += 1

            self.ticks = lambda: ticks
            self.handle.every(self.args.period, tick)
            self.handle.watch(POD, self.events.append)
            self.handle.watch(POD, lambda event, names=self.names: names.append(event.object.name))

        def reserve(self, cycle, node):
            self.table += 1

    def state(sim):
        plugin = sim.plugin(Counting)
        return plugin.column.tolist(), len(plugin.events), plugin.names, plugin.ticks()

    sim = Sandbox(
        node("a"), pod("p"), plugins=[Counting], config=profile({"Counting": {"period": 10}})
    )
    sim.advance(15)
    other = copied(sim)
    other.add(pod("q"))
    other.advance(20)
    assert state(sim) == ([1, 1], 2, ["p", "p"], 2)
    assert state(other) == ([2, 2], 4, ["p", "p", "q", "q"], 4)


PLUGIN_FILE = """
import msgspec
from bayplan import Change, Kind, Plugin, Reject
from limit_words import full

PERMIT = Kind("example.com/v1", "Permit", "permits", namespaced=False)


class LimitArgs(msgspec.Struct, frozen=True, rename="camel"):
    most_pods: int = 2

    def __post_init__(self):
        assert self.most_pods > 0

    def allows(self, count):
        return count < self.most_pods


class Limit(Plugin):
    Args = LimitArgs
    wakes_on = {PERMIT: Change.ADDED}

    def __init__(self):
        self.placed, self.permits = 0, self.handle.watch(PERMIT)

    def could_help(self, pod, event):
        return event.kind is PERMIT

    def pre_filter(self, cycle, nodes):
        return None if self.args.allows(self.placed - len(self.permits)) else Reject(full())

    def reserve(self, cycle, node):
        self.placed += 1
"""
GO_ON = """
permit = {"apiVersion": "example.com/v1", "kind": "Permit", "metadata": {"name": "one"}}
sim.add(permit)
placed = [each.node for each in sim.run().pods]
"""


def test_a_pickle_goes_on_in_another_process_without_its_files(tmp_path):
    plugin, cluster = tmp_path / "limit.py", tmp_path / "cluster.json"
    plugin.write_text(PLUGIN_FILE)
    (tmp_path / "limit_words.py").write_text("def full(): return 'full'")
    objects = {"apiVersion": "v1", "kind": "List", "items": [*nodes(20), *pods(4, cpu=1)]}
    cluster.write_bytes(msgspec.json.encode(objects))
    sim = Simulation(cluster, plugins=[plugin])
    sim.run()
    data = pickle.dumps(sim)
    plugin.unlink()
    cluster.unlink()
    script = f"import pickle, sys\nsim = pickle.load(sys.stdin.buffer){GO_ON}print(placed)"
    environment = os.environ | {"PYTHONPATH": str(Path(bayplan.__file__).parent.parent)}
    elsewhere = subprocess.check_output([sys.executable, "-c", script], input=data, env=environment)
    for each in (pickle.loads(data), sim):
        exec(GO_ON, here := {"sim": each})
        assert sum(map(bool, here["placed"])) == 3
        assert elsewhere.decode().strip() == str(here["placed"])


def test_a_waiting_coroutine_is_named_and_the_original_goes_on(copied):
    class Slow(Plugin):
        async def pre_bind(self, cycle, node_name):
            await self.handle.until(lambda: False, 5)

    sim = Sandbox(node("a"), pod("p"), plugins=[Slow])
    sim.step()
    with pytest.raises(InputError, match=r"while binding waits in handle\.until"):
        copied(sim)
    sim.run()
    assert copied(sim).where() == {"p": "a"}


def test_what_cannot_be_copied_is_named(copied):
    class Locking(Plugin):
        def __init__(self):
            self.lock = threading.Lock()

        def pre_filter(self, cycle, nodes):
            return Reject("locked") if self.lock.locked() else None

    with pytest.raises(InputError, match="lock"):
        copied(Simulation(plugins=[Locking]))
    with Simulation() as closed:
        pass
    with pytest.raises(InputError, match="closed"):
        copied(closed)


def test_devices_that_wait_at_permit_are_held_in_the_copy(copied):
    pytest.importorskip("cel_expr_python")
    gang = group("g", 2), members("g", 1, "late", labels={"held": "9"}, gpu=0)
    first = devices.user("first", "one")
    first["metadata"]["labels"] = {LABEL: "g"}
    wanted = devices.ask(1, f"device.driver == '{devices.DRIVER}'")
    offer = devices.device_class(), devices.gpus("a", 1), devices.claim("one", wanted)
    sim = Sandbox(
        node("a"), offer, first, gang, config=profile(plugins=USUAL), plugins=[Gatekeeper]
    )
    sim.step()
    for each in (copied(sim), sim):
        each.add(devices.claim("two"), devices.user("rival", "two", priority=5))
        each.run()
        assert each.where() == {"first": "a", "late-0": "a", "rival": None}


def test_a_policy_that_a_copy_gets_is_not_the_originals(copied):
    """Copies share what admission has made of a pod."""
    original = Simulation(node("a", cpu=4), pod("first", cpu=1))
    limits = {"limits": [{"type": "Container", "max": {"cpu": "500m"}}]}
    policy = {"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "l"}, "spec": limits}
    (other := copied(original)).add(policy)
    for sim in (original, other, original):
        sim.add(deployment("web", 1))
        assert sim.run().fits == (sim is original)
        sim.remove("Deployment", "web")
