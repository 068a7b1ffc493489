"""What stands in a drain's way, budgets apart, and what an operator should know before one."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator
from functools import cache, partial

from bayplan._manifests import JOB, WORKLOADS, Workload, is_ready
from bayplan._objects import NODE, VOLUME, VOLUME_CLAIM, Pod, named_claims, volume_node_affinity
from bayplan._objects.quantity import spelt
from bayplan._questions.explain import Explainer, distinct_blockers
from bayplan._wording import some

from .records import Concern, Reason
from .run import DrainRun

_Found = Iterator[tuple[Reason, str, str]]
"""Reason, message and pod."""
_BUILT_IN = {(kind.api_version, kind.kind) for kind in WORKLOADS}
_EXPLAINED, _GROUPS = 10, 3


def blockers(run: DrainRun) -> list[Concern]:
    checks = (
        _unplaced,
        partial(_pinned, stuck=True),
        _preempted,
        _over_quota,
        _failing_jobs,
        _unreachable,
    )
    return _grouped(found for check in checks for found in check(run))


def cautions(run: DrainRun) -> list[Concern]:
    checks = (_local_storage, partial(_pinned, stuck=False), _downtime, _replacements, _pending)
    return _grouped(found for check in checks for found in check(run))


def _grouped(found: Iterable[tuple[Reason, str, str]]) -> list[Concern]:
    groups: defaultdict[tuple[Reason, str], dict[str, None]] = defaultdict(dict)
    for reason, message, pod in found:
        groups[reason, message][pod] = None
    return [Concern(reason, message, tuple(pods)) for (reason, message), pods in groups.items()]


def _unplaced(run: DrainRun) -> _Found:
    reasons: dict[Hashable, str] = {}
    for pod, move in run.moves.items():
        if (successor := run.successors.get(pod)) is None:
            message = "nothing would make a replacement, so kubectl refuses without --force"
            yield "NoController", message, pod.key
        elif move.node is None:
            case = pod.metadata.controller, move.message
            if case not in reasons:
                plainly = len(reasons) < _EXPLAINED and _why_unplaced(run, successor)
                reasons[case] = plainly or move.message
            yield "Unschedulable", reasons[case], pod.key
        elif move.node in run.nodes:
            cause = "names the node" if successor.node_name else "tolerates the cordon"
            yield "ComesBack", f"the replacement {cause}, and lands on {move.node}", pod.key


def _why_unplaced(run: DrainRun, successor: Pod) -> str:
    """What keeps the pod off the other nodes, once the drain has come to rest."""
    scene = run.scene
    if (pod := run.now(successor)) is None:
        return ""
    answer = scene.wait(Explainer(scene.engine.scheduler, brief=0).explain(pod, alone=True))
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
    return "" if answer.fits else "; ".join(parts[:_GROUPS]) + "; and more" * (len(parts) > _GROUPS)


def _pinned(run: DrainRun, *, stuck: bool) -> _Found:
    api = run.scene.engine.api
    others = [node for node in api.objects[NODE].values() if node.name not in run.nodes]
    in_reach = cache(lambda reach: sum(reach.matches(node.name, node.labels) for node in others))
    for pod in run.successors:
        for name in named_claims(pod) if stuck == (run.moves[pod].node is None) else ():
            claim = api.find(VOLUME_CLAIM, name, pod.namespace)
            volume = claim and api.find(VOLUME, claim.spec.volume_name)
            if not (volume and volume.spec.node_affinity.required):
                continue
            if (count := in_reach(reach := volume_node_affinity(volume))) < max(len(others), 1):
                left = f"{count:,} of the other nodes" if count else "no other node"
                message = f"volume {volume.metadata.name} of claim {name} is tied to {reach}"
                yield "PinnedVolume", f"{message}, so {left} can reach it", pod.key


def _preempted(run: DrainRun) -> _Found:
    for each in run.preemptions:
        broken = f", which breaks {', '.join(each.broken_budgets)}" * bool(each.broken_budgets)
        yield (
            "Preemption",
            f"evicted from {each.node} to make room for {each.preemptor}{broken}",
            each.victim,
        )


def _over_quota(run: DrainRun) -> _Found:
    """A quota that was lowered, or came later than the pods, lets them run but not return."""
    evicted = set(run.evicted)
    kept = [pod for pod in run.before if pod not in evicted]
    new = list(run.successors.values())
    by_namespace = defaultdict(list)
    for pod in run.successors:
        by_namespace[pod.namespace].append(pod)
    for namespace, why in run.scene.input.quota_overruns(kept, new, ()):
        for pod in by_namespace[namespace]:
            yield "Quota", why, pod.key


def _unreachable(run: DrainRun) -> _Found:
    for pod in run.evicted:
        node = run.scene.engine.api.find(NODE, pod.node_name)
        if any(taint.key == "node.kubernetes.io/unreachable" for taint in node.taints):
            message = "the node does not answer, so its pods stay Terminating until it is deleted"
            yield "Unreachable", message, pod.key


def _failing_jobs(run: DrainRun) -> _Found:
    """An eviction counts as a failure, unless the Job's podFailurePolicy ignores disruptions."""
    for job, pods in _jobs(run).items():
        spec = job.spec
        if spec.backoff_limit_per_index is not None:
            fails = spec.backoff_limit_per_index == 0
        else:
            fails = job.pods_ended("failed") + len(pods) > spec.backoff_limit
        for rule in spec.pod_failure_policy.rules:
            if any(each.type == "DisruptionTarget" for each in rule.on_pod_conditions):
                fails = fails if rule.action == "Count" else rule.action != "Ignore"
                break
        for pod in pods if fails else ():
            yield "Job", f"{job} counts an eviction as a failure, and would give up", pod.key


