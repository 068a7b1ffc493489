"""The kubelets of a timed World: they start pods, see them finish or evict them, and may fail."""

from __future__ import annotations

from datetime import UTC, datetime
from functools import partial
from math import inf
from types import MappingProxyType
from typing import Any, Literal, Protocol

from msgspec.structs import replace

from bayplan._kubelet import PRESSURE_TAINTS, Curve, Kubelet, KubeletEvent, PodRun, PodScript
from bayplan._kubelet.annotations import CHECKPOINT_INTERVAL
from bayplan._manifests.manifest import error_context
from bayplan._objects import NODE, POD, Kind, NodeObject, Pod, Taint
from bayplan._scheduler import Timer
from bayplan._world.world import START, Controller, World

from .job import DEFAULT_BACKOFF_LIMIT, JobController
from .node_lifecycle import NO_EXECUTE, NO_SCHEDULE, toleration_seconds
from .nodes import NodeController
from .timed_job import TimedJobController
from .workloads import WorkloadManager

NodeEvent = Literal[
    "joined", "failed", "unreachable", "recovered", "pressure", "pressure-cleared", "images-deleted"
]

_NODE_MONITOR_GRACE_PERIOD = 50.0
"""How long kube-controller-manager lets a node stay silent."""


class NodeRecorder(Protocol):
    def node_event(self, event: NodeEvent, name: str, message: str = "") -> None: ...
    def node_working(self, node: NodeObject, working: bool) -> None: ...
    def memory_used(self, curve: Curve, since: float) -> None: ...
    def memory_still_used(self, curve: Curve, since: float) -> None: ...


class KubeletController(Controller):
    watches = (NODE, POD)

    def __init__(self, world: World, recorder: NodeRecorder) -> None:
        super().__init__(world)
        self.recorder = recorder
        self.agents: dict[str, NodeAgent] = {}
        self.script_end = max(world.arrivals, default=START)
        """The time of the last thing that the input is so far known to ask for."""
        self._deadlines: dict[str, Timer] = {}

    def changed(self, kind: Kind[Any], old: Any, new: Any) -> None:
        if kind is NODE:
            if old is None:
                agent = self.agents[new.name] = NodeAgent(self, new)
                agent.join()
                self._extend_script(START + agent.script.failure)
                self._extend_script(START + agent.script.recovery)
            elif new is None:
                self.agents.pop(old.name).leave()
            else:
                self.agents[new.name].node_changed(new)
        elif new is None:
            if deadline := self._deadlines.pop(old.uid, None):
                deadline.cancel()
            if old.node_name in self.agents:
                self.agents[old.node_name].pod_deleted(old)
        elif new.terminating:  # Containers exit the moment they are asked to.
            self.world.end_pod_soon(new, "drained")
        elif new.node_name and not (old and old.node_name):
            # Through a timer, because the scheduler may be in the middle of a cycle.
            self.world.after(0, partial(self._send_to_node, new))

    def pod_started(self, pod: Pod, script: PodScript) -> None:
        # Some pods are killed and replaced for ever, so late replacements do not delay the end.
        saves_work = CHECKPOINT_INTERVAL in pod.metadata.annotations
        controller = self.world.controller(WorkloadManager).controller_of(pod, stand_in=saves_work)
        failures = controller.failures_before.get(pod.uid, 0) if controller else 0
        deadline = pod.spec.active_deadline_seconds or inf
        if failures <= (DEFAULT_BACKOFF_LIMIT if min(script.duration, deadline) < inf else 0):
            self._extend_script(self.world.time + (deadline if deadline < inf else script.span))
        if deadline < inf and pod.uid not in self._deadlines:
            # Not at once, so that it finishes if it is due at that very moment.
            why = "it has reached its activeDeadlineSeconds"
            expire = partial(self.world.end_pod_soon, pod, "timed-out", why)
            self._deadlines[pod.uid] = self.world.timers.at(self.world.time + deadline, expire)
        if isinstance(controller, TimedJobController):
            controller.pod_started(pod)

    def _send_to_node(self, pod: Pod) -> None:
        if (current := self.api.current(pod)) and pod.node_name in self.agents:
            with error_context(f"Pod {pod.key}"):
                self.agents[pod.node_name].pod_bound(current, PodScript.of(pod))

    def _extend_script(self, time: float) -> None:
        if time < inf:
            self.script_end = max(self.script_end, time)


