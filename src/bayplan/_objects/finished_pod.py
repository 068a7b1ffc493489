"""Pods that have succeeded or failed. They hold no room, and the watch on pods leaves them out."""

from datetime import datetime

from .kinds import Kind
from .meta import Fields, ObjectMeta
from .pod import Pod
from .podspec import SchedulingGroup


class _Spec(Fields, frozen=True):
    scheduling_group: SchedulingGroup | None = None


class _Terminated(Fields, frozen=True):
    finished_at: datetime | None = None


class _State(Fields, frozen=True):
    terminated: _Terminated = _Terminated()


class _ContainerStatus(Fields, frozen=True):
    state: _State = _State()


class _Status(Fields, frozen=True):
    phase: str = ""
    container_statuses: tuple[_ContainerStatus, ...] = ()


class FinishedPod(Fields, frozen=True):
    metadata: ObjectMeta
    spec: _Spec = _Spec()
    status: _Status = _Status()


FINISHED_POD = Kind("v1", "Pod", "pods", FinishedPod)


def as_finished(pod: Pod, phase: str, at: datetime | None = None) -> FinishedPod:
    status = _Status(phase, (_ContainerStatus(_State(_Terminated(at))),))
    return FinishedPod(pod.metadata, _Spec(pod.spec.scheduling_group), status)
