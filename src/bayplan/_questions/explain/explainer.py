"""Puts a dry run, its blockers and the fixes together into an `Explanation`."""

from collections.abc import Hashable
from hashlib import blake2b

import msgspec
import numpy as np
from msgspec.structs import replace

from bayplan._framework.hooks import is_built_in
from bayplan._objects import POD, Pod
from bayplan._objects.podspec import Volume
from bayplan._scheduler import GangOutcome, Scheduler, ScheduleResult
from bayplan._scheduler.gangs.request import shape_of
from bayplan._wording import counted
from bayplan._world.world import World

from ..node_selection import no_such_node, node_name
from .blockers import Blockers
from .cause import cause_of
from .dry_run import dry_run
from .fixes import find_fixes
from .not_started import container_fault, why_not_started
from .records import Explanation, NodeVerdict, Preemption, ScoreComparison
from .scores import ScoreTable

_RANKED = 3
_MOST_CAUSES = 40


class Explainer:
    """Judges each pod alone. It remembers its answers, so use it while the cluster stands still.

    `compared` names a node to set against the winner. With `brief`, `nodes` is left out, and only
    that many pods get reasons and fixes; a few more get their cause.
    """

    def __init__(self, scheduler: Scheduler, compared: str | None = None, brief: int | None = None):
        if compared is not None and scheduler.cluster.node(compared := node_name(compared)) is None:
            raise no_such_node(compared, (node.name for node in scheduler.cluster.nodes))
        self._scheduler, self._compared, self._brief = scheduler, compared, brief
        self._in_full = self._causes = 0
        self._replicas: dict[Hashable, Explanation] = {}
        self._gangs: dict[str, GangOutcome] = {}
        plugins = (p for profile in scheduler.profiles.values() for p in profile.plugins.values())
        # Extenders and users' plugins may read anything, even a pod's name.
        self._names_matter = scheduler.extended or not all(map(is_built_in, plugins))

    async def explain(self, pod: Pod, *, alone: bool = False) -> Explanation:
        """Unless it is to stand `alone`, a replica refers to an earlier one that fared the same."""
        nominated = self._scheduler.nominations.node_of(pod)
        # If that replica had an equal spec, no cycle is run. If only its result was equal, the
        # search for reasons and fixes is saved.
        same_input = pod.uid if self._names_matter or nominated else _scheduling_key(pod)
        gang = None if pod.node_name else self._scheduler.gangs.members.gang_of(pod)
        if gang and gang.name in self._gangs:
            same_input = self._member_key(pod, gang.name)
        alone = alone or bool(pod.node_name)  # Its cause is in its own status.
        if not alone and same_input in self._replicas:
            return replace(self._replicas[same_input], name=pod.name)
        with self._scheduler.trial() as trial:
            if pod.uid in self._scheduler.cluster.pods:
                trial.delete(POD, pod)
            found = await dry_run(self._scheduler, pod.on(""))
            blockers = Blockers(self._scheduler, pod.on(""), found)
            answer = _outline(pod, found, blockers)
            same_result = _replica_key(pod), answer.message, _fingerprint(answer, found, blockers)
            if not alone and same_result in self._replicas:
                self._replicas[same_input] = self._replicas[same_result]
                return replace(self._replicas[same_result], name=pod.name)
            stuck = not answer.fits or bool(self._last_failure(pod))
            within_limit = self._brief is None or (stuck and self._in_full < self._brief)
            in_full = alone or within_limit
            table = None
            if in_full and blockers.profile and isinstance(found, ScheduleResult):
                table = ScoreTable(found, blockers.profile)
            if self._brief is None:
                verdicts = (_verdict(table, node.name) for node in blockers.nodes)
                answer = replace(answer, nodes=tuple(verdicts))
            if in_full or self._causes < _MOST_CAUSES:
                self._causes += 1
                answer = replace(answer, cause=self._cause(pod, answer, blockers, in_full))
            if gang and answer.gang:
                self._gangs.setdefault(gang.name, answer.gang)
                same_input = self._member_key(pod, gang.name)
            if pod.metadata.controller or answer.gang:
                reference = replace(answer, same_as=pod.key)
                self._replicas[same_input] = self._replicas[same_result] = reference
            if not in_full:
                return answer
            self._in_full += 1
            return await self._with_reasons(answer, found, blockers, table)

    def _member_key(self, pod: Pod, gang: str) -> Hashable:
        """One member's answer takes a trial of them all, so the like of it share that answer."""
        return gang, shape_of(pod), pod.name in self._gangs[gang].nodes

    def _cause(self, pod: Pod, answer: Explanation, blockers: Blockers, in_full: bool) -> str:
        if pod.node_name:
            return why_not_started(pod)
        if not answer.fits and answer.gang:
            return answer.message.partition(": ")[2].rstrip(".")
        if not answer.fits:
            return cause_of(blockers, in_full) or answer.message
        return (failure := self._last_failure(pod)) and f"its last attempt failed: {failure}"

    async def _with_reasons(
        self,
        answer: Explanation,
        found: ScheduleResult | str,
        blockers: Blockers,
        table: ScoreTable | None,
    ) -> Explanation:
        answer = replace(
            answer,
            nodes=tuple(
                each if each.feasible else replace(each, blockers=blockers.on_node(index))
                for index, each in enumerate(answer.nodes)
            ),
            pod_blockers=blockers.pod_blockers(),
            node_groups=tuple(blockers.node_groups()),
            no_preemption_reason=_no_preemption(found, blockers),
            ranking=table.top(_RANKED) if table else (),
            comparison=self._compare(answer, blockers, table),
        )
        own_notes = self._notes(answer, blockers.pod)
        fixes = None if answer.fits else await find_fixes(blockers)
        notes = (*blockers.notes, *own_notes)
        return replace(answer, notes=notes, fixes=fixes)

    def _compare(
        self, answer: Explanation, blockers: Blockers, table: ScoreTable | None
    ) -> ScoreComparison | None:
        name = self._compared or answer.running_on or ""
        if (index := self._scheduler.cluster.row_of.get(name)) is None:
            return None
        verdict = replace(_verdict(table, name), blockers=blockers.on_node(index))
        winner = name if name in answer.best else next(iter(answer.best), None)
        if not (table and winner and verdict.feasible):
            return ScoreComparison(verdict, winner)
        return ScoreComparison(verdict, winner, tuple(table.differences(blockers, winner, name)))

    def _notes(self, answer: Explanation, pod: Pod) -> list[str]:
        scheduler, notes = self._scheduler, []
        if nominated := scheduler.nominations.node_of(pod):
            notes.append(f"it is nominated for {nominated}; if that fits, no other node is tried")
        if answer.running_on:
            if not answer.cause and (fault := container_fault(pod)):
                notes.append(fault)
            return notes
        condition = pod.status.condition("PodScheduled")
        said = condition.message if condition and condition.status == "False" else ""
        if answer.has_other_scheduler:
            name = pod.spec.scheduler_name
            silent = "that scheduler has left no word on the pod: check that it runs"
            notes.append(f"that scheduler last said: {said}" if said else silent)
            notes.append(f"to judge it by the stock plugins, give --config a profile named {name}")
        elif answer.fits and said and not answer.cause:
            notes.append(f"the cluster's own scheduler last said: {said}")
        return notes

    def _last_failure(self, pod: Pod) -> str:
        """A pod can pass every filter and still fail later, as at Permit."""
        entry = self._scheduler.queue.entries.get(pod.uid)
        return entry.message if entry else ""


