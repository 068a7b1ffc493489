"""Fills the openb cluster under each policy, and prints the share of its GPUs that is allocated.

The trace is cluster-trace-gpu-v2023/csv in github.com/alibaba/clusterdata. The set-up is that of
the FGD paper: GPU nodes only, and tasks that never leave, until 130% of the GPUs are asked for.
"""

import argparse
import csv
import statistics
import time
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

from gpu_policies import POLICIES, WHOLE, Shape
from gpu_share import MILLI, MODEL, GpuShare

from bayplan import testing

NODES, TASKS = "openb_node_list_gpu_node.csv", "openb_pod_list_{}.csv"
DEMAND = 1.3
COVERAGE = 0.95


class Task(NamedTuple):
    cpu: int
    memory: int
    gpu: int
    models: tuple[str, ...]


def read_rows(path: Path) -> list[dict[str, str]]:
    return list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))


def read_nodes(folder: Path) -> list[dict[str, Any]]:
    return [
        testing.node(
            row["sn"],
            cpu=f"{row['cpu_milli']}m",
            memory=f"{row['memory_mib']}Mi",
            resources={MILLI: int(row["gpu"]) * WHOLE, "pods": 1000},
            labels={MODEL: row["model"]},
        )
        for row in read_rows(folder / NODES)
    ]


def read_tasks(path: Path) -> list[Task]:
    return [
        Task(
            int(row["cpu_milli"]),
            int(row["memory_mib"]),
            int(row["num_gpu"]) * int(row["gpu_milli"]),
            tuple(sorted(filter(None, (row.get("gpu_spec") or "").split("|")))),
        )
        for row in read_rows(path)
    ]


def common_shapes(tasks: list[Task]) -> list[Shape]:
    """The commonest shapes, which together make up `COVERAGE` of the tasks."""
    shapes: list[Shape] = []
    for (cpu, gpu, models), count in Counter((t.cpu, t.gpu, t.models) for t in tasks).most_common():
        if sum(shape.frequency for shape in shapes) < COVERAGE * len(tasks):
            shapes.append(Shape(cpu, gpu, count, models))
    return shapes


def arrivals(tasks: list[Task], capacity: int, random: Random) -> list[Task]:
    """The tasks in random order, and then more drawn at random, up to `DEMAND`."""
    unseen, asked = random.sample(tasks, len(tasks)), 0
    chosen: list[Task] = []
    while True:
        task = unseen.pop() if unseen else random.choice(tasks)
        if (asked := asked + task.gpu) > DEMAND * capacity:
            return chosen
        chosen.append(task)


def as_pod(number: int, task: Task) -> dict[str, Any]:
    cpu, memory = f"{task.cpu}m", f"{task.memory}Mi"
    pod = testing.pod(f"task-{number}", cpu=cpu, memory=memory, resources={MILLI: task.gpu})
    if task.models:
        term = {"matchExpressions": [{"key": MODEL, "operator": "In", "values": task.models}]}
        required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
        pod["spec"]["affinity"] = {"nodeAffinity": required}
    return pod


def allocated(nodes: list[dict[str, Any]], tasks: list[Task], policy: str, seed: int) -> float:
    """The percentage of all GPU capacity that ends up allocated."""
    capacity = sum(int(node["status"]["allocatable"][MILLI]) for node in nodes)
    random = Random(seed)
    pods = [as_pod(*each) for each in enumerate(arrivals(tasks, capacity, random))]
    nodes = random.sample(nodes, len(nodes))
    config = testing.profile(
        {"GpuShare": {"policy": policy, "shapes": [asdict(s) for s in common_shapes(tasks)]}},
        plugins={
            "score": {"disabled": [{"name": "*"}]},
            "postFilter": {"disabled": [{"name": "*"}]},
        },
    )
    # A Sandbox, so that a fault in a policy is an exception and not a poor figure.
    with testing.Sandbox(nodes, pods, config=config, plugins=[GpuShare], seed=seed) as simulation:
        simulation.run()
        return 100 * int(simulation.nodes.requested(MILLI).sum()) / capacity


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help=f"the folder with {NODES} and the task lists")
    parser.add_argument(
        "--tasks", default="default", help="a list's name, such as gpushare100, or a CSV file"
    )
    parser.add_argument("--policy", nargs="+", choices=POLICIES, default=list(POLICIES))
    parser.add_argument("--seed", nargs="+", type=int, default=range(10))
    options = parser.parse_args(argv)
    is_file = options.tasks.lower().endswith(".csv")
    path = Path(options.tasks) if is_file else options.folder / TASKS.format(options.tasks)
    try:
        nodes, tasks = read_nodes(options.folder), read_tasks(path)
    except (OSError, KeyError, TypeError, ValueError) as error:
        parser.error(f"cannot read the trace: {type(error).__name__}: {error}")
    if not (nodes and any(task.gpu for task in tasks)):
        parser.error("the trace needs a node, and a task that asks for a GPU")
    for policy in options.policy:
        shares = []
        for seed in options.seed:
            wall, cpu = time.perf_counter(), time.process_time()
            shares.append(allocated(nodes, tasks, policy, seed))
            took = f"{time.perf_counter() - wall:.1f} s, {time.process_time() - cpu:.1f} s of CPU"
            print(f"{policy} seed {seed}: {shares[-1]:.2f}% in {took}", flush=True)
        print(
            f"{policy} mean: {statistics.mean(shares):.2f}% ({min(shares):.2f}-{max(shares):.2f})"
        )


if __name__ == "__main__":
    main()
