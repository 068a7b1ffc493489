"""Trials, held against clusters that were never tried on and clusters that really changed."""

import asyncio
from collections import Counter
from random import Random

import pytest

from bayplan import NODE, POD, Plugin, Reject, SchedulingError
from bayplan._objects import KINDS, VOLUME
from bayplan.testing import Sandbox, node, nodes, pod, pods, profile
from tests.devices import builders as devices
from tests.gangs.builders import USUAL, group, members
from tests.volumes import builders as volumes

from . import rig

KIND = {kind.kind: kind for kind in KINDS}
SEEDS = range(12)


class Seats(Plugin):
    """A user's plugin with state: at most three pods of one app on a node."""

    def __init__(self):
        self.seated = {}
        self.handle.watch(POD, self._on_pod)

    def filter_node(self, cycle, node):
        taken = Counter(self.seated.values())[node.name, cycle.pod.labels.get("app")]
        return Reject("no seat") if taken >= 3 else None

    def reserve(self, cycle, node):
        self.seated[cycle.pod.uid] = node.name, cycle.pod.labels.get("app")

    def unreserve(self, cycle, node_name):
        self.seated.pop(cycle.pod.uid, None)

    def _on_pod(self, event):
        if event.new is None:
            self.seated.pop(event.old.uid, None)
        elif event.new.node_name:
            self.seated[event.new.uid] = event.new.node_name, event.new.labels.get("app")


@pytest.fixture(autouse=True)
def no_plugin_fails(caplog):
    yield
    assert not [each for each in caplog.get_records("call") if each.exc_info]


def scheduler_of(sim):
    return sim._world.scheduler


def decoded(document):
    document["metadata"].setdefault("uid", document["metadata"]["name"])
    if (kind := KIND[document["kind"]]).namespaced:
        document["metadata"]["namespace"] = "default"
    return kind, kind.convert(document)


def some_node(random, name):
    made = node(name, cpu=random.choice([4, 8]), zone=random.choice("abc"))
    made["status"]["images"] = [{"names": ["app:latest"], "sizeBytes": 2**29}] * random.randrange(2)
    return made


def some_pod(random, name, **fields):
    app = random.choice("xyz")
    rules = random.choice(
        [
            {},
            {"affinity": rig.affinity("podAntiAffinity", app)},
            {"topology_spread_constraints": rig.spread(app, "topology.kubernetes.io/zone")},
        ]
    )
    return pod(name, cpu=random.choice([1, 2]), labels={"app": app}, **rules, **fields)


def some_objects(random, size):
    made = [volumes.storage_class("local"), devices.device_class()]
    for index in range(size):
        made += [some_node(random, f"n{index}")]
        made += [some_pod(random, f"p{index}-{k}", node=f"n{index}") for k in range(2)]
    for index in range(4):
        made += [volumes.volume(f"disk{index}", index + 1, on=f"n{random.randrange(size)}")]
        made += [devices.gpus(f"n{index}", 1), volumes.claim(f"data{index}")]
        made += [devices.claim(f"gpu{index}")]
    return made


def newcomers(random, **fields):
    made = [some_pod(random, f"new{index}", **fields) for index in range(6)]
    made += [volumes.pod(f"db{index}", f"data{index}") for index in range(4)]
    made += [devices.user(f"job{index}", f"gpu{index}") for index in range(4)]
    return random.sample(made, len(made))


def change(random, trial, objects):
    """Makes some changes in the trial, and returns the objects as they then are."""
    left = {(each["kind"], each["metadata"]["name"]): each for each in objects}
    for step in range(8):
        kind, name = random.choice([key for key in left if not key[0].endswith("Class")])
        hosts = [name for kind, name in left if kind == "Node"]
        if step % 4 == 0:
            new = random.choice(
                [
                    some_node(random, random.choice([*hosts, f"extra{step}", f"spare{step}"])),
                    some_pod(random, f"extra{step}", node=random.choice(hosts)),
                    volumes.volume(f"extra{step}", 5 + step, on=random.choice(hosts)),
                ]
            )
            left[new["kind"], new["metadata"]["name"]] = new
            trial.put(*decoded(new))
        elif kind == "Node":
            trial.hide_node(name)
            del left[kind, name]
            left = {k: v for k, v in left.items() if k[0] != "Pod" or v["spec"]["nodeName"] != name}
        else:
            trial.delete(*decoded(left.pop((kind, name))))
    return list(left.values())


def start(seed, size):
    objects = some_objects(Random(seed), size)
    for each in objects:
        decoded(each)
    return Sandbox(objects, plugins=[Seats], seed=seed), objects


