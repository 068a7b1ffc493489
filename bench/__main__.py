"""The command line: `python -m bench --help`. Each command prints one part of the report."""

from __future__ import annotations

import json
import platform
import signal
import statistics
import sys
from collections.abc import Iterator
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Annotated, Literal, get_args

from cyclopts import App, Parameter, validators

from bench import autoscale as autoscaling
from bench import consolidate as consolidating
from bench import explain as explaining
from bench import gangs as gang_placement
from bench import growth as growing
from bench import http_client as clients
from bench import live
from bench import release as releases
from bench import replay as replays
from bench import what_if as what_ifs
from bench.churn import churn_seconds_per_pod
from bench.devices import GPUS_PER_NODE, gpu_cluster
from bench.objects import Workload
from bench.offline import command_seconds, simulate
from bench.plugins import added_seconds_per_pod
from bench.process import hardware
from bench.table import failed, heading, part, row, times
from bench.versions import LAST_RELEASE, exported, input_folder
from bench.workloads import WORKLOADS, mixed_apps, replicas
from tools.controlplane import ApiError

DEMO = str(Path(__file__).resolve().parent.parent / "examples" / "demo")

Nodes = Annotated[int, Parameter(help="The cluster's size.", validator=validators.Number(gte=50))]
Repeat = Annotated[
    int, Parameter(help="Runs to take the median of.", validator=validators.Number(gte=1))
]
Names = Annotated[
    list[str] | None, Parameter(help=f"May be repeated. By default all: {', '.join(WORKLOADS)}.")
]
Scheduler = Literal["kube-scheduler", "bayplan"]
Only = Annotated[Scheduler | None, Parameter(help="Run one scheduler, and give no ratios.")]
Growth = Literal["nodes", "running", "selectors"]
Release = Annotated[str, Parameter(help="The commit to compare with.")]
Keep = Annotated[
    Path | None, Parameter(help="A folder in which to keep generated input, or to find it again.")
]
Part = Literal["offline", "live", "explain"]

app = App(
    name="python -m bench",
    help="Measure bayplan against the real kube-scheduler, and against itself at scale.",
    default_parameter=Parameter(negative=()),
    version_flags=(),
)


