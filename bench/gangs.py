"""What it costs to place one large gang, on nodes of eight GPUs in racks and four blocks."""

from __future__ import annotations

import time
from statistics import median
from typing import Any, NamedTuple

from bayplan import Simulation, testing
from bench.table import heading, row
from tools.apiclient import Json

LABEL = "scheduling.x-k8s.io/pod-group"
RACK, BLOCKS, VICTIM_GANG = 25, 4, 5
_PEERS = {"topologyKey": "block", "labelSelector": {"matchLabels": {LABEL: "train"}}}


class _Case(NamedTuple):
    fields: dict[str, Any]
    busy_share: float = 0
    """Of each block, taken by small gangs of lower priority."""
    fits: bool = True


_IN_A_BLOCK = {"annotations": {"kueue.x-k8s.io/podset-required-topology": "block"}}
CASES = {
    "anywhere": _Case({}),
    "in one block, by affinity": _Case(
        {"affinity": {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [_PEERS]}}}
    ),
    "in the fewest racks": _Case(
        {"annotations": {"kueue.x-k8s.io/podset-preferred-topology": "rack"}}, busy_share=0.5
    ),
    "in one block, by preempting gangs": _Case({"priority": 9, **_IN_A_BLOCK}, busy_share=1),
    "does not fit in one block": _Case(_IN_A_BLOCK, busy_share=0.3, fits=False),
}


def report(nodes: int, repeat: int) -> None:
    size = nodes // 5
    heading(f"Offline: a gang of {size:,} pods on {nodes:,} nodes", "placed", "victims", "CPU s")
    for name, case in CASES.items():
        runs = [_run(nodes, size, case) for _ in range(repeat)]
        row(name, runs[0][1], median(seconds for seconds, _ in runs))


def _run(count: int, size: int, case: _Case) -> tuple[float, int]:
    """CPU seconds, and the number of victims."""
    objects, block = list[Json](), count // BLOCKS + 1
    for index in range(count):
        labels = {"block": f"b{index // block}", "rack": f"r{index // RACK}"}
        objects.append(testing.node(f"n{index}", cpu=96, gpu=8, labels=labels))
        if index % block < case.busy_share * block:
            name = f"low-{index // VICTIM_GANG}"
            objects += [_group(name, VICTIM_GANG)] * (index % VICTIM_GANG == 0)
            objects.append(
                testing.pod(f"on-{index}", gpu=8, labels={LABEL: name}, node=f"n{index}")
            )
    with Simulation(objects, config=testing.profile(), plugins=["Coscheduling"]) as simulation:
        simulation.advance(0)
        members = testing.pods(size, "train", cpu=64, gpu=8, labels={LABEL: "train"}, **case.fields)
        simulation.add(_group("train", size), members)
        started = time.process_time()
        simulation.advance(0)
        seconds, result = time.process_time() - started, simulation.result()
    if result.summary.scheduled != size * case.fits:
        raise RuntimeError(f"{result.summary.scheduled} of {size} members were placed")
    return seconds, len(result.preempted)


def _group(name: str, least: int) -> Json:
    header = {"apiVersion": "scheduling.x-k8s.io/v1alpha1", "kind": "PodGroup"}
    return header | {"metadata": {"name": name}, "spec": {"minMember": least}}
