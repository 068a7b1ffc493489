"""Every blocker on every node. A cycle stops at each node's first; here all filters see all."""

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterator
from contextlib import suppress
from functools import cache, cached_property
from itertools import islice
from typing import Any, NamedTuple, TypeVar

import numpy as np
from msgspec.structs import replace

from bayplan._cluster import Mask, Node, Nodes
from bayplan._framework import Cycle, Diagnosis, Only, Plugin, PluginError, Suggestion
from bayplan._framework.answer_checks import wrong_answer
from bayplan._framework.class_checks import is_hook
from bayplan._framework.profile import Narrowing, Profile
from bayplan._objects import Pod
from bayplan._objects.node import pool_of, zone_of
from bayplan._scheduler import Scheduler, ScheduleResult

from .records import (
    ANTI_AFFINITY_CODES,
    LACK_OF_ROOM_CODES,
    NODE_AFFINITY_CODES,
    OTHER_SCHEDULER,
    Blocker,
    GroupBlocker,
    NodeGroup,
)

T = TypeVar("T")

_FEW_DETAILS = 3
_MOST_SUGGESTIONS = 100
_CLAIM_FAULT_CODES = ("VolumeClaimUnusable", "VolumeClaimUnbound")


class _Group(NamedTuple):
    causes: tuple[Blocker, ...]
    indexes: list[int]
    """Of nodes, those with the most room first."""


