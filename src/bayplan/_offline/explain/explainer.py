"""Puts a cycle, a survey and the fixes together into an `Explanation`."""

from collections.abc import Hashable
from hashlib import blake2b

import msgspec
import numpy as np
from msgspec.structs import replace

from bayplan._framework.hooks import is_built_in
from bayplan._objects import Pod
from bayplan._scheduler import Scheduler, ScheduleResult
from bayplan._wording import counted

from ..choosing import no_such_node, node_name
from .fixes import find_fixes
from .records import Comparison, Explanation, NodeVerdict, Preemption
from .scores import ScoreTable
from .subjects import family, likeness
from .survey import Survey
from .trials import Trials

_RANKED = 3
_SCHEDULED = "PodScheduled"


class Explainer:
    """Judges each pod alone. It remembers its answers, so use it while the cluster stands still.

    With `brief`, it leaves out `nodes`, and gives reasons and fixes for only that many pods.
    """

    def __init__(self, scheduler: Scheduler, rival: str | None = None, brief: int | None = None):
        if rival is not None and scheduler.cluster.node(rival := node_name(rival)) is None:
            raise no_such_node(rival, (node.name for node in scheduler.cluster.nodes))
        self._trials, self._rival, self._brief = Trials(scheduler), rival, brief
        self._in_full = 0
        self._replicas: dict[Hashable, Explanation] = {}
        plugins = (p for profile in scheduler.profiles.values() for p in profile.plugins.values())
        self._names_matter = scheduler.extended or not all(map(is_built_in, plugins))

    async def explain(self, pod: Pod, *, alone: bool = False) -> Explanation:
        """Unless it is to stand `alone`, a replica refers to an earlier one that fared the same."""
        nominated = self._trials.scheduler.nominations.node_of(pod)
        looks = pod.uid if self._names_matter or nominated else likeness(pod)
        if not alone and looks in self._replicas:
            return replace(self._replicas[looks], name=pod.name)
        with self._trials.without(pod):
            found = await self._trials.judge(pod.on(""))
            survey = Survey(self._trials, pod.on(""), found)
            answer = _outline(pod, found, survey)
            fate = family(pod), answer.message, _digest(answer, found, survey)
            if not alone and fate in self._replicas:
                self._replicas[looks] = self._replicas[fate]
                return replace(self._replicas[fate], name=pod.name)
            spare = self._brief is None or (not answer.fits and self._in_full < self._brief)
            table = None
            if (alone or spare) and survey.profile and isinstance(found, ScheduleResult):
                table = ScoreTable(found, survey.profile)
            answer = replace(answer, nodes=self._verdicts(table))
            if pod.metadata.controller:
                self._replicas[looks] = self._replicas[fate] = replace(answer, same_as=pod.key)
            if not (alone or spare):
                return answer
            self._in_full += 1
            return await self._elaborate(answer, found, survey, table)

    def _verdicts(self, table: ScoreTable | None) -> tuple[NodeVerdict, ...]:
        if self._brief is not None:
            return ()
        return tuple(_verdict(table, node.name) for node in self._trials.nodes)

    async def _elaborate(
        self,
        answer: Explanation,
        found: ScheduleResult | str,
        survey: Survey,
        table: ScoreTable | None,
    ) -> Explanation:
        answer = replace(
            answer,
            nodes=tuple(
                each if each.feasible else replace(each, blockers=survey.blockers(index))
                for index, each in enumerate(answer.nodes)
            ),
            refusals=survey.pod_blockers(),
            groups=tuple(survey.node_groups()),
            no_preemption=_no_preemption(found, survey),
            ranking=table.top(_RANKED) if table else (),
            comparison=self._compare(answer, survey, table),
        )
        notes = (*survey.notes, *self._remarks(answer, survey.pod))
        fixes = None if answer.fits else await find_fixes(self._trials, survey)
        return replace(answer, notes=notes, fixes=fixes)

    def _compare(
        self, answer: Explanation, survey: Survey, table: ScoreTable | None
    ) -> Comparison | None:
        name = self._rival or answer.running_on or ""
        if (index := self._trials.scheduler.cluster.row_of.get(name)) is None:
            return None
        verdict = replace(_verdict(table, name), blockers=survey.blockers(index))
        winner = name if name in answer.best else next(iter(answer.best), None)
        if not (table and winner and verdict.feasible):
            return Comparison(verdict, winner)
        return Comparison(verdict, winner, tuple(table.differences(survey.pod, winner, name)))

    def _remarks(self, answer: Explanation, pod: Pod) -> list[str]:
        scheduler, remarks = self._trials.scheduler, []
        if nominated := scheduler.nominations.node_of(pod):
            remarks.append(f"it is nominated for {nominated}; if that fits, no other node is tried")
        if answer.fits and not answer.running_on:
            entry, condition = (
                scheduler.queue.entries.get(pod.uid),
                pod.status.condition(_SCHEDULED),
            )
            if entry and entry.message:
                remarks.append(f"its last attempt failed all the same: {entry.message}")
            elif condition and condition.status == "False" and condition.message:
                remarks.append(f"the cluster's own scheduler last said: {condition.message}")
        return remarks


