"""A cluster as a `Problem`. Requests and the rules that keep pods off one node become numbers, and
all other rules a mask of nodes for each pod, which the real filters give."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from itertools import count

import numpy as np

from bayplan._cluster import Ints, Mask, Nodes, SelectorIndex
from bayplan._framework import Cycle, Only, PluginError
from bayplan._objects import HOSTNAME, NAMESPACE, AffinityTerm, Pod

from ..explain.records import ANTI_AFFINITY_CODES, LACK_OF_ROOM_CODES, NODE_AFFINITY_CODES
from .rehearsal import equivalence_key
from .scope import PlanScope
from .search import NOWHERE, Needs, Problem

_LASTING_CODES = (
    *NODE_AFFINITY_CODES,
    *("Cordoned", "UntoleratedTaint", "VolumeNodeAffinityMismatch", "VolumeZoneMismatch"),
)
"""Rejections that no move of other pods can lift."""
_MOVE_COST = 0.05
"""Where nodes may be bought, a move must save this share of what the average pod costs."""

Marks = tuple[frozenset[Hashable], frozenset[Hashable]]
"""The rules that a pod brings to a node, such as a host port, and the rules that it would break."""


class Columns:
    def __init__(self, scope: PlanScope, wanted: Sequence[Pod] = ()) -> None:
        """`wanted` pods have no node and must get one. Then no node may go."""
        self._scope, self._nodes = scope, Nodes(scope.rehearsal.cluster)
        self.pods = [*(pod for pods in scope.movable.values() for pod in pods), *wanted]
        stand_ins = list(map(scope.rehearsal.stand_in, self.pods))
        listed = {pod.uid for pod in self.pods}
        fixed = [p for node in self._nodes for p in node.pods if p.uid not in listed]
        self._terms = SelectorIndex[AffinityTerm]()
        for term in dict.fromkeys(t for p in (*stand_ins, *fixed) for t in p.rules.terms):
            if term.required and not term.attracts:
                self._terms.add(term, term.labels, None)
        self._marks: dict[Hashable, Marks] = {}
        self._fixed_with = defaultdict[tuple[int, Hashable], list[int]](list)
        for pod in fixed:
            for side, rules in enumerate(self._marks_of(pod)):
                for rule in rules:
                    self._fixed_with[side, rule].append(scope.row_of[pod.node_name])
        self._confined = defaultdict[bytes, list[int]](list)
        self._groups = defaultdict[Marks, int](count().__next__)
        self._groups[frozenset(), frozenset()]
        group = np.array([self._groups[self._marks_of(pod)] for pod in stand_ins], np.intp)
        may_go = scope.mask(() if wanted else scope.candidates) | scope.is_new
        bill = float(scope.cost @ (may_go & ~scope.is_new))
        self.problem = Problem(
            *self._sizes(stand_ins),
            np.array([scope.row_of.get(pod.node_name, NOWHERE) for pod in self.pods], np.intp),
            *self._masks(stand_ins),
            group,
            self._repels(),
            scope.cost,
            may_go,
            scope.is_new,
            [limit for _, limit in scope.limits],
            scope.request.max_moves,
            _MOVE_COST * bill / max(len(self.pods), 1) if scope.is_new.any() else 0,
        )

    def needs(self) -> Needs:
        confined = [(np.array(p), np.frombuffer(m, np.bool_)) for m, p in self._confined.items()]
        apart = [
            (self.problem.group == group).nonzero()[0]
            for (brings, breaks), group in self._groups.items()
            if any(not isinstance(rule, frozenset) for rule in brings & breaks)
        ]
        return Needs(self.problem, confined, apart)

    def _sizes(self, stand_ins: list[Pod]) -> tuple[Ints, Ints]:
        """Each pod's size, which is the larger of its own and its replacement's, and the room."""
        nodes, row_of = self._nodes, self._scope.row_of
        demands = [(p.demand, new.demand) for p, new in zip(self.pods, stand_ins, strict=True)]
        names = sorted({"pods", *(name for _, new in set(demands) for name in new.asked)})
        sizes = {
            pair: [[min(each.held.get(name, 0), 2**56) for name in names] for each in pair]
            for pair in set(demands)
        }
        both: Ints = np.array([sizes[pair] for pair in demands], np.int64).reshape(
            -1, 2, len(names)
        )
        homes = np.array([row_of.get(pod.node_name, NOWHERE) for pod in self.pods], np.intp)
        homes, held = homes[homes != NOWHERE], both[homes != NOWHERE, 0]
        room = np.column_stack([nodes.free(name) for name in names])
        np.add.at(room, homes, held)
        # What no node has comes from a device driver or an extender.
        counted = np.array([name == "pods" or nodes.allocatable(name).any() for name in names])
        return both.max(1)[:, counted], room[:, counted].clip(0)

    def _masks(self, stand_ins: list[Pod]) -> tuple[Mask, Ints]:
        masks = defaultdict[bytes, int](count().__next__)
        keys: dict[Hashable, list[str]] = {}
        found: dict[Hashable, tuple[int, bytes]] = {}
        mask_of = []
        for index, (pod, new) in enumerate(zip(self.pods, stand_ins, strict=True)):
            if (like := equivalence_key(pod)) not in keys:
                keys[like] = self._topology_keys(new)
            home = self._scope.rehearsal.cluster.node(pod.node_name)
            domain = tuple((key, home.labels.get(key, "")) for key in keys[like]) if home else ()
            if (like, domain) not in found:
                now, ever = self._filter(pod, new, domain)
                found[like, domain] = masks[now.tobytes()], ever.tobytes()
            mask_of.append(found[like, domain][0])
            self._confined[found[like, domain][1]].append(index)
        rows = np.frombuffer(b"".join(masks), np.bool_).reshape(len(masks), len(self._nodes))
        return rows, np.array(mask_of, np.intp)

    def _topology_keys(self, pod: Pod) -> list[str]:
        """Those of the rules that tie the pod to other pods, beyond the marks."""
        repelling = (*pod.rules.terms, *self._selecting(pod))
        keys = {t.topology_key for t in repelling if t.required}
        keys.update(rule.topology_key for rule in pod.rules.spread if rule.required)
        return sorted(keys - {HOSTNAME})

    def _filter(self, pod: Pod, new: Pod, domain: Iterable[tuple[str, str]]) -> tuple[Mask, Mask]:
        """The nodes that the search may give the pod, and those that any plan could."""
        nodes, rehearsal, cycle = self._nodes, self._scope.rehearsal, Cycle(new, dry_run=True)
        now, ever = np.ones((2, len(nodes)), np.bool_)
        if (profile := rehearsal.world.scheduler.profiles.get(new.spec.scheduler_name)) is None:
            return ~now, ~ever
        modelled = {*LACK_OF_ROOM_CODES, "HostPortInUse"}
        terms = (*(t for t in new.rules.terms if t.required), *self._selecting(new))
        if all(term.attracts or term.topology_key == HOSTNAME for term in terms):
            modelled.update(ANTI_AFFINITY_CODES)
        with rehearsal.trial() as trial:
            if pod.node_name:
                rehearsal.take_off(trial, pod)
            for _, answer in profile.objections(cycle, nodes):
                if isinstance(answer, Only):
                    now &= nodes.named(answer.names)
                elif isinstance(answer, PluginError) or answer.code != "PodGroupBlocked":
                    now[:] = False
            try:
                rejections = profile.filter(cycle, nodes, thorough=True).rejections
            except PluginError:
                return now & False, ever
        for each in rejections:
            now &= ~each.where | (each.code in modelled)
            ever &= ~each.where | (each.code not in _LASTING_CODES)
        for side, rules in enumerate(self._marks_of(new)):
            for rule in rules:
                now[self._fixed_with.get((1 - side, rule), [])] = False
        # Pods that stay in their zones keep every rule about zones, however many of them move.
        nearby = now.copy()
        for key, value in domain:
            nearby &= nodes.has_label(key, value)
        return nearby if nearby.any() else now, ever

    def _selecting(self, pod: Pod) -> list[AffinityTerm]:
        namespace = self._scope.world.api.find(NAMESPACE, pod.namespace)
        labels = namespace.metadata.labels if namespace else {}
        terms = self._terms.matching(pod.namespace, pod.labels)
        return [term for term in terms if term.selects(pod.labels, pod.namespace, labels)]

    def _marks_of(self, pod: Pod) -> Marks:
        key = pod.namespace, frozenset(pod.labels.items()), pod.rules, pod.demand.host_ports
        if key not in self._marks:
            own = (t for t in pod.rules.terms if t.required and not t.attracts)
            # The search keeps replicas that spread over nodes apart, which is more than they ask.
            mutual = {
                *pod.demand.host_ports,
                *(
                    frozenset([s])
                    for s in pod.rules.spread
                    if s.required and s.topology_key == HOSTNAME
                ),
            }
            brings, breaks = (
                frozenset({*mutual, *(t for t in terms if t.topology_key == HOSTNAME)})
                for terms in (own, self._selecting(pod))
            )
            self._marks[key] = brings, breaks
        return self._marks[key]

    def _repels(self) -> list[frozenset[int]]:
        groups_with = defaultdict[tuple[int, Hashable], list[int]](list)
        for marks, group in self._groups.items():
            for side, rules in enumerate(marks):
                for rule in rules:
                    groups_with[side, rule].append(group)
        return [
            frozenset(
                g
                for side, rules in enumerate(marks)
                for r in rules
                for g in groups_with[1 - side, r]
            )
            for marks in self._groups
        ]