def _jobs(run: DrainRun) -> dict[Workload, list[Pod]]:
    jobs = defaultdict(list)
    for pod in run.successors:
        owner, workloads = pod.metadata.controller, run.scene.input.workloads
        if (
            _is_of_job(pod)
            and owner
            and (job := workloads.get(f"{pod.namespace}/job/{owner.name}"))
        ):
            jobs[job].append(pod)
    return jobs


def _is_of_job(pod: Pod) -> bool:
    owner = pod.metadata.controller
    return owner is not None and (owner.api_version, owner.kind) == (JOB.api_version, JOB.kind)


def _local_storage(run: DrainRun) -> _Found:
    for pod in run.evicted:
        for volume in pod.spec.volumes:
            if volume.empty_dir is not None:
                message = "emptyDir data is lost, so kubectl needs --delete-emptydir-data"
                yield "LocalStorage", message, pod.key
            elif volume.host_path is not None:
                yield "LocalStorage", "hostPath data stays behind on the node", pod.key
            elif volume.ephemeral is not None:
                yield "LocalStorage", "ephemeral volumes are deleted with their pods", pod.key


def _downtime(run: DrainRun) -> _Found:
    def group(pod: Pod) -> object:
        return run.scene.input.workload_of(pod) or (pod.namespace, pod.metadata.controller)

    placed = {pod.uid for pod in run.placed_first}
    namespaces = {pod.namespace for pod in run.successors}
    serving = [
        pod
        for pod in run.before
        if pod.namespace in namespaces
        and not pod.terminating
        and (pod.uid in placed or is_ready(pod))
    ]
    elsewhere = Counter(group(pod) for pod in serving if pod.node_name not in run.nodes)
    for pod in serving:
        if pod in run.successors and not (_is_of_job(pod) or elsewhere[group(pod)]):
            yield "Downtime", "no ready replica runs on another node meanwhile", pod.key
    for pod in filter(_is_of_job, run.successors):
        yield "Job", "the work is cut short and starts again", pod.key


def _replacements(run: DrainRun) -> _Found:
    for pod, successor in run.successors.items():
        owner = pod.metadata.controller
        if owner and (owner.api_version, owner.kind) not in _BUILT_IN:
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
    if any(pod.metadata.resource_version for pod in run.before):
        for pod in run.placed_first:
            yield "PendingPods", "there is room now, which is taken before the drain", pod.key
    for pod in run.already_pending:
        if (current := run.now(pod)) and current.node_name:
            yield "PendingPods", "Pending at first, but given room during the drain", pod.key
        else:
            yield "PendingPods", "no node with or without the drain", pod.key