def explain_pending(world: World, pod: Pod) -> Explanation:
    """For the other questions, which tell why a pod is left over but list no nodes."""
    answer = world.wait(Explainer(world.scheduler, brief=0).explain(pod, alone=True))
    return replace(answer, autoscaler=world.journal.not_launched.get(pod.uid, ""))


def _verdict(table: ScoreTable | None, name: str) -> NodeVerdict:
    return table.verdict(name) if table and name in table.index_of else NodeVerdict(name, False)


def _outline(pod: Pod, found: ScheduleResult | str, blockers: Blockers) -> Explanation:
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
        node_count=len(blockers.nodes),
    )
    if isinstance(found, str):
        return answer
    answer = replace(answer, gang=found.gang)
    if not found.message:
        best = tuple(node.name for node in found.feasible.take(found.best))
        return replace(answer, outcome="Schedulable", best=best, feasible_count=len(found.feasible))
    if (nomination := found.nomination) is None or not nomination.node:
        return answer
    victims = {victim.key: victim.priority for victim in nomination.victims}
    broken = tuple(nomination.broken_budgets)
    return replace(answer, preemption=Preemption(nomination.node, tuple(victims), broken, victims))


def _fingerprint(answer: Explanation, found: ScheduleResult | str, blockers: Blockers) -> bytes:
    """Equal for two pods if every node gives them the same verdict and scores."""
    scores = found.scores if isinstance(found, ScheduleResult) else ()
    told = answer.best, answer.preemption, blockers.refusals, list(blockers.blocked)
    digest = blake2b(msgspec.msgpack.encode(told))
    for column in (*blockers.blocked.values(), *(column for _, column in scores)):
        digest.update(np.asarray(column).tobytes())
    return digest.digest()


def _no_preemption(found: ScheduleResult | str, blockers: Blockers) -> str:
    if isinstance(found, str) or not found.message or not len(blockers.nodes):
        return ""
    if found.nomination and found.nomination.node:
        return ""
    if found.gang:
        return "no victims were found that make room for the whole gang"
    pod, resolvable = blockers.pod, blockers.nodes.take(~blockers.unresolvable)
    if blockers.refusals or not len(resolvable):
        return "every node has a blocker that no eviction would lift"
    if pod.spec.preemption_policy == "Never":
        return "the pod's preemptionPolicy is Never"
    answers = {each.code: each.reason for each in found.diagnosis.post_filter}
    if "AwaitingVictims" in answers:
        return "it has already preempted, and waits for its victims to terminate"
    if found.nomination is None:
        if "NoPreemptionCandidate" in answers:
            return "no candidate node for preemption"
        return answers.get("", "no plugin of its profile preempts")
    where = f"on the {counted(len(resolvable), 'node')} where evictions could help"
    if not len(resolvable.pods(below_priority=pod.priority)):
        return f"{where}, no pod has a lower priority"
    return f"{where}, evicting all pods of lower priority is not enough"


def _replica_key(pod: Pod) -> Hashable:
    """Equal for replicas of one template. They may still differ in labels and volumes."""
    owner = pod.metadata.controller or pod.uid
    return pod.namespace, owner, pod.node_name, pod.priority, frozenset(pod.requests.items())


def _scheduling_key(pod: Pod) -> Hashable:
    """Equal for pods that no built-in plugin can tell apart, unless one is nominated."""
    spec = pod.spec
    # A volume with no field that we read is left out: each pod's token has a name of its own.
    volumes = tuple(v for v in spec.volumes if v != Volume(name=v.name))
    if spec.resource_claims or any(volume.ephemeral is not None for volume in volumes):
        return pod.uid
    meta = pod.metadata
    placed_by = replace(spec, volumes=volumes), meta.labels, meta.annotations
    return _replica_key(pod), msgspec.msgpack.encode(placed_by)
