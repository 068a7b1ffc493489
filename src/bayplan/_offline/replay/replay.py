"""The loop: keep the appointments that are due, let the scheduler run, jump to the next one."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from math import inf
from typing import NamedTuple

from bayplan._kubelet import PodScript
from bayplan._kubelet.durations import DAY
from bayplan._manifests import Made, daemon_node
from bayplan._objects import DISRUPTION_BUDGET, NODE, POD, Pod
from bayplan._offline.layout import stays_with_node
from bayplan._scheduler import Failure, Queue

from ..engine import START, Engine
from ..journal import pending_pods, placement
from ..scene import Scene
from ..whatif import Objects
from .agenda import Agenda
from .host import Host, Surroundings
from .logbook import Logbook
from .owners import BACKOFF_LIMIT, Owners
from .results import Outcome, PodEvent
from .scripts import node_scripts, pod_script, review_workloads

AFTERMATH = DAY
"""How long a replay with no set end goes on after its script, if pods keep being killed."""


class Life(NamedTuple):
    script: PodScript
    generation: int = 0
    """How many pods have failed in this one's place before it."""


class Replay:
    """It runs once. It is the engine's `Listener`."""

    def __init__(self, scene: Scene) -> None:
        """The scene has every object at once. They enter a second engine as their times come."""
        objects: Objects = {NODE: [], POD: []}
        objects |= {kind: list(each.values()) for kind, each in scene.engine.api.objects.items()}
        self._input = loaded = scene.input
        self._wait, self._progress = scene.wait, scene.progress
        self._engine = engine = Engine(scene.configuration, scene.seed, self)
        self._agenda, self._logbook, self._owners = Agenda(), Logbook(engine), Owners(loaded)
        self._warnings = scene.warnings
        self._warnings += review_workloads(loaded)
        self._lives: dict[str, Life] = {}
        self._refused: set[str] = set()
        self._job_pods = defaultdict[str, set[tuple[str, str]]](set)
        self._given_up: set[str] = set()
        self._script_ends = START
        self._changed = START
        self._has_budgets = bool(objects.get(DISRUPTION_BUDGET))

        surroundings = Surroundings(
            engine, self._agenda, self._logbook, self._started, self._end_pod
        )
        self._hosts = {
            node.name: Host(node, machine, script, surroundings)
            for node, machine, script in node_scripts(objects[NODE], loaded)
        }
        first_nodes = [host.node for host in self._hosts.values() if not host.script.arrival]
        engine.api.load(objects | {NODE: first_nodes, POD: []})
        engine.api.on_write(POD, self._pod_changed)
        for host in self._hosts.values():
            script = host.script
            self._agenda.at(START + script.arrival, host.join)
            for time in (script.arrival, script.failure, script.recovery):
                self._plan_for(START + time)
        # Those that have their node go first, so that it is not given away.
        pods = sorted(objects[POD], key=lambda pod: not pod.node_name)
        self._expected = sorted(map(self._expect, pods))

    def run(self, until: float = inf) -> Outcome:
        with self._progress("Replaying", len(self._expected)) as advance:
            return self._wait(self._run(START + until, advance))

    async def _run(self, until: float, progress: Callable[[int], None]) -> Outcome:
        engine, agenda, scheduler = self._engine, self._agenda, self._engine.scheduler
        await engine.catch_up()
        while True:
            if agenda.due <= engine.time:
                agenda.keep(engine.time)
                self._note_change()
            await engine.run_ready()
            self._skip_idle_flushes()
            due = min(agenda.due, scheduler.due or inf)
            end = until if until < inf else self._script_ends + AFTERMATH
            if due > end:
                break
            engine.jump_to(due)
            progress(bisect_right(self._expected, engine.time))
        engine.time = until if until < inf else self._natural_end(end)
        for host in self._hosts.values():
            host.close()
        pending = [placement(engine, pod) for pod in pending_pods(engine)]
        return self._logbook.outcome(len(self._hosts), pending, self._warnings)

    # Time

    def _plan_for(self, time: float) -> None:
        if time < inf:
            self._script_ends = max(self._script_ends, time)

    def _note_change(self) -> None:
        engine = self._engine
        self._changed = engine.time
        engine.scheduler.queue.flush_seconds = Queue.flush_seconds
        engine.cluster_changed()
        if self._has_budgets:
            for budget in self._input.budgets(engine.api.objects[POD].values()):
                engine.api.put(DISRUPTION_BUDGET, budget)

    def _skip_idle_flushes(self) -> None:
        """The queue retries its pods every five minutes. Once is enough if nothing has changed."""
        queue = self._engine.scheduler.queue
        if (due := queue.flush_due) and due < inf and due - queue.flush_seconds > self._changed:
            queue.flush_seconds = inf

    def _natural_end(self, cut_off: float) -> float:
        if self._agenda.due < inf:
            self._warnings.append(
                "the cluster had not settled a day after the last scripted event, "
                "so the replay ends there; --until sets another end"
            )
            return cut_off
        return max([self._changed, *(host.still_after for host in self._hosts.values())])

    # Pods

    def _expect(self, pod: Pod) -> float:
        life = Life(pod_script(pod, self._input))
        home = self._hosts.get(pod.node_name or (daemon_node(pod) if stays_with_node(pod) else ""))
        arrival = START + max(life.script.arrival, home.script.arrival if home else 0)
        self._plan_for(arrival)
        self._agenda.at(arrival, partial(self._arrive, pod, life))
        return arrival

    def _create(self, made: Made, generation: int) -> None:
        for kind, each in made:
            if kind is POD:
                self._arrive(each, Life(pod_script(each, self._input), generation))
            else:
                self._engine.api.put(kind, each)

    def _arrive(self, pod: Pod, life: Life) -> None:
        if (job := _job_of(pod)) in self._given_up:
            return
        if job:
            self._job_pods[job].add((pod.name, pod.namespace))
        self._lives[pod.uid] = life
        self._logbook.of_pod("arrived", pod)
        self._engine.api.put(POD, pod)
        if pod.terminating:
            self._engine.api.remove(POD, pod)
            if _owner_kind(pod) == "StatefulSet":  # Other controllers have made the next already.
                self._create(self._input.replacement(pod), 0)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        self._logbook.pod_changed(old, new)
        if new is not None and new.node_name and not (old and old.node_name):
            # Not here and now: the scheduler may be in the middle of a cycle.
            self._agenda.at(self._engine.time, partial(self._deliver, new))
        elif new is None and old is not None:
            self._lives.pop(old.uid, None)
            self._refused.discard(old.uid)
            if job := _job_of(old):
                self._job_pods[job].discard((old.name, old.namespace))
            if (host := self._hosts.get(old.node_name)) is not None:
                host.release(old)

    def _deliver(self, pod: Pod) -> None:
        current: Pod | None = self._engine.api.find(POD, pod.name, pod.namespace)
        if current is None or current.uid != pod.uid or pod.node_name not in self._hosts:
            return
        if pod.uid not in self._lives:  # A plugin has created it.
            self._lives[pod.uid] = Life(pod_script(pod, self._input))
        self._hosts[pod.node_name].receive(current, self._lives[pod.uid].script)

    def _started(self, pod: Pod, script: PodScript) -> None:
        # Some pods are killed and replaced for ever, so later generations prolong nothing.
        if self._lives[pod.uid].generation <= (BACKOFF_LIMIT if script.duration < inf else 0):
            self._plan_for(self._engine.time + script.span)

    def _end_pod(self, how: PodEvent, pod: Pod, message: str) -> None:
        self._logbook.of_pod(how, pod, message)
        self._succeed(pod, how)
        self._engine.api.remove(POD, pod)

    def _succeed(self, pod: Pod, how: PodEvent) -> None:
        generation = life.generation if (life := self._lives.get(pod.uid)) else 0
        made, delay, gave_up = self._owners.succeed(pod, how, generation)
        time = self._engine.time + delay
        if how == "lost" and _owner_kind(pod) in ("StatefulSet", "DaemonSet"):
            # Only its kubelet can confirm that it has stopped, and the next one waits for that.
            time = START + self._hosts[pod.node_name].script.recovery
        if gave_up:
            self._agenda.at(time, partial(self._give_up, pod))
        elif made:
            next_generation = 0 if how == "finished" else generation + 1
            self._agenda.at(time, partial(self._create, made, next_generation))

    def _give_up(self, failed: Pod) -> None:
        """A Job that fails takes its other pods with it."""
        if (job := _job_of(failed)) in self._given_up:
            return
        self._given_up.add(job)
        self._logbook.of_pod("abandoned", failed, "its Job has reached its backoff limit")
        api = self._engine.api
        for name, namespace in sorted(self._job_pods[job]):
            api.remove(POD, api.find(POD, name, namespace))

    # `Listener`

    def bound(self, pod: Pod) -> None:
        self._logbook.of_pod("bound", pod)

    def failed(self, failure: Failure) -> None:
        if failure.pod.uid not in self._refused:
            self._refused.add(failure.pod.uid)
            self._logbook.of_pod("unschedulable", failure.pod, failure.message)

    def preempted(self, victim: Pod, preemptor: Pod) -> None:
        self._logbook.of_pod("preempted", victim, f"for {preemptor.key}")
        self._succeed(victim, "preempted")


def _owner_kind(pod: Pod) -> str:
    return owner.kind if (owner := pod.metadata.controller) else ""


def _job_of(pod: Pod) -> str:
    owner = pod.metadata.controller
    return owner.uid if owner and owner.kind == "Job" else ""
