"""The state that the scheduler's parts share, and what they all do when an attempt fails."""

import logging
from collections.abc import Collection
from random import Random
from time import perf_counter

from bayplan._cluster import Cluster, Nominations
from bayplan._config import Configuration
from bayplan._framework import Change, Nominate, PluginError, SchedulingError
from bayplan._objects import POD, Pod
from bayplan._objects.pod import PodAdapter
from bayplan._plugins import BUILT_IN

from .cohorts import CohortQueue
from .environment import Environment, Failure, Throttle
from .extenders import Extenders
from .inbox import Inbox
from .observer import Observer
from .queue import Queue
from .queued_pod import QueuedPod
from .shapes import ShapeQueue

log = logging.getLogger("bayplan")


class Core:
    def __init__(
        self,
        configuration: Configuration,
        environment: Environment,
        seed: int | None,
        observer: Observer,
        timed: bool,
    ) -> None:
        self.environment, self.observer = environment, observer
        self.release = configuration.release
        self.extended = bool(configuration.extenders)
        self.adapt = PodAdapter(self.release)
        self.random = Random(seed)
        self.inbox = Inbox(environment)
        self.tasks = self.inbox.tasks
        self.cluster = Cluster()
        self.nominations = Nominations(self.cluster)
        self.extenders = Extenders(configuration.extenders, environment, self.cluster)
        file = configuration.file
        backoff = file.pod_initial_backoff_seconds, file.pod_max_backoff_seconds
        queue = _replay_queue(configuration) if timed else Queue
        self.queue = queue(environment.now, backoff, observer, self._report_error)
        self.plugin_state: dict[object, object] = {}
        """What `handle.shared` has created, under the function that created it."""
        self._tracebacks = Throttle(environment)

    def nominate(self, pod: Pod, node_name: str, fulfilled_on: str = "") -> None:
        """Nominate the pod for a node or, with "", for none. That frees the room held for it
        before, which wakes other pods unless it has just been placed there (`fulfilled_on`)."""
        old = self.nominations.put(pod, node_name)
        if old is not None and old.node_name not in (node_name, fulfilled_on):
            self.queue.notify(POD, Change.DELETED, old, None)

    def clear_nomination(self, uid: str) -> None:
        if (entry := self.queue.entries.get(uid)) and self.nominations.node_of(entry.pod):
            self.nominate(entry.pod, "")
            self.environment.clear_nomination(entry.pod)

    def handle_unschedulable(
        self,
        entry: QueuedPod,
        message: str,
        rejected_by: Collection[str] | None,
        nomination: Nominate | None,
        started: float,
        *,
        on_any_node: bool = False,
    ) -> None:
        """The pod does not fit. Without `rejected_by` to wait on, it returns after a backoff."""
        entry.message = message
        if nomination is not None:
            self.nominate(entry.pod, nomination.node or "")
        if rejected_by is None:
            self.queue.back_off(entry, fault=False)
        elif on_any_node and not (self.extended or self.nominations.node_of(entry.pod)):
            self.queue.fits_nowhere(entry, rejected_by)
        else:
            self.queue.add_unschedulable(entry, rejected_by)
        self.observer.attempted(entry.profile.name, "unschedulable", perf_counter() - started)
        self.environment.report(Failure(entry.pod, message, False, nomination))

    def handle_error(self, entry: QueuedPod, error: SchedulingError, started: float) -> None:
        """Something broke. The pod loses its nomination, and returns after a backoff."""
        entry.message = str(error)
        self.nominate(entry.pod, "")
        self.queue.back_off(entry, fault=True)
        self.observer.attempted(entry.profile.name, "error", perf_counter() - started)
        self._report_error(entry.pod, error, Nominate(None))

    def log_traceback(self, pod: Pod, error: SchedulingError) -> None:
        """Only an error that is a bug in a plugin has a traceback worth showing."""
        if not isinstance(error, PluginError) or error.expected:
            return
        if self._tracebacks.allows(error.plugin):
            log.error("%s: %s", pod.key, error, exc_info=error.__cause__)

    def _report_error(
        self, pod: Pod, error: SchedulingError, nomination: Nominate | None = None
    ) -> None:
        self.log_traceback(pod, error)
        self.environment.report(Failure(pod, str(error), True, nomination))


def _replay_queue(configuration: Configuration) -> type[Queue]:
    """A cohort goes through PreEnqueue and QueueSort as one pod, which users' plugins may mind."""
    for profile in configuration.profiles:
        gates = (profile.plugins[name] for name in profile.points.get("preEnqueue", ()))
        sorter = profile.plugins[profile.points["queueSort"][0]]
        if sorter.fixed_order is not True or not all(BUILT_IN.get(g.name) is g for g in gates):
            return ShapeQueue
    return CohortQueue
