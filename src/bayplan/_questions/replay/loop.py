"""The loop: run the timers that are due, let the scheduler run, jump to the next timer."""

from bisect import bisect_right
from collections.abc import Callable
from math import inf

from bayplan._objects import DISRUPTION_BUDGET, NODE, POD, Pod
from bayplan._objects.times import DAY
from bayplan._scheduler import Failure, Queue
from bayplan._scheduler.timers import Timers

from ..engine import START, Engine
from ..journal import pending_pods, placement
from ..scene import Scene
from ..whatif import Objects
from .annotations import check_workloads, node_scripts
from .pods import PodLifecycle
from .recorder import Recorder
from .results import ReplayResult

_TIME_TO_SETTLE = DAY
"""How long a replay with no set end goes on after its script, if pods keep being killed."""


class Replay:
    """It runs once. It is the engine's `Listener`."""

    def __init__(self, scene: Scene) -> None:
        """The scene has every object at once. They enter a second engine as their times come."""
        objects: Objects = {NODE: [], POD: []}
        objects |= {kind: list(each.values()) for kind, each in scene.engine.api.objects.items()}
        self._scene = scene
        self._engine = engine = Engine(scene.configuration, scene.seed, self)
        self._timers, self._recorder = Timers(), Recorder(engine)
        self._pods = PodLifecycle(engine, self._timers, self._recorder, scene.input)
        self._last_change = START
        self._has_budgets = bool(objects.get(DISRUPTION_BUDGET))
        scene.warnings += check_workloads(scene.input)
        if not objects[POD]:
            scene.warnings.append("the input has no pods: add workloads, or a CSV of tasks")

        self._nodes = [
            self._pods.add_node(*each) for each in node_scripts(objects[NODE], scene.input)
        ]
        first_nodes = [each.node for each in self._nodes if not each.script.arrival]
        engine.api.load(objects | {NODE: first_nodes, POD: []})
        # Those that have their node go first, so that it is not given away.
        pods = sorted(objects[POD], key=lambda pod: not pod.node_name)
        self._arrivals = sorted(map(self._pods.plan_arrival, pods))

    def run(self, until: float = inf) -> ReplayResult:
        with self._scene.progress("Replaying", len(self._arrivals)) as advance:
            self._scene.wait(self._run(START + until, advance))
        for node in self._nodes:
            node.close()
        engine, warnings = self._engine, self._scene.warnings
        warnings += engine.fault_warnings()
        pending = [placement(engine, pod) for pod in pending_pods(engine)]
        return self._recorder.result(len(self._nodes), pending, warnings)

    async def _run(self, until: float, progress: Callable[[int], None]) -> None:
        engine, timers = self._engine, self._timers
        await engine.catch_up()
        while True:
            if timers.due <= engine.time:
                timers.run_due(engine.time)
                self._cluster_changed()
            await engine.run_ready()
            self._skip_idle_flushes()
            due = min(timers.due, engine.scheduler.due or inf)
            end = until if until < inf else self._pods.script_end + _TIME_TO_SETTLE
            if due > end:
                break
            engine.jump_to(due)
            progress(bisect_right(self._arrivals, engine.time))
        engine.time = until if until < inf else self._natural_end(end)

    def _cluster_changed(self) -> None:
        engine = self._engine
        self._last_change = engine.time
        engine.scheduler.queue.flush_seconds = Queue.flush_seconds
        engine.cluster_changed()
        if self._has_budgets:
            for budget in self._scene.input.budgets(engine.api.objects[POD].values()):
                engine.api.put(DISRUPTION_BUDGET, budget)

    def _skip_idle_flushes(self) -> None:
        """The queue retries its pods every five minutes. Once is enough if nothing has changed."""
        queue = self._engine.scheduler.queue
        due = queue.flush_due
        if due and due < inf and due - queue.flush_seconds > self._last_change:
            queue.flush_seconds = inf

    def _natural_end(self, cut_off: float) -> float:
        if self._timers.due < inf:
            self._scene.warnings.append(
                "the cluster had not settled a day after the last scripted event, "
                "so the replay ends there; --until sets another end"
            )
            return cut_off
        return max([self._last_change, *(node.usage_steady_at for node in self._nodes)])

    # `Listener`

    def bound(self, pod: Pod) -> None:
        self._recorder.pod_event("bound", pod)

    def failed(self, failure: Failure) -> None:
        self._recorder.unschedulable(failure.pod, failure.message)

    def preempted(self, victim: Pod, preemptor: Pod) -> None:
        self._recorder.pod_event("preempted", victim, f"for {preemptor.key}")
        self._pods.plan_replacement(victim, "preempted")
