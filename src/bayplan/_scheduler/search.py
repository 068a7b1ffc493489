"""The scheduling cycle up to the choice of a node: PreFilter, Filter, PostFilter and Score."""

import asyncio
from collections.abc import Sequence

import msgspec
import numpy as np

from bayplan._cluster import Floats, Nodes
from bayplan._cluster.columns import Rows
from bayplan._framework import (
    Cycle,
    Diagnosis,
    Nominate,
    Reject,
    SchedulingError,
    Scores,
    unavailable,
)
from bayplan._framework.profile import Narrowing, Profile, Refusal

from .core import Core
from .extenders import UNEXPLAINED
from .sampling import Sampler


class Trials(list[Diagnosis]):
    """What the filters told plugins that tried the pod out, as preemption does."""


class ScheduleResult(msgspec.Struct, eq=False, gc=False):
    """What a cycle found. Its views hold until the cluster next changes."""

    diagnosis: Diagnosis
    """On the nodes that were filtered."""
    feasible: Nodes
    prefilter: Refusal | Narrowing | None = None
    scores: Sequence[tuple[str, Scores]] = ()
    """For `feasible`, before weights. A lone feasible node is not scored."""
    totals: Floats | None = None
    """The weighted sums, less `constant`."""
    constant: int = 0
    message: str = ""
    nomination: Nominate | None = None
    trials: Sequence[Diagnosis] = ()
    """Those of a PostFilter that found no node. What stood in its way is worth waiting on too."""

    @property
    def verdict(self) -> Diagnosis:
        """Going: use `diagnosis`."""
        return self.diagnosis

    @property
    def best(self) -> Rows:
        """Indexes into `feasible`."""
        if self.totals is None:
            return np.arange(len(self.feasible))
        best: Rows = (self.totals == self.totals[self.totals.argmax()]).nonzero()[0]
        return best

    @property
    def rejectors(self) -> frozenset[str]:
        narrowers = self.prefilter.plugins if isinstance(self.prefilter, Narrowing) else ()
        return self.diagnosis.plugins().union(narrowers, *map(Diagnosis.plugins, self.trials))


class Search:
    def __init__(self, core: Core) -> None:
        self._everywhere, self._nominations = Nodes(core.cluster), core.nominations
        self._sampler, self._extenders = Sampler(core.cluster), core.extenders
        self._inbox = core.inbox

    async def find(self, profile: Profile, cycle: Cycle) -> ScheduleResult:
        """A dry run looks at every node, whatever percentageOfNodesToScore says."""
        nodes = self._everywhere
        if not len(nodes):
            return ScheduleResult(
                Diagnosis(nodes), nodes, message="no nodes available to schedule pods"
            )
        prefilter = profile.pre_filter(cycle, nodes)
        if isinstance(prefilter, Refusal):
            diagnosis = Diagnosis(nodes)
            diagnosis.add(
                prefilter.plugin, [Reject(prefilter.reason, resolvable=prefilter.resolvable)]
            )
            return await self._give_up(profile, cycle, diagnosis, prefilter)

        nominated = self._nominations.node_of(cycle.pod)
        if nominated and len(favoured := nodes.only([nominated])):
            diagnosis = profile.filter(cycle, favoured)
            if diagnosis.failed is None and await self._extenders_allow(cycle, diagnosis):
                return ScheduleResult(diagnosis, favoured, prefilter)
            if prefilter is not None:  # Upstream's message lumps this plugin in with the others.
                lumped = diagnosis.plugins().intersection(profile.plugins)
                prefilter = Narrowing(prefilter.nodes, (*{*prefilter.plugins, *lumped},))
        if prefilter is not None:
            nodes = nodes.only(prefilter.nodes | {nominated})
        diagnosis = profile.filter(cycle, nodes)
        chosen = None if cycle.dry_run else self._sampler.sample(profile, diagnosis)
        if chosen is None and diagnosis.failed is not None:
            chosen = (~diagnosis.failed).nonzero()[0]
        if self._extenders.filters:
            chosen = await self._extenders.filter(cycle.pod, diagnosis, chosen)
        feasible = nodes if chosen is None else nodes.take(chosen)
        if not len(feasible):
            return await self._give_up(profile, cycle, diagnosis, prefilter)
        if len(feasible) == 1:
            return ScheduleResult(diagnosis, feasible, prefilter)
        scores = profile.score(cycle, feasible)
        if self._extenders.scorers:
            scores += await self._extenders.score(cycle.pod, feasible)
        return ScheduleResult(
            diagnosis, feasible, prefilter, scores, *profile.total(scores, len(feasible))
        )

    async def _extenders_allow(self, cycle: Cycle, diagnosis: Diagnosis) -> bool:
        """Of a nominated node. A failure here is not final: they are asked again, about all."""
        try:
            return bool(len(await self._extenders.filter(cycle.pod, diagnosis)))
        except SchedulingError:
            return False

    async def _give_up(
        self,
        profile: Profile,
        cycle: Cycle,
        diagnosis: Diagnosis,
        prefilter: Refusal | Narrowing | None,
    ) -> ScheduleResult:
        total = len(self._everywhere)
        if isinstance(prefilter, Refusal):
            message = unavailable(total, prefilter.reason)
        else:
            reasons = diagnosis.reasons()
            unexplained = reasons.pop(UNEXPLAINED, 0)
            if prefilter is not None:
                reasons[prefilter.reason] += total - len(diagnosis.nodes) + unexplained
            message = unavailable(total, reasons)
        self._inbox.driver = asyncio.current_task()
        nomination, more = await profile.post_filter(cycle, diagnosis)
        return ScheduleResult(
            diagnosis,
            diagnosis.nodes.only(()),
            prefilter,
            message=f"{message} {more}" if more else message,
            nomination=nomination,
            trials=() if nomination and nomination.node else cycle.find(Trials) or (),
        )
