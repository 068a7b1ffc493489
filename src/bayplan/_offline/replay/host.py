"""One node in a replay: its kubelet, and what the node controllers do about it."""

from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from math import inf
from typing import NamedTuple

from msgspec.structs import replace

from bayplan._kubelet import Kubelet, KubeletEvent, Machine, NodeScript, PodScript
from bayplan._kubelet.admission import PRESSURE_TAINTS
from bayplan._kubelet.pod_run import PodRun
from bayplan._objects import NODE, POD, NodeObject, Pod, Taint

from ..engine import START, Engine
from .agenda import Agenda, Appointment
from .logbook import Logbook
from .results import PodEvent

NOTICE_SECONDS = 50.0
"""How long kube-controller-manager lets a node stay silent."""

_UNREACHABLE = "node.kubernetes.io/unreachable"
_NO_EXECUTE = Taint(_UNREACHABLE, "NoExecute")
_OUTAGE_TAINTS = (Taint(_UNREACHABLE, "NoSchedule"), _NO_EXECUTE)


class Surroundings(NamedTuple):
    engine: Engine
    agenda: Agenda
    logbook: Logbook
    started: Callable[[Pod, PodScript], None]
    end_pod: Callable[[PodEvent, Pod, str], None]
    """Records how a pod ended, deletes it and tells its controller."""


class Host:
    def __init__(
        self, node: NodeObject, machine: Machine, script: NodeScript, surroundings: Surroundings
    ) -> None:
        self.node, self.script, self._machine = node, script, machine
        self._engine, self._agenda, self._logbook, self._started, self._end_pod = surroundings
        self.kubelet: Kubelet | None = None
        """None while the node is down."""
        self._pods: dict[str, tuple[Pod, PodScript]] = {}
        self._running_since: dict[PodRun, float] = {}
        self._unreachable = False
        self._wake: Appointment | None = None

    def join(self) -> None:
        """Start the kubelet, and set the rest of the node's script going."""
        if self.script.arrival:
            self._logbook.of_node("joined", self.node.name)
            self._engine.api.put(NODE, self.node)
        self._boot()
        self._agenda.at(START + self.script.failure, self._fail)
        self._agenda.at(START + self.script.recovery, self._recover)

    def receive(self, pod: Pod, script: PodScript) -> None:
        self._pods[pod.uid] = pod, script
        if self.kubelet is not None:
            self._catch_up()
            self._admit(self.kubelet, pod, script)
            self._set_alarm()
        elif self._unreachable:
            self._start_countdown(pod)

    def release(self, pod: Pod) -> None:
        """The pod has been deleted."""
        self._pods.pop(pod.uid, None)
        if self.kubelet is not None and pod.uid in self.kubelet.runs:
            self._catch_up()
            self._stopped(self.kubelet.stop(pod.uid))
            self._set_alarm()

    @property
    def still_after(self) -> float:
        """When the usage of the pods that run here stops changing."""
        spells = self._running_since.items()
        return max((since + run.script.span for run, since in spells), default=START)

    def close(self) -> None:
        for run, since in self._running_since.items():
            self._logbook.using_memory(run.script.usage["memory"], since)

    # While it works

    def _boot(self) -> Kubelet:
        self.kubelet = Kubelet(self._machine, self._engine.time)
        self._logbook.node_working(self.node, True)
        self._set_alarm()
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

    def _set_alarm(self) -> None:
        if self._wake is not None:
            self._wake.cancel()
        self._wake = self._agenda.at(self.kubelet.due if self.kubelet else inf, self._on_alarm)

    def _on_alarm(self) -> None:
        self._catch_up()
        self._set_alarm()

    def _catch_up(self) -> None:
        for news in self.kubelet.advance(self._engine.time) if self.kubelet else ():
            if news.run is not None:
                self._hear_of_pod(news, news.run)
            elif news.what == "pressure" or news.what == "pressure-cleared":
                self._logbook.of_node(news.what, self.node.name, news.reason)
                self._update_taints()

    def _hear_of_pod(self, news: KubeletEvent, run: PodRun) -> None:
        if news.what == "restarted":
            self._running_since[run] = news.at
            return
        self._stopped(run)
        if news.what == "finished" or news.what == "evicted":
            self._end_pod(news.what, run.pod, news.message.strip())
        elif run.pod.spec.restart_policy == "Never":
            self._end_pod("oom-killed", run.pod, "it went over its memory limit")
        else:
            self._logbook.of_pod("oom-killed", run.pod, "it went over its memory limit; restarting")

    def _stopped(self, run: PodRun | None) -> None:
        if run is not None and (since := self._running_since.pop(run, None)) is not None:
            self._logbook.used_memory(run.script.usage["memory"], since)

    def _update_taints(self) -> None:
        pressures = self.kubelet.conditions if self.kubelet else []
        added = [*(PRESSURE_TAINTS[c] for c in pressures), *_OUTAGE_TAINTS * self._unreachable]
        taints = tuple(dict.fromkeys([*self.node.taints, *added]))
        self._engine.api.put(NODE, replace(self.node, taints=taints))

    # When it does not

    def _fail(self) -> None:
        self._catch_up()
        self._logbook.of_node("failed", self.node.name)
        self._logbook.node_working(self.node, False)
        for run in list(self._running_since):
            self._stopped(run)
        self.kubelet = None
        self._set_alarm()
        if self.script.recovery > self.script.failure + NOTICE_SECONDS:
            self._agenda.at(self._engine.time + NOTICE_SECONDS, self._be_missed)

    def _be_missed(self) -> None:
        self._unreachable = True
        self._logbook.of_node("unreachable", self.node.name)
        self._update_taints()
        for pod, _ in self._pods.values():
            self._start_countdown(pod)

    def _start_countdown(self, pod: Pod) -> None:
        lost = self._engine.time + _patience(pod)
        if lost < START + self.script.recovery:
            self._agenda.at(lost, partial(self._lose, pod))

    def _lose(self, pod: Pod) -> None:
        if pod.uid in self._pods:
            self._end_pod("lost", pod, "its node has been unreachable for too long")

    def _recover(self) -> None:
        self._unreachable = False
        self._logbook.of_node("recovered", self.node.name)
        kubelet = self._boot()
        self._update_taints()
        for pod, script in list(self._pods.values()):
            self._admit(kubelet, pod, script)
        self._set_alarm()


def _patience(pod: Pod) -> float:
    """How long the pod stays on a node that is unreachable."""
    given = [t.toleration_seconds for t in pod.spec.tolerations if t.tolerates(_NO_EXECUTE)]
    return min((max(s, 0) for s in given if s is not None), default=inf) if given else 0