class NodeAgent:
    """One node's kubelet, and what the node lifecycle controller makes of its reports."""

    def __init__(self, kubelets: KubeletController, node: NodeObject) -> None:
        self._kubelets, self._world, self._recorder = kubelets, kubelets.world, kubelets.recorder
        self._timers, self.node = self._world.timers, node
        self._manager = self._world.controller(WorkloadManager)
        self._machine, self.script = self._world.controller(NodeController).machine_of(node)
        self.kubelet: Kubelet | None = None
        """None while the node is down."""
        self._pods: dict[str, tuple[Pod, PodScript]] = {}
        self._running_since: dict[PodRun, float] = {}
        self._unreachable = False
        self._timer = self._timers.at(inf, self._on_timer)
        self._script_timers: list[Timer] = []
        self._added_taints: list[Taint] = []

    def join(self) -> None:
        """Start the kubelet, and set the rest of the node's script going."""
        if self.script.arrival:
            self._recorder.node_event("joined", self.node.name)
        self._boot()
        self._script_timers.append(self._timers.at(START + self.script.failure, self._fail))
        self._script_timers.append(self._timers.at(START + self.script.recovery, self._recover))

    def node_changed(self, new: NodeObject) -> None:
        """Keeps what a user has changed, such as a label or a cordon."""
        if self.kubelet and new.allocatable != self.node.allocatable:
            self._recorder.node_working(self.node, False)
            self._recorder.node_working(new, True)
        own = (t for t in new.taints if t in self.node.taints or t not in self._added_taints)
        self.node = replace(new, taints=tuple(own), images=self.node.images)

    def leave(self) -> None:
        self._shut_down()
        self._pods.clear()
        for timer in self._script_timers:
            timer.cancel()

    def pod_bound(self, pod: Pod, script: PodScript) -> None:
        self._pods[pod.uid] = pod, script
        if self.kubelet is not None:
            self._catch_up()
            self._admit(self.kubelet, pod, script)
            self._reset_timer()
        elif self._unreachable:
            self._plan_taint_eviction(pod)

    def pod_deleted(self, pod: Pod) -> None:
        self._pods.pop(pod.uid, None)
        if self.kubelet is not None and pod.uid in self.kubelet.runs:
            self._catch_up()
            self._stopped(self.kubelet.stop(pod.uid))
            self._reset_timer()

    @property
    def usage_steady_at(self) -> float:
        """When the usage of the pods that run here stops changing."""
        runs = self._running_since.items()
        return max((since + run.script.span for run, since in runs), default=START)

    def close(self) -> None:
        for run, since in self._running_since.items():
            self._recorder.memory_still_used(run.script.usage["memory"], since)

    # While the node is up

    def _boot(self) -> Kubelet:
        self.kubelet = Kubelet(self._machine, self._world.time, self._world.configuration.release)
        self._recorder.node_working(self.node, True)
        self._reset_timer()
        return self.kubelet

    def _admit(self, kubelet: Kubelet, pod: Pod, script: PodScript) -> None:
        if pod.status.phase != "Running":
            rejection, preemptions = kubelet.admit(pod, self.node)
            self._report(preemptions)
            if rejection:
                return self._world.end_pod(pod, "rejected", rejection.message)
            # Preemption spares the pods that have run longest.
            started = datetime.fromtimestamp(self._world.time, UTC)
            pod = replace(pod, status=replace(pod.status, phase="Running", start_time=started))
            self._pods[pod.uid] = pod, script
            self._world.api.put(POD, pod)
        images = kubelet.images
        self._running_since[kubelet.start(pod, script)] = self._world.time
        if kubelet.images is not images:
            self._update_node()
        return self._kubelets.pod_started(pod, script)

    def _reset_timer(self) -> None:
        self._timer.cancel()
        self._timer = self._timers.at(self.kubelet.due if self.kubelet else inf, self._on_timer)

    def _on_timer(self) -> None:
        self._catch_up()
        self._reset_timer()

    def _catch_up(self) -> None:
        self._report(self.kubelet.advance(self._world.time) if self.kubelet else [])

    def _report(self, events: list[KubeletEvent]) -> None:
        for event in events:
            if event.run is not None:
                self._on_pod_event(event, event.run)
            elif event.what in ("pressure", "pressure-cleared", "images-deleted"):
                self._recorder.node_event(event.what, self.node.name, event.reason)
                self._update_node()

    def _on_pod_event(self, event: KubeletEvent, run: PodRun) -> None:
        if event.what == "restarted":
            self._running_since[run] = event.at
            if isinstance(job := self._manager.controller_of(run.pod), JobController):
                job.container_restarted(run.pod)
            return
        self._stopped(run)
        if event.what in ("finished", "evicted", "preempted"):
            self._world.end_pod(run.pod, event.what, event.message.strip())
        elif run.pod.spec.restart_policy == "Never":
            self._world.end_pod(run.pod, "oom-killed", event.message)
        else:
            self._world.journal.pod_event("oom-killed", run.pod, f"{event.message}; restarting")

    def _stopped(self, run: PodRun | None) -> None:
        if run is not None and (since := self._running_since.pop(run, None)) is not None:
            self._recorder.memory_used(run.script.usage["memory"], since)

    def _update_node(self) -> None:
        pressures = self.kubelet.conditions if self.kubelet else []
        added = self._added_taints = [
            *(PRESSURE_TAINTS[c] for c in pressures),
            *((NO_SCHEDULE, NO_EXECUTE) if self._unreachable else ()),
        ]
        taints = tuple(dict.fromkeys([*self.node.taints, *added]))
        on_disk = self.kubelet.images if self.kubelet else self._machine.images
        gone = self._machine.images.keys() - on_disk.keys()
        images = MappingProxyType({k: v for k, v in self.node.images.items() if k not in gone})
        self._world.api.put(NODE, replace(self.node, taints=taints, images=images))

    # Failure and recovery

    def _fail(self) -> None:
        self._catch_up()
        self._recorder.node_event("failed", self.node.name)
        for run in self.kubelet.runs.values() if self.kubelet else ():
            if isinstance(job := self._manager.controller_of(run.pod), TimedJobController):
                job.pod_stopped(run.pod)
        self._shut_down()
        if self.script.recovery > self.script.failure + _NODE_MONITOR_GRACE_PERIOD:
            noticed = self._world.time + _NODE_MONITOR_GRACE_PERIOD
            self._script_timers.append(self._timers.at(noticed, self._mark_unreachable))

    def _shut_down(self) -> None:
        if self.kubelet:
            self._recorder.node_working(self.node, False)
        for run in list(self._running_since):
            self._stopped(run)
        self.kubelet = None
        self._reset_timer()

    def _mark_unreachable(self) -> None:
        self._unreachable = True
        self._recorder.node_event("unreachable", self.node.name)
        self._update_node()
        for pod, _ in self._pods.values():
            self._plan_taint_eviction(pod)

    def _plan_taint_eviction(self, pod: Pod) -> None:
        lost = self._world.time + toleration_seconds(pod)
        if lost < START + self.script.recovery:
            self._timers.at(lost, partial(self._lose, pod))

    def _lose(self, pod: Pod) -> None:
        if pod.uid in self._pods:
            # Only its kubelet can confirm that it has stopped.
            message, recovery = "its node has been unreachable for too long", self.script.recovery
            self._world.end_pod(pod, "lost", message, stops_at=START + recovery)

    def _recover(self) -> None:
        self._unreachable = False
        self._recorder.node_event("recovered", self.node.name)
        kubelet = self._boot()
        self._update_node()
        for pod, script in list(self._pods.values()):
            self._admit(kubelet, pod, script)
        self._reset_timer()
