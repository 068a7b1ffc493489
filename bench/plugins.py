"""What one more plugin adds to the cost of a pod, beside the default plugins."""

from __future__ import annotations

import statistics
import time
from pathlib import Path
from typing import Any

from bayplan import Cycle, Node, Nodes, Plugin, Scores, Simulation, testing

FIRST_EXAMPLE = Path(__file__).resolve().parent.parent / "examples" / "pack_gpus.py"
BATCH = 20


class ColumnScore(Plugin):
    def score(self, cycle: Cycle, nodes: Nodes) -> Scores:
        return nodes.requested(testing.GPU)


class PlainScore(Plugin):
    def score_node(self, cycle: Cycle, node: Node) -> float:
        return 1


class PlainFilter(Plugin):
    def filter_node(self, cycle: Cycle, node: Node) -> None:
        return None


ADDED: dict[str, list[Any]] = {
    "nothing": [],
    "`score` that returns a column": [ColumnScore],
    "`examples/pack_gpus.py`, body and all": [FIRST_EXAMPLE],
    "`score_node` that returns 1": [PlainScore],
    "`filter_node` that returns None": [PlainFilter],
}


def added_seconds_per_pod(nodes: int, rounds: int) -> dict[str, float]:
    """CPU time, over that of "nothing", which is given as it is. The median of the rounds.

    The simulations take turns, so that a busy or throttled machine slows them all alike.
    """
    cluster, config = testing.nodes(nodes, cpu=64, gpu=8), testing.profile()
    # One node is full from the start, or only a plugin that packs would pay for narrowed views.
    cluster.append(testing.pod("hog", gpu=8, node="node-0"))
    simulations = {n: Simulation(cluster, config=config, plugins=p) for n, p in ADDED.items()}
    times: dict[str, list[float]] = {name: [] for name in ADDED}
    for number in range(rounds):
        for name, simulation in simulations.items():
            # The first pod is not timed, as it finds the processor's caches cold.
            simulation.add(testing.pods(BATCH + 1, f"round-{number}", cpu="100m", gpu=1))
            simulation.step()
            started = time.process_time()
            simulation.advance(0)
            times[name].append((time.process_time() - started) / BATCH)
    for name, simulation in simulations.items():
        if simulation.pending:
            raise RuntimeError(f"{name}: {simulation.result().pods[-1].message}")
        simulation.close()
    base = times.pop("nothing")
    return {"nothing": statistics.median(base)} | {
        name: statistics.median(with_it - alone for with_it, alone in zip(each, base, strict=True))
        for name, each in times.items()
    }