def state(sim):
    scheduler = scheduler_of(sim)
    cluster, stores = scheduler.cluster, scheduler._events.stores
    return {
        "nodes": [(each.object.labels, [p.key for p in each.pods]) for each in cluster.nodes],
        "rows": list(cluster.row_of.items()),
        "free": sim.nodes.free("cpu").tolist(),
        "images": {name: (size, tally.total) for name, (size, tally) in cluster.images.items()},
        "pods": (sorted(cluster.pods), cluster.assumed, list(scheduler.nominations.by_uid)),
        "stores": {kind: [each.metadata for each in store] for kind, store in stores.items()},
        "queue": [(e.state, e.ticket) for e in scheduler.queue.entries.values()],
        "rest": (bool(scheduler.inbox), scheduler.random.getstate(), sim.plugin(Seats).seated),
    }


def place(trial, document):
    return asyncio.run(trial.place(decoded(document)[1]))


def answer(trial, document):
    try:
        found = asyncio.run(trial.schedule(decoded(document)[1]))
    except SchedulingError as error:
        return str(error)
    totals = [0] * len(found.feasible) if found.totals is None else found.totals + found.constant
    return found.message, {
        each.name: total for each, total in zip(found.feasible, totals, strict=True)
    }


@pytest.mark.parametrize("seed", SEEDS)
def test_a_rolled_back_cluster_equals_an_untouched_one_and_decides_the_same(seed):
    size = 260 if seed % 4 == 0 else 7  # Above 100 nodes, only some are scored.
    (tried, objects), (untouched, _), random = start(seed, size), start(seed, size), Random(seed)
    for sim in (tried, untouched):
        sim.add(pod("huge", cpu=99, priority=1))
        sim.run()
    with scheduler_of(tried).trial() as outer:
        objects = change(random, outer, objects)
        with scheduler_of(tried).trial() as inner:
            placed = [place(inner, each) for each in newcomers(random)]
            change(random, inner, objects)
            if seed % 2:
                inner.commit()
        assert any(placed)
        assert state(tried) != state(untouched)
    assert state(tried) == state(untouched)
    for sim in (tried, untouched):
        sim.add(newcomers(Random(seed), priority=5), pods(3, "large", cpu=8, priority=9))
    first, second = tried.run(), untouched.run()
    assert first.preemptions
    assert (first.pods, first.preemptions) == (second.pods, second.preemptions)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_trial_answers_as_a_cluster_that_was_built_that_way(seed):
    (sim, objects), random = start(seed, 7), Random(seed)
    with scheduler_of(sim).trial() as trial:
        rebuilt = Sandbox(change(random, trial, objects), plugins=[Seats])
        with scheduler_of(rebuilt).trial() as plain:
            for each in newcomers(random):
                assert answer(trial, each) == answer(plain, each)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_trial_places_pods_where_the_scheduler_does(seed):
    size = 260 if seed % 4 == 0 else 5
    (sim, _), arriving = start(seed, size), newcomers(Random(seed), preemption_policy="Never")
    with scheduler_of(sim).trial() as trial:
        tried = {each["metadata"]["name"]: place(trial, each) for each in arriving}
    sim.add(arriving)
    real = [sim.step() for _ in arriving]
    assert tried == {each.name: each.node for each in real}


def test_a_trial_wakes_nobody_and_drops_what_plugins_ask_for():
    class Eager(Plugin):
        def __init__(self):
            self.pods, self.ran = self.handle.watch(POD), []
            self.handle.watch(NODE, self._on_node)

        def pre_filter(self, cycle, nodes):
            return None

        def _on_node(self, event):
            if event.object.name == "large":
                self.handle.activate(self.pods)
                self.handle.spawn(self._note())

        async def _note(self):
            self.ran.append(True)

    sim = Sandbox(node("small", cpu=1), pod("p", cpu=2), plugins=[Eager])
    sim.run()
    assert sim.explain("p").fixes
    with scheduler_of(sim).trial() as trial:
        trial.put(*decoded(node("large")))
    assert (sim.step(), sim.plugin(Eager).ran) == (None, [])
    with scheduler_of(sim).trial() as trial:
        trial.put(*decoded(node("large")))
        trial.commit()
    assert (sim.step().node, sim.plugin(Eager).ran) == ("large", [True])


def test_a_committed_pod_is_bound_with_its_volume():
    storage = volumes.storage_class("local"), volumes.volume("disk", on="node-1")
    sim = Sandbox(nodes(2), storage, volumes.claim("data"), volumes.pod("db", "data"))
    with scheduler_of(sim).trial() as trial:
        assert asyncio.run(trial.place(sim.pod("db"))) == "node-1"
        trial.commit()
    assert sim.step() is None
    assert sim.where() == {"db": "node-1"}
    assert scheduler_of(sim)._events.stores[VOLUME].get("disk").spec.claim_ref.name == "data"


def test_explaining_members_leaves_their_gang_as_it_was():
    gang = group("g", 3), members("g", 1, "up", node="node-0"), members("g", 2)
    sim = Sandbox(nodes(3, gpu=1), gang, config=profile(plugins=USUAL))
    for name in ("up-0", "g-0", "g-1"):
        sim.explain(name)
    sim.step()
    assert sorted(sim.where().values()) == ["node-0", "node-1", "node-2"]