def _verdict(table: ScoreTable | None, name: str) -> NodeVerdict:
    return table.verdict(name) if table and name in table.index_of else NodeVerdict(name, False)


def _outline(pod: Pod, found: ScheduleResult | str, survey: Survey) -> Explanation:
    owner = pod.metadata.controller
    answer = Explanation(
        pod.namespace,
        pod.name,
        "Unschedulable",
        message=found if isinstance(found, str) else found.message,
        controller=f"{owner.kind}/{owner.name}" if owner else None,
        running_on=pod.node_name or None,
        requests=dict(pod.requests),
        priority=pod.priority,
        node_count=len(survey.nodes),
    )
    if isinstance(found, str):
        return answer
    if not found.message:
        best = tuple(node.name for node in found.feasible.take(found.best))
        return replace(answer, outcome="Schedulable", best=best, feasible_count=len(found.feasible))
    if (nomination := found.nomination) is None or not nomination.node:
        return answer
    victims = {victim.key: victim.priority for victim in nomination.victims}
    broken = tuple(nomination.broken_budgets)
    return replace(answer, preemption=Preemption(nomination.node, tuple(victims), broken, victims))


def _digest(answer: Explanation, found: ScheduleResult | str, survey: Survey) -> bytes:
    """Of the verdict on every node."""
    scores = found.scores if isinstance(found, ScheduleResult) else ()
    told = answer.best, answer.preemption, survey.refusals, list(survey.blocked)
    digest = blake2b(msgspec.msgpack.encode(told))
    for column in (*survey.blocked.values(), *(column for _, column in scores)):
        digest.update(np.asarray(column).tobytes())
    return digest.digest()


def _no_preemption(found: ScheduleResult | str, survey: Survey) -> str:
    if isinstance(found, str) or not found.message or not len(survey.nodes):
        return ""
    if found.nomination and found.nomination.node:
        return ""
    pod, hopeful = survey.pod, survey.nodes.take(~survey.stubborn)
    if survey.refusals or not len(hopeful):
        return "every node has a blocker that no eviction would lift"
    if pod.spec.preemption_policy == "Never":
        return "the pod's preemptionPolicy is Never"
    if "a terminating pod on the nominated node" in found.message:
        return "it has already preempted, and waits for its victims to terminate"
    if found.nomination is None:
        return found.message.partition("preemption: ")[2] or "no plugin of its profile preempts"
    where = f"on the {counted(len(hopeful), 'node')} where evictions could help"
    if not len(hopeful.pods(below_priority=pod.priority)):
        return f"{where}, no pod has a lower priority"
    return f"{where}, evicting all pods of lower priority is not enough"
