"""Extenders: web services with a say in filtering, scoring, preemption and binding.

One that fails, or answers nonsense, fails the attempt with a `SchedulingError` that names it,
unless it is ignorable. A failure to score never does.
"""

import asyncio
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np

from bayplan._cluster import Cluster, Mask, Nodes
from bayplan._cluster.columns import Rows
from bayplan._config import ExtenderSpec
from bayplan._framework import Candidate, Diagnosis, Reject, SchedulingError, Scores
from bayplan._framework.hooks import as_rejects
from bayplan._framework.profile import Profile
from bayplan._objects import NODE, POD, Kind, Pod

from . import extender_wire as wire
from .environment import Environment, Throttle

log = logging.getLogger("bayplan")

T = TypeVar("T")

UNEXPLAINED = "node(s) were left out by an extender, which gave no reason"
"""kube-scheduler's message does not count these nodes."""

_TO_PLUGIN_SCALE = 10  # Extenders score from 0 to 10.


class Extender:
    def __init__(self, spec: ExtenderSpec, name: str, environment: Environment) -> None:
        self.spec, self.name, self._environment = spec, name, environment
        self._managed = frozenset(resource.name for resource in spec.managed_resources)
        self._warnings = Throttle(environment)

    def wants(self, pod: Pod) -> bool:
        return not self._managed or any(
            not self._managed.isdisjoint((*each.resources.requests, *each.resources.limits))
            for each in (*pod.spec.containers, *pod.spec.init_containers)
        )

    async def filter(self, pod: Pod, nodes: Nodes) -> tuple[Mask, list[Reject]]:
        """Which nodes pass, and why the others do not."""
        by_name, verb = self.spec.node_cache_capable, self.spec.filter_verb
        reply = await self._call(verb, wire.nodes_request(pod, nodes, by_name), wire.Filtered)
        if reply.error:
            raise SchedulingError(reply.error)
        names, passed = [node.name for node in nodes], set(reply.passed(by_name))
        if unknown := passed.difference(names):
            raise self._fault(
                f'claims a filtered node "{min(unknown)}" which is not found in the input node list'
            )
        refused: dict[tuple[str, bool, str], list[int]] = {}
        for index, name in enumerate(names):
            if name not in passed:
                final = reply.failed_and_unresolvable_nodes.get(name)
                reason = reply.failed_nodes.get(name) if final is None else final
                resolvable = final is None and reason is not None
                key = reason or UNEXPLAINED, resolvable, "Extender"
                refused.setdefault(key, []).append(index)
        return np.array([name in passed for name in names]), as_rejects(refused, len(names))

    async def score(self, pod: Pod, nodes: Nodes) -> Scores | None:
        verb = self.spec.prioritize_verb
        request = wire.nodes_request(pod, nodes, self.spec.node_cache_capable)
        with self.ignoring_errors(verb, always=True):
            totals = dict.fromkeys((node.name for node in nodes), 0.0)
            for each in await self._call(verb, request, list[wire.HostScore]):
                if each.host in totals:
                    totals[each.host] += each.score * _TO_PLUGIN_SCALE
            return np.array(list(totals.values()))
        return None

    async def review(
        self, pod: Pod, candidates: Sequence[Candidate], cluster: Cluster
    ) -> list[Candidate]:
        request = wire.preempt_request(pod, candidates, self.spec.node_cache_capable)
        reply = await self._call(self.spec.preempt_verb, request, wire.Reviewed)
        reviewed = []
        for name, chosen in reply.node_name_to_meta_victims.items():
            if cluster.node(name) is None:
                raise self._fault(f'claims to preempt on node "{name}", which does not exist')
            victims = []
            for uid in dict.fromkeys(each.uid for each in chosen.pods):
                if (victim := cluster.pods.get(uid)) is None or victim.node_name != name:
                    raise self._fault(
                        f"claims to preempt pod (UID: {uid}) on node: {name}, "
                        "but the pod is not found on that node"
                    )
                victims.append(victim)
            if victims:
                violations = chosen.num_pdb_violations
                reviewed.append(Candidate(name, victims, budget_violations=violations))
            elif not self.spec.ignorable:
                raise self._fault(f'expected at least one victim pod on node "{name}"')
        return reviewed

    async def bind(self, pod: Pod) -> None:
        reply = await self._call(self.spec.bind_verb, wire.bind_request(pod), wire.Bound)
        if reply.error:
            raise SchedulingError(reply.error)

    @contextmanager
    def ignoring_errors(self, verb: str, always: bool = False) -> Iterator[None]:
        """An error only ends the block, with a warning, if the extender is ignorable."""
        try:
            yield
        except SchedulingError as error:
            if not (always or self.spec.ignorable):
                raise
            if self._warnings.allows(verb):
                log.warning("going on without %s of %s: %r", verb, self.name, str(error))

    async def _call(self, verb: str, request: bytes, reply: type[T]) -> T:
        body = await self._environment.call_extender(self.spec, verb, request)
        try:
            return wire.read_reply(body, reply)
        except ValueError as error:
            raise self._fault(f"sent a reply to {verb} that cannot be read: {error}") from None

    def _fault(self, what: str) -> SchedulingError:
        return SchedulingError(f'extender "{self.spec.url_prefix}" {what}')