@app.command(name="all")
def everything(*, nodes: Nodes = 5000, workload: Names = None, repeat: Repeat = 3) -> None:
    """This tree and its peers: every table but `release`. A part that fails ends only itself."""
    _chosen(workload, nodes)  # A mistyped name should not cost a whole run.
    print(f"{hardware()}, Python {platform.python_version()}, {nodes:,} nodes")
    fifth = max(nodes // 5, 50)
    for command in (
        partial(race, nodes=nodes, workload=workload, repeat=repeat),
        partial(devices, nodes=nodes // 10),
        partial(latency, nodes=nodes),
        partial(http_client),
        partial(sampling, nodes=nodes, workload=workload, repeat=repeat),
        partial(scaling, nodes=nodes, repeat=repeat),
        partial(waiting, nodes=nodes, repeat=repeat),
        partial(plugins, nodes=nodes),
        partial(explain, nodes=nodes),
        partial(autoscale, pods=2 * nodes, types=max(nodes // 5, 40)),
        partial(gangs, nodes=nodes, repeat=repeat),
        partial(startup),
        partial(replay, jobs=max(2 * nodes // 5, 50), most=20 * nodes),
        partial(growth),
        partial(what_if, nodes=fifth, repeat=repeat),
        partial(outage, nodes=[fifth, nodes], repeat=repeat),
        partial(consolidate, nodes=nodes, seconds=60 if nodes >= 1000 else 1),
    ):
        with part(command.func.__name__.replace("_", "-")):
            command()


@app.command
def race(
    *, nodes: Nodes = 5000, workload: Names = None, repeat: Repeat = 3, only: Only = None
) -> None:
    """Both schedulers work off the same backlog on a real API server."""
    heading(
        "Live: launch to last binding",
        *("workload", "scheduler", "pods", "first s", "last s", "longest gap s", "pods/s"),
        *("events", "CPU ms a pod", "peak MiB"),
    )
    ratios: dict[str, tuple[float, ...]] = {}
    of_blind = None
    for name, cluster in _chosen(workload, nodes):
        with part(f"race of {name}"):
            if only:
                _race_once(name, cluster, only)
                continue
            theirs, ours = (_race_once(name, cluster, each) for each in get_args(Scheduler))
            if name == "basic":
                rate = live.blind_rate(cluster)
                row(name, "blind", ours.pods, "", ours.pods / rate, "", rate, "", "", "")
                of_blind = ours.pods_per_second / rate
            engine = simulate(cluster, repeat).seconds_per_pod
            ratios[name] = (
                theirs.last_seconds / ours.last_seconds,
                theirs.cpu_seconds_per_pod / ours.cpu_seconds_per_pod,
                theirs.peak_mib / ours.peak_mib,
                1e6 * engine,
                theirs.cpu_seconds_per_pod / engine,
            )
    if ratios:
        _print_ratios(ratios)
    if of_blind:
        print(f"\n`basic` runs at {of_blind:.0%} of the blind binder's rate.")


def _race_once(name: str, cluster: Workload, scheduler: Scheduler) -> live.Race:
    run = live.race(cluster, scheduler)
    seconds = run.first_seconds, run.last_seconds, run.longest_gap_seconds
    costs = 1e3 * run.cpu_seconds_per_pod, run.peak_mib
    row(name, scheduler, run.pods, *seconds, run.pods_per_second, run.events, *costs)
    return run


def _print_ratios(ratios: dict[str, tuple[float, ...]]) -> None:
    heading(
        "kube-scheduler's cost as a multiple of bayplan's",
        *("workload", "live time", "live CPU", "live memory"),
        *("offline µs a pod", "its CPU over our offline time"),
    )
    means = tuple(map(statistics.geometric_mean, zip(*ratios.values(), strict=True)))
    rows = ratios | {f"geometric mean of {len(ratios)}": means}
    for name, (*live_ratios, micros, engine) in rows.items():
        row(name, *map(times, live_ratios), micros, times(engine))
    print("\nThe offline time leaves out the API traffic that kube-scheduler's CPU includes.")


@app.command
def devices(
    *, nodes: Annotated[int, Parameter(validator=validators.Number(gte=1))] = 500, only: Only = None
) -> None:
    """Both schedulers fill nodes of eight GPUs with one-GPU pods, through ResourceClaims."""
    heading(
        f"Live: {nodes:,} nodes of {GPUS_PER_NODE} GPUs, launch to last binding",
        *("scheduler", "pods", "last s", "CPU ms a pod", "peak MiB"),
    )
    cluster, results = gpu_cluster(nodes), []
    for scheduler in [only] if only else get_args(Scheduler):
        run = live.race(cluster, scheduler)
        results.append((run.last_seconds, 1e3 * run.cpu_seconds_per_pod, run.peak_mib))
        row(scheduler, run.pods, *results[-1])
    if not only:
        ratios = (times(theirs / ours) for theirs, ours in zip(*results, strict=True))
        row("ratio", "", *ratios)


@app.command
def latency(
    *,
    nodes: Nodes = 5000,
    pods: Annotated[int, Parameter(validator=validators.Number(gte=2))] = 500,
    only: Only = None,
) -> None:
    """One pod at a time on an idle cluster, from creation to binding."""
    heading(f"Live: one pod at a time, {pods} times", "scheduler", "median ms", "p99 ms")
    cluster, results = replicas(nodes, nodes // 5, pods + live.WARM_UP_PODS), []
    for scheduler in [only] if only else get_args(Scheduler):
        cuts = statistics.quantiles(live.latencies(cluster, scheduler), n=100, method="inclusive")
        results.append((1e3 * cuts[49], 1e3 * cuts[98]))
        row(scheduler, *results[-1])
    if not only:
        row("ratio", *(times(theirs / ours) for theirs, ours in zip(*results, strict=True)))


@app.command
def http_client(
    *, pods: Annotated[int, Parameter(validator=validators.Number(gte=1))] = 500, repeat: Repeat = 5
) -> None:
    """A pod's binding and event, through bayplan's own HTTP client and through aiohttp."""
    heading("Live: a pod's binding and event", "HTTP client", "CPU ms a pod")
    seconds = clients.cpu_seconds_per_pod(pods, repeat)
    for client, each in seconds.items():
        row(client, 1e3 * each)
    row("ratio", times(seconds[clients.AIOHTTP] / seconds[clients.OWN]))


@app.command
def offline(*, nodes: Nodes = 5000, workload: Names = None, repeat: Repeat = 3) -> None:
    """The engine alone, scoring every node."""
    heading("Offline", "workload", "pods", "µs a pod", "peak MiB")
    for name, cluster in _chosen(workload, nodes):
        run = simulate(cluster, repeat)
        row(name, len(cluster.pending), 1e6 * run.seconds_per_pod, run.peak_mib)


@app.command
def sampling(*, nodes: Nodes = 5000, workload: Names = None, repeat: Repeat = 3) -> None:
    """The engine with default sampling, against scoring every node."""
    heading("Offline: default sampling", "workload", "all nodes, µs a pod", "sampled", "ratio")
    for name, cluster in _chosen(workload, nodes):
        full, sampled = (simulate(cluster, repeat, share).seconds_per_pod for share in (100, 0))
        row(name, 1e6 * full, 1e6 * sampled, times(sampled / full))


@app.command
def scaling(*, nodes: Nodes = 5000, grow: list[Growth] | None = None, repeat: Repeat = 3) -> None:
    """The engine with ten times the nodes, running pods or selectors, one at a time."""
    growths = grow or get_args(Growth)
    if "running" in growths and nodes < 300:
        raise ValueError("--grow running needs 300 nodes: some apps spread 150 pods, one to a node")
    heading(
        "Offline: ten times as much",
        *("grown", "nodes", "running", "apps", "µs a pod", "ratio", "peak MiB", "ratio"),
    )
    base = {"nodes": nodes, "running": 3 * nodes, "apps": nodes // 5}
    before = simulate(mixed_apps(**base, pending=nodes), repeat)
    row("nothing", *base.values(), 1e6 * before.seconds_per_pod, "", before.peak_mib, "")
    for growth in growths:
        field = "apps" if growth == "selectors" else growth
        sizes = base | {field: 10 * base[field]}
        shrink = 10 if growth == "running" else 1  # the nodes stay as full as they were
        after = simulate(mixed_apps(**sizes, pending=nodes, shrink=shrink), repeat)
        time = times(after.seconds_per_pod / before.seconds_per_pod)
        memory = times(after.peak_mib / before.peak_mib)
        row(growth, *sizes.values(), 1e6 * after.seconds_per_pod, time, after.peak_mib, memory)


@app.command
def waiting(*, nodes: Nodes = 5000, repeat: Repeat = 3) -> None:
    """The engine placing and deleting pods, while as many as there are nodes cannot be placed."""
    heading("Offline: pods placed and deleted", "unschedulable pods waiting", "µs a pod", "ratio")
    runs = [[churn_seconds_per_pod(nodes, count) for count in (0, nodes)] for _ in range(repeat)]
    alone, crowded = map(statistics.median, zip(*runs, strict=True))
    row(0, 1e6 * alone, "")
    row(nodes, 1e6 * crowded, times(crowded / alone))


@app.command
def plugins(*, nodes: Nodes = 5000, repeat: Repeat = 15) -> None:
    """What one more plugin costs, in column form and in plain form, scoring every node."""
    heading(
        "Offline: CPU time with no more plugins, and what each adds",
        "added",
        "µs a pod",
        "µs a node",
    )
    for name, seconds in added_seconds_per_pod(nodes, repeat).items():
        micros = 1e6 * seconds
        row(name, micros, micros / nodes if "_node" in name else "")


@app.command
def explain(*, nodes: Nodes = 5000) -> None:
    """The time and memory of `bayplan explain` on a dump with 30 pods of 4 KB for each node."""
    explaining.report(nodes)


@app.command
def autoscale(
    *,
    pods: Annotated[int, Parameter(validator=validators.Number(gte=50))] = 10_000,
    types: Annotated[int, Parameter(validator=validators.Number(gte=8))] = 1000,
    keep: Keep = None,
) -> None:
    """`simulate --autoscale` and a ranking of instance types, on an empty cluster."""
    with input_folder(keep) as folder:
        autoscaling.report(pods, types, folder)


@app.command
def gangs(*, nodes: Nodes = 5000, repeat: Repeat = 3) -> None:
    """One gang that wants a fifth of the nodes, from its first attempt to its last binding."""
    gang_placement.report(nodes, repeat)


@app.command
def what_if(
    *,
    nodes: Nodes = 1000,
    question: list[what_ifs.Question] | None = None,
    repeat: Repeat = 3,
    release: Release | None = None,
    keep: Keep = None,
) -> None:
    """A drain, a pool's size and a fork on a dump with 30 pods for each node."""
    with exported(release) if release else nullcontext() as version, input_folder(keep) as folder:
        what_ifs.report(version, nodes, question or get_args(what_ifs.Question), repeat, folder)


@app.command
def outage(*, nodes: list[int] | None = None, repeat: Repeat = 3, keep: Keep = None) -> None:
    """The outage of each node against one drain, by default on 1,000 and on 5,000 nodes."""
    with input_folder(keep) as folder:
        what_ifs.outage(nodes or [1000, 5000], repeat, folder)


@app.command
def consolidate(
    *, nodes: Nodes = 5000, seconds: float = 60, only: Literal["karpenter", "planted"] | None = None
) -> None:
    """`consolidate` against the real Karpenter's results, and where the best packing is known."""
    with input_folder(None) as folder:
        if only != "planted":
            consolidating.against_karpenter(seconds / 2, folder)
        if only != "karpenter":
            consolidating.on_planted(nodes, seconds, folder)


@app.command
def release(
    *,
    nodes: Nodes = 5000,
    part: list[Part] | None = None,
    workload: Names = None,
    repeat: Repeat = 3,
    release: Release = LAST_RELEASE,
    keep: Keep = None,
) -> None:
    """This tree and a release in turn: the race's workloads offline and live, and `explain`."""
    parts = part or get_args(Part)
    with exported(release) as version, input_folder(keep) as folder:
        if "offline" in parts:
            releases.compare_offline(version, _chosen(workload, nodes), repeat)
        if "live" in parts:
            releases.compare_live(version, _chosen(workload, nodes), repeat)
        if "explain" in parts:
            releases.compare_explain(version, nodes, repeat, folder)


@app.command
def replay(
    *,
    jobs: Annotated[int, Parameter(validator=validators.Number(gte=50))] = 2000,
    most: Annotated[int, Parameter(validator=validators.Number(gte=1))] = 100_000,
    trace: list[replays.Trace] | None = None,
) -> None:
    """A replay under overload with some jobs and ten times as many, and with very many."""
    with input_folder(None) as folder:
        replays.report(jobs, most, trace or get_args(replays.Trace), folder)


@app.command
def growth(*, case: list[str] | None = None, keep: Keep = None) -> None:
    """Every command, and two inputs that invite quadratic work, at one size and ten times that."""
    if unknown := set(case or ()) - growing.CASES.keys():
        raise ValueError(f"no case {', '.join(unknown)}; there are {', '.join(growing.CASES)}")
    with input_folder(keep) as folder:
        growing.report(case or growing.CASES, folder)


@app.command
def startup(*, repeat: Repeat = 9) -> None:
    """The wall time of `bayplan --help` and of the demo."""
    heading("Start-up", "command", "wall s")
    row("`bayplan --help`", command_seconds(["--help"], 0, repeat))
    for command in ("simulate", "explain --simulate job/reindex"):
        seconds = command_seconds([*command.split(), "-f", DEMO], 1, repeat)
        row(f"`bayplan {command} -f examples/demo`", seconds)


@app.command
def write(workload: str, /, *, nodes: Nodes = 5000) -> None:
    """Print a workload as a v1 List, to profile `bayplan simulate -f` on."""
    for _, cluster in _chosen([workload], nodes):
        json.dump(cluster.as_list(), sys.stdout)


def _chosen(names: list[str] | None, nodes: int) -> Iterator[tuple[str, Workload]]:
    if unknown := set(names or ()) - WORKLOADS.keys():
        raise ValueError(f"no workload {', '.join(unknown)}; there are {', '.join(WORKLOADS)}")
    return ((name, WORKLOADS[name](nodes)) for name in names or WORKLOADS)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that servers are stopped
    sys.stdout.reconfigure(line_buffering=True)
    try:
        app(result_action="return_value")
    except (ApiError, OSError, RuntimeError, ValueError) as error:
        raise SystemExit(str(error)) from None
    if failed:
        raise SystemExit(f"failed: {', '.join(failed)}")
