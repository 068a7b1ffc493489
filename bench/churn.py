"""Times the engine placing and deleting pods while others wait that can never be placed."""

from __future__ import annotations

import gc
import time

from bayplan._config import load_configuration
from bayplan._objects import POD
from bayplan._questions.scene import Scene
from bench.objects import HOST, ZONE, apart, near, pod, spread_over
from bench.process import configuration
from bench.workloads import varied
from tools.apiclient import Json

BATCH = 50


def churn_seconds_per_pod(nodes: int, waiting: int) -> float:
    """Each batch of `varied`'s pods is placed, and the one before it is deleted."""
    workload = varied(nodes)
    arriving = [POD.convert(each) for each in workload.pending]
    workload.pending = [_hopeless(index) for index in range(waiting)]
    loaded = load_configuration(configuration(100))
    scene = Scene(loaded, [workload.as_list()], seed=0, namespace="default")
    engine = scene.engine
    scene.run()

    async def churn() -> None:
        for start in range(0, len(arriving), BATCH):
            for each in arriving[start : start + BATCH]:
                engine.api.put(POD, each)
            await engine.run_ready()
            for each in arriving[max(start - BATCH, 0) : start]:
                engine.api.remove(POD, each)

    gc.collect()
    gc.freeze()
    started = time.perf_counter()
    scene.wait(churn())
    seconds = time.perf_counter() - started
    gc.unfreeze()
    summary = scene.run().summary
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
