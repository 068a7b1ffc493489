"""What stands in a drain's way, and what an operator should know before one."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from functools import cache

from bayplan._controllers.attachments import AttachDetachController
from bayplan._controllers.disruption import SYNC_FAILED
from bayplan._controllers.job import JobController
from bayplan._manifests.catalog import DAEMON_SET, WORKLOADS
from bayplan._objects import NODE, VOLUME, VOLUME_CLAIM, Pod, named_claims, volume_node_affinity
from bayplan._objects.groups import PodDisruptionBudget
from bayplan._objects.pod_facts import is_mirror, is_ready, stays_with_node
from bayplan._objects.quantity import spelt
from bayplan._wording import counted, some
from bayplan._world.api import key_of
from bayplan._world.world import World

from ..explain import distinct_blockers, explain_pending
from .records import Concern, Reason
from .run import Before, DrainRun, is_controlled_by

_Found = Iterator[tuple[Reason, str, str]]
"""Reason, message and pod."""
_MOST_EXPLAINED, _MOST_CAUSES = 10, 3
_JOB_TRACKING = "batch.kubernetes.io/job-tracking"
_REASONS: dict[str, Reason] = {
    "Quota": "Quota",
    "OrderedReady": "OrderedReady",
    "RolloutStalled": "OrderedReady",
    "KubeletRejection": "ComesBack",
}
"""For a controller's findings. All others are refusals by admission."""


def blockers(run: DrainRun) -> list[Concern]:
    return grouped(
        *_unplaced(run),
        *_pinned(run, stuck=True),
        *_preempted(run, harmless=False),
        *_not_replaced(run),
        *_never_gone(run),
        *_refused_by_budgets(run),
    )


def cautions(run: DrainRun) -> list[Concern]:
    return grouped(
        *_slowed_by_budgets(run),
        *_preempted(run, harmless=True),
        *_local_storage(run),
        *_pinned(run, stuck=False),
        *_downtime(run),
        *_replacements(run),
        *_pending(run),
    )


def grouped(*found: tuple[Reason, str, str]) -> list[Concern]:
    groups: defaultdict[tuple[Reason, str], dict[str, None]] = defaultdict(dict)
    for reason, message, pod in found:
        groups[reason, message][pod] = None
    return [Concern(reason, message, tuple(pods)) for (reason, message), pods in groups.items()]


def _unplaced(run: DrainRun) -> _Found:
    reasons: dict[Hashable, str] = {}
    for pod, move in run.moves.items():
        if pod not in run.controllers:
            message = "nothing would make a replacement, so kubectl refuses without --force"
            if owner := pod.metadata.controller:
                message = f"{owner.kind} {owner.name} is being deleted, and makes no replacement"
            yield "NoController", message, pod.key
        elif (successor := run.successors.get(pod)) is None:
            continue
        elif move.node is None and not _has_given_up(run, pod):
            case = pod.metadata.controller, move.message
            if case not in reasons:
                plainly = len(reasons) < _MOST_EXPLAINED and _why_unplaced(run, successor)
                autoscaler = plainly and run.world.journal.not_launched.get(successor.uid)
                reasons[case] = (
                    f"{plainly}. {autoscaler}" if autoscaler else plainly or move.message
                )
            yield "Unschedulable", reasons[case], pod.key
        elif move.node in run.nodes:
            cause = "names the node" if successor.node_name else "tolerates the cordon"
            yield "ComesBack", f"the replacement {cause}, and lands on {move.node}", pod.key
        elif (current := run.world.api.current(successor)) and (
            ready := current.status.condition("Ready")
        ):
            reason = run.world.controller(AttachDetachController).reason_for(current)
            yield reason, f"the replacement cannot start: {ready.message}", pod.key


def _why_unplaced(run: DrainRun, successor: Pod) -> str:
    """What keeps the pod off the other nodes, once the drain has come to rest."""
    if (pod := run.world.api.current(successor)) is None:
        return ""
    answer = explain_pending(run.world, pod)
    held: defaultdict[str, list[str]] = defaultdict(list)
    for group in answer.node_groups:
        if others := [name for name in group.nodes if name not in run.nodes]:
            exact = others[0] == group.nodes[0]  # Otherwise the details are a drained node's.
            details = [(exact and each.detail) or each.reason for each in distinct_blockers(group)]
            held[details[0] if held else ", and ".join(details[:2])] += others
    parts = [refusal.detail or refusal.reason for refusal in answer.pod_blockers]
    parts += (f"{some(nodes, 1)}: {why}" for why, nodes in held.items())
    if len(run.nodes) == answer.node_count:
        return "there is no other node"
    more = "; and more" * (len(parts) > _MOST_CAUSES)
    return "" if answer.fits else "; ".join(parts[:_MOST_CAUSES]) + more


