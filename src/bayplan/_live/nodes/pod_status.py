"""A pod's status at each stage of its life. It never gets an address, so no Service sends to it."""

from collections.abc import Callable

from bayplan._kubelet import PodRun, Rejection
from bayplan._objects import Doc
from bayplan._objects.podspec import Container
from bayplan._objects.times import stamp

_KILLED, _TERMINATED = 137, 143  # 128 plus the number of SIGKILL, and of SIGTERM


def rejected(rejection: Rejection) -> Doc:
    return {"phase": "Failed", "reason": rejection.reason, "message": rejection.message}


def attaching(run: PodRun) -> Doc:
    waiting = {"waiting": {"reason": "ContainerCreating"}}
    return _status(run, "Pending", run.admitted, waiting)


def running(run: PodRun) -> Doc:
    if run.running:
        return _status(run, "Running", run.started, {"running": {"startedAt": stamp(run.started)}})
    state = {"waiting": {"reason": "CrashLoopBackOff"}}
    return _status(run, "Running", run.crashed or run.started, state)


def succeeded(run: PodRun, now: float) -> Doc:
    return _status(run, "Succeeded", now, _exited(0, "Completed", run.started, now))


def terminated(run: PodRun, now: float) -> Doc:
    """The pod was deleted, and its containers do not handle SIGTERM."""
    if not run.running:
        return oom_killed(run, run.crashed or now)
    return _status(run, "Failed", now, _exited(_TERMINATED, "Error", run.started, now))


def oom_killed(run: PodRun, now: float) -> Doc:
    return _status(run, "Failed", now, _exited(_KILLED, "OOMKilled", run.started, now))


def evicted(run: PodRun, now: float, message: str, for_the_node: bool) -> Doc:
    """A pod that broke a limit of its own was not disrupted, as a Job's failure policy sees it."""
    return _killed(run, now, message if for_the_node else "") | {
        "reason": "Evicted",
        "message": message,
    }


def preempted(run: PodRun, now: float, message: str) -> Doc:
    disruption = "Pod was preempted by Kubelet to accommodate a critical pod."
    return _killed(run, now, disruption) | {"reason": "Preempting", "message": message}


def _killed(run: PodRun, now: float, disruption: str) -> Doc:
    status = _status(run, "Failed", now, _exited(_KILLED, "Error", run.started, now))
    if disruption:
        cause = {"reason": "TerminationByKubelet", "message": disruption}
        status["conditions"].append(_condition("DisruptionTarget", True, now) | cause)
    return status


def _status(run: PodRun, phase: str, since: float, state: Doc) -> Doc:
    spec, ready = run.pod.spec, "running" in state
    common: Doc = {"state": state, "ready": ready, "started": ready, "restartCount": run.restarts}
    if run.crashed is not None and phase == "Running":
        crash = {"exitCode": _KILLED, "reason": "OOMKilled", "finishedAt": stamp(run.crashed)}
        common["lastState"] = {"terminated": crash}
    completed = _exited(0, "Completed", run.admitted, run.admitted)
    initialised = {"state": completed, "ready": True, "started": False, "restartCount": 0}

    def each(containers: tuple[Container, ...], of: Callable[[Container], Doc]) -> list[Doc]:
        return [{"name": c.name, "image": c.image, "imageID": ""} | of(c) for c in containers]

    return {
        "phase": phase,
        "startTime": stamp(run.admitted),
        "conditions": [
            _condition("PodReadyToStartContainers", phase == "Running", run.admitted),
            _condition("Initialized", True, run.admitted),
            _condition("ContainersReady", ready, since),
            _condition("Ready", ready, since),
        ],
        "containerStatuses": each(spec.containers, lambda _: common),
        "initContainerStatuses": each(
            spec.init_containers, lambda c: common if c.restart_policy == "Always" else initialised
        ),
    }


def _condition(name: str, holds: bool, since: float) -> Doc:
    return {"type": name, "status": str(holds), "lastTransitionTime": stamp(since)}


def _exited(code: int, reason: str, started: float, now: float) -> Doc:
    times = {"startedAt": stamp(started), "finishedAt": stamp(now)}
    return {"terminated": {"exitCode": code, "reason": reason, **times}}
