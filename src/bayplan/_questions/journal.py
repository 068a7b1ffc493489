"""Writes down what the scheduler decides, and makes a `Result` of it."""

from collections.abc import Callable, Iterable, Sequence

from bayplan._cluster import Node
from bayplan._objects import POD, Pod
from bayplan._objects.demand import DEFAULTED
from bayplan._scheduler import Failure

from .engine import Engine
from .results import NodeUse, Placement, PreemptedPod, Result, Summary


class Journal:
    def __init__(self) -> None:
        self.decided: dict[str, Pod] = {}
        """By uid, in the order of each pod's last attempt."""
        self.preemptions: list[PreemptedPod] = []
        self.on_progress: Callable[[int], None] | None = None
        """Called with the number of pods decided, after every 128."""
        self._broken: dict[str, tuple[str, ...]] = {}

    def bound(self, pod: Pod) -> None:
        self.decided.pop(pod.uid, None)
        self.decided[pod.uid] = pod
        if self.on_progress and not len(self.decided) % 128:
            self.on_progress(len(self.decided))

    def failed(self, failure: Failure) -> None:
        self.bound(failure.pod)
        if failure.nomination is not None and failure.nomination.node:
            self._broken[failure.pod.uid] = tuple(failure.nomination.broken_budgets)

    def preempted(self, victim: Pod, preemptor: Pod) -> None:
        broken = self._broken.get(preemptor.uid, ())
        self.preemptions.append(PreemptedPod(victim.key, victim.node_name, preemptor.key, broken))

    def result(self, engine: Engine, seconds: float, warnings: Iterable[str]) -> Result:
        pending = {pod.uid: pod for pod in pending_pods(engine)}
        pods = [
            placement(engine, pod)
            for uid, pod in (self.decided | pending).items()
            if pod.node_name or uid in pending
        ]
        nodes = engine.scheduler.cluster.nodes
        placed = sum(each.node is not None for each in pods)
        return Result(
            Summary(len(nodes), placed, len(pods) - placed, len(self.preemptions), seconds),
            tuple(pods),
            tuple(each.victim for each in self.preemptions),
            tuple(self.preemptions),
            tuple(map(_use, nodes)),
            (*warnings, *_budget_warnings(self.preemptions)),
        )


def pending_pods(engine: Engine) -> list[Pod]:
    pods = engine.api.objects[POD].values()
    return [pod for pod in pods if not (pod.node_name or pod.finished or pod.terminating)]


def placement(engine: Engine, pod: Pod) -> Placement:
    if pod.node_name:
        return Placement(pod.namespace, pod.name, pod.node_name)
    scheduler = engine.scheduler
    if (attempt := scheduler.binder.attempts.get(pod.uid)) is not None:
        message = f"holds room on {attempt.pod.node_name} and waits to be bound"
    elif (entry := scheduler.queue.entries.get(pod.uid)) is not None:
        message = entry.message or "has not been tried yet"
    else:
        message = no_profile(pod)
    return Placement(pod.namespace, pod.name, None, message)


def no_profile(pod: Pod) -> str:
    return f"no profile serves schedulerName {pod.spec.scheduler_name!r}: give one with --config"


def _use(node: Node) -> NodeUse:
    allocatable = dict(node.object.allocatable)
    requested = {k: v for k, v in node._requested.items() if v and k not in DEFAULTED.values()}
    return NodeUse(node.name, allocatable, dict.fromkeys(allocatable, 0) | requested)


def _budget_warnings(preemptions: Sequence[PreemptedPod]) -> Iterable[str]:
    return dict.fromkeys(
        f"preemption for {each.preemptor} broke the PodDisruptionBudget {budget}"
        for each in preemptions
        for budget in each.broken_budgets
    )
