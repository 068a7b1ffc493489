"""Kubernetes events: queued, aggregated and written at a lower priority than binds."""

import asyncio
import logging
import socket
import time
from collections import OrderedDict, deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn, Self

import msgspec

from bayplan._errors import ApiError
from bayplan._logs import ThrottledLog
from bayplan._objects import Pod
from bayplan._objects.times import micro_stamp

from .client import MERGE_PATCH, Client, in_doubt

log = logging.getLogger(__name__)

BACKLOG = 20_000
NEARLY_FULL = 15_000  # beyond this backlog events stop waiting for binds, so that none is lost
SERIES_CACHE_SIZE = 10_000
WRITERS = 16
TRIES = 5
NOTE_BYTES = 1024
NAME_LENGTH = 253
QUIET_SECONDS = 6 * 60  # a series ends when it has not repeated for this long
REFRESH_SECONDS = 30 * 60  # well inside the hour that the server keeps an event
YIELD_SECONDS = 0.1  # the longest that one event waits for binds, so that events never starve


class Reference(msgspec.Struct, frozen=True, rename="camel", gc=False):
    """The API's ObjectReference."""

    api_version: str
    kind: str
    namespace: str
    name: str
    uid: str

    @classmethod
    def to_pod(cls, pod: Pod) -> Self:
        return cls("v1", "Pod", pod.namespace, pod.name, pod.uid)


class ApiEvent(NamedTuple):
    """Equal events are repeats of one another."""

    regarding: Reference
    controller: str
    type: str
    reason: str
    action: str
    note: str
    related: Reference | None = None


@dataclass(slots=True)
class _Series:
    event: ApiEvent
    first_ns: int
    last: float
    count: int = 1
    written_count: int = 0
    written_at: float = 0
    queued: bool = False
    failures: int = 0


class EventRecorder:
    """Writes events, and counts repeats as a series. It slows down while `binds_are_waiting`."""

    def __init__(
        self, client: Client, binds_are_waiting: Callable[[], bool] = lambda: False
    ) -> None:
        self.dropped = 0
        self.client = client
        self._binds_are_waiting = binds_are_waiting
        self._host = socket.gethostname()
        self._errors = ThrottledLog(log)
        self._backlog: deque[_Series] = deque()
        self._recent: OrderedDict[ApiEvent, _Series] = OrderedDict()
        self._ready = asyncio.Event()
        self._writers = asyncio.Semaphore(WRITERS)
        self._writing = 0
        self._last_ns = 0

    @property
    def backlog(self) -> int:
        return len(self._backlog) + self._writing

    def record(self, event: ApiEvent, repeatable: bool = True) -> None:
        """An event that is not `repeatable` is forgotten once written."""
        now = time.time()
        series = self._recent.get(event) if repeatable else None
        if series:
            series.count, series.last = series.count + 1, now
            self._recent.move_to_end(event)
        else:
            self._last_ns = max(time.time_ns(), self._last_ns + 1)  # it makes the name unique
            series = _Series(event, self._last_ns, now)
            if repeatable:
                self._recent[event] = series
                if len(self._recent) > SERIES_CACHE_SIZE:
                    self._enqueue(self._recent.popitem(last=False)[1])
        if series.written_count < 2:  # later repeats wait for `sweep`
            self._enqueue(series)

    def sweep(self, now: float) -> None:
        """Write the counts of series that have ended, or have run for long."""
        for event, series in list(self._recent.items()):
            ended = now - series.last >= QUIET_SECONDS
            if ended:
                del self._recent[event]
            if ended or now - series.written_at >= REFRESH_SECONDS:
                self._enqueue(series)

    async def run(self) -> NoReturn:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._sweep_each_minute())
            while True:
                while not self._backlog:
                    self._ready.clear()
                    await self._ready.wait()
                for _ in range(10):
                    if not self._binds_are_waiting() or len(self._backlog) > NEARLY_FULL:
                        break
                    await asyncio.sleep(YIELD_SECONDS / 10)
                await self._writers.acquire()
                self._writing += 1
                tasks.create_task(self._write(self._backlog.popleft()))

    async def _sweep_each_minute(self) -> NoReturn:
        while True:
            await asyncio.sleep(60)
            self.sweep(time.time())

    def _enqueue(self, series: _Series) -> None:
        if series.queued or series.count == series.written_count:
            return
        if len(self._backlog) >= BACKLOG:
            self._backlog.popleft().queued = False
            self.dropped += 1
            self._errors.error(f"over {BACKLOG} events are waiting: dropping the oldest")
        series.queued = True
        self._backlog.append(series)
        self._ready.set()

    async def _write(self, series: _Series) -> None:
        count, again = series.count, False
        try:
            await self._send(series)
            series.written_count, series.written_at, series.failures = count, time.time(), 0
            again = count < 2  # the first repeat may have come meanwhile
        except ApiError as error:
            series.failures += 1
            again = in_doubt(error) and series.failures < TRIES
            if again:
                await asyncio.sleep(self.client.deadlines.longest_pause)
            else:
                self.dropped += 1
                self._errors.error(f"cannot write an event: {error}", about=error.status)
        finally:
            series.queued = False
            self._writing -= 1
            self._writers.release()
        if again:
            self._enqueue(series)

    async def _send(self, series: _Series) -> None:
        document = self._document(series)
        metadata = document["metadata"]
        path = f"/apis/events.k8s.io/v1/namespaces/{metadata['namespace']}/events"
        try:
            if series.written_count:
                named, patch = f"{path}/{metadata['name']}", {"series": document["series"]}
                await self.client.request("PATCH", named, patch, content_type=MERGE_PATCH)
            else:
                await self.client.request("POST", path, document)
        except ApiError as error:
            if error.status == 404 and series.written_count:  # it has expired
                await self.client.request("POST", path, document)
            elif error.status != 409:  # an earlier try got through
                raise

    def _document(self, series: _Series) -> dict[str, Any]:
        event, suffix = series.event, f".{series.first_ns:x}"
        name = event.regarding.name[: NAME_LENGTH - len(suffix)].rstrip(".-") + suffix
        document: dict[str, Any] = {
            "metadata": {"name": name, "namespace": event.regarding.namespace or "default"},
            "eventTime": micro_stamp(series.first_ns / 1e9),
            "reportingController": event.controller,
            "reportingInstance": f"{event.controller}-{self._host}"[:128],
            "type": event.type,
            "reason": event.reason,
            "action": event.action,
            "note": _shortened(event.note),
            "regarding": event.regarding,
        }
        if event.related:
            document["related"] = event.related
        if series.count > 1:
            last = micro_stamp(series.last)
            document["series"] = {"count": series.count, "lastObservedTime": last}
        return document


def _shortened(note: str) -> str:
    data = note.encode(errors="replace")
    if len(data) > NOTE_BYTES:
        data = data[: NOTE_BYTES - 4] + b" ..."
    return data.decode(errors="ignore")
