"""The scheduling cycle up to the choice of a node: PreFilter, Filter, PostFilter and Score."""

from collections.abc import Sequence

import msgspec
import numpy as np

from bayplan._cluster import Floats, Node, Nodes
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
from bayplan._objects import Pod

from .batch import Batcher
from .core import Core
from .extenders import UNEXPLAINED
from .sampling import Sampler


class PostFilterDiagnoses(list[Diagnosis]):
    """Every answer of `handle.filter` in this cycle, such as those that preemption got."""


class GangOutcome(msgspec.Struct, frozen=True, rename="camel"):
    """What becomes of a gang as a whole."""

    name: str
    needed: int
    """How many more members must get a node."""
    fits: bool
    reason: str = ""
    topology: tuple[str, ...] = ()
    """The labels of `domains`."""
    domains: dict[str, int] = {}
    """For how many members each has room: the one that is chosen, or those that come closest."""
    nodes: dict[str, str] = {}
    """By the members' names, where they would go, after preemption if need be."""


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
    post_filter_diagnoses: Sequence[Diagnosis] = ()
    """From a PostFilter that found no node. The plugins that kept the pod from preempting count as
    having rejected it, so that their events wake it too."""
    gang: GangOutcome | None = None
    """In a dry run for a member of a gang."""

    @property
    def best(self) -> Rows:
        """Indexes into `feasible`."""
        if self.totals is None:
            return np.arange(len(self.feasible))
        best: Rows = (self.totals == self.totals[self.totals.argmax()]).nonzero()[0]
        return best

    @property
    def rejected_by(self) -> frozenset[str]:
        narrowers = self.prefilter.plugins if isinstance(self.prefilter, Narrowing) else ()
        return self.diagnosis.plugins().union(
            narrowers, *map(Diagnosis.plugins, self.post_filter_diagnoses)
        )


