"""How often should preemptible training jobs checkpoint, and does shortest-first pay?

Each `# %%` begins a notebook cell. The trace is made up, and a checkpoint costs no time.
"""

# %% Half a day of jobs from two teams, at 110% of what eight nodes of 8 GPUs can do
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import bayplan
from bayplan.testing import nodes, profile

random, count = np.random.default_rng(0), 50
is_urgent = random.random(count) < 0.25
trace = pd.DataFrame(
    {
        "name": [f"job-{number}" for number in range(count)],
        "team": np.where(is_urgent, "product", "research"),
        "priority": 10 * is_urgent,
        "gang_size": random.choice([1, 1, 1, 2, 4], count),
        "duration": random.exponential(4200, count).round() + 1,
        "arrival": np.sort(random.uniform(0, 43200, count)).round(),
        "cpu": 32,
        "memory": "256Gi",
        "gpu": 8,
    }
)


# %% A policy to compare with the default order
class ShortestFirst(bayplan.Plugin):
    fixed_order = True

    def sort_key(self, pod: bayplan.Pod, since: float) -> tuple[float, ...]:
        return -pod.priority, float(pod.annotations["bayplan/duration"]), since


# %% One replay for each variant. Coscheduling places gangs, and leaves the order to others.
GANGS = profile(
    plugins={
        "multiPoint": {"enabled": [{"name": "Coscheduling"}]},
        "queueSort": {"disabled": [{"name": "Coscheduling"}]},
    }
)


def replay(order: str, interval: str) -> pd.DataFrame:
    plugins = [ShortestFirst] if order == "shortest" else []
    with TemporaryDirectory() as folder:
        trace.assign(checkpoint_interval=interval).to_csv(
            path := Path(folder, "t.csv"), index=False
        )
        cluster = nodes(8, cpu=64, memory="512Gi", gpu=8)
        sim = bayplan.Simulation(cluster, path, config=GANGS, plugins=plugins, timed=True)
    sim.run()
    return pd.DataFrame(sim.jobs()).assign(order=order, interval=interval)


variants = [("default", "never"), ("default", "30m"), ("default", "5m"), ("shortest", "30m")]
jobs = pd.concat(replay(*each) for each in variants)

# %% What the team that is preempted gets
research = jobs[jobs["namespace"] == "research"].assign(hours=lambda x: x["completion_time"] / 3600)
table = research.groupby(["order", "interval"], sort=False).agg(
    mean_hours=("hours", "mean"),
    most_hours=("hours", "max"),
    restarts=("restarts", "sum"),
    gpu_hours_lost=("gpu_hours_lost", "sum"),
)
print(table.round(1))
