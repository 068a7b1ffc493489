"""Hears what the scheduler does, for metrics and logs. This one ignores it all."""

from collections.abc import Mapping, Sequence

from bayplan._cluster import Nodes
from bayplan._framework import Scores
from bayplan._objects import Pod


class Observer:
    timed_share = 0.0
    """The share of cycles in which each extension point and plugin is timed."""
    wants_scores = False

    def queued(self, queue: str, event: str) -> None:
        """A pod entered "active", "backoff", "unschedulable" or "gated" because of `event`."""

    def searched(self, seconds: float) -> None:
        """Filtering and scoring for one pod ended, with or without a node."""

    def scored(
        self,
        pod: Pod,
        nodes: Nodes,
        scores: Sequence[tuple[str, Scores]],
        weights: Mapping[str, int],
    ) -> None:
        """Each plugin's scores, before weights. Called only if `wants_scores`."""

    def attempted(self, profile: str, result: str, seconds: float) -> None:
        """An attempt ended as "scheduled", "unschedulable" or "error", binding included."""

    def bound(self, pod: Pod, attempts: int, seconds: float) -> None:
        """A pod was bound, `seconds` after it first entered the active queue."""

    def preempted(self, victims: int) -> None:
        """PostFilter ran. `victims` is 0 unless it made room on a node."""

    def waited(self, result: str, seconds: float) -> None:
        """A pod left Permit with "Success" or "Unschedulable"."""

    def ran_point(self, profile: str, point: str, status: str, seconds: float) -> None:
        """In a timed cycle: an extension point and its status, as upstream spells them."""

    def ran_plugin(self, plugin: str, hook: str, seconds: float) -> None:
        """In a timed cycle: one call of one hook."""
