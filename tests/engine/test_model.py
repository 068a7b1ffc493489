"""Random events and failures. Afterwards no node is overbooked, no reservation has leaked, no pod
is stranded, and what was kept up to date step by step equals what is built from scratch."""

from collections import Counter
from random import Random

import numpy as np
import pytest
from msgspec.structs import replace

from bayplan._errors import ApiError
from bayplan._framework import Plugin, Reject, Wait
from bayplan._objects import HOSTNAME, ZONE
from bayplan._objects.podspec import Condition
from bayplan._scheduler import wakeups
from tests.engine.rig import Rig, affinity, node, pod, spread

APPS = ("a", "b", "c")


class Lingering(Rig):
    """A victim that is bound terminates, and stays until it is deleted."""

    async def evict(self, victim, preemptor, node_name):
        current = self.pods.get(victim.name)
        if current is None or current.uid != victim.uid or not current.node_name:
            return await super().evict(victim, preemptor, node_name)
        target = Condition("DisruptionTarget", "True", "PreemptionByScheduler")
        status = replace(current.status, conditions=(target,))
        return self.put(replace(current, terminating=True, status=status))


def flaky(rng, reserved):
    class Flaky(Plugin):
        calm = False

        def _mishap(self):
            if not self.calm and rng.random() < 0.05:
                raise RuntimeError("flaky")

        def reserve(self, cycle, node):
            assert cycle.pod.uid not in reserved
            reserved.add(cycle.pod.uid)
            self._mishap()

        def unreserve(self, cycle, node_name):
            reserved.remove(cycle.pod.uid)

        def permit(self, cycle, node):
            return Wait(rng.choice([1, 5])) if not self.calm and rng.random() < 0.2 else None

        async def pre_bind(self, cycle, node_name):
            self._mishap()
            return Reject("flaky") if not self.calm and rng.random() < 0.05 else None

        async def post_bind(self, cycle, node_name):
            reserved.remove(cycle.pod.uid)

    return Flaky


def random_node(rng, name):
    labels = {ZONE: rng.choice("xyz"), "disk": rng.choice(["ssd", "hdd"])}
    if rng.random() < 0.15:
        del labels[ZONE]
    effect = rng.choice(["NoSchedule", "PreferNoSchedule"])
    taints = [{"key": "k", "effect": effect}] * (rng.random() < 0.3)
    return node(name, 4, labels, taints=taints, unschedulable=rng.random() < 0.1)


def random_pod(rng, name):
    app, key = rng.choice(APPS), rng.choice([HOSTNAME, ZONE])
    rules = rng.choice([
        {},
        {"port": 80},
        {"nodeSelector": {"disk": "ssd"}},
        {"tolerations": [{"operator": "Exists"}]},
        {"affinity": affinity("podAffinity", rng.choice(APPS), key)},
        {"affinity": affinity("podAntiAffinity", rng.choice(APPS), key)},
        {"topologySpreadConstraints": spread(app, key)},
        {"topologySpreadConstraints": spread(app, key, "ScheduleAnyway")},
    ])  # fmt: skip
    cpu, priority = rng.choice(["500m", 1, 2, 3]), rng.choice([0, 0, 0, 5, 9])
    return pod(name, cpu, {"app": app}, priority=priority, **rules)


def act(rig, rng, plugin):
    name, node_name = f"pod-{rng.randrange(25)}", f"node-{rng.randrange(7)}"
    match rng.choices(range(9), [8, 3, 3, 1, 5, 2, 5, 6, 1])[0]:
        case 0 if name not in rig.pods:
            rig.put(random_pod(rng, name))
        case 1 if name in rig.pods:
            rig.delete(name)
        case 2:
            rig.put(random_node(rng, node_name))
        case 3 if node_name in rig.nodes:
            rig.delete(node_name)
        case 4 if rig.unanswered:
            error = ApiError(500, "no") if rng.random() < 0.3 else None
            rig.answer(rng.choice(list(rig.unanswered)), error)
        case 5 if waiting := plugin.handle.waiting():
            chosen = rng.choice(waiting)
            chosen.allow("Flaky") if rng.random() < 0.7 else chosen.reject("Flaky", "no")
        case 6:
            rig.deliver(rng.randrange(6))
        case 7:
            rig.run(rng.choice([0, 0, 1]), cycles=rng.randrange(4))
        case 8 if name in rig.pods:
            rig.put(replace(rig.pods[name], labels={"app": rng.choice(APPS)}))


def assert_not_overbooked(rig):
    placed = [each for each in rig.pods.values() if each.node_name]
    cpu = Counter()
    for each in placed:
        cpu[each.node_name] += each.request("cpu")
    assert max(cpu.values(), default=0) <= 4000
    ports = [each.node_name for each in placed if each.demand.host_ports]
    assert len(ports) == len(set(ports))


def opinion(rig, probe):
    """Every verdict and score that the scheduler has for a pod, by node name."""
    with rig.scheduler.trial() as trial:
        found = rig.wait(trial.schedule(probe))
    names = [each.name for each in found.feasible]
    scores = {
        plugin: dict(zip(names, np.broadcast_to(column, len(names)).tolist(), strict=True))
        for plugin, column in found.scores
    }
    preempts = bool(found.nomination and found.nomination.node)
    return sorted(names), preempts, scores, found.message


@pytest.mark.parametrize("seed", range(40))
def test_invariants_hold_through_random_events_and_failures(seed, caplog, monkeypatch):
    monkeypatch.setattr(wakeups, "_MOST_UNINDEXED", seed % 3)
    rng, reserved = Random(seed), set()
    rig = (Lingering if seed % 2 else Rig)(plugins=[flaky(rng, reserved)], seed=seed)
    scheduler = rig.scheduler
    scheduler.queue.flush_seconds = float("inf")  # No safety net: a lost wake-up must show.
    plugin = scheduler.profiles["default-scheduler"].plugins["Flaky"]
    rig.lagging, rig.answers_binds = True, False
    for _ in range(600):
        act(rig, rng, plugin)
        assert_not_overbooked(rig)
    plugin.calm, rig.lagging, rig.answers_binds = True, False, True
    for name in list(rig.deliver().unanswered):
        rig.answer(name)
    assert_not_overbooked(rig.run(120))
    while leaving := [each.name for each in rig.pods.values() if each.terminating]:
        assert_not_overbooked(rig.delete(rng.choice(leaving)).run(120))
    assert len(rig.bound) > 5

    cluster, pods = scheduler.cluster, rig.pods.values()
    assert (reserved, cluster.assumed, scheduler.binder.attempts) == (set(), set(), {})
    assert scheduler.binds_in_flight == 0
    assert {p.uid: p.node_name for p in cluster.pods.values()} == {
        p.uid: p.node_name for p in pods if p.node_name
    }
    logged = {each.getMessage() for each in caplog.records if each.name.startswith("bayplan")}
    assert {message for message in logged if "flaky" not in message} == set()

    pending = [each for each in pods if not each.node_name]
    assert set(scheduler.queue.entries) == {each.uid for each in pending}
    assert [each.name for each in pending if any(opinion(rig, each)[:2])] == []

    rebuilt = Rig(*rig.nodes.values(), *(p for p in pods if p.node_name)).run()
    for nominated in scheduler.nominations.by_uid.values():
        rebuilt.scheduler.nominations.put(nominated, nominated.node_name)
    for probe in [random_pod(rng, "probe") for _ in range(25)]:
        assert opinion(rig, probe) == opinion(rebuilt, probe)
