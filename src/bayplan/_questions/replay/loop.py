"""The loop: run the timers that are due, let the scheduler run, jump to the next timer."""

from bisect import bisect_right
from collections.abc import Callable, Iterable
from math import inf

from bayplan._controllers.disruption import DisruptionController
from bayplan._controllers.kubelet import KubeletController
from bayplan._controllers.nodes import NodeController
from bayplan._controllers.workloads import WorkloadManager
from bayplan._errors import InputError
from bayplan._kubelet.annotations import CHECKPOINT_INTERVAL, DURATION, is_scripted
from bayplan._manifests.catalog import CRON_JOB, JOB
from bayplan._manifests.manifest import MAX_MADE_PODS
from bayplan._manifests.workload import Workload
from bayplan._objects import NODE, POD, Pod, dig
from bayplan._objects.times import DAY, LONGEST, parse_seconds
from bayplan._wording import some
from bayplan._world.world import START, World

from ..results import placement
from .recorder import Recorder
from .results import ReplayResult
from .traces import Traces

_TIME_TO_SETTLE = DAY
"""How long a replay with no set end goes on after its script, if pods keep being killed."""
_MOST_EVENTS = 5_000_000


def replay(world: World, until: float = inf, traces: Traces | None = None) -> ReplayResult:
    playing = Replay(world, traces or Traces(()))
    if not (world.api.objects[POD] or world.arrivals):
        world.warnings.add("the input has no pods: add workloads, or a CSV of tasks")
    world.wait(playing.start())
    with world.progress("Replaying", len(world.arrivals)) as advance:
        world.wait(playing.run(START + until, advance))
    return playing.result()


