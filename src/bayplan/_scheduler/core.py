"""The state that the scheduler's parts share, and the one way in which an attempt fails."""

import logging
from collections.abc import Collection
from random import Random
from time import perf_counter

from bayplan._cluster import Cluster, Nominations
from bayplan._config import Configuration
from bayplan._framework import Change, Nominate, PluginError, SchedulingError
from bayplan._objects import POD, Pod

from .entry import Entry
from .extenders import Extenders
from .inbox import Inbox
from .observer import Observer
from .queue import Queue
from .world import Failure, World

log = logging.getLogger("bayplan")

_TRACEBACK_REPEAT_SECONDS = 60


class Core:
    def __init__(
        self, configuration: Configuration, world: World, seed: int | None, observer: Observer
    ) -> None:
        self.world, self.observer = world, observer
        self.random = Random(seed)
        self.inbox = Inbox(world)
        self.cluster = Cluster()
        self.nominations = Nominations(self.cluster)
        self.extenders = Extenders(configuration.extenders, world, self.cluster)
        backoff = configuration.pod_initial_backoff_seconds, configuration.pod_max_backoff_seconds
        self.queue = Queue(world.now, backoff, observer, self._report_fault)
        self._traced: dict[str, float] = {}

    def nominate(self, pod: Pod, node_name: str, fulfilled_on: str = "") -> None:
        """Room that was held for the pod on another node may now help other pods."""
        old = self.nominations.put(pod, node_name)
        if old is not None and old.node_name not in (node_name, fulfilled_on):
            self.queue.notify(POD, Change.DELETED, old, None)

    def refuse(
        self,
        entry: Entry,
        message: str,
        rejectors: Collection[str] | None,
        nomination: Nominate | None,
        started: float,
    ) -> None:
        """The pod does not fit. Without `rejectors` to wait on, it returns after a backoff."""
        entry.message = message
        if nomination is not None:
            self.nominate(entry.pod, nomination.node or "")
        if rejectors is None:
            self.queue.back_off(entry, fault=False)
        else:
            self.queue.park(entry, rejectors)
        self.observer.attempted(entry.profile.name, "unschedulable", perf_counter() - started)
        self.world.report(Failure(entry.pod, message, False, nomination))

    def fault(self, entry: Entry, error: SchedulingError, started: float) -> None:
        entry.message = str(error)
        self.nominate(entry.pod, "")
        self.queue.back_off(entry, fault=True)
        self.observer.attempted(entry.profile.name, "error", perf_counter() - started)
        self._report_fault(entry.pod, error, Nominate(None))

    def trace(self, pod: Pod, error: SchedulingError) -> None:
        if isinstance(error, PluginError) and not error.expected:
            # A broken plugin fails every pod, and one traceback says as much as thousands.
            now, last = self.world.now(), self._traced.get(error.plugin)
            if last is None or now - last >= _TRACEBACK_REPEAT_SECONDS:
                self._traced[error.plugin] = now
                log.error("%s: %s", pod.key, error, exc_info=error.__cause__)

    def _report_fault(
        self, pod: Pod, error: SchedulingError, nomination: Nominate | None = None
    ) -> None:
        self.trace(pod, error)
        self.world.report(Failure(pod, str(error), True, nomination))