class SchedulingCycle:
    def __init__(self, core: Core) -> None:
        self._all_nodes, self._nominations = Nodes(core.cluster), core.nominations
        self.sampler, self._extenders = Sampler(core.cluster), core.extenders
        self._batcher, self._extended = Batcher(core.cluster), core.extended
        self._observer = core.observer
        release, self._random = core.release, core.random
        self.draws_ties = core.extended or not release.has("TiesGoToFirstNode")
        self._counts_prefiltered = release.has("PreFilteredNodesInMessage")
        self._announces_preemption = release.has("PreemptionInMessage")
        self._allocates_claims = release.has("DynamicResourceAllocation")
        self._reads_pod_groups = release.has("GenericWorkload")
        self._version = release.version

    def unsupported(self, pod: Pod) -> str:
        """Why the pod must stay Pending, if it relies on what this scheduler does not do."""
        spec = pod.spec
        if spec.resource_claims and not self._allocates_claims:
            return (
                f"spec.resourceClaims is not supported: Kubernetes {self._version} has "
                "DynamicResourceAllocation off, and bayplan cannot turn it on"
            )
        if spec.workload_ref is None and (spec.scheduling_group is None or self._reads_pod_groups):
            return ""
        field = "schedulingGroup" if spec.workload_ref is None else "workloadRef"
        return (
            f"spec.{field} is not supported: bayplan schedules as Kubernetes {self._version} does"
            + "; 1.37 reads it with the feature gate GenericWorkload" * (spec.workload_ref is None)
        )

    def choose(self, result: ScheduleResult) -> Node:
        """One of the best nodes."""
        best = result.best
        place = int(self._random.random() * len(best)) if self.draws_ties else 0
        return result.feasible[best.item(place)]

    async def run(
        self, profile: Profile, cycle: Cycle, placing: bool = False, among: Nodes | None = None
    ) -> ScheduleResult:
        """A dry run looks at every node, whatever percentageOfNodesToScore says, unless a trial
        is `placing` the pod. A failure then gets neither PostFilter nor a message. The trial may
        keep it `among` some nodes."""
        nodes = self._all_nodes
        if not len(nodes):
            message = "no nodes available to schedule pods"
            return ScheduleResult(
                Diagnosis(nodes), nodes, message=message, nomination=Nominate(None)
            )
        is_real = placing or not cycle.dry_run
        batched = self._with_batch(profile, cycle) if is_real else profile
        prefilter = batched.pre_filter(cycle, nodes)
        if isinstance(prefilter, Refusal):
            diagnosis = Diagnosis(nodes)
            diagnosis.add(
                prefilter.plugin,
                [Reject(prefilter.reason, resolvable=prefilter.resolvable, code=prefilter.code)],
            )
            return await self._post_filter(profile, cycle, diagnosis, prefilter, placing)

        nominated = self._nominations.node_of(cycle.pod)
        if among is not None:
            nodes, nominated = among, ""
        if nominated and len(first_choice := nodes.only([nominated])):
            diagnosis = profile.filter(cycle, first_choice)
            if diagnosis.failed is None and await self._extenders_allow(cycle, diagnosis):
                return ScheduleResult(diagnosis, first_choice, prefilter)
            if prefilter is not None:
                # In upstream's message, the plugin that rejected the nominated node is listed
                # with those that narrowed the nodes.
                also = diagnosis.plugins().intersection(profile.plugins)
                prefilter = Narrowing(prefilter.nodes, (*{*prefilter.plugins, *also},))
        if prefilter is not None:
            nodes = nodes.only(prefilter.nodes | {nominated})
        diagnosis = batched.filter(cycle, nodes)
        is_sampled = is_real and (among is None or len(among) > 1)
        chosen = self.sampler.sample(profile, diagnosis) if is_sampled else None
        if chosen is None and diagnosis.failed is not None:
            chosen = (~diagnosis.failed).nonzero()[0]
        if self._extenders.filters:
            chosen = await self._extenders.filter(cycle.pod, diagnosis, chosen)
        feasible = nodes if chosen is None else nodes.take(chosen)
        if not (count := len(feasible)):
            if batched is not profile:  # A batch keeps no reasons.
                diagnosis = profile.filter(cycle, nodes)
            return await self._post_filter(profile, cycle, diagnosis, prefilter, placing)
        if count == 1:
            return ScheduleResult(diagnosis, feasible, prefilter)
        scores = batched.score(cycle, feasible)
        if self._extenders.scorers:
            scores += await self._extenders.score(cycle.pod, feasible)
        return ScheduleResult(diagnosis, feasible, prefilter, scores, *batched.total(scores, count))

    def _with_batch(self, profile: Profile, cycle: Cycle) -> Profile:
        """Extenders, metrics and the log of scores need to hear from each plugin."""
        if self._extended or self._nominations.by_uid or self._observer.wants_scores:
            return profile
        if (batch := self._batcher.batch_for(profile, cycle)) is None or cycle._timed:
            return profile
        cycle._skipped |= batch.skipped
        return batch.profile

    async def _extenders_allow(self, cycle: Cycle, diagnosis: Diagnosis) -> bool:
        """For the nominated node. An error is not final: they are next asked about all nodes."""
        try:
            return bool(len(await self._extenders.filter(cycle.pod, diagnosis)))
        except SchedulingError:
            return False

    async def _post_filter(
        self,
        profile: Profile,
        cycle: Cycle,
        diagnosis: Diagnosis,
        prefilter: Refusal | Narrowing | None,
        placing: bool,
    ) -> ScheduleResult:
        if placing:
            return ScheduleResult(diagnosis, diagnosis.nodes.only(()), prefilter)
        total = len(self._all_nodes)
        if isinstance(prefilter, Refusal):
            message = unavailable(total, prefilter.reason)
        else:
            reasons = diagnosis.worded_reasons()
            unexplained = reasons.pop(UNEXPLAINED, 0)
            if prefilter is not None and self._counts_prefiltered:
                reasons[prefilter.reason] += total - len(diagnosis.nodes) + unexplained
            message = unavailable(total, reasons)
        nomination, more = await profile.post_filter(cycle, diagnosis)
        if nomination and nomination.node and not self._announces_preemption:
            more = ""
        elif not (nomination and nomination.node) and profile.has("after_failure"):
            more = " ".join(filter(None, (more, *await profile.after_failure(cycle))))
        return ScheduleResult(
            diagnosis,
            diagnosis.nodes.only(()),
            prefilter,
            message=f"{message} {more}" if more else message,
            nomination=nomination,
            post_filter_diagnoses=()
            if nomination and nomination.node
            else cycle.find(PostFilterDiagnoses) or (),
        )


def no_profile(pod: Pod) -> str:
    return f"no profile serves schedulerName {pod.spec.scheduler_name!r}: give one with --config"
