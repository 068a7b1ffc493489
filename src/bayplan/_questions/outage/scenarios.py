"""Loses each node or group of nodes in turn, counts the replicas, and ranks the outcomes."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from bayplan._controllers.node_lifecycle import toleration_seconds
from bayplan._controllers.workloads import WorkloadManager
from bayplan._errors import InputError
from bayplan._objects import NODE, POD, ZONE
from bayplan._objects.pod_facts import is_ready, stays_with_node
from bayplan._wording import counted, did_you_mean, some
from bayplan._world.world import World

from .failure import NodeFailure, failures
from .records import Cause, Outage, Scenario, Survival
from .rescheduling import Outcome, Rescheduling


def lose_each(world: World, each: str) -> Outage:
    """`each` is `node`, `zone` or a label's key."""
    world.settle("Placing pending pods")
    nodes = world.api.objects[NODE].values()
    losses = failures(world, each)
    unlabelled, label = losses.pop(None, None), ZONE if each == "zone" else each
    if not losses:
        hint = did_you_mean(each, {"node", "zone", *(key for n in nodes for key in n.labels)})
        raise InputError(
            f"no node has the label {label!r}{hint}" if nodes else "the input has no nodes to lose"
        )
    ready, short = _ready_replicas(world), tuple(_short_of_replicas(world))
    warnings = list(world.all_warnings())
    if unlabelled:
        names = some(list(unlabelled.nodes))
        warnings.append(f"nodes without the label {label} are never lost: {names}")
    if pending := [pod.key for pod in world.pending_pods()]:
        count = counted(len(pending), "pod")
        warnings.append(f"{count} Pending before any outage, and not counted: {some(pending)}")
    rescheduling, scenarios = Rescheduling(world), list[Scenario]()
    with world.progress(f"Losing each {each}", len(losses)) as advance:
        for name, failure in losses.items():
            outcome = rescheduling.after(failure)
            scenarios.append(_scenario(name or "", failure, outcome, ready, may_be_ok=not short))
            advance(len(scenarios))
    scenarios.sort(key=lambda s: (not s.missing, -s.down, -s.interrupted, -s.missing, s.name))
    return Outage(all(s.ok for s in scenarios), each, tuple(scenarios), short, tuple(warnings))


def _ready_replicas(world: World) -> Counter[str]:
    manager = world.controller(WorkloadManager)
    return Counter(
        controller.name if (controller := manager.controller_of(pod)) else pod.key
        for pod in world.api.objects[POD].values()
        if is_ready(pod) and not (pod.terminating or stays_with_node(pod))
    )


def _short_of_replicas(world: World) -> Iterator[str]:
    manager = world.controller(WorkloadManager)
    for name in manager.scaled:
        controller = manager.controller_for(world.workloads.by_name[name])
        if sum(bool(pod.node_name) for pod in controller.pods.values()) < controller.replicas:
            yield name


def _scenario(
    name: str, failure: NodeFailure, outcome: Outcome, ready: Counter[str], *, may_be_ok: bool
) -> Scenario:
    lost, causes = Counter[str](), defaultdict[str, list[Cause]](list)
    for each in failure.lost:
        if is_ready(each.pod):
            lost[each.workload] += 1
            if each.not_replaced:
                causes[each.workload].append(each.not_replaced)
    for workload, cause in outcome.missing:
        causes[workload].append(cause)
    workloads = []
    for workload in lost.keys() | causes.keys():
        if replicas := ready[workload]:
            why = causes.get(workload, ())
            counts = replicas, replicas - lost[workload], max(replicas - len(why), 0)
            workloads.append(Survival(workload, *counts, tuple(dict.fromkeys(why))))
    workloads.sort(
        key=lambda w: (w.after_rescheduling / w.replicas, w.at_once / w.replicas, w.name)
    )
    missing = sum(each.missing for each in workloads)
    waits = (toleration_seconds(each.pod) for each in failure.lost if not each.not_replaced)
    return Scenario(
        name,
        tuple(failure.nodes),
        ok=may_be_ok and not missing,
        workloads=tuple(workloads),
        down=sum(not each.after_rescheduling for each in workloads),
        interrupted=sum(not each.at_once and each.after_rescheduling > 0 for each in workloads),
        missing=missing,
        wait_seconds=int(max(waits, default=0)),
        launched_nodes=outcome.launched_nodes,
    )