class Replay:
    def __init__(self, world: World, traces: Traces) -> None:
        """`world` must be timed, and must not have started."""
        check_workloads(world.workloads.by_name.values())
        self._world, self.recorder = world, Recorder(world, traces.gpu_shares)
        world.add_controller(kubelets := KubeletController(world, self.recorder))
        world.controller(DisruptionController).follow()
        for node in list(world.api.objects[NODE].values()):
            kubelets.changed(NODE, None, node)
        for pod in sorted(world.api.objects[POD].values(), key=lambda pod: not pod.node_name):
            self.recorder.changed(POD, None, pod)
            kubelets.changed(POD, None, pod)
        self._kubelets, self._last_change = kubelets, START
        self._in_rounds: list[Workload] = []
        """The Jobs that have more completions than pods at a time."""
        self._cut_off = ""
        self._settled_at: float | None = None
        """The end of a run that had no set one. The clock may have gone on to look for more."""
        self.take_in(world.workloads.by_name.values(), traces)

    def take_in(self, workloads: Iterable[Workload], traces: Traces) -> None:
        """After more input has been applied."""
        world, cron_jobs = self._world, []
        traces.add_warnings(world)
        world.arrivals.sort()
        self._kubelets.script_end = max([self._kubelets.script_end, *world.arrivals[-1:]])
        for each in workloads:
            if each.kind in (JOB, CRON_JOB) and not world.workloads.owner_of(each):
                world.controller(WorkloadManager).controller_for(each)  # It sets the deadline.
                if (each.spec.completions or 0) > each.spec.parallelism and not each.why_idle:
                    self._in_rounds.append(each)
            if each.kind is CRON_JOB:
                cron_jobs.append(str(each))
        if cron_jobs:
            world.warnings.add(f"a CronJob runs once, whatever its schedule: {some(cron_jobs)}")

    def note_change(self) -> None:
        self._world.scheduler.queue.cluster_changed()
        self._last_change, self._settled_at = self._world.time, None

    async def start(self) -> None:
        await self._world.catch_up()
        self._run_timers()

    async def step(self) -> Pod | None:
        if (tried := await self._world.step()) is not None:
            self.note_change()
        return tried

    async def run(
        self,
        until: float = inf,
        progress: Callable[[int], None] | None = None,
        *,
        pause: bool = False,
    ) -> bool:
        """With `pause`, it stops at the next later change, before any pod is tried. True if so."""
        world, began = self._world, self._world.time
        self._check_work(began if pause else until)
        self._cut_off, self._settled_at = "", None
        while True:
            await world.run_ready()
            if len(self.recorder.events) > _MOST_EVENTS:
                self._cut_off = f"the replay was cut off at its limit of {_MOST_EVENTS:,} events"
                return False
            if (due := world.due) > until or (until == inf and self._is_past_script(due)):
                break
            world.jump_to(due)
            if self._run_timers() and pause and world.time > began:
                await world.catch_up()
                return True
            if progress:
                progress(bisect_right(world.arrivals, world.time))
        self._stop(until)
        return False

    def result(self) -> ReplayResult:
        world = self._world
        end = world.time if self._settled_at is None else self._settled_at
        pending = [placement(world, pod) for pod in world.pending_pods()]
        nodes, agents = len(world.controller(NodeController).arrivals), self._kubelets.agents
        return self.recorder.result(end, nodes, agents.values(), pending, self.warnings())

    def warnings(self) -> tuple[str, ...]:
        return (
            *self._world.all_warnings(),
            *self.recorder.warnings(),
            *filter(None, [self._cut_off]),
        )

    def _run_timers(self) -> bool:
        world, events = self._world, self.recorder.events
        if world.timers.due > world.time:
            return False
        self.note_change()
        while len(events) <= _MOST_EVENTS and world.timers.run_next(world.time):
            pass
        world.guard.cluster_changed()
        return True

    def _is_past_script(self, time: float) -> bool:
        is_late = time > self._kubelets.script_end + _TIME_TO_SETTLE
        return is_late and all(time > each for each in self._world.deadlines.values())

    def _stop(self, until: float) -> None:
        world = self._world
        if until < inf:
            world.jump_to(until)
        elif world.timers.due == inf:
            steady = (each.usage_steady_at for each in self._kubelets.agents.values())
            self._settled_at = max([self._last_change, self.recorder.last_event_at, *steady])
            world.jump_to(self._settled_at)
        else:
            world.jump_to(self._kubelets.script_end + _TIME_TO_SETTLE)
            self._cut_off = (
                "the cluster had not settled a day after the last scripted event, "
                "so the replay ends there; --until sets another end"
            )

    def _check_work(self, until: float) -> None:
        """Refuses at once what would take hours to reach a limit."""
        if START + LONGEST < until < inf:
            raise InputError(f"a replay can last up to {LONGEST // DAY:,} days")
        total = 0.0
        for job in self._in_rounds:
            given = _annotations(job).get(DURATION)
            duration = inf if given is None else parse_seconds(given)
            rounds = (until - START) / duration + 1 if 0 < duration < inf else inf
            if duration < inf and job.spec.parallelism:
                total += min(job.spec.completions or 0, job.spec.parallelism * rounds)
            if total > MAX_MADE_PODS:
                remedy = "lower spec.completions" + (", or set an earlier end" if duration else "")
                raise InputError(
                    f"{job.manifest}: with this, Jobs would run more than the limit of "
                    f"{MAX_MADE_PODS:,} pods: {remedy}"
                )


def check_workloads(workloads: Iterable[Workload]) -> None:
    """An annotation in a place where it would have no effect is an error."""
    for each in workloads:
        if key := next(filter(is_scripted, each.metadata.annotations), None):
            raise InputError(
                f"{each.manifest}: annotation {key}: it belongs on the pods, "
                f"under {each.spec_path}.template.metadata.annotations"
            )
        may_save = each.kind in (JOB, CRON_JOB) or not each.is_applied
        if not may_save and CHECKPOINT_INTERVAL in _annotations(each):
            raise InputError(
                f"{each.manifest}: annotation {CHECKPOINT_INTERVAL}: only a Job's pods can restart "
                "from a checkpoint"
            )


def _annotations(workload: Workload) -> dict[str, str]:
    return dig(workload.spec.template, "metadata", "annotations") or {}
