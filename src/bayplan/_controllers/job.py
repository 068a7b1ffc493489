"""The Job controller, also for one run of a CronJob: completions, backoff and giving up."""

from collections import Counter, deque
from collections.abc import Iterator
from functools import partial
from itertools import count, islice, repeat
from math import inf
from typing import Any

from bayplan._manifests.workload import WorkloadSpec
from bayplan._objects import Doc, Pod
from bayplan._world.journal import Ending, Finding
from bayplan._world.world import EndedPod

from .replica_set import ReplicaSetController, Vacancy, whole_number

DEFAULT_BACKOFF_LIMIT = 6
_INDEX = "batch.kubernetes.io/job-completion-index"
_INDEX_FAILURES = "batch.kubernetes.io/job-index-failure-count"
_FIRST_BACKOFF, _LONGEST_BACKOFF = 10, 600
_DISRUPTIONS = ("drained", "preempted", "evicted", "lost")
_SIGTERM, _SIGKILL = 143, 137
_INDEX_SPENT = "its index has reached backoffLimitPerIndex"
_UNKNOWN = WorkloadSpec({})


class JobController(ReplicaSetController):
    """A CronJob's instance serves all its Jobs, so counts go by the name of the Job."""

    excused = 0
    """Failures that lengthen the backoff, but do not count towards its limit."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.given_up: dict[str, str] = {}
        """The Jobs that have failed, or that have an index which has, and why."""
        self._failures = Counter[str]()
        self._restarts = Counter[str]()
        """By a pod's uid."""
        self._completions_begun, self._indexes = len(self.pods), count()

    def apply(self) -> None:
        self.doubt_if_idle()
        self.resize(Vacancy())
        self.vacancies = deque(islice(self.further_vacancies(), len(self.vacancies)))
        self._completions_begun = self.replicas

    def pod_ended(self, ended: EndedPod) -> None:
        pod = ended.pod
        if pod.terminating or _job_name(pod) in self.given_up:
            return
        if ended.how == "finished":
            self._next_completion(pod)
        elif why := self._count_failure(pod, ended.how):
            self._give_up(pod, why)
        else:
            doublings = min(max(self._failures[_job_name(pod)] + self.excused - 1, 0), 32)
            self.replace(ended, min(_FIRST_BACKOFF << doublings, _LONGEST_BACKOFF))

    def container_restarted(self, pod: Pod) -> None:
        """Under `restartPolicy: OnFailure`, the restarts of the running pods count as failures."""
        self._restarts[pod.uid] += 1
        restarts = sum(count for uid, count in self._restarts.items() if uid in self.pods)
        if restarts >= _backoff_limit(self._spec_of(pod)):
            self._give_up(pod, "its Job has reached its backoff limit")

    def waits_for_the_end_of(self, pod: Pod) -> bool:
        """Whether the pod is replaced only once it has stopped, and not when it is deleted."""
        spec = self._spec_of(pod)
        return spec.pod_replacement_policy == "Failed" or bool(spec.pod_failure_policy.rules)

    def failures_left(self, pod: Pod) -> float:
        """How many pods like this can surely fail before their Job gives any up."""
        spec = self._spec_of(pod)
        if spec.pod_failure_policy.rules or spec.backoff_limit_per_index is not None:
            return 0
        return _backoff_limit(spec) - self._failed_pods(pod)

    def add_vacancy(self, vacancy: Vacancy) -> None:
        if not (vacancy.predecessor and _job_name(vacancy.predecessor) in self.given_up):
            self.vacancies.append(vacancy)

    def findings(self) -> Iterator[Finding]:
        yield from super().findings()
        for name, why in () if self.world.timed else self.given_up.items():  # A replay counts them.
            yield Finding("JobFailed", "error", self.name, f"Job {name} fails: {why}")

    def place_of(self, pod: Pod) -> int | None:
        return whole_number(pod.metadata.annotations.get(_INDEX, ""))

    def further_vacancies(self) -> Iterator[Vacancy]:
        if self.template.workload.spec.completion_mode != "Indexed":
            return repeat(Vacancy())
        running = set(map(self.place_of, self.pods.values()))
        return (Vacancy(place=index) for index in self._indexes if index not in running)

    def pod_from_template(self, place: Any) -> Doc:
        index = {} if place is None else {_INDEX: str(place)}
        pod = self.template.pod(index)
        pod["metadata"]["annotations"] |= index
        return pod

    def _spec_of(self, pod: Pod) -> WorkloadSpec:
        return job.spec if (job := self.direct_owner(pod) or self.workload) else _UNKNOWN

    def _failed_pods(self, pod: Pod) -> int:
        """Of this pod's Job, those in its status included."""
        job = self.direct_owner(pod) or self.workload
        return self._failures[_job_name(pod)] + (job.pods_counted("failed") if job else 0)

    def _next_completion(self, pod: Pod) -> None:
        job = self.direct_owner(pod) or self.workload
        if job is None or job is not self.workload or job.spec.completions is None:
            return
        if self._completions_begun + job.pods_counted("succeeded") < job.spec.completions:
            self._completions_begun += 1
            self.open(next(self.further_vacancies()))

    def _count_failure(self, pod: Pod, how: Ending) -> str:
        """Why the Job gives up now, if it does."""
        spec = self._spec_of(pod)
        if (action := _action_for(spec, how)) == "Ignore":
            return ""
        if action != "Count":
            return f"its Job's podFailurePolicy says {action}"
        self._failures[_job_name(pod)] += 1
        if self._failed_pods(pod) > _backoff_limit(spec):
            return "its Job has reached its backoff limit"
        if spec.backoff_limit_per_index is not None:
            earlier = whole_number(pod.metadata.annotations.get(_INDEX_FAILURES, "")) or 0
            if earlier + self.failures_before.get(pod.uid, 0) >= spec.backoff_limit_per_index:
                return _INDEX_SPENT
        return ""

    def _give_up(self, last: Pod, why: str) -> None:
        """A Job that fails takes its other pods with it. Past a failed index, the rest go on."""
        name = _job_name(last)
        if why == _INDEX_SPENT or why.endswith("FailIndex"):
            is_first = not any(key.startswith(f"{name}, index") for key in self.given_up)
            self.given_up[f"{name}, index {self.place_of(last)},"] = why
            if is_first:
                self.world.after(0, partial(self.world.journal.pod_event, "job-failed", last, why))
            self._next_completion(last)
        elif name not in self.given_up:
            self.given_up[name] = why
            self.world.after(0, partial(self._stop_job, last, why))

    def _stop_job(self, last: Pod, why: str) -> None:
        self.world.journal.pod_event("job-failed", last, why)
        own = [pod for pod in self.pods.values() if _job_name(pod) == _job_name(last)]
        self.delete(sorted(own, key=lambda pod: pod.name))
        self.vacancies.clear()


def _job_name(pod: Pod) -> str:
    return owner.name if (owner := pod.metadata.controller) else ""


def _backoff_limit(spec: WorkloadSpec) -> float:
    if spec.backoff_limit is not None:
        return spec.backoff_limit
    return DEFAULT_BACKOFF_LIMIT if spec.backoff_limit_per_index is None else inf


def _action_for(spec: WorkloadSpec, how: Ending) -> str:
    """That of the first rule of the podFailurePolicy which matches."""
    exit_code = _SIGTERM if how in ("drained", "preempted") else _SIGKILL
    for rule in spec.pod_failure_policy.rules:
        if (codes := rule.on_exit_codes) is not None:
            matches = how != "rejected" and (exit_code in codes.values) == (codes.operator == "In")
        else:
            types = [condition.type for condition in rule.on_pod_conditions]
            matches = how in _DISRUPTIONS and "DisruptionTarget" in types
        if matches:
            return rule.action
    return "Count"
