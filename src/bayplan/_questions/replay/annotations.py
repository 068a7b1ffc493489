"""Reads and checks the annotations of a whole input, before any time is spent replaying it."""

from collections.abc import Iterable, Iterator

from bayplan._errors import InputError
from bayplan._kubelet import Machine, NodeScript, PodScript
from bayplan._kubelet.annotations import is_scripted
from bayplan._manifests import CRON_JOB, POOL_LABEL, Input, error_context
from bayplan._objects import NodeObject, Pod
from bayplan._wording import some


def pod_script(pod: Pod, loaded: Input) -> PodScript:
    try:
        return PodScript.of(pod)
    except ValueError as error:
        workload = loaded.workload_of(pod)
        raise InputError(
            f"{workload.manifest if workload else f'Pod {pod.key}'}: {error}"
        ) from None


def node_scripts(
    nodes: Iterable[NodeObject], loaded: Input
) -> Iterator[tuple[NodeObject, Machine, NodeScript]]:
    """A node that is of no pool is known only by what it has to give."""
    plain: dict[tuple[tuple[str, int], ...], Machine] = {}
    for node in nodes:
        pool = loaded.pools.get(node.labels.get(POOL_LABEL, ""))
        if pool is not None and node.allocatable == pool.machine.allocatable:
            yield node, pool.machine, pool.script
            continue
        if (size := tuple(node.allocatable.items())) not in plain:
            plain[size] = Machine(node.allocatable)
        with error_context(f"Node {node.name}"):
            script = NodeScript.of(node.metadata.annotations)
        yield node, plain[size], script


def check_workloads(loaded: Input) -> list[str]:
    """Gives warnings, and refuses an annotation in a place where it would have no effect."""
    for workload in loaded.workloads.values():
        if key := next(filter(is_scripted, workload.metadata.annotations), None):
            raise InputError(
                f"{workload.manifest}: annotation {key}: it belongs on the pods, "
                f"under {workload.spec_path}.template.metadata.annotations"
            )
    cron_jobs = [str(each) for each in loaded.workloads.values() if each.kind is CRON_JOB]
    return [f"a CronJob runs once, whatever its schedule: {some(cron_jobs)}"] if cron_jobs else []
