"""Changes to the input that come before any question: other replica counts, more or fewer nodes."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from bayplan._errors import InputError
from bayplan._manifests import MAX_POOL_NODES, Input, Made, daemon_node
from bayplan._objects import HOSTNAME, NODE, POD, STATEFUL_SET, VOLUME_CLAIM, Kind, NodeObject, Pod
from bayplan._wording import counted, some

from .engine import Engine
from .layout import stays_with_node

Objects = dict[Kind[Any], list[Any]]


@dataclass(frozen=True, kw_only=True)
class WhatIf:
    scale: Mapping[str, int] = field(default_factory=dict)
    """Replicas by workload, as in `{"deploy/web": 50}`."""
    add_nodes: Mapping[str, int] = field(default_factory=dict)
    """How many more nodes each NodePool has."""
    remove_nodes: tuple[str, ...] = ()
    """Names or selectors. They pick among the added nodes too: a lost zone gets no new ones."""


class SpareNodes:
    """Nodes beyond each pool's count. Each is made once, so that all trials get the same ones."""

    def __init__(self, loaded: Input) -> None:
        self._input = loaded
        self._made: defaultdict[str, list[Made]] = defaultdict(list)

    def take(self, pool: str, count: int, skip: int = 0) -> Made:
        """With the pods of their DaemonSets, pending."""
        if pool not in self._input.pools:
            others = some(sorted(self._input.pools))
            advice = f"it has {others}" if others else "describe one in a file and add it with -f"
            raise InputError(f"the input has no NodePool named {pool!r}: {advice}")
        if not 0 <= count <= MAX_POOL_NODES - skip:
            raise InputError(f"a pool can be given between 0 and {MAX_POOL_NODES:,} more nodes")
        made = self._made[pool]
        while len(made) < skip + count:
            made.append(self._input.more_nodes(pool, 1))
        return [each for batch in made[skip : skip + count] for each in batch]


def with_added(objects: Objects, added: Made) -> Objects:
    """The input with added nodes. Their DaemonSets' pods go first in the queue, as they would."""
    new: defaultdict[Kind[Any], list[Any]] = defaultdict(list)
    for kind, each in added:
        new[kind].append(each)
    return objects | {
        kind: [*more, *objects[POD]] if kind is POD else [*objects.get(kind, ()), *more]
        for kind, more in new.items()
    }


def daemon_quota_warnings(engine: Engine, loaded: Input, added: Made) -> Iterator[str]:
    """Quotas were checked as the input was loaded, without the daemons of added nodes."""
    if not (daemons := {each.uid for kind, each in added if kind is POD}):
        return
    pods, claims = engine.api.objects[POD].values(), engine.api.objects[VOLUME_CLAIM].values()
    old = (pod for pod in pods if pod.uid not in daemons)
    new = (pod for pod in pods if pod.uid in daemons)
    for _, why in loaded.quota_overruns(old, new, claims):
        yield f"with the DaemonSets' pods of the added nodes, {why}"


def pods_of(engine: Engine, nodes: Collection[str]) -> list[Pod]:
    """Those that are on the nodes, and the daemons that wait for them."""
    return [
        pod
        for pod in engine.api.objects[POD].values()
        if (pod.node_name or (stays_with_node(pod) and daemon_node(pod))) in nodes
        and not pod.finished
    ]


def is_leaving(pod: Pod, loaded: Input) -> bool:
    """Whether a pod is on its way out, and its successor, if it is to have one, exists already."""
    owner = pod.metadata.controller
    if not pod.terminating or owner is None or owner.kind != STATEFUL_SET.kind:
        return pod.terminating
    workload, ordinal = loaded.workload_of(pod), pod.name.rpartition("-")[2]
    if workload is None or not ordinal.isdecimal():
        return False
    return int(ordinal) >= workload.spec.ordinals.start + workload.replicas


def remove_nodes(
    engine: Engine, loaded: Input, nodes: Collection[NodeObject]
) -> tuple[list[str], list[str]]:
    """Delete nodes and their pods, and make the successors. Returns lost pods, and warnings."""
    api, names = engine.api, {node.name for node in nodes}
    pods = pods_of(engine, names) if names else []
    for pod in pods:
        api.remove(POD, pod)
    for node in nodes:
        api.remove(NODE, node)
    displaced = [pod for pod in pods if not (stays_with_node(pod) or is_leaving(pod, loaded))]
    lost = []
    for pod in displaced:
        made = loaded.replacement(pod)
        if not made or made[-1][1].node_name in names:
            lost.append(pod.key)
        else:
            for kind, each in made:
                api.put(kind, each)
    warnings = list(_vanished_domains(displaced, nodes, api.objects[NODE].values()))
    if lost:
        warnings.append(
            f"nothing brings back {counted(len(lost), 'pod')} of the removed nodes, for want of a "
            f"controller that could put them elsewhere: {some(lost)}"
        )
    return lost, warnings


def _vanished_domains(
    pods: Iterable[Pod], removed: Collection[NodeObject], left: Collection[NodeObject]
) -> Iterator[str]:
    keys = {
        rule.topology_key
        for pod in pods
        for rule in pod.spec.topology_spread_constraints
        if rule.when_unsatisfiable == "DoNotSchedule"
    }
    for key in sorted(keys - {HOSTNAME}):
        before = {node.labels[key] for node in removed if key in node.labels}
        if gone := before - {node.labels.get(key) for node in left}:
            yield (
                f"with its nodes deleted, {key}={some(sorted(gone))} no longer counts for topology "
                "spread. In an outage the nodes stay and it still does, which can keep pods "
                "Pending: `bayplan drain` shows that case"
            )
