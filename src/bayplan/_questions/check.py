"""`check`: the gate for a release. It judges what the manifests change, and nothing else."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from itertools import islice

from msgspec.structs import replace

from bayplan._controllers.disruption import DisruptionController
from bayplan._controllers.workloads import WorkloadManager
from bayplan._objects import DISRUPTION_BUDGET, POD, Pod
from bayplan._scheduler import no_profile
from bayplan._wording import counted, some
from bayplan._world.journal import Finding, LaunchedNode, PreemptedPod, Record
from bayplan._world.world import World

from .explain import Explanation, explain_pending

_UNMOUNTED = ("MultiAttach", "MissingDriver")
REASONS = (
    *("Unschedulable", "SchedulingGated", "OtherScheduler", "KubeletRejection"),
    *_UNMOUNTED,
    *("Quota", "LimitRange", "PriorityClass", "RuntimeClass", "PodSecurity", "Admission"),
    *("Invalid", "RolloutStalled", "OrderedReady", "JobFailed", "Budget", "Preemption", "Lost"),
    *("Uncounted", "Paused", "Suspended", "PartialInput", "Order"),
)
# Any other doubt leaves pods unchecked, and a gate must not pass what it has not checked.
_HARMLESS_DOUBTS = ("Paused", "Suspended", "PartialInput")
MOST_RUNS = 8
_MOST_WORK, _WORK_OF_A_NEW_POD = 100_000, 25  # in units of loading one pod
_BY_CHANCE = "it can also succeed: that depends on ties among nodes and on which pod comes first"


class CheckedWorkload(Record, frozen=True):
    name: str
    placed: int
    """How many new pods get a node."""
    pending: int


class Check(Record, frozen=True):
    ok: bool
    findings: tuple[Finding, ...]
    """Errors come first. An allowed one has become a warning."""
    workloads: tuple[CheckedWorkload, ...]
    """Those that get new pods."""
    pending_before: int
    """How many pods were Pending in the cluster and still are. They do not count."""
    warnings: tuple[str, ...]
    launched: tuple[LaunchedNode, ...] = ()


def check_release(worlds: Iterator[World], allowed: Collection[str] = ()) -> tuple[Check, World]:
    """`worlds` are runs of one input that differ by chance. Gives the first run that fails, or
    else the first. The larger the cluster and the release, the fewer are played."""
    first = _check_run(world := next(worlds), allowed)
    if not any(each.placed for each in first.workloads):
        return first, world
    new_pods = sum(each.placed + each.pending for each in first.workloads)
    work = len(world.api.objects[POD]) + _WORK_OF_A_NEW_POD * new_pods
    for other in islice(worlds, _MOST_WORK // work):
        if (answer := _check_run(other, allowed)).ok != first.ok:
            failed, where = (answer, other) if first.ok else (first, world)
            by_chance = Finding("Order", "warning", "the release", _BY_CHANCE)
            return replace(failed, findings=(*failed.findings, by_chance)), where
    return first, world


def explain_release(world: World, answer: Check, most: int) -> Iterator[tuple[Explanation, int]]:
    """Why the first new Pending pod of a workload has no node, and how many of them it has."""
    dumped = {pod.uid for pod in world.inventory.pods.values()}
    new = [pod for pod in world.pending_pods() if pod.uid not in dumped]
    firsts = {world.workloads.name_of(pod): pod for pod in reversed(new)}
    for each in [each for each in answer.workloads if each.name in firsts][:most]:
        yield explain_pending(world, firsts[each.name]), each.pending


def _check_run(world: World, allowed: Collection[str]) -> Check:
    budgets_before = dict(world.api.objects[DISRUPTION_BUDGET])
    world.settle()
    dumped = {pod.uid for pod in world.inventory.pods.values()}
    preemptions, left_alone = _what_the_release_causes(world, dumped)
    waiting = _pending_before_and_after(world, dumped)
    left_alone |= waiting
    new: defaultdict[str, list[Pod]] = defaultdict(list)
    for pod in world.api.objects[POD].values():
        # Pods that were written with their node tell what runs already.
        if pod.uid not in dumped and (pod.uid in world.journal.decided or not pod.node_name):
            new[world.workloads.name_of(pod)].append(pod)
    own = {name: pods for name, pods in sorted(new.items()) if name not in left_alone}
    held_up = [
        each if each.reason in _HARMLESS_DOUBTS else replace(each, severity="error")
        for each in world.findings()
        if each.object not in left_alone
        or each.severity == "warning"
        or (each.reason == "JobFailed" and each.object in waiting)
    ]
    stalled = {each.object for each in held_up if each.reason == "RolloutStalled"}
    found = [  # A stall says why it is one, so its cause is not listed again.
        *(each for each in held_up if each.reason not in _UNMOUNTED or each.object not in stalled),
        *(f for name in own if name not in stalled for f in _pending(world, name, own[name])),
        *_preempted(world, preemptions, waiting),
        *(Finding("Lost", "error", pod, "nothing brings it back") for pod in world.journal.lost),
    ]
    world.controller(DisruptionController).follow()
    for key, budget in world.api.objects[DISRUPTION_BUDGET].items():
        before, after = budgets_before.get(key, budget).status, budget.status
        if before.disruptions_allowed and not after.disruptions_allowed:
            health = f"{after.current_healthy:,} healthy, {after.desired_healthy:,} required"
            message = f"it would allow no eviction ({health}), which blocks drains"
            found.append(Finding("Budget", "warning", "{}/pdb/{}".format(*key), message))
    found = [replace(f, severity="warning") if f.reason in allowed else f for f in found]
    said = [each.message for each in world.journal.findings]
    return Check(
        all(each.severity != "error" for each in found),
        tuple(sorted(dict.fromkeys(found), key=lambda each: each.severity)),
        tuple(_count(name, pods) for name, pods in own.items()),
        sum(pod.uid in dumped for pod in world.pending_pods()),
        tuple(w for w in world.all_warnings(()) if not any(m in w for m in said)),
        tuple(world.journal.launched),
    )


def _what_the_release_causes(
    world: World, dumped: set[str]
) -> tuple[list[tuple[PreemptedPod, Pod]], set[str]]:
    """Its preemptions, and the workloads whose troubles it has no part in.

    Those are the ones that it applies unchanged, and the victims of pods that were Pending.
    """
    manager, journal = world.controller(WorkloadManager), world.journal
    left_alone = {each.name for each in manager.controllers.values() if each.is_changed is False}
    tried = {pod.key: pod for pod in journal.decided.values()}
    own, harmed = [], set()
    for preemption, victim in zip(journal.preemptions, journal.victims, strict=True):
        name, preemptor = world.workloads.name_of(victim), tried.get(preemption.preemptor)
        if not preemptor or not (
            preemptor.uid in dumped or world.workloads.name_of(preemptor) in left_alone
        ):
            own.append((preemption, victim))
            harmed.add(name)
            left_alone.discard(name)
        elif name not in harmed and victim.uid in dumped:
            controller = manager.controller_of(victim)
            left_alone |= {name} if controller and not controller.is_changed else set()
    return own, left_alone


def _pending_before_and_after(world: World, dumped: set[str]) -> set[str]:
    """The unchanged workloads whose only victims were Pending, and had a node just for a moment,
    as in the gap between an old pod and its successor."""
    manager, waited, ran = world.controller(WorkloadManager), set[str](), set[str]()
    for victim in world.journal.victims:
        controller, name = manager.controller_of(victim), world.workloads.name_of(victim)
        if victim.uid not in world.journal.decided or not controller or controller.is_changed:
            ran.add(name)
        elif victim.uid in dumped:
            waited.add(name)
    return waited - ran


def _pending(world: World, name: str, pods: list[Pod]) -> Iterator[Finding]:
    if not (pending := [pod for pod in pods if not pod.node_name]):
        return
    first, reason = pending[0], "Unschedulable"
    if world.why_pending(first) == no_profile(first):
        reason = "OtherScheduler"
    elif first.spec.scheduling_gates:
        reason = "SchedulingGated"
    count = f"{len(pending):,} of {counted(len(pods), 'new pod')}"
    message = f"{count} would stay Pending: {world.why_pending(first)}"
    yield Finding(reason, "error", name, message)


def _preempted(
    world: World, preemptions: Iterable[tuple[PreemptedPod, Pod]], waiting: set[str]
) -> Iterator[Finding]:
    """A victim that is replaced is a warning. If its replacement stays Pending, that is found."""
    by_workload: defaultdict[str, list[tuple[PreemptedPod, Pod]]] = defaultdict(list)
    broken: dict[str, str] = {}
    for preemption, victim in preemptions:
        by_workload[name := world.workloads.name_of(victim)].append((preemption, victim))
        if name not in waiting:  # Its budget did not count on a pod that was Pending.
            broken = dict.fromkeys(preemption.broken_budgets, preemption.preemptor) | broken
    for budget, preemptor in broken.items():
        message = f"preemption for {preemptor} would break it"
        yield Finding("Budget", "error", budget.replace("/", "/pdb/"), message)
    for name, victims in by_workload.items():
        preemptors = some(list({each.preemptor: None for each, _ in victims}))
        message = f"{counted(len(victims), 'pod')} would be preempted for {preemptors}"
        if world.controller(WorkloadManager).controller_of(victims[0][1]):
            yield Finding("Preemption", "warning", name, message)
        else:
            yield Finding("Preemption", "error", name, f"{message}, and nothing replaces it")


def _count(name: str, pods: list[Pod]) -> CheckedWorkload:
    placed = sum(bool(pod.node_name) for pod in pods)
    return CheckedWorkload(name, placed, len(pods) - placed)
