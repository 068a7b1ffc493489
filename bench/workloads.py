"""Benchmark clusters, each sized by its number of nodes.

The first five follow the shapes of upstream's scheduler_perf suite. The others are there because
identical replicas flatter any cache.
"""

from __future__ import annotations

import random
from collections.abc import Callable
from typing import Any

from bench.objects import HOST, ZONE, Workload, apart, node, node_name, pod, prefer, spread_over
from bench.realistic import realistic
from tools.apiclient import Json


def replicas(nodes: int, running: int, pending: int, **spec: Any) -> Workload:
    return Workload(
        [node(i) for i in range(nodes)],
        [pod(f"old-{i}", "web", nodeName=node_name(i % nodes), **spec) for i in range(running)],
        [pod(f"new-{i}", "web", **spec) for i in range(pending)],
    )


def mixed_apps(nodes: int, apps: int, running: int, pending: int, shrink: int = 1) -> Workload:
    """Mixed nodes, and apps that each have their own size and rules, arriving interleaved.

    The pods are shared evenly among the apps. Running ones are `shrink` times smaller.
    """
    rng = random.Random(1)
    sizes = [(8, 32), (16, 64), (32, 128), (64, 512)]
    workload = Workload(
        [node(i, *rng.choice(sizes), pool=f"pool-{i % 4}") for i in range(nodes)], [], []
    )
    for tainted in workload.nodes[::4]:
        tainted["spec"]["taints"] = [{"key": "dedicated", "value": "yes", "effect": "NoSchedule"}]
    for number in range(apps):
        app, cpu, memory = f"app-{number}", rng.randrange(50, 1000), rng.randrange(64, 4096)
        spec: Json = rng.choice([
            {},
            {"nodeSelector": {"pool": f"pool-{rng.randrange(1, 4)}"}},
            {"tolerations": [{"key": "dedicated", "operator": "Exists"}]},
            {"topologySpreadConstraints": spread_over(app, ZONE, "DoNotSchedule", 1)},
            {"topologySpreadConstraints": spread_over(app, HOST, "ScheduleAnyway", 1)},
            {"affinity": apart(app)},
            {"affinity": prefer("podAntiAffinity", app)},
        ])  # fmt: skip
        for i in range(pending * number // apps, pending * (number + 1) // apps):
            workload.pending.append(pod(f"new-{app}-{i}", app, cpu, memory, **spec))
        for i in range(running * number // apps, running * (number + 1) // apps):
            size, home = (cpu // shrink, memory // shrink), node_name(i % nodes)
            workload.running.append(pod(f"old-{app}-{i}", app, *size, nodeName=home, **spec))
    rng.shuffle(workload.pending)
    return workload


def basic(n: int) -> Workload:
    return replicas(n, n // 5, 2 * n)


def spread(n: int) -> Workload:
    return replicas(n, n, n, topologySpreadConstraints=spread_over("web", ZONE, "DoNotSchedule", 5))


def anti_affinity(n: int) -> Workload:
    return replicas(n, n // 5, 2 * n // 5, affinity=apart("web"))


def preferred_affinity(n: int) -> Workload:
    return replicas(n, n, n, affinity=prefer("podAffinity", "web"))


def preemption(n: int) -> Workload:
    """A fifth of the nodes, all full: each pending pod has to evict three of a node's four pods."""
    nodes = n // 5
    urgent = {
        "apiVersion": "scheduling.k8s.io/v1",
        "kind": "PriorityClass",
        "metadata": {"name": "urgent"},
        "value": 10,
    }
    return Workload(
        [node(i) for i in range(nodes)],
        [pod(f"old-{i}", "batch", 900, nodeName=node_name(i % nodes)) for i in range(4 * nodes)],
        [pod(f"new-{i}", "web", 3000, priorityClassName="urgent") for i in range(nodes)],
        [urgent],
    )


def varied(n: int) -> Workload:
    return mixed_apps(n, apps=n // 5, running=2 * n, pending=n)


def unique(n: int) -> Workload:
    """`varied`, with no two pending pods asking for the same resources."""
    workload = varied(n)
    for index, each in enumerate(workload.pending):
        each["spec"]["containers"][0]["resources"]["requests"]["memory"] = f"{65536 + 97 * index}Ki"
    return workload


WORKLOADS: dict[str, Callable[[int], Workload]] = {
    "basic": basic,
    "spread": spread,
    "anti-affinity": anti_affinity,
    "preferred-affinity": preferred_affinity,
    "preemption": preemption,
    "varied": varied,
    "unique": unique,
    "realistic": realistic,
}