class Extenders:
    """They serve every profile, in the order given."""

    def __init__(
        self, specs: Sequence[ExtenderSpec], environment: Environment, cluster: Cluster
    ) -> None:
        self._cluster = cluster
        every: list[Extender] = []
        for number, spec in enumerate(specs, 1):
            name = f"extender {spec.url_prefix}"
            taken = any(other.name == name for other in every)
            every.append(Extender(spec, f"{name} #{number}" if taken else name, environment))
        self.filters = [each for each in every if each.spec.filter_verb]
        self.scorers = [each for each in every if each.spec.prioritize_verb]
        self.reviewers = [each for each in every if each.spec.preempt_verb]
        # Offline, no extender binds, since it would write to a real cluster.
        self.binders = [each for each in every if each.spec.bind_verb and not environment.offline]

    @property
    def whole(self) -> set[Kind[Any]]:
        """The kinds whose objects are sent with every field."""
        see_nodes = self.filters + self.scorers
        kinds: set[Kind[Any]] = {POD} if see_nodes or self.reviewers else set()
        return kinds | {NODE for each in see_nodes if not each.spec.node_cache_capable}

    def join(self, profile: Profile) -> None:
        profile.weights |= {each.name: each.spec.weight for each in self.scorers}
        profile.ranks_nodes |= bool(self.filters or self.scorers)

    async def filter(self, pod: Pod, diagnosis: Diagnosis, among: Rows | None = None) -> Rows:
        """Those of `among`, or of all the nodes, that pass. The diagnosis records the rest."""
        left = np.arange(len(diagnosis.nodes)) if among is None else among
        for extender in self.filters:
            if len(left) and extender.wants(pod):
                with extender.ignoring_errors(extender.spec.filter_verb):
                    kept, rejects = await extender.filter(pod, diagnosis.nodes.take(left))
                    diagnosis.add(extender.name, rejects, left)
                    left = left[kept]
        return left

    async def score(self, pod: Pod, nodes: Nodes) -> list[tuple[str, Scores]]:
        """Before weights. All the extenders are asked at once."""
        asked = [each for each in self.scorers if each.wants(pod)]
        answers = await asyncio.gather(*(each.score(pod, nodes) for each in asked))
        pairs = zip(asked, answers, strict=True)
        return [(each.name, scores) for each, scores in pairs if scores is not None]

    async def review_victims(self, pod: Pod, candidates: Sequence[Candidate]) -> list[Candidate]:
        for extender in self.reviewers:
            if candidates and extender.wants(pod):
                with extender.ignoring_errors(extender.spec.preempt_verb):
                    candidates = await extender.review(pod, candidates, self._cluster)
        return list(candidates)

    async def bind(self, pod: Pod) -> bool:
        """Whether an extender has bound the pod to its `node_name`. If not, the plugins must."""
        for extender in self.binders:
            if extender.wants(pod):
                with extender.ignoring_errors(extender.spec.bind_verb):
                    await extender.bind(pod)
                    return True
        return False