class Blockers:
    """All that is in one pod's way. It is valid until the cluster changes.

    A cause is a `Blocker` without its detail, which differs from node to node.
    """

    def __init__(self, scheduler: Scheduler, pod: Pod, found: ScheduleResult | str) -> None:
        self.scheduler, self.pod, self.cycle = scheduler, pod, Cycle(pod, dry_run=True)
        self.nodes = Nodes(scheduler.cluster)
        self.profile = scheduler.profiles.get(pod.spec.scheduler_name)
        self._is_hook: Callable[..., bool] = cache(is_hook)  # It is asked for each node.
        self.refusals: list[Blocker] = []
        """What rejects the pod as a whole, before any node is looked at."""
        self.blocked: dict[Blocker, Mask] = {}
        self.unresolvable = np.zeros(len(self.nodes), np.bool_)
        """The nodes with a blocker that no eviction would lift."""
        self.notes: list[str] = []
        self._narrowing: set[str] = set()
        """The plugins whose `pre_filter` named the only nodes that the pod may have."""
        answered = self._run_filters(self.profile) if self.profile and len(self.nodes) else set()
        if isinstance(found, ScheduleResult):
            # The real cycle adds what extenders said, and plugins that raised when asked about all.
            self._record(found.diagnosis, skip=answered)
        if isinstance(found, str) and all(found != each.reason for each in self.refusals):
            self.refusals.insert(
                0, Blocker("", found, code="" if self.profile else OTHER_SCHEDULER)
            )
        if (reason := scheduler.unsupported(pod)) and reason != found:
            self.refusals.append(Blocker("", reason))

    @cached_property
    def groups(self) -> list[_Group]:
        causes = list(self.blocked)
        if not causes:
            return []
        columns, order = list(self.blocked.values()), self.roomiest_first
        for resource, size in self.pod.requests.items():
            # To have none of a resource, to be too small and to be busy call for different fixes.
            allocatable = self.nodes.allocatable(resource)
            columns += (self.short_of_room & (allocatable < least) for least in (1, size))
        signatures = np.stack(columns, axis=1)[order]
        members: dict[bytes, list[int]] = {}
        for index, signature in zip(order, map(bytes, signatures), strict=True):
            members.setdefault(signature, []).append(index)
        groups = [
            _Group(tuple(c for c, holds in zip(causes, key, strict=False) if holds), indexes)
            for key, indexes in members.items()
            if any(key)
        ]
        sizes = Counter[Hashable]()
        for group in groups:
            sizes[group.causes] += len(group.indexes)
        return sorted(groups, key=lambda group: (*self._distance(group), -sizes[group.causes]))

    @cached_property
    def roomiest_first(self) -> list[int]:
        """The nodes, by the share of the pod that would fit, going by its scarcest resource."""
        shares = [self.nodes.free(name) / size for name, size in self.pod.requests.items()]
        room = np.min(shares, axis=0) if shares else np.zeros(len(self.nodes))
        return list(np.argsort(-room, kind="stable").tolist())

    @cached_property
    def short_of_room(self) -> Mask:
        short = np.zeros(len(self.nodes), np.bool_)
        for cause, where in self.blocked.items():
            short |= where & (cause.code in LACK_OF_ROOM_CODES)
        return short

    def is_pods_choice(self, cause: Blocker) -> bool:
        """Whether the pod's own selector, or its profile's, rules the nodes out."""
        return cause.code in NODE_AFFINITY_CODES or cause.plugin in self._narrowing

    def describe(self, cause: Blocker, node: Node) -> str:
        """Says so if pods that are only nominated for the node are what makes the difference."""
        plain = self._describe(cause, node)
        pod, nominated = self.pod, self.scheduler.nominations.on(node.name)
        if ahead := [p for p in nominated if p.priority >= pod.priority and p.uid != pod.uid]:
            crowded = self._describe(cause, Node(node.object, (*node.pods, *ahead)))
            if crowded != plain or not crowded:
                names = ", ".join(other.key for other in ahead)
                return f"{crowded or cause.reason}, counting the room held for {names}"
        return plain

    def describe_score(self, plugin: str, node: Node) -> str:
        return self._ask(plugin, "describe_score", _as_text, node) or ""

    def suggestions(self, cause: Blocker, node: Node) -> dict[str, list[Suggestion]]:
        """By topic, the ways in which the plugin thinks that the blocker might be lifted."""
        return self._ask(cause.plugin, "suggest_fixes", _by_topic, node, cause.reason) or {}

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def on_node(self, index: int) -> tuple[Blocker, ...]:
        node = self.nodes[index]
        causes = (cause for cause, where in self.blocked.items() if where[index])
        return tuple(replace(cause, detail=self.describe(cause, node)) for cause in causes)

    def pod_blockers(self) -> tuple[Blocker, ...]:
        if self.profile is None:
            name = self.pod.spec.scheduler_name
            detail = f"it is another scheduler's pod, and waits for {name}"
            return (replace(self.refusals[0], detail=detail),)
        if not len(self.nodes):
            return tuple(self.refusals)
        return tuple(replace(c, detail=self._describe(c, self.nodes[0])) for c in self.refusals)

    def node_groups(self) -> Iterator[NodeGroup]:
        every = list(self.nodes)
        for causes, indexes in self.groups:
            nodes = [every[index] for index in indexes]
            pools, zones = ({of(node.labels) for node in nodes} for of in (pool_of, zone_of))
            yield NodeGroup(
                tuple(node.name for node in nodes),
                (len(pools) == 1 and pools.pop()) or None,
                (len(zones) == 1 and zones.pop()) or None,
                tuple(self._group_blocker(cause, nodes) for cause in causes),
            )

    def _distance(self, group: _Group) -> tuple[int, ...]:
        """Nodes that the pod does not select, or that lack a resource, come last."""
        causes, node = group.causes, self.nodes[group.indexes[0]]
        lacks = not all(map(node.allocatable, self.pod.requests))
        return any(map(self.is_pods_choice, causes)), lacks, len(causes)

    def _group_blocker(self, cause: Blocker, nodes: list[Node]) -> GroupBlocker:
        details = Counter[str]()
        for node in nodes:
            details[self.describe(cause, node)] += 1
            if len(details) > _FEW_DETAILS:
                break
        counts = dict(details) if len(details) <= _FEW_DETAILS else {}
        return GroupBlocker(cause.plugin, cause.reason, next(iter(details)), counts, cause.code)

    def _run_filters(self, profile: Profile) -> set[str]:
        """Returns the plugins that answered."""
        with suppress(PluginError):  # The real cycle reports it.
            if gate := profile.pre_enqueue(self.pod):
                self.refusals.append(Blocker(gate.plugin, gate.reason, code=gate.code))
        narrowed: dict[str, Mask] = {}
        for plugin, answer in profile.objections(self.cycle, self.nodes):
            if isinstance(answer, Only):
                narrowed[plugin] = ~self.nodes.named(answer.names)
            elif isinstance(answer, PluginError):
                self.refusals.append(Blocker("", str(answer)))
            elif not self._repeats_refusal(own := Blocker(plugin, answer.reason, code=answer.code)):
                self.refusals.append(own)
        answered = set(profile.plugins)
        while True:
            try:
                self._record(profile.filter(self.cycle, self.nodes, thorough=True))
                break
            except PluginError as error:
                # The plugin may rely on earlier filters to keep some nodes from it.
                self.notes.append(f"{error.plugin} may block more nodes than are shown: {error}")
                answered.discard(error.plugin)
                self.cycle._skipped.add(error.plugin)
        for plugin, outside in narrowed.items():
            self.unresolvable |= outside
            for blocked, where in self.blocked.items():
                if blocked.plugin == plugin:
                    outside &= ~where
            if outside.any():
                self._narrowing.add(plugin)
                reason = Narrowing(frozenset(), (plugin,)).reason
                self.blocked[Blocker(plugin, reason, code="ExcludedByPreFilter")] = outside
        return answered

    def _record(self, diagnosis: Diagnosis, skip: Collection[str] = ()) -> None:
        for each in diagnosis.rejections:
            cause = Blocker(each.plugin, each.reason, code=each.code)
            if not (each.plugin in skip or self._repeats_refusal(cause)):
                where = self._widened(diagnosis, each.where)
                self.blocked[cause] = where | self.blocked.get(cause, False)
                lasting = each.where & np.logical_not(each.resolvable)
                self.unresolvable |= self._widened(diagnosis, lasting)

    def _repeats_refusal(self, cause: Blocker) -> bool:
        """Several plugins look up the pod's claims, and each has its own words for a faulty one."""
        return any(
            cause.reason.endswith(refusal.reason)
            or (cause.code == "VolumeLookupFailed" and refusal.code in _CLAIM_FAULT_CODES)
            for refusal in self.refusals
        )

    def _widened(self, diagnosis: Diagnosis, where: Mask) -> Mask:
        if len(where) == len(self.nodes):
            return where
        return self.nodes.named(node.name for node in diagnosis.nodes.take(where))

    def _describe(self, cause: Blocker, node: Node) -> str:
        return self._ask(cause.plugin, "describe", _as_text, node, cause.reason) or ""

    def _ask(self, name: str, hook: str, read: Callable[[Any], T], *arguments: object) -> T | None:
        """None if the plugin lacks the hook, or if the hook breaks, which a note then says."""
        plugin = self.profile.plugins.get(name) if self.profile else None
        if plugin is None or not self._is_hook(type(plugin), Plugin, hook):
            return None
        try:
            return read(getattr(plugin, hook)(self.cycle, *arguments))
        except Exception as error:
            self.note(str(PluginError(name, hook, error)))
            return None


def _as_text(answer: object) -> str:
    return str(answer or "")


def _by_topic(suggestions: Any) -> dict[str, list[Suggestion]]:
    topics: dict[str, list[Suggestion]] = {}
    for each in islice(suggestions or (), _MOST_SUGGESTIONS):
        if not (isinstance(each, Suggestion) and each.target in ("pod", "node", "replicas")):
            raise wrong_answer(each, "Suggestions whose target is pod, node or replicas")
        topics.setdefault(each.topic or each.text, []).append(each)
    return topics


def distinct_blockers(group: NodeGroup) -> list[GroupBlocker]:
    """Replicas repel each other, and `a may not share a zone with b` needs no `b ... with a`."""
    distinct: dict[Hashable, GroupBlocker] = {}
    for each in group.blockers:
        is_mutual = each.code in ANTI_AFFINITY_CODES and each.detail
        key = frozenset(each.detail.split()) if is_mutual else (each.plugin, each.reason)
        distinct.setdefault(key, each)
    return list(distinct.values())
