"""Times the engine placing and deleting pods while others wait that can never be placed."""

from __future__ import annotations

import gc
import time

from bayplan import Simulation
from bench.objects import HOST, ZONE, apart, near, pod, spread_over
from bench.process import configuration
from bench.workloads import varied
from tools.apiclient import Json

BATCH = 50


def churn_seconds_per_pod(nodes: int, waiting: int) -> float:
    """Each batch of `varied`'s pods is placed, and the one before it is deleted.

    Adding the pods is not timed, since most of that is reading and checking their manifests.
    """
    workload = varied(nodes)
    arriving, workload.pending = workload.pending, [_hopeless(index) for index in range(waiting)]
    seconds = 0.0
    with Simulation(workload.as_list(), config=configuration(100)) as simulation:
        simulation.run()
        gc.collect()
        gc.freeze()
        for start in range(0, len(arriving), BATCH):
            simulation.add(arriving[start : start + BATCH])
            started = time.process_time()
            simulation.advance(0)
            for each in arriving[max(start - BATCH, 0) : start]:
                simulation.remove("Pod", each["metadata"]["name"])
            seconds += time.process_time() - started
        gc.unfreeze()
        summary = simulation.run().summary
    if (summary.scheduled, summary.unschedulable) != (len(arriving), waiting):
        raise RuntimeError(f"the churn ended with {summary}")
    return seconds / len(arriving)


def _hopeless(index: int) -> Json:
    """Each of its own size, five to an app, and stuck for one of five reasons."""
    name, app = f"stuck-{index}", f"stuck-app-{index // 5}"
    if index // 5 % 5 == 0:
        return pod(name, app, 65_000 + index, 64 + index)
    rules: list[Json] = [
        {"nodeSelector": {"pool": f"missing-{app}"}},
        {"affinity": near(f"missing-{app}")},
        {"topologySpreadConstraints": spread_over(app, f"missing-{ZONE}", "DoNotSchedule", 1)},
        {"affinity": apart(app), "nodeSelector": {HOST: "missing"}},
    ]
    return pod(name, app, 100 + index % 900, 64 + index, **rules[index // 5 % 5 - 1])
