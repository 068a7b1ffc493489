"""Which constraints hold for a pod: its own, or else the profile's default constraints."""

from collections.abc import Hashable
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import numpy as np
from msgspec.structs import force_setattr, replace

import bayplan.objects as k8s
from bayplan import Event, Handle, Kind, Nodes, Pod, PodSelector

from ..helpers import Cache, Mask, check_qualified_name, check_range
from ..taint_toleration import has_untolerated_taint

SELECTOR_KINDS: tuple[Kind[Any], ...] = (
    k8s.SERVICE,
    k8s.REPLICATION_CONTROLLER,
    k8s.REPLICA_SET,
    k8s.STATEFUL_SET,
)
_SYSTEM_DEFAULTS = (
    k8s.TopologySpreadConstraint(3, k8s.HOSTNAME, "ScheduleAnyway"),
    k8s.TopologySpreadConstraint(5, k8s.ZONE, "ScheduleAnyway"),
)


class PodTopologySpreadArgs(k8s.Fields, frozen=True):
    default_constraints: tuple[k8s.TopologySpreadConstraint, ...] = ()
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


class GroupConstraint(NamedTuple):
    """A topology spread constraint, with the group of pods that it spreads."""

    rule: k8s.Spread
    group: PodSelector
    """The pods that count. An empty selector counts none."""
    keys: tuple[str, ...]
    """The topology keys of all the pod's constraints. A node that lacks one does not count.
    Empty for the system defaults, which must work in a cluster without zones."""

    def counted_nodes(self, pod: Pod, nodes: Nodes) -> Mask | None:
        """The nodes that have the keys and pass both node policies. None if all nodes do."""
        selector = pod.rules.required_nodes if self.rule.honors_affinity else None
        tolerations = pod.spec.tolerations if self.rule.honors_taints else None
        if not (self.keys or selector or self.rule.honors_taints):
            return None
        counted = nodes.remember(_eligible_nodes, self.keys, selector, tolerations)
        return None if np.count_nonzero(counted) == len(counted) else counted


def labelled_nodes(nodes: Nodes, keys: tuple[str, ...]) -> Mask | None:
    """The nodes that have all these labels. None if every node of the cluster does."""
    if not keys:
        return None
    labelled = nodes.all.remember(_eligible_nodes, keys)
    return None if np.count_nonzero(labelled) == len(labelled) else nodes.pick(labelled)


def _eligible_nodes(
    nodes: Nodes,
    keys: tuple[str, ...],
    selector: k8s.NodeSelector | None = None,
    tolerations: tuple[k8s.Toleration, ...] | None = None,
) -> Mask:
    counted = np.ones(len(nodes), np.bool_)
    for key in keys:
        counted &= nodes.has_label(key)
    if selector is not None:
        counted &= nodes.matches(selector)
    if tolerations is not None:
        counted &= ~nodes.remember(has_untolerated_taint, tolerations)
    return counted


class Constraints:
    def __init__(self, args: PodTopologySpreadArgs, handle: Handle) -> None:
        self._system = args.defaulting_type == "System"
        defaults = [
            k8s.Spread.of(c)
            for c in (_SYSTEM_DEFAULTS if self._system else args.default_constraints)
        ]
        self._defaults = {
            required: tuple(rule for rule in defaults if rule.required == required)
            for required in (True, False)
        }
        self.required_by_default = bool(self._defaults[True])
        self._cached_defaults = Cache(self._default_constraints)
        if defaults:
            self._services_by_selector = k8s.SelectorIndex[tuple[str, str]]()
            self._services = handle.watch(k8s.SERVICE, self._index)
            self._owners: dict[Hashable, Any] = {
                (kind.api_version, kind.kind): handle.watch(kind, self._forget)
                for kind in SELECTOR_KINDS
                if kind is not k8s.SERVICE
            }

    def of(self, pod: Pod, required: bool) -> tuple[GroupConstraint, ...]:
        if rules := pod.rules.spread:
            keyed: tuple[tuple[str, str | None], ...] = ()
            for rule in rules:
                for key in rule.match_label_keys:
                    keyed += ((key, pod.labels.get(key)),)
            return _own_constraints(rules, required, pod.namespace, keyed)
        if not self._defaults[required]:
            return ()
        services = self._services_by_selector.matching(pod.namespace, pod.labels)
        owner = pod.metadata.controller
        if not (services or owner):
            return ()
        by = owner and (owner.api_version, owner.kind, owner.name)
        return self._cached_defaults[required, pod.namespace, tuple(services), by]

    def _default_constraints(self, key: tuple[bool, str, Any, Any]) -> tuple[GroupConstraint, ...]:
        """They count the pods that match all of the pod's Services and its controller."""
        required, namespace, services, owner = key
        labels: dict[str, str] = {}
        for _, name in services:
            if service := self._services.get(name, namespace):
                labels |= service.spec.selector or {}
        selector = k8s.Selector()
        if owner and (store := self._owners.get(owner[:2])) is not None:
            group = store.get(owner[2], namespace)
            if isinstance(group, k8s.LabelGroup):
                labels |= group.spec.selector or {}
            elif group is not None and group.spec.selector is not None:
                selector = k8s.compile_selector(group.spec.selector)
        selector &= k8s.Selector.of(labels)
        if not selector.requirements:
            return ()
        rules = [replace(rule, labels=selector) for rule in self._defaults[required]]
        return _constraints(rules, namespace, require_all_keys=not self._system)

    def _index(self, event: Event[k8s.LabelGroup]) -> None:
        meta = event.object.metadata
        self._services_by_selector.discard(key := (meta.namespace, meta.name))
        if event.new is not None and event.new.spec.selector:
            self._services_by_selector.add(
                key, k8s.Selector.of(event.new.spec.selector), [meta.namespace]
            )
        self._forget(event)

    def _forget(self, event: Event[Any]) -> None:
        if event.old is None or event.new is None or event.old.spec != event.new.spec:
            self._cached_defaults.clear()


@lru_cache(4096)
def _own_constraints(
    rules: tuple[k8s.Spread, ...],
    required: bool,
    namespace: str,
    keyed: tuple[tuple[str, str | None], ...],
) -> tuple[GroupConstraint, ...]:
    """`keyed` holds the pod's value for each of the rules' matchLabelKeys."""
    chosen = []
    for rule in rules:
        if rule.required == required:
            same = {k: v for k, v in keyed if v is not None and k in rule.match_label_keys}
            chosen.append(replace(rule, labels=rule.labels & k8s.Selector.of(same)))
    return _constraints(chosen, namespace, require_all_keys=True)


def _constraints(
    rules: list[k8s.Spread], namespace: str, require_all_keys: bool
) -> tuple[GroupConstraint, ...]:
    keys = tuple(rule.topology_key for rule in rules) if require_all_keys else ()
    home = frozenset([namespace])
    return tuple(
        GroupConstraint(
            rule,
            PodSelector(rule.labels if rule.labels.requirements else k8s.NOTHING, home, False),
            keys,
        )
        for rule in rules
    )
