"""Why a workload lacks pods. No scheduler sees a pod that was never created."""

from collections.abc import Sequence

from bayplan._controllers.workloads import WorkloadManager
from bayplan._manifests.catalog import CRON_JOB, DAEMON_SET
from bayplan._manifests.workload import Workload
from bayplan._objects import STATEFUL_SET, Pod
from bayplan._objects.pod_facts import is_ready, ordinal_of
from bayplan._wording import counted
from bayplan._world.journal import Finding
from bayplan._world.world import World


def why_missing(world: World, workload: Workload, pods: Sequence[Pod]) -> Finding | None:
    """For a workload of which `World.findings` says nothing, because a dump is taken as it is, or
    because its controller has not had to give up yet. `pods` are those that it has."""
    name, manager = str(workload), world.controller(WorkloadManager)
    if not pods and workload.why_idle:
        return Finding("Suspended", "error", name, f"it has no pods, as {workload.why_idle}")
    failure = workload.replica_failure
    count = max(_shortfall(manager, workload, len(pods)), bool(failure))
    if not count:
        return None
    lacks = f"{counted(count, 'pod')} {'is' if count == 1 else 'are'} missing"
    if first := first_unready(workload, pods):
        message = f"{lacks}, as OrderedReady waits for {first.name} to be ready"
        return Finding("OrderedReady", "warning", name, message, count)
    controller = manager.controller_for(world.workloads.owner_of(workload) or workload)
    if controller.outdated:  # A rollout is under way, and would report its own stall.
        return None
    if refusal := world.refusal(world.admission.admit(controller.template_of(workload).pod())):
        return Finding(refusal.reason, "error", name, f"{lacks}: {refusal.message}", count)
    if failure:
        return Finding("ReplicaFailure", "error", name, f"{lacks}: {failure}", count)
    message = f"{lacks}, and the input does not tell why: its events may"
    return Finding("MissingPods", "warning" if pods else "error", name, message, count)


def seems_short(workload: Workload) -> bool:
    """A quick look at a dumped workload, which leaves its document unparsed."""
    spec, status = workload.counts.spec, workload.counts.status
    return bool(status.observed_generation) and (spec.replicas or 0) > (status.replicas or 0)


def first_unready(workload: Workload, pods: Sequence[Pod]) -> Pod | None:
    """The pod for which a StatefulSet waits before it creates its next one."""
    if workload.kind is not STATEFUL_SET or workload.spec.pod_management_policy == "Parallel":
        return None
    for ordinal, pod in enumerate(sorted(pods, key=ordinal_of), workload.spec.ordinals.start):
        if ordinal_of(pod) > ordinal:
            break
        if not is_ready(pod):
            return pod
    return None


def _shortfall(manager: WorkloadManager, workload: Workload, found: int) -> int:
    if workload.kind is CRON_JOB:  # It has no pods between runs.
        return 0
    if not workload.is_applied and str(workload) not in manager.scaled:
        # The cluster may have pods that the dump leaves out.
        counts = map(workload.status, ("replicas", "active", "currentNumberScheduled"))
        found = max([found, *(count for count in counts if isinstance(count, int))])
        if workload.kind is DAEMON_SET:
            wanted = workload.status("desiredNumberScheduled")
            return max(wanted - found, 0) if isinstance(wanted, int) else 0
    return max(manager.wanted_pods(workload, found) - found, 0)