def _pinned(run: DrainRun, *, stuck: bool) -> _Found:
    api = run.world.api
    others = [node for node in api.objects[NODE].values() if node.name not in run.nodes]
    in_reach = cache(lambda reach: sum(reach.matches(node.name, node.labels) for node in others))
    for pod in run.successors:
        for name in named_claims(pod) if stuck == (run.moves[pod].node is None) else ():
            claim = api.find(VOLUME_CLAIM, name, pod.namespace)
            volume = claim and api.find(VOLUME, claim.spec.volume_name)
            if not (volume and volume.spec.node_affinity.required):
                continue
            if (count := in_reach(reach := volume_node_affinity(volume))) < max(len(others), 1):
                message = f"volume {volume.metadata.name} of claim {name} is tied to {reach}"
                if not count:
                    message += ", and no other node is there"
                elif stuck:
                    message += (
                        f", and the pod fits on none of the {counted(count, 'other node')} there"
                    )
                else:
                    message += f", which leaves it {counted(count, 'node')} to choose from"
                yield "PinnedVolume", message, pod.key


def _preempted(run: DrainRun, *, harmless: bool) -> _Found:
    evicted = "a placeholder, evicted" if harmless else "evicted"
    for each in (each for each in run.preemptions if (each in run.harmless) == harmless):
        broken = f", which breaks {', '.join(each.broken_budgets)}" * bool(each.broken_budgets)
        message = f"{evicted} from {each.node} to make room for {each.preemptor}{broken}"
        yield "Preemption", message, each.victim


def _has_given_up(run: DrainRun, pod: Pod) -> bool:
    return isinstance(job := run.controllers[pod], JobController) and bool(job.given_up)


def _not_replaced(run: DrainRun) -> _Found:
    findings = cache(lambda controller: next(controller.findings(), None))
    for pod, controller in run.controllers.items():
        if _has_given_up(run, pod):
            message = f"{controller.name} counts an eviction as a failure, and would give up"
            yield "Job", message, pod.key
        elif pod in run.moves and pod not in run.successors:
            if finding := findings(controller):
                yield _REASONS.get(finding.reason, "Admission"), finding.message, pod.key
            else:
                yield "NoController", f"{controller.name} would not replace it", pod.key


def _never_gone(run: DrainRun) -> _Found:
    """kubectl waits until each evicted pod is gone, and refuses to start beside an orphan."""
    world = run.world
    for pod in run.before.evicted:
        node = world.api.find(NODE, pod.node_name)
        if any(taint.key == "node.kubernetes.io/unreachable" for taint in node.taints):
            message = "the node does not answer, so its pods stay Terminating until it is deleted"
            yield "Unreachable", message, pod.key
        if finalizers := [name for name in pod.metadata.finalizers if name != _JOB_TRACKING]:
            message = f"kubectl waits until something removes the finalizer {some(finalizers)}"
            yield "Finalizer", message, pod.key
    for pod in run.before.staying if world.inventory.knows_all(DAEMON_SET) else ():
        if not (is_mirror(pod) or world.workloads.of(pod)):
            message = "its DaemonSet is gone, so kubectl refuses without --force"
            yield "NoController", message, pod.key


def _refused_by_budgets(run: DrainRun) -> _Found:
    blamed = {}
    for pod, budgets in run.refused:
        names = sorted("{}/{}".format(*key_of(each)) for each in budgets)
        if len(names) > 1:
            message = "overlap, and a pod under two budgets cannot be evicted"
            yield "Budget", f"{' and '.join(names)} {message}", pod.key
        elif budgets:
            key = key_of(budgets[0])
            blamed[key] = f"{names[0]} {allowance(run.before.budgets[key])}"
    for pod in run.before.evicted if blamed else ():
        for key in map(key_of, run.world.eviction.budgets_of(pod)):
            if key in blamed:
                yield "Budget", blamed[key], pod.key


