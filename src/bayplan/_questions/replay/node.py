"""One node in a replay: its kubelet, and what the node controllers do about it."""

from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from math import inf
from typing import NamedTuple

from msgspec.structs import replace

from bayplan._kubelet import (
    PRESSURE_TAINTS,
    Kubelet,
    KubeletEvent,
    Machine,
    NodeScript,
    PodRun,
    PodScript,
)
from bayplan._objects import NODE, POD, NodeObject, Pod, Taint
from bayplan._scheduler.timers import Timer, Timers

from ..engine import START, Engine
from .recorder import Recorder
from .results import PodEvent

_NODE_MONITOR_GRACE_PERIOD = 50.0
"""How long kube-controller-manager lets a node stay silent."""

_UNREACHABLE = "node.kubernetes.io/unreachable"
_NO_EXECUTE = Taint(_UNREACHABLE, "NoExecute")
_OUTAGE_TAINTS = (Taint(_UNREACHABLE, "NoSchedule"), _NO_EXECUTE)


class NodeContext(NamedTuple):
    engine: Engine
    timers: Timers
    recorder: Recorder
    started: Callable[[Pod, PodScript], None]
    end_pod: Callable[[PodEvent, Pod, str], None]
    """Records how a pod ended, deletes it and tells its controller."""


class ReplayNode:
    def __init__(
        self, node: NodeObject, machine: Machine, script: NodeScript, context: NodeContext
    ) -> None:
        self.node, self.script, self._machine = node, script, machine
        self._engine, self._timers, self._recorder, self._started, self._end_pod = context
        self.kubelet: Kubelet | None = None
        """None while the node is down."""
        self._pods: dict[str, tuple[Pod, PodScript]] = {}
        self._running_since: dict[PodRun, float] = {}
        self._unreachable = False
        self._timer: Timer | None = None

    def join(self) -> None:
        """Start the kubelet, and set the rest of the node's script going."""
        if self.script.arrival:
            self._recorder.node_event("joined", self.node.name)
            self._engine.api.put(NODE, self.node)
        self._boot()
        self._timers.at(START + self.script.failure, self._fail)
        self._timers.at(START + self.script.recovery, self._recover)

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
        self.kubelet = Kubelet(self._machine, self._engine.time)
        self._recorder.node_working(self.node, True)
        self._reset_timer()
        return self.kubelet

    def _admit(self, kubelet: Kubelet, pod: Pod, script: PodScript) -> None:
        if pod.status.phase != "Running":
            if rejection := kubelet.rejection(pod, self.node):
                return self._end_pod("rejected", pod, rejection.message)
            # Preemption spares the pods that have run longest.
            started = datetime.fromtimestamp(self._engine.time, UTC)
            pod = replace(pod, status=replace(pod.status, phase="Running", start_time=started))
            self._pods[pod.uid] = pod, script
            self._engine.api.put(POD, pod)
        self._running_since[kubelet.start(pod, script)] = self._engine.time
        return self._started(pod, script)

    def _reset_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._timer = self._timers.at(self.kubelet.due if self.kubelet else inf, self._on_timer)

    def _on_timer(self) -> None:
        self._catch_up()
        self._reset_timer()

    def _catch_up(self) -> None:
        for event in self.kubelet.advance(self._engine.time) if self.kubelet else ():
            if event.run is not None:
                self._on_pod_event(event, event.run)
            elif event.what == "pressure" or event.what == "pressure-cleared":
                self._recorder.node_event(event.what, self.node.name, event.reason)
                self._update_taints()

    def _on_pod_event(self, event: KubeletEvent, run: PodRun) -> None:
        if event.what == "restarted":
            self._running_since[run] = event.at
            return
        self._stopped(run)
        if event.what == "finished" or event.what == "evicted":
            self._end_pod(event.what, run.pod, event.message.strip())
        elif run.pod.spec.restart_policy == "Never":
            self._end_pod("oom-killed", run.pod, "it went over its memory limit")
        else:
            self._recorder.pod_event(
                "oom-killed", run.pod, "it went over its memory limit; restarting"
            )

    def _stopped(self, run: PodRun | None) -> None:
        if run is not None and (since := self._running_since.pop(run, None)) is not None:
            self._recorder.memory_used(run.script.usage["memory"], since)

    def _update_taints(self) -> None:
        pressures = self.kubelet.conditions if self.kubelet else []
        added = [
            *(PRESSURE_TAINTS[c] for c in pressures),
            *(_OUTAGE_TAINTS if self._unreachable else ()),
        ]
        taints = tuple(dict.fromkeys([*self.node.taints, *added]))
        self._engine.api.put(NODE, replace(self.node, taints=taints))

    # Failure and recovery

    def _fail(self) -> None:
        self._catch_up()
        self._recorder.node_event("failed", self.node.name)
        self._recorder.node_working(self.node, False)
        for run in list(self._running_since):
            self._stopped(run)
        self.kubelet = None
        self._reset_timer()
        if self.script.recovery > self.script.failure + _NODE_MONITOR_GRACE_PERIOD:
            self._timers.at(self._engine.time + _NODE_MONITOR_GRACE_PERIOD, self._mark_unreachable)

    def _mark_unreachable(self) -> None:
        self._unreachable = True
        self._recorder.node_event("unreachable", self.node.name)
        self._update_taints()
        for pod, _ in self._pods.values():
            self._plan_taint_eviction(pod)

    def _plan_taint_eviction(self, pod: Pod) -> None:
        lost = self._engine.time + _toleration_seconds(pod)
        if lost < START + self.script.recovery:
            self._timers.at(lost, partial(self._lose, pod))

    def _lose(self, pod: Pod) -> None:
        if pod.uid in self._pods:
            self._end_pod("lost", pod, "its node has been unreachable for too long")

    def _recover(self) -> None:
        self._unreachable = False
        self._recorder.node_event("recovered", self.node.name)
        kubelet = self._boot()
        self._update_taints()
        for pod, script in list(self._pods.values()):
            self._admit(kubelet, pod, script)
        self._reset_timer()


def _toleration_seconds(pod: Pod) -> float:
    """How long the pod stays on a node that is unreachable."""
    given = [t.toleration_seconds for t in pod.spec.tolerations if t.tolerates(_NO_EXECUTE)]
    return min((max(s, 0) for s in given if s is not None), default=inf) if given else 0
