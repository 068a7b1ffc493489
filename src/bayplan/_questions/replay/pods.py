"""The life of each pod in a replay: it arrives, goes to its node, ends and is replaced."""

from collections import defaultdict
from datetime import UTC, datetime
from functools import partial
from math import inf
from typing import NamedTuple

from msgspec.structs import replace

from bayplan._kubelet import Machine, NodeScript, PodScript
from bayplan._manifests import DEFAULT_BACKOFF_LIMIT, Input, Made, daemon_node
from bayplan._objects import POD, NodeObject, Pod
from bayplan._scheduler.timers import Timers

from ..engine import START, Engine
from ..layout import stays_with_node
from .annotations import pod_script
from .controllers import Controllers
from .node import NodeContext, ReplayNode
from .recorder import Recorder
from .results import PodEvent


class _PodState(NamedTuple):
    script: PodScript
    generation: int = 0
    """How many pods have failed in this one's place before it."""


class PodLifecycle:
    def __init__(self, engine: Engine, timers: Timers, recorder: Recorder, loaded: Input) -> None:
        self._engine, self._timers, self._recorder, self._input = engine, timers, recorder, loaded
        self._controllers = Controllers(loaded)
        self._nodes: dict[str, ReplayNode] = {}
        self._states: dict[str, _PodState] = {}
        self._job_pods = defaultdict[str, set[tuple[str, str]]](set)
        self._failed_jobs: set[str] = set()
        self.script_end = START
        """The time of the last thing that the input is so far known to ask for."""
        engine.api.on_write(POD, self._pod_changed)

    def add_node(self, node: NodeObject, machine: Machine, script: NodeScript) -> ReplayNode:
        context = NodeContext(
            self._engine, self._timers, self._recorder, self._pod_started, self._end_pod
        )
        added = self._nodes[node.name] = ReplayNode(node, machine, script, context)
        self._timers.at(START + script.arrival, added.join)
        for time in (script.arrival, script.failure, script.recovery):
            self._extend_script(START + time)
        return added

    def plan_arrival(self, pod: Pod) -> float:
        """A pod that belongs to one node comes no earlier than that node."""
        state = _PodState(pod_script(pod, self._input))
        node = self._nodes.get(pod.node_name or (daemon_node(pod) if stays_with_node(pod) else ""))
        arrival = START + max(state.script.arrival, node.script.arrival if node else 0)
        self._extend_script(arrival)
        self._timers.at(arrival, partial(self._arrive, pod, state))
        return arrival

    def plan_replacement(self, pod: Pod, how: PodEvent) -> None:
        generation = state.generation if (state := self._states.get(pod.uid)) else 0
        made, delay, job_failed = self._controllers.pod_ended(pod, how, generation)
        time = self._engine.time + delay
        if how == "lost" and _owner_kind(pod) in ("StatefulSet", "DaemonSet"):
            # Only its kubelet can confirm that it has stopped, and the next one waits for that.
            time = START + self._nodes[pod.node_name].script.recovery
        if job_failed:
            self._timers.at(time, partial(self._fail_job, pod))
        elif made:
            next_generation = 0 if how == "finished" else generation + 1
            self._timers.at(time, partial(self._create, made, next_generation))

    def _extend_script(self, time: float) -> None:
        if time < inf:
            self.script_end = max(self.script_end, time)

    def _create(self, made: Made, generation: int) -> None:
        for kind, each in made:
            if kind is POD:
                self._arrive(each, _PodState(pod_script(each, self._input), generation))
            else:
                self._engine.api.put(kind, each)

    def _arrive(self, pod: Pod, state: _PodState) -> None:
        if (job := _job_of(pod)) in self._failed_jobs:
            return
        if job:
            self._job_pods[job].add((pod.name, pod.namespace))
        if pod.metadata.creation_timestamp is None:  # Plugins may sort the queue by it.
            now = datetime.fromtimestamp(self._engine.time, UTC)
            pod = replace(pod, metadata=replace(pod.metadata, creation_timestamp=now))
        self._states[pod.uid] = state
        self._recorder.pod_event("arrived", pod)
        self._engine.api.put(POD, pod)
        if pod.terminating:
            self._engine.api.remove(POD, pod)
            if _owner_kind(pod) == "StatefulSet":  # Other controllers have made the next already.
                self._create(self._input.replacement(pod), 0)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        self._recorder.pod_changed(old, new)
        if new is not None and new.node_name and not (old and old.node_name):
            # Through a timer, because the scheduler may be in the middle of a cycle.
            self._timers.at(self._engine.time, partial(self._send_to_node, new))
        elif new is None and old is not None:
            self._states.pop(old.uid, None)
            if job := _job_of(old):
                self._job_pods[job].discard((old.name, old.namespace))
            if (node := self._nodes.get(old.node_name)) is not None:
                node.pod_deleted(old)

    def _send_to_node(self, pod: Pod) -> None:
        current: Pod | None = self._engine.api.find(POD, pod.name, pod.namespace)
        if current is None or current.uid != pod.uid or pod.node_name not in self._nodes:
            return
        if pod.uid not in self._states:  # A plugin has created it.
            self._states[pod.uid] = _PodState(pod_script(pod, self._input))
        self._nodes[pod.node_name].pod_bound(current, self._states[pod.uid].script)

    def _pod_started(self, pod: Pod, script: PodScript) -> None:
        # Some pods are killed and replaced for ever, so late replacements do not delay the end.
        retries = DEFAULT_BACKOFF_LIMIT if script.duration < inf else 0
        if self._states[pod.uid].generation <= retries:
            self._extend_script(self._engine.time + script.span)

    def _end_pod(self, how: PodEvent, pod: Pod, message: str) -> None:
        self._recorder.pod_event(how, pod, message)
        self.plan_replacement(pod, how)
        self._engine.api.remove(POD, pod)

    def _fail_job(self, last: Pod) -> None:
        """A Job that fails takes its other pods with it."""
        if (job := _job_of(last)) in self._failed_jobs:
            return
        self._failed_jobs.add(job)
        self._recorder.pod_event("job-failed", last, "its Job has reached its backoff limit")
        api = self._engine.api
        for name, namespace in sorted(self._job_pods[job]):
            api.remove(POD, api.find(POD, name, namespace))


def _owner_kind(pod: Pod) -> str:
    return owner.kind if (owner := pod.metadata.controller) else ""


def _job_of(pod: Pod) -> str:
    owner = pod.metadata.controller
    return owner.uid if owner and owner.kind == "Job" else ""
