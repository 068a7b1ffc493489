"""Why a pod goes where it goes, or nowhere: the real cycle, run without effects."""

from collections.abc import Mapping
from typing import Literal

import numpy as np

from bayplan.framework import Cycle, SchedulingError
from bayplan.framework.profile import Profile
from bayplan.objects import Pod
from bayplan.scheduler import Finding, Scheduler
from bayplan.scheduler.scheduler import unsupported

from .journal import no_profile
from .results import Record


class NodeVerdict(Record, frozen=True):
    name: str
    feasible: bool
    scores: Mapping[str, int] = {}
    """By plugin, weighted. Nodes are scored only when two or more are feasible."""
    total: int = 0


class Preemption(Record, frozen=True):
    node: str
    victims: tuple[str, ...]
    broken_budgets: tuple[str, ...] = ()


class Explanation(Record, frozen=True):
    namespace: str
    name: str
    outcome: Literal["Schedulable", "Unschedulable"]
    best: tuple[str, ...] = ()
    """The top-scoring nodes. The scheduler picks one of them at random."""
    message: str = ""
    """The FailedScheduling text."""
    preemption: Preemption | None = None
    nodes: tuple[NodeVerdict, ...] = ()


async def explain(scheduler: Scheduler, pod: Pod) -> Explanation:
    def refused(message: str) -> Explanation:
        return Explanation(pod.namespace, pod.name, "Unschedulable", message=message)

    if (profile := scheduler.profiles.get(pod.spec.scheduler_name)) is None:
        return refused(no_profile(pod))
    try:
        gate = profile.pre_enqueue(pod)
        if reason := gate.reason if gate else unsupported(pod):
            return refused(reason)
        found = await scheduler.judge(profile, Cycle(pod, dry_run=True))
    except SchedulingError as error:
        return refused(str(error))
    preemption = None
    if (nomination := found.nomination) is not None and nomination.node:
        victims = tuple(victim.key for victim in nomination.victims)
        preemption = Preemption(nomination.node, victims, tuple(nomination.broken_budgets))
    return Explanation(
        pod.namespace,
        pod.name,
        "Unschedulable" if found.message else "Schedulable",
        tuple(node.name for node in found.feasible.take(found.best)),
        found.message,
        preemption,
        _verdicts(found, profile),
    )


def _verdicts(found: Finding, profile: Profile) -> tuple[NodeVerdict, ...]:
    size = len(found.feasible)
    weighted = {
        name: (profile.weights[name] * np.broadcast_to(scores, size).astype(np.int64)).tolist()
        for name, scores in found.scores
    }
    feasible = {}
    for index, node in enumerate(found.feasible):
        scores = {name: column[index] for name, column in weighted.items()}
        feasible[node.name] = NodeVerdict(node.name, True, scores, sum(scores.values()))
    return tuple(feasible.get(n.name) or NodeVerdict(n.name, False) for n in found.feasible.all)
