"""Judges how a story ended, from the real cluster alone."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from tools.apiclient import Json

UNEXPLAINED = "Unexplained"
"""Something is unfinished and nothing in the cluster says why, so it may only be slow."""
WORKLOADS = ("Deployment", "StatefulSet", "DaemonSet", "Job")

# By words of the message. The later a filter runs, the more its rejection tells.
_UNSCHEDULABLE = {
    "anti-affinity": "AntiAffinity",
    "topology spread": "Spread",
    "max volume count": "AttachLimit",
    "olume": "Volume",
    "free ports": "HostPort",
    "Insufficient": "NoRoom",
    "Too many pods": "NoRoom",
    "nodes are available": "NoMatchingNode",
}
_REFUSED = {
    "quota": "Quota",
    "violates PodSecurity": "PodSecurity",
    "no PriorityClass": "PriorityClass",
    "usage per": "LimitRange",
    "request ratio per": "LimitRange",
    "must be less than or equal to": "LimitRange",  # a default limit that is below the request
}
_DRAIN_ERRORS = {
    "declare no controller": "NoController",
    "more than one PodDisruptionBudget": "OverlappingBudgets",
}


class Problem(NamedTuple):
    cause: str
    object: str
    detail: str


class Kubectl(NamedTuple):
    status: int | None
    """None while it runs."""
    output: str


class Objects(list[Json]):
    def of_kind(self, *kinds: str) -> list[Json]:
        return [each for each in self if each["kind"] in kinds]

    def pods(self, workload: str | None = None) -> list[Json]:
        """Those that have not finished, by name."""
        found = [
            pod
            for pod in self.of_kind("Pod")
            if workload in (None, app(pod)) and pod["status"]["phase"] in ("Pending", "Running")
        ]
        return sorted(found, key=name)


def name(obj: Json) -> str:
    return obj["metadata"]["name"]


def uid(obj: Json) -> str:
    return obj["metadata"]["uid"]


def app(obj: Json) -> str:
    """The name of the workload that a pod or ReplicaSet belongs to."""
    return obj["metadata"]["labels"]["app"]


def condition(obj: Json, kind: str) -> Json:
    conditions = obj.get("status", {}).get("conditions") or ()
    return next((each for each in conditions if each["type"] == kind), {})


def is_ready(pod: Json) -> bool:
    return condition(pod, "Ready").get("status") == "True"


def is_unschedulable(pod: Json) -> bool:
    is_refused = condition(pod, "PodScheduled").get("reason") == "Unschedulable"
    return is_refused and not pod["status"].get("nominatedNodeName")


def job_failure(job: Json) -> str:
    indexes = job["status"].get("failedIndexes")
    failed = condition(job, "FailureTarget") or condition(job, "Failed")
    return failed.get("message") or (f"indexes {indexes} failed" if indexes else "")


def lacks_pods(controller: Json, cluster: Objects) -> bool:
    """Whether a ReplicaSet, StatefulSet, DaemonSet or Job may be trying to create a pod."""
    spec, status = controller["spec"], controller["status"]
    if controller["kind"] == "DaemonSet":
        return status.get("updatedNumberScheduled", 0) < status["desiredNumberScheduled"]
    if controller["kind"] == "Job":
        wanted = min(spec["parallelism"], spec["completions"] - status.get("succeeded", 0))
        return len(cluster.pods(name(controller))) < wanted and not job_failure(controller)
    return status["replicas"] < spec["replicas"]


def judge(
    action: Json, before: Objects, after: Objects, victims: Iterable[Json], kubectl: Kubectl
) -> list[Problem]:
    """What went wrong, given that the cluster is at rest. A good ending has nothing."""
    ending = _Ending(before, after, list(victims), kubectl)
    problems = ending.of_drain(action["drain"]) if "drain" in action else ending.of_change()
    return list(dict.fromkeys(problems))


class _Ending:
    def __init__(
        self, before: Objects, after: Objects, victims: list[Json], kubectl: Kubectl
    ) -> None:
        self._before, self._after, self._kubectl = before, after, kubectl
        self._old = {uid(each): each for each in before}
        self._victims = victims

    def of_drain(self, nodes: list[str]) -> Iterator[Problem]:
        def ready_elsewhere(cluster: Objects) -> Counter[str]:
            ready = filter(is_ready, cluster.pods())
            return Counter(app(pod) for pod in ready if pod["spec"]["nodeName"] not in nodes)

        yield from self._preemptions(spared=set())
        yield from (failed := list(self._failed_jobs()))
        left = {uid(pod) for pod in self._after.pods()}
        evicted = Counter(
            app(pod)
            for pod in self._before.pods()
            if pod["spec"].get("nodeName") in nodes and uid(pod) not in left
        )
        missing = ready_elsewhere(self._before) + evicted - ready_elsewhere(self._after)
        for workload in self._after.of_kind(*WORKLOADS):
            has_failed = _key(workload) in (each.object for each in failed)
            if has_failed or name(workload) not in evicted.keys() & missing.keys():
                continue
            new = [pod for pod in self._after.pods(name(workload)) if uid(pod) not in self._old]
            if back := [pod for pod in new if pod["spec"].get("nodeName") in nodes]:
                yield Problem("ComesBack", _key(workload), f"on {back[0]['spec']['nodeName']}")
            else:
                yield from self._why_unfinished(workload)
        yield from self._drain_errors()

    def of_change(self) -> Iterator[Problem]:
        status, output = self._kubectl
        if status != 0:
            is_refusal = status is not None and ("is invalid" in output or "Forbidden" in output)
            yield Problem("Rejected" if is_refusal else UNEXPLAINED, "kubectl", output.strip())
        changed = [
            each
            for each in self._after.of_kind(*WORKLOADS)
            if each["spec"] != self._old.get(uid(each), {}).get("spec")
        ]
        yield from self._preemptions(spared={name(each) for each in changed})
        yield from self._failed_jobs()
        for workload in changed:
            if not self._is_complete(workload):
                yield from self._why_unfinished(workload)

    def _drain_errors(self) -> Iterator[Problem]:
        status, output = self._kubectl
        lines = output.splitlines()
        errors = {
            cause: line for words, cause in _DRAIN_ERRORS.items() for line in lines if words in line
        }
        if status is None:
            last = "".join([line for line in lines if not line.startswith("evicting pod")][-1:])
            is_refusal = "violate the pod's disruption budget" in last
            yield Problem("Budget" if is_refusal else UNEXPLAINED, "kubectl", last)
        elif status:
            for cause, line in (errors or {UNEXPLAINED: output}).items():
                yield Problem(cause, "kubectl", line)

    def _preemptions(self, spared: set[str]) -> Iterator[Problem]:
        for pod in self._victims:
            if uid(pod) in self._old and app(pod) not in spared:
                node = pod["spec"].get("nodeName", "the node to which it was being bound")
                yield Problem("Preempted", _key(pod), f"from {node}")

    def _failed_jobs(self) -> Iterator[Problem]:
        for job in self._after.of_kind("Job"):
            old = self._old.get(uid(job))
            if (failure := job_failure(job)) and failure != (old and job_failure(old)):
                yield Problem("JobFailed", _key(job), failure)

    def _is_complete(self, workload: Json) -> bool:
        """Pods that were Pending or unready before, and are left alone, do not count against it."""
        spec, status, pods = workload["spec"], workload["status"], self._after.pods(name(workload))
        if any(not is_ready(pod) and uid(pod) not in self._old for pod in pods):
            return False
        if workload["kind"] == "Job":
            return not lacks_pods(workload, self._after)
        if status.get("observedGeneration") != workload["metadata"]["generation"]:
            return False
        if workload["kind"] == "Deployment":
            return status.get("updatedReplicas", 0) == len(pods) == spec["replicas"]
        strategy = spec["updateStrategy"]
        if workload["kind"] == "DaemonSet":
            wanted, updated = status["desiredNumberScheduled"], status.get("updatedNumberScheduled")
            return len(pods) == wanted and (
                strategy["type"] == "OnDelete" or (updated or 0) == wanted
            )
        partition = strategy.get("rollingUpdate", {}).get("partition", 0)
        revisions = {
            pod["metadata"]["labels"]["controller-revision-hash"]
            for pod in pods
            if strategy["type"] != "OnDelete" and int(name(pod).rpartition("-")[2]) >= partition
        }
        return len(pods) == spec["replicas"] and revisions <= {status["updateRevision"]}

    def _why_unfinished(self, workload: Json) -> Iterator[Problem]:
        unready = [pod for pod in self._after.pods(name(workload)) if not is_ready(pod)]
        causes = [self._why_unready(pod) for pod in unready if uid(pod) not in self._old]
        causes += [(_cause(message, _REFUSED), message) for message in self._refusals(workload)]
        if not causes and unready and workload["kind"] != "Job":
            causes = [("WaitsForUnreadyPod", name(unready[0]))]
        for cause, detail in causes or [(UNEXPLAINED, f"its status is {workload['status']}")]:
            yield Problem(cause, _key(workload), detail)

    def _why_unready(self, pod: Json) -> tuple[str, str]:
        if is_unschedulable(pod):
            message = condition(pod, "PodScheduled")["message"].partition(" preemption:")[0]
            return _cause(message, _UNSCHEDULABLE), message
        if node := pod["spec"].get("nodeName"):
            for other in self._after.pods():
                is_running = other["status"]["phase"] == "Running"
                if (
                    is_running
                    and other["spec"]["nodeName"] != node
                    and _claims(pod) & _claims(other)
                ):
                    return "MultiAttach", f"{name(other)} has the volume on another node"
        return UNEXPLAINED, f"{name(pod)} is not ready"

    def _refusals(self, workload: Json) -> list[str]:
        """What the API server last said to a controller that still lacks what it asked for."""
        if workload["kind"] == "Deployment":
            sets = [
                each for each in self._after.of_kind("ReplicaSet") if app(each) == name(workload)
            ]
            found = [condition(each, "ReplicaFailure") for each in sets]
            if (progress := condition(workload, "Progressing")).get(
                "reason"
            ) == "ReplicaSetCreateError":
                found.append(progress)
            return [each["message"] for each in found if each]
        events = [
            event
            for event in self._after.of_kind("Event")
            if event["involvedObject"]["uid"] == uid(workload)
        ]
        if not events or not lacks_pods(workload, self._after):
            return []
        return [max(events, key=lambda event: int(event["metadata"]["resourceVersion"]))["message"]]


def _cause(message: str, causes: dict[str, str]) -> str:
    return next((cause for words, cause in causes.items() if words in message), UNEXPLAINED)


def _key(obj: Json) -> str:
    return f"{obj['metadata']['namespace']}/{obj['kind'].lower()}/{name(obj)}"


def _claims(pod: Json) -> set[str]:
    sources = (each.get("persistentVolumeClaim") for each in pod["spec"].get("volumes", ()))
    return {source["claimName"] for source in sources if source}