def allowance(budget: PodDisruptionBudget) -> str:
    status = budget.status
    if SYNC_FAILED in status.conditions:
        return "allows no eviction, as the cluster cannot count the replicas of the pods' owner"
    if allowed := status.disruptions_allowed:
        evictions = counted(allowed, "eviction")
        return f"allows {evictions}, and no more while the replacements are not ready"
    health = f"{status.current_healthy:,} healthy, {status.desired_healthy:,} required"
    return f"allows no eviction ({health})"


def _slowed_by_budgets(run: DrainRun) -> _Found:
    slow = run.delayed - {key_of(each) for _, budgets in run.refused for each in budgets}
    for pod in run.before.evicted if slow else ():
        for key in slow.intersection(map(key_of, run.world.eviction.budgets_of(pod))):
            allowed = counted(
                max(run.before.budgets[key].status.disruptions_allowed, 1), "eviction"
            )
            message = f"allows {allowed} at a time: the rest wait for ready replacements"
            yield "Budget", "{}/{} {}".format(*key, message), pod.key


def _local_storage(run: DrainRun) -> _Found:
    for pod in run.before.evicted:
        for volume in pod.spec.volumes:
            if volume.empty_dir is not None:
                message = "emptyDir data is lost, so kubectl needs --delete-emptydir-data"
                yield "LocalStorage", message, pod.key
            elif volume.host_path is not None:
                yield "LocalStorage", "hostPath data stays behind on the node", pod.key
            elif volume.ephemeral is not None:
                yield "LocalStorage", "ephemeral volumes are deleted with their pods", pod.key


def _downtime(run: DrainRun) -> _Found:
    world, namespaces = run.world, {pod.namespace for pod in run.successors}
    serving = [
        p
        for p in run.before.pods
        if p.namespace in namespaces and not p.terminating and is_ready(p)
    ]
    elsewhere = {world.workloads.name_of(pod) for pod in serving if pod.node_name not in run.nodes}
    for pod in run.successors:
        if isinstance(controller := run.controllers[pod], JobController):
            yield "Job", "the work is cut short and starts again", pod.key
        elif controller.name not in elsewhere and is_ready(pod) and not pod.terminating:
            budgets = (run.before.budgets[key_of(each)] for each in world.eviction.budgets_of(pod))
            if not any(budget.status.desired_healthy for budget in budgets):
                yield "Downtime", "no ready replica runs on another node meanwhile", pod.key


def _replacements(run: DrainRun) -> _Found:
    for pod in filter(stays_with_node, run.before.evicted):
        message = "its DaemonSet is not of apps/v1, so kubectl evicts it, and it may come back"
        yield "Replacement", message, pod.key
    for pod, successor in run.successors.items():
        if (owner := pod.metadata.controller) and not is_controlled_by(pod, *WORKLOADS):
            message = f"the {owner.kind} is taken to make a like pod; it may not"
            yield "Replacement", message, pod.key
        if changes := [
            f"{name} {spelt(name, size)} instead of {spelt(name, pod.request(name))}"
            for name in sorted({*pod.requests, *successor.requests})
            if (size := successor.request(name)) != pod.request(name)
        ]:
            yield "Replacement", f"the template now asks for {', '.join(changes)}", pod.key
        old, new = pod.spec, successor.spec
        if (old.node_selector, old.affinity) != (new.node_selector, new.affinity):
            yield "Replacement", "the template now has other rules on where to go", pod.key


def _pending(run: DrainRun) -> _Found:
    """Only a dump's pending pods are worth a caution: in manifests, every pod starts pending."""
    if any(pod.metadata.resource_version for pod in run.before.pods):
        for pod in run.before.placed:
            yield "PendingPods", "there is room now, which is taken before the drain", pod.key
    for pod in (pod for pod in run.before.pods if not (pod.node_name or pod.terminating)):
        if (current := run.world.api.current(pod)) and current.node_name:
            yield "PendingPods", "Pending at first, but given room during the drain", pod.key
        else:
            yield "PendingPods", "Pending with or without the drain", pod.key


def input_warnings(world: World, before: Before) -> Iterator[str]:
    """`world` is as it was before the drain."""
    if world.journal.preemptions:
        victims = counted(len(world.journal.preemptions), "pod")
        yield f"before the drain, pending pods preempt {victims}: `bayplan simulate` shows which"
    dumped = any(pod.metadata.resource_version for pod in before.evicted)
    if dumped and world.inventory.coverage is None and not before.budgets:
        yield "the input has no PodDisruptionBudgets, so none is checked: dump them too, if any"
