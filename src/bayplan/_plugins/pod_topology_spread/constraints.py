"""Which constraints hold for a pod: its own, or else the profile's, applied to its siblings."""

from collections.abc import Hashable
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import numpy as np
from msgspec.structs import force_setattr, replace

from bayplan._cluster import Mask, Nodes, SelectorIndex
from bayplan._framework import Event, Handle
from bayplan._objects import (
    HOSTNAME,
    REPLICA_SET,
    REPLICATION_CONTROLLER,
    SERVICE,
    STATEFUL_SET,
    ZONE,
    Fields,
    Kind,
    NodeSelector,
    Pod,
    PodSelector,
    Selector,
    Spread,
    Toleration,
)
from bayplan._objects.groups import LabelGroup
from bayplan._objects.podspec import TopologySpreadConstraint
from bayplan._objects.selectors import NOTHING, compile_selector

from ..helpers.validation import check_qualified_name, check_range
from ..taint_toleration import barred

GROUPS: tuple[Kind[Any], ...] = (SERVICE, REPLICATION_CONTROLLER, REPLICA_SET, STATEFUL_SET)
_SYSTEM = (
    TopologySpreadConstraint(3, HOSTNAME, "ScheduleAnyway"),
    TopologySpreadConstraint(5, ZONE, "ScheduleAnyway"),
)


class SpreadArgs(Fields, frozen=True):
    default_constraints: tuple[TopologySpreadConstraint, ...] = ()
    defaulting_type: Literal["", "System", "List"] = "System"

    def __post_init__(self) -> None:
        force_setattr(self, "defaulting_type", self.defaulting_type or "System")
        if self.default_constraints and self.defaulting_type == "System":
            raise ValueError("defaultingType: must be List when defaultConstraints are given")
        seen = set()
        for index, each in enumerate(self.default_constraints):
            field = f"defaultConstraints[{index}]"
            check_range(f"{field}.maxSkew", each.max_skew, 1, 2**31 - 1)
            check_qualified_name(f"{field}.topologyKey", each.topology_key)
            if each.label_selector is not None:
                raise ValueError(f"{field}.labelSelector: must be absent; each pod's is deduced")
            if (pair := (each.topology_key, each.when_unsatisfiable)) in seen:
                raise ValueError(f"{field}: repeats a topologyKey and whenUnsatisfiable")
            seen.add(pair)


class Constraint(NamedTuple):
    rule: Spread
    group: PodSelector
    """The pods that count. An empty selector counts none."""
    keys: tuple[str, ...]
    """The labels that a node needs in order to count."""

    def counted_nodes(self, pod: Pod, nodes: Nodes) -> Mask | None:
        """None if all of them count."""
        selector = pod.rules.required_nodes if self.rule.honors_affinity else None
        tolerations = pod.spec.tolerations if self.rule.honors_taints else None
        counted = nodes.remember(eligible, self.keys, selector, tolerations)
        return None if np.count_nonzero(counted) == len(counted) else counted


def eligible(
    nodes: Nodes,
    keys: tuple[str, ...],
    selector: NodeSelector | None = None,
    tolerations: tuple[Toleration, ...] | None = None,
) -> Mask:
    counted = np.ones(len(nodes), np.bool_)
    for key in keys:
        counted &= nodes.has_label(key)
    if selector is not None:
        counted &= nodes.matches(selector)
    if tolerations is not None:
        counted &= ~nodes.remember(barred, tolerations)
    return counted


class Constraints:
    def __init__(self, args: SpreadArgs, handle: Handle) -> None:
        self._system = args.defaulting_type == "System"
        defaults = [Spread.of(c) for c in (_SYSTEM if self._system else args.default_constraints)]
        self._defaults = {
            required: tuple(rule for rule in defaults if rule.required == required)
            for required in (True, False)
        }
        self.required_by_default = bool(self._defaults[True])
        self._by_default = lru_cache(4096)(self._deduce)
        if defaults:
            self._selecting = SelectorIndex[tuple[str, str]]()
            self._services = handle.watch(SERVICE, self._index)
            self._owners: dict[Hashable, Any] = {
                (kind.api_version, kind.kind): handle.watch(kind, self._forget)
                for kind in GROUPS
                if kind is not SERVICE
            }

    def of(self, pod: Pod, required: bool) -> tuple[Constraint, ...]:
        if rules := pod.rules.spread:
            keyed = [(k, pod.labels.get(k)) for rule in rules for k in rule.match_label_keys]
            return _own(rules, required, pod.namespace, tuple(keyed))
        if not self._defaults[required]:
            return ()
        services = self._selecting.matching(pod.namespace, pod.labels)
        owner = pod.metadata.controller
        if not (services or owner):
            return ()
        by = owner and (owner.api_version, owner.kind, owner.name)
        return self._by_default(required, pod.namespace, tuple(services), by)

    def _deduce(
        self,
        required: bool,
        namespace: str,
        services: tuple[tuple[str, str], ...],
        owner: tuple[str, str, str] | None,
    ) -> tuple[Constraint, ...]:
        """A pod's siblings match all its Services and its controller."""
        labels: dict[str, str] = {}
        for _, name in services:
            if service := self._services.get(name, namespace):
                labels |= service.spec.selector or {}
        siblings = Selector()
        if owner and (store := self._owners.get(owner[:2])) is not None:
            group = store.get(owner[2], namespace)
            if isinstance(group, LabelGroup):
                labels |= group.spec.selector or {}
            elif group is not None and group.spec.selector is not None:
                siblings = compile_selector(group.spec.selector)
        siblings &= Selector.of(labels)
        if not siblings.requirements:
            return ()
        rules = [replace(rule, labels=siblings) for rule in self._defaults[required]]
        return _constraints(rules, namespace, needs_keys=not self._system)

    def _index(self, event: Event[LabelGroup]) -> None:
        meta = event.object.metadata
        self._selecting.discard(key := (meta.namespace, meta.name))
        if event.new is not None and event.new.spec.selector:
            self._selecting.add(key, Selector.of(event.new.spec.selector), [meta.namespace])
        self._forget(event)

    def _forget(self, event: Event[Any]) -> None:
        if event.old is None or event.new is None or event.old.spec != event.new.spec:
            self._by_default.cache_clear()


@lru_cache(4096)
def _own(
    rules: tuple[Spread, ...],
    required: bool,
    namespace: str,
    keyed: tuple[tuple[str, str | None], ...],
) -> tuple[Constraint, ...]:
    chosen = []
    for rule in rules:
        if rule.required == required:
            same = {k: v for k, v in keyed if v is not None and k in rule.match_label_keys}
            chosen.append(replace(rule, labels=rule.labels & Selector.of(same)))
    return _constraints(chosen, namespace, needs_keys=True)


def _constraints(rules: list[Spread], namespace: str, needs_keys: bool) -> tuple[Constraint, ...]:
    keys = tuple(rule.topology_key for rule in rules) if needs_keys else ()
    home = frozenset([namespace])
    return tuple(
        Constraint(
            rule,
            PodSelector(rule.labels if rule.labels.requirements else NOTHING, home, False),
            keys,
        )
        for rule in rules
    )
