"""The loop: run the timers that are due, let the scheduler run, jump to the next timer."""

from bisect import bisect_right
from collections.abc import Callable
from math import inf

from bayplan._controllers.disruption import DisruptionController
from bayplan._controllers.kubelet import KubeletController
from bayplan._controllers.nodes import NodeController
from bayplan._errors import InputError
from bayplan._kubelet.annotations import is_scripted
from bayplan._manifests.catalog import CRON_JOB
from bayplan._objects import NODE, POD
from bayplan._objects.times import DAY
from bayplan._wording import some
from bayplan._world.world import START, World

from ..results import placement
from .recorder import Recorder
from .results import ReplayResult

_TIME_TO_SETTLE = DAY
"""How long a replay with no set end goes on after its script, if pods keep being killed."""


def replay(world: World, until: float = inf) -> ReplayResult:
    """`world` must be timed, and must not have started."""
    _check_workloads(world)
    recorder = Recorder(world)
    world.add_controller(kubelets := KubeletController(world, recorder))
    world.controller(DisruptionController).follow()
    for node in list(world.api.objects[NODE].values()):
        kubelets.changed(NODE, None, node)
    for pod in sorted(world.api.objects[POD].values(), key=lambda pod: not pod.node_name):
        recorder.changed(POD, None, pod)
        kubelets.changed(POD, None, pod)
    if not (world.api.objects[POD] or world.arrivals):
        world.warnings.add("the input has no pods: add workloads, or a CSV of tasks")
    world.arrivals.sort()
    with world.progress("Replaying", len(world.arrivals)) as advance:
        world.wait(_run(world, kubelets, START + until, advance))
    for agent in kubelets.agents.values():
        agent.close()
    pending = [placement(world, pod) for pod in world.pending_pods()]
    return recorder.result(len(world.controller(NodeController).arrivals), pending)


async def _run(
    world: World, kubelets: KubeletController, until: float, progress: Callable[[int], None]
) -> None:
    queue, last_change = world.scheduler.queue, START
    await world.catch_up()
    while True:
        if world.timers.due <= world.time:
            queue.cluster_changed()
            world.timers.run_due(world.time)
            world.guard.cluster_changed()
            last_change = world.time
        await world.run_ready()
        end = until if until < inf else kubelets.script_end + _TIME_TO_SETTLE
        if world.due > end:
            break
        world.jump_to(world.due)
        progress(bisect_right(world.arrivals, world.time))
    if until == inf and world.timers.due == inf:
        end = max([last_change, *(each.usage_steady_at for each in kubelets.agents.values())])
    elif until == inf:
        world.warnings.add(
            "the cluster had not settled a day after the last scripted event, "
            "so the replay ends there; --until sets another end"
        )
    world.time = end


def _check_workloads(world: World) -> None:
    """An annotation in a place where it would have no effect is an error."""
    workloads = world.workloads.by_name.values()
    for workload in workloads:
        if key := next(filter(is_scripted, workload.metadata.annotations), None):
            raise InputError(
                f"{workload.manifest}: annotation {key}: it belongs on the pods, "
                f"under {workload.spec_path}.template.metadata.annotations"
            )
    if cron_jobs := [str(each) for each in workloads if each.kind is CRON_JOB]:
        world.warnings.add(f"a CronJob runs once, whatever its schedule: {some(cron_jobs)}")
