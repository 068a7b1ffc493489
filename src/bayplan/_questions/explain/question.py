"""`explain`: the pods that were asked about, each judged alone, and those that do not exist."""

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from bayplan._controllers.attachments import AttachDetachController
from bayplan._controllers.autoscaler import (
    Forecast,
    autoscalers_of,
    forecast,
    settle_to_first_decision,
)
from bayplan._controllers.workloads import WorkloadManager
from bayplan._errors import InputError
from bayplan._kubelet.admission import names_os
from bayplan._manifests.workload import Workload
from bayplan._objects import POD, STATEFUL_SET, Pod
from bayplan._world.journal import Finding, Objection
from bayplan._world.kubelet_admission import os_rejection
from bayplan._world.world import World

from ..lookup import POD_KINDS, subjects_named
from ..results import warnings_of
from .explainer import Explainer
from .missing_pods import first_unready, seems_short, why_missing
from .not_started import container_fault, why_not_started
from .records import Explanation

_MOST_FORECASTS = 40


class _Subject(NamedTuple):
    """What there is to explain under one name."""

    pods: list[Pod]
    findings: list[Finding]


class Explanations:
    """Each is worked out as it is read, because those of 150,000 pods would fill the memory.

    Without `names`, it is about the whole cluster. A wrong name raises at once. With `simulate`,
    all the pods that fit are placed first. `node` and `brief` are `Explainer`'s.
    """

    def __init__(
        self,
        world: World,
        names: Sequence[str],
        *,
        node: str | None = None,
        simulate: bool = False,
        brief: int | None = None,
        more_fixes: Callable[[Explanation], Explanation] = lambda answer: answer,
    ) -> None:
        if simulate:
            settle_to_first_decision(world)
        world.wait(world.catch_up())
        self._world, self._simulated, self._more_fixes = world, simulate, more_fixes
        self._explainer = Explainer(world.scheduler, node, brief)
        subjects = [_named(world, name) for name in names] or [_whole_cluster(world)]
        self._pods = {pod.uid: pod for each in subjects for pod in each.pods}
        named = names or len(self._pods) == 1
        self._in_full = {each.pods[0].uid for each in subjects if named and each.pods}
        self.findings = tuple(dict.fromkeys(f for each in subjects for f in each.findings))
        """Why pods that are wanted do not exist, or have not started."""
        if not all(pod.node_name for pod in self._pods.values()):
            for caveat in (text for each in autoscalers_of(world) for text in each.caveats()):
                world.warnings.add(caveat)
        told = {f"{each.object}: {each.message}" for each in self.findings}
        warnings = warnings_of(world) if simulate else world.all_warnings()
        self.warnings = tuple(each for each in warnings if each not in told)
        self.unplaced = 0 if simulate else _count_untried(world, self._pods)
        """How many other pods no scheduler has tried yet. They take no room in the answers."""
        self.launched = tuple(world.journal.launched)
        self._forecasts: dict[str, Forecast | None] = {}
        self._most_forecasts = None if brief is None or world.when_idle else _MOST_FORECASTS
        self.fits = all(each.severity != "error" for each in self.findings)
        """Whether no pod is missing, and all that have been read so far fit."""

    def __iter__(self) -> Iterator[Explanation]:
        with self._world.progress("Explaining", None):
            for uid, pod in self._pods.items():
                answer = self._world.wait(self._explainer.explain(pod, alone=uid in self._in_full))
                if answer.running_on and answer.cause and not container_fault(pod):
                    disk = self._world.controller(AttachDetachController).obstacle(pod)
                    answer = replace(answer, cause=disk or answer.cause)
                fits = answer.fits
                if rejection := self._rejection(pod, answer):
                    answer, fits = replace(answer, cause=rejection.message), False
                if ahead := self._forecast(pod, answer):
                    answer = replace(answer, autoscaler=ahead.sentence, launched=ahead.launched)
                    fits |= ahead.is_served and bool(self._world.when_idle)
                # A pod that the simulation left Pending has failed, even if it passes the filters.
                self.fits &= fits and (answer.running_on is not None or not self._simulated)
                yield self._more_fixes(answer)

    def _rejection(self, pod: Pod, answer: Explanation) -> Objection | None:
        """By the kubelet of a node that the scheduler may choose."""
        chosen = answer.best if names_os(pod) and not answer.running_on else ()
        return next(filter(None, (os_rejection(self._world, pod.on(n)) for n in chosen)), None)

    def _forecast(self, pod: Pod, answer: Explanation) -> Forecast | None:
        """A pod that preempts needs no new node."""
        if not answer.running_on and (why := self._world.journal.not_launched.get(pod.uid)):
            return Forecast(why)
        if answer.fits or answer.running_on or answer.preemption or answer.has_other_scheduler:
            return None
        key = answer.same_as or answer.key
        if key not in self._forecasts and len(self._forecasts) != self._most_forecasts:
            self._forecasts[key] = self._world.wait(forecast(self._world, pod))
        return self._forecasts.get(key)


