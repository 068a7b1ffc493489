"""What each command costs for ten times the input, and two inputs that invite quadratic work."""

from __future__ import annotations

import json
from collections.abc import Callable, Collection
from pathlib import Path
from typing import NamedTuple

from bench import autoscale, dump, replay
from bench.objects import HOST, REQUIRED, node, node_name, pod, term
from bench.table import heading, row, times
from bench.versions import THIS_TREE
from tools.apiclient import Json

_WARM_UP = 20
Flags = list[str | Path]

# Start-up would flatter a ratio, so the command is first run on a small input in the same process.
_MEASURE = """
import contextlib, gc, io, json, sys, time
from bayplan._cli import main
gc.set_threshold(50_000, 20, 20)
for argv in json.loads(sys.argv[1]):
    started, out = time.process_time(), io.TextIOWrapper(io.BytesIO())
    with contextlib.redirect_stdout(out):
        status = main(argv)
    seconds = time.process_time() - started
    if status > 1:
        sys.exit(status)
out.seek(0)
print(seconds, out.read())
"""


class Case(NamedTuple):
    size: int
    unit: str
    argv: Callable[[int, Path], Flags]
    has_worked: Callable[[Json, int], object]
    """Whether the answer shows that the work was done, at that size."""


def _saved(path: Path, objects: Callable[[], list[Json]]) -> Flags:
    if not path.exists():
        path.write_text("\n".join(map(json.dumps, objects())))
    return ["-f", path]


def _deployment(name: str, replicas: int, like: Json, namespace: str = "default") -> Json:
    labels = like["metadata"]["labels"]
    template = {"metadata": {"labels": labels}, "spec": like["spec"]}
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name, "namespace": namespace},
        "spec": {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template},
    }


def _dump(nodes: int, folder: Path) -> Flags:
    return _saved(folder / f"dump-{nodes}.json", lambda: dump.settled_cluster(nodes).objects())


def _on_dump(command: str) -> Callable[[int, Path], Flags]:
    """A settled cluster with 30 pods a node, and a release of one more pod for each node."""

    def argv(nodes: int, folder: Path) -> Flags:
        new = _deployment("new", nodes, pod("new", "new", 500))
        return [
            *command.split(),
            *_dump(nodes, folder),
            *_saved(folder / f"release-{nodes}.json", lambda: [new, dump.NEW_POOL]),
        ]

    return argv


def _consolidation(nodes: int, folder: Path) -> Flags:
    """With the default time limit, which ends the larger search."""
    seconds = "0.01" if nodes == _WARM_UP else "30"
    return ["consolidate", "-l", dump.OLD_POOL, "--time-limit", seconds, *_dump(nodes, folder)]


def _pending(pods: int, folder: Path) -> Flags:
    (types := folder / "forty-types.json").write_text(json.dumps(autoscale.instance_types(40)))
    objects = [*autoscale.pools_and_daemons(), *autoscale.workloads(pods // 10, 10)]
    saved = _saved(folder / f"pending-{pods}.json", lambda: objects)
    return ["simulate", "--autoscale", "--instance-types", types, *saved]


def _trace(jobs: int, folder: Path) -> Flags:
    (tasks := folder / f"tasks-{jobs}.csv").write_text("\n".join(replay.rows("mixed", jobs)))
    return ["replay", "-f", tasks, *_saved(folder / "racks.json", lambda: [replay.racks()])]


def _namespaces(count: int, folder: Path) -> Flags:
    objects = [node(index, cpu=32) for index in range(100)]
    for name in map("app-{}".format, range(count)):
        rule = term(name, HOST) | {"namespaceSelector": {"matchLabels": {"tier": "apps"}}}
        like = pod(name, name, 10, 1, affinity={"podAntiAffinity": {REQUIRED: [rule]}})
        metadata = {"name": name, "labels": {"tier": "apps"}}
        objects.append({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
        objects.append(_deployment(name, 1, like, name))
    return ["simulate", *_saved(folder / f"namespaces-{count}.json", lambda: objects)]


def _budgets(nodes: int, folder: Path) -> Flags:
    """Each node is full with eight pods. A new pod needs two victims, and the budget allows one."""
    objects = [node(index, cpu=32) for index in range(nodes)]
    objects += (pod(f"low-{n}", "low", 4000, nodeName=node_name(n // 8)) for n in range(8 * nodes))
    budget = {"maxUnavailable": 1, "selector": {"matchLabels": {"app": "low"}}}
    objects += [
        _deployment("high", nodes, pod("high", "high", 8000, priority=1000)),
        {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "low"}}
        | {"spec": budget, "status": {"disruptionsAllowed": 1}},
    ]
    return ["simulate", *_saved(folder / f"budgets-{nodes}.json", lambda: objects)]


def _all_placed(answer: Json, count: int) -> bool:
    return sum(bool(each["node"]) for each in answer["pods"]) >= count


def _dump_case(command: str, has_worked: Callable[[Json, int], object]) -> Case:
    return Case(50, "nodes", _on_dump(command), has_worked)


CASES = {
    "simulate": _dump_case("simulate", _all_placed),
    "explain": _dump_case("explain deploy/new", lambda answer, _: answer["pods"]),
    "check": _dump_case("check", lambda answer, _: answer["ok"]),
    "compare": _dump_case("compare --versions 1.33,1.34", lambda answer, _: answer),
    "snapshot": _dump_case("snapshot", lambda answer, nodes: len(answer["items"]) > 30 * nodes),
    "drain": _dump_case(f"drain -l {dump.THREE_NODES_IN_TEN}", _all_placed),
    "drain --batch": _dump_case(f"drain -l {dump.THREE_NODES_IN_TEN} --batch 5", _all_placed),
    "outage": _dump_case("outage", lambda answer, nodes: len(answer["scenarios"]) == nodes),
    "capacity": _dump_case("capacity deploy/new", lambda answer, nodes: answer["copies"] > nodes),
    "capacity --pool": _dump_case(
        f"capacity --pool new --remove-nodes {dump.OLD_POOL}", lambda answer, _: answer["nodeCount"]
    ),
    "consolidate": Case(30, "nodes", _consolidation, lambda answer, _: answer["moves"]),
    "simulate --autoscale": Case(300, "pods", _pending, _all_placed),
    "replay": Case(500, "jobs", _trace, lambda answer, jobs: len(answer["jobs"]) == jobs),
    "namespaceSelector": Case(300, "namespaces", _namespaces, _all_placed),
    "budgets": Case(40, "preemptors", _budgets, _all_placed),
}


def report(names: Collection[str], folder: Path) -> None:
    heading(
        "Ten times the input: CPU seconds without start-up, and peak memory",
        *("case", "size", "s", "ten times", "ratio", "MiB", "ten times", "ratio"),
    )
    for name in names:
        case = CASES[name]
        (time, memory), (longer, more) = (
            _measure(name, size, folder) for size in (case.size, 10 * case.size)
        )
        seconds = time, longer, times(longer / time)
        row(name, f"{case.size} {case.unit}", *seconds, memory, more, times(more / memory))


def _measure(name: str, size: int, folder: Path) -> tuple[float, float]:
    case = CASES[name]
    runs = [[*map(str, case.argv(each, folder)), "-o", "json"] for each in (_WARM_UP, size)]
    run = THIS_TREE.python("-c", _MEASURE, json.dumps(runs))
    seconds, answer = run.output.split(maxsplit=1)
    if not case.has_worked(json.loads(answer), size):
        raise RuntimeError(f"{name} has a wrong answer for {size:,} {case.unit}")
    return float(seconds), run.peak_mib
