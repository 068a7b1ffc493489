"""What the scheduler does, under kube-scheduler's metric names, labels and buckets."""

from collections.abc import Callable
from functools import cache
from itertools import accumulate, repeat
from operator import mul

from prometheus_client import CollectorRegistry, Counter, Histogram

from bayplan._live.decision_log import DecisionLog
from bayplan._objects import Pod

_MOST_ATTEMPTS = 15  # as a label, so that there is a limit to the series


def _buckets(first: float, factor: float, count: int) -> list[float]:
    """By repeated multiplication, so that the rounding errors match Go's in the `le` labels."""
    return list(accumulate(repeat(factor, count - 1), mul, initial=first))


class Metrics(DecisionLog):
    timed_share = 0.1

    def __init__(self) -> None:
        super().__init__()
        self.registry = CollectorRegistry()
        milliseconds = _buckets(0.001, 2, 15)
        self._attempts = self._counter(
            "schedule_attempts_total", "Attempts to place a pod.", "profile", "result"
        )
        self._incoming = self._counter(
            "queue_incoming_pods_total", "Pods that entered a queue, and why.", "queue", "event"
        )
        self._preemptions = self._counter("preemption_attempts_total", "Runs of PostFilter.")
        self._attempt_seconds = self._histogram(
            "scheduling_attempt_duration_seconds",
            "Time for one attempt, binding included.",
            milliseconds,
            "profile",
            "result",
        )
        self._search_seconds = self._histogram(
            "scheduling_algorithm_duration_seconds", "Time to filter and score.", milliseconds
        )
        self._pod_seconds = self._histogram(
            "pod_scheduling_sli_duration_seconds",
            "Time from a pod's first entering the active queue to its binding.",
            _buckets(0.01, 2, 20),
            "attempts",
        )
        self._pod_attempts = self._histogram(
            "pod_scheduling_attempts", "Attempts that a bound pod took.", _buckets(1, 2, 5)
        )
        self._victims = self._histogram(
            "preemption_victims", "Pods chosen in one preemption.", _buckets(1, 2, 7)
        )
        self._permit_seconds = self._histogram(
            "permit_wait_duration_seconds", "Time spent waiting at Permit.", milliseconds, "result"
        )
        self._point_seconds = self._histogram(
            "framework_extension_point_duration_seconds",
            "Time for all plugins at an extension point, in a sample of cycles.",
            _buckets(0.0001, 2, 12),
            "profile",
            "extension_point",
            "status",
        )
        self._plugin_seconds = self._histogram(
            "plugin_execution_duration_seconds",
            "Time for one call of a plugin, over all nodes, in a sample of cycles.",
            _buckets(0.00001, 1.5, 20),
            "plugin",
            "extension_point",
        )

    def queued(self, queue: str, event: str) -> None:
        self._incoming(queue, event).inc()

    def searched(self, seconds: float) -> None:
        self._search_seconds().observe(seconds)

    def attempted(self, profile: str, result: str, seconds: float) -> None:
        self._attempts(profile, result).inc()
        self._attempt_seconds(profile, result).observe(seconds)

    def bound(self, pod: Pod, attempts: int, seconds: float) -> None:
        super().bound(pod, attempts, seconds)
        self._pod_attempts().observe(attempts)
        label = str(attempts) if attempts < _MOST_ATTEMPTS else f"{_MOST_ATTEMPTS}+"
        self._pod_seconds(label).observe(seconds)

    def preempted(self, victims: int) -> None:
        self._preemptions().inc()
        if victims:
            self._victims().observe(victims)

    def waited(self, result: str, seconds: float) -> None:
        self._permit_seconds(result).observe(seconds)

    def ran_point(self, profile: str, point: str, status: str, seconds: float) -> None:
        self._point_seconds(profile, point, status).observe(seconds)

    def ran_plugin(self, plugin: str, hook: str, seconds: float) -> None:
        self._plugin_seconds(plugin, _point_of(hook)).observe(seconds)

    # Each returns a function from label values to a series. `labels` costs more than `observe`.

    def _counter(self, name: str, about: str, *labels: str) -> Callable[..., Counter]:
        family = Counter(name, about, labels, "scheduler", registry=self.registry)
        return cache(family.labels) if labels else lambda: family

    def _histogram(
        self, name: str, about: str, buckets: list[float], *labels: str
    ) -> Callable[..., Histogram]:
        family = Histogram(
            name, about, labels, "scheduler", registry=self.registry, buckets=buckets
        )
        return cache(family.labels) if labels else lambda: family


@cache
def _point_of(hook: str) -> str:
    if hook == "normalize_score":
        return "ScoreExtensionNormalize"
    return hook.title().replace("_", "")