def explain_pod(world: World, name: str) -> Explanation:
    """A pod, or a workload's first. If there is none, the InputError says why."""
    answers = Explanations(world, [name])
    if not any(each.reason == "NotCreated" for each in answers.findings):
        for answer in answers:
            return answer
    raise InputError("; ".join(f"{each.object}: {each.message}" for each in answers.findings))


def _count_untried(world: World, asked: Collection[str]) -> int:
    return sum(not (pod.uid in asked or pod.status.conditions) for pod in world.pending_pods())


def _whole_cluster(world: World) -> _Subject:
    findings = [each for each in world.findings() if each.severity == "error"]
    told = {each.object for each in findings}
    for name, workload in world.workloads.by_name.items():
        if name in told or not seems_short(workload) or world.workloads.owner_of(workload):
            continue
        if finding := why_missing(
            world, workload, world.controller(WorkloadManager).pods_of(workload)
        ):
            findings.append(finding)
    for pod in world.api.objects[POD].values():
        # Most pods that have not started will, in a moment. Only a fault is worth a line.
        if pod.status.phase == "Pending" and pod.node_name and (why := container_fault(pod)):
            message = f"it is Pending on {pod.node_name}: {why}"
            findings.append(Finding("NotStarted", "warning", pod.key, message))
    going = _rolled_away(world)
    return _Subject([pod for pod in world.pending_pods() if pod.uid not in going], findings)


def _named(world: World, name: str) -> _Subject:
    try:
        subject = subjects_named(world, name)
    except InputError:
        if (uncreated := _uncreated_pod(world, name)) is None:
            raise
        return uncreated
    if isinstance(subject, Pod):
        return _Subject([subject], [])
    parts = [_workload(world, each) for each in subject]
    pods = [pod for each in parts for pod in each.pods]
    findings = [finding for each in parts for finding in each.findings]
    if not (pods or findings):
        raise InputError(f"{subject[0]} has no pod that is running or Pending")
    return _Subject(sorted(pods, key=lambda pod: bool(pod.node_name)), findings)


def _workload(world: World, workload: Workload) -> _Subject:
    """Its Pending pods. If it has none and lacks none, one that runs."""
    own, going = world.controller(WorkloadManager).pods_of(workload), _rolled_away(world)
    findings = _findings_on(world, str(workload))
    if not findings and (missing := why_missing(world, workload, own)):
        findings = [missing]
    if not own:  # A pause is only a warning while there are pods.
        findings = [replace(each, severity="error") for each in findings]
    pods = [pod for pod in own if pod.uid not in going] or own * (not findings)
    pending = [pod for pod in pods if not pod.node_name]
    pending += [pod for pod in pods if why_not_started(pod)][:1]
    return _Subject(pending if pending or findings else pods[:1], findings)


def _uncreated_pod(world: World, name: str) -> _Subject | None:
    """A pod that the API server refuses, or that its StatefulSet has not made yet."""
    *scope, short = name.split("/")
    namespace = scope[0] if scope and scope[0] not in POD_KINDS else world.namespace
    if findings := _findings_on(world, key := f"{namespace}/{short}"):
        return _Subject([], findings)
    stem, _, ordinal = short.rpartition("-")
    workload = world.workloads.by_name.get(f"{namespace}/sts/{stem}")
    if workload is None or not (ordinal.isdecimal() and len(ordinal) < 20):
        return None
    own = world.controller(WorkloadManager).pods_of(workload)
    wanted = world.controller(WorkloadManager).wanted_pods(workload, len(own))
    if not 0 <= int(ordinal) - workload.spec.ordinals.start < wanted:
        return None
    if first := first_unready(workload, own):
        message = f"it does not exist yet, as OrderedReady waits for {first.name} to be ready"
        return _Subject([first], [Finding("NotCreated", "warning", key, message, 1)])
    missing = _workload(world, workload).findings
    return _Subject([], missing) if missing else None


def _findings_on(world: World, name: str) -> list[Finding]:
    return [
        each
        for each in world.findings()
        if each.object == name and (each.severity == "error" or each.reason == "Paused")
    ]


def _rolled_away(world: World) -> set[str]:
    """The uids of the pods that a rollout would delete. A StatefulSet waits for its own instead."""
    return {
        uid
        for each in world.controller(WorkloadManager).controllers.values()
        if each.workload and each.workload.kind is not STATEFUL_SET
        for uid in each.outdated
    }
