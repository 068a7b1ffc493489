"""A pod fits where its requests are free, and nodes are scored by how full they would be."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

import bayplan as bp
from bayplan.objects import DEVICE_CLASS, Demand, Fields, is_extended, nanos, rounded, spelt

from ..dynamic_resources.extended import extended_resources
from ..helpers import Cache, Doc, Ints, check_qualified_name, on_all_if_most, spec_alone
from .scoring import ResourceAllocationScorer, ScoredRequests, ScoringStrategy, scored_requests

TOO_MANY_PODS = "Too many pods"


class NodeResourcesFitArgs(Fields, frozen=True):
    ignored_resources: tuple[str, ...] = ()
    ignored_resource_groups: tuple[str, ...] = ()
    scoring_strategy: ScoringStrategy = ScoringStrategy("LeastAllocated")

    def __post_init__(self) -> None:
        for name in self.ignored_resources:
            check_qualified_name("ignoredResources", name)
        for group in self.ignored_resource_groups:
            if "/" in group:
                raise ValueError(f"ignoredResourceGroups: {group!r} must not contain a slash")
            check_qualified_name("ignoredResourceGroups", group)


class NodeResourcesFit(bp.Plugin):
    Args = NodeResourcesFitArgs
    wakes_on = {
        bp.POD: bp.Change.DELETED | bp.Change.RESOURCES,
        bp.NODE: bp.Change.ADDED | bp.Change.RESOURCES,
    }
    cheap_filter = True
    shape_key = spec_alone

    def __init__(self) -> None:
        self._scorer = ResourceAllocationScorer(self.args.scoring_strategy)
        self._always_resolvable = not self.handle.release.has("TooSmallIsUnresolvable")
        self._requests = Cache(self._list_requests)
        self._scored_requests = Cache(self._list_scored_requests)
        self._extended = extended_resources(self.handle)
        if self._extended:
            self.wakes_on = self.wakes_on | {DEVICE_CLASS: bp.Change.ANY}

    def could_help(self, pod: bp.Pod, event: bp.Event[Any]) -> bool:
        """Whether the node had no room and now has, counting what the pod could preempt."""
        if event.kind is DEVICE_CLASS:
            return any("/" in resource for resource in pod.requests)
        if self._met_by_classes(pod):
            return True
        if (node := self._node_of(event)) is None:
            return False
        requests = self._requests[pod.demand]
        for name, amount, _ in requests:
            if amount > _free_after_preemption(node, name, pod.priority):
                return False
        return any(amount > self._free_before(event, node, name) for name, amount, _ in requests)

    def wake_key(self, pod: bp.Pod) -> Hashable:
        """A pod whose room depends on devices lists no requests, and is always asked."""
        return () if self._met_by_classes(pod) else self._requests[pod.demand], pod.priority

    def wake_index(self, keys: Sequence[Any]) -> Callable[[bp.Event[Any]], Iterable[Any]]:
        """`could_help` for all waiting pods at once, with a column of requests for each resource.
        It takes every pod to have the highest priority among them, so it may name too many."""
        if always := [key for key in keys if not key[0]]:
            others = [key for key in keys if key[0]]
            return partial(_with_keys, always, others and self.wake_index(others))
        wanted: dict[str, Ints] = defaultdict(lambda: np.zeros(len(keys), np.int64))
        for index, (requests, _) in enumerate(keys):
            for resource, amount, _ in requests:
                wanted[resource][index] = amount
        spans = [(name, each, int(each.min()), int(each.max())) for name, each in wanted.items()]
        highest = max(priority for _, priority in keys)
        return partial(self._could_help_each, keys, spans, highest)

    def _could_help_each(
        self, keys: Sequence[Any], spans: list[Any], highest: int, event: bp.Event[Any]
    ) -> Iterable[Any]:
        if event.kind is DEVICE_CLASS:
            return keys
        if (node := self._node_of(event)) is None:
            return ()
        fit: Any = True
        were_short: Any = False
        for resource, amounts, least, most in spans:
            available = max(_free_after_preemption(node, resource, highest), 0)
            if available < least:
                return ()
            if available < most:
                fit = fit & (amounts <= available)
            if (before := max(self._free_before(event, node, resource), 0)) < most:
                were_short = were_short | (amounts > before)
        if were_short is False:
            return ()
        return map(keys.__getitem__, (fit & were_short).nonzero()[0].tolist())

    def filter(self, cycle: bp.Cycle, nodes: bp.Nodes) -> list[bp.Reject]:
        rejects = []
        for resource, amount, reason in self._requests[cycle.pod.demand]:
            if (short := nodes.insufficient(resource, amount)) is not None:
                if self._extended and resource in self._extended.classes:
                    # Where the node has none, DynamicResources looks for devices instead.
                    short = short & (nodes.allocatable(resource) > 0)
                # No eviction helps on a node that is too small for the pod even when empty.
                large_enough = (
                    self._always_resolvable
                    or resource == "pods"
                    or nodes.allocatable(resource) >= amount
                )
                code = "TooManyPods" if resource == "pods" else "InsufficientResource"
                rejects.append(bp.Reject(reason, where=short, resolvable=large_enough, code=code))
        return rejects

    def count_room(self, cycle: bp.Cycle, nodes: bp.Nodes) -> Ints:
        room = nodes.free("pods")
        for resource, amount, _ in self._requests[cycle.pod.demand]:
            if amount and not (self._extended and resource in self._extended.classes):
                room = np.minimum(room, nodes.free(resource) // amount)
        return room

    def describe(self, cycle: bp.Cycle, node: bp.Node, reason: str) -> str:
        if reason == TOO_MANY_PODS:
            return f"already runs {node.requested('pods')} of {node.allocatable('pods')} pods"
        resource = reason.removeprefix("Insufficient ")
        needs = f"needs {spelt(resource, cycle.pod.request(resource))} {resource}"
        if not (allocatable := node.allocatable(resource)):
            return f"{needs}, and the node has none"
        if allocatable < cycle.pod.request(resource):
            return f"{needs}, and the whole node has {spelt(resource, allocatable)}"
        free = max(node.free(resource), 0)
        return f"{needs}, {spelt(resource, free)} free of {spelt(resource, allocatable)}"

    def suggest_fixes(self, cycle: bp.Cycle, node: bp.Node, reason: str) -> Iterator[bp.Suggestion]:
        pod, resource = cycle.pod, reason.removeprefix("Insufficient ")
        asked, overhead = pod.request(resource), nanos(pod.spec.overhead.get(resource, 0))
        size, quantity = rounded(resource, max(node.free(resource), 0))
        if not (size < asked and nanos(quantity) > overhead):
            return
        before = asked * nanos("1m" if resource == "cpu" else 1) - overhead

        def shrink(manifest: Doc) -> None:
            spec = manifest["spec"]
            for part in (spec, *spec.get("containers", ()), *spec.get("initContainers", ())):
                if resource in (requests := (part.get("resources") or {}).get("requests") or {}):
                    share = nanos(requests[resource]) * (nanos(quantity) - overhead) // before
                    requests[resource] = f"{share}n"

        text = f"lower the pod's {resource} request from {spelt(resource, asked)} to {quantity}"
        yield bp.Suggestion(text, shrink, topic=resource, cost=0.5 + 3 * (1 - size / asked))

    def score(self, cycle: bp.Cycle, nodes: bp.Nodes) -> bp.Scores:
        requests = self._scored_requests[cycle.pod.demand]
        if self._extended:
            nodes = self._extended.with_devices(nodes, cycle.pod.demand, requests)
        return on_all_if_most(self._scorer.score, nodes, requests)

    def describe_score(self, cycle: bp.Cycle, node: bp.Node) -> str:
        used = {r: node.requested(r) + cycle.pod.request(r) for r in ("cpu", "memory")}
        shares = (f"{100 * size // max(node.allocatable(r), 1)}% {r}" for r, size in used.items())
        return f"would be at {', '.join(shares)}"

    def _is_node_local(self, cycle: bp.Cycle, nodes: bp.Nodes) -> bool:
        return not (self._extended and self._extended.classes)

    def _met_by_classes(self, pod: bp.Pod) -> tuple[str, ...]:
        return self._extended.met_by_classes[pod.demand] if self._extended else ()

    def _node_of(self, event: bp.Event[Any]) -> bp.Node | None:
        return self.handle.node(
            event.object.name if event.kind is bp.NODE else event.object.node_name
        )

    def _free_before(self, event: bp.Event[Any], node: bp.Node, resource: str) -> int:
        """A lower bound on what a waiting pod found free before the event."""
        if event.kind is bp.NODE:
            return 0
        others = [event.old, *self.handle.nominated(node.name)]
        return node.free(resource) - sum(p.demand.held.get(resource, 0) for p in others if p)

    def _list_requests(self, demand: Demand) -> tuple[tuple[str, int, str], ...]:
        """Each resource that must be free, how much of it, and the reason if it is not."""
        return (
            ("pods", 1, TOO_MANY_PODS),
            *(
                (resource, amount, f"Insufficient {resource}")
                for resource, amount in demand.asked.items()
                if not self._ignores(resource)
            ),
        )

    def _list_scored_requests(self, demand: Demand) -> ScoredRequests:
        return scored_requests(demand.scored, self.args.scoring_strategy.resources)

    def _ignores(self, resource: str) -> bool:
        return is_extended(resource) and (
            resource in self.args.ignored_resources
            or resource.partition("/")[0] in self.args.ignored_resource_groups
        )


def _with_keys(keys: list[Any], index: Any, event: bp.Event[Any]) -> list[Any]:
    return [*keys, *index(event)] if index else keys


def _free_after_preemption(node: bp.Node, resource: str, priority: int) -> int:
    preemptible = [p.demand.held.get(resource, 0) for p in node.pods if p.priority < priority]
    return node.free(resource) + sum(preemptible)
