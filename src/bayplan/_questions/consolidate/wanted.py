"""The pods that `--for` names, and the racks or other domains in which they may be together."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from bayplan._cluster import Nodes
from bayplan._controllers.workloads import WorkloadManager
from bayplan._errors import InputError
from bayplan._objects import Pod
from bayplan._objects.pod_facts import POD_GROUP_LABEL
from bayplan._objects.quantity import spelt
from bayplan._world.world import World

from ..lookup import subjects_named
from .search import NOWHERE, Layout, Problem

_GANG_KINDS = ("podgroup", "podgroups", "pg")


def pods_named(world: World, name: str) -> list[Pod]:
    """The pods without a node of a workload, a PodGroup or a pod, and the rest of their gangs."""
    world.wait(world.catch_up())
    *scope, short = name.split("/")
    is_gang = bool(scope) and scope[-1].lower() in _GANG_KINDS
    namespace = ((scope[:-1] if is_gang else scope) or [world.namespace])[0]
    gang_of = {pod: _gang_name(world, pod) for pod in world.pending_pods()}
    pods = [pod for pod, gang in gang_of.items() if gang == f"PodGroup {namespace}/{short}"]
    if is_gang and not pods:
        raise InputError(f"no Pending pod is of the PodGroup {namespace}/{short}")
    if is_gang or (pods and len(scope) < 2):
        return pods
    found, manager = subjects_named(world, name), world.controller(WorkloadManager)
    pods = [found] if isinstance(found, Pod) else [p for w in found for p in manager.pods_of(w)]
    if not (gangs := {gang_of[pod] for pod in pods if pod in gang_of}):
        raise InputError(f"{name} has no Pending pod to make room for: bayplan explain says more")
    return [pod for pod, gang in gang_of.items() if gang in gangs]


def _gang_name(world: World, pod: Pod) -> str:
    """The label counts even if no plugin reads it. A pod that is of no gang stands alone."""
    if gang := world.scheduler.gangs.members.gang_of(pod):
        return gang.name
    label = pod.labels.get(POD_GROUP_LABEL)
    return f"PodGroup {pod.namespace}/{label}" if label else pod.uid


def lacking(world: World, pods: Sequence[Pod]) -> str:
    """Says so if too little of a resource is free on all the nodes together."""
    nodes = Nodes(world.scheduler.cluster)
    for name in sorted({name for pod in pods for name in pod.requests}):
        asked = sum(pod.request(name) for pod in pods)
        free = sum(nodes.free(name).clip(0).tolist())
        if asked > free and nodes.allocatable(name).any():
            amounts = spelt(name, asked), name, spelt(name, free)
            return "{} {} is asked for, and all nodes together have {} free".format(*amounts)
    return ""


def in_each_domain(world: World, problem: Problem, wanted: Sequence[Pod]) -> Iterator[Problem]:
    """Pods that must keep together are tried in one domain after another, the emptiest first."""
    members, cluster = world.scheduler.gangs.members, world.scheduler.cluster

    def keys_of(pod: Pod) -> set[str]:
        terms = (t for t in pod.rules.terms if t.required and t.attracts)
        keys = {t.topology_key for t in terms if t.selects(pod.labels, pod.namespace, {})}
        return keys.union(gang.required_topology if (gang := members.gang_of(pod)) else ())

    if (first := next(filter(keys_of, wanted), None)) is None:
        yield problem
        return
    keys, gang = keys_of(first), members.gang_of(first)
    pods = (problem.home == NOWHERE).nonzero()[0][[keys_of(pod) == keys for pod in wanted]]
    values = np.array([[node.labels.get(key, "") for key in keys] for node in cluster.nodes])
    running = [p for p in members.running(gang) if keys_of(p) == keys] if gang else []
    possible = values[[cluster.row_of[pod.node_name] for pod in running[:1]] or slice(None)]
    domains = [(values == each).all(1) for each in np.unique(possible, axis=0) if all(each)]
    need = problem.size[pods].sum(0, dtype=float)
    free = Layout(problem, problem.home, problem.may_go).free.T.clip(0)
    rows, own_rows = np.unique(problem.mask_of[pods], return_inverse=True)
    mask_of = problem.mask_of.copy()
    mask_of[pods] = len(problem.masks) + own_rows
    for domain in sorted(
        domains, key=lambda d: -(free[d].sum(0, float) / need.clip(1))[need > 0].min()
    ):
        if (problem.room[domain].sum(0, dtype=float) >= need).all():
            masks = np.vstack((problem.masks, problem.masks[rows] & domain))
            yield replace(problem, masks=masks, mask_of=mask_of)
