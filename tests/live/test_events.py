import asyncio
import time

import pytest

from bayplan._kube import events
from bayplan._kube.client import Client, Deadlines
from bayplan._kube.events import ApiEvent, EventRecorder, Reference
from tests.live.proxy import answer, apply_then, cut


def failure(name="web", note="no room"):
    pod = Reference("v1", "Pod", "default", name, "uid")
    return ApiEvent(pod, "default-scheduler", "Warning", "FailedScheduling", "Scheduling", note)


@pytest.fixture
def recorder(credentials):
    """Its `flush()` runs it until nothing is left to write."""

    async def start():
        client = Client(credentials, deadlines=Deadlines(scale=0.3))
        return client, EventRecorder(client)

    async def flush():
        if not running:
            running.append(asyncio.create_task(recorder.run()))
        async with asyncio.timeout(60):
            while recorder.backlog:
                await asyncio.sleep(0.01)

    with asyncio.Runner() as runner:
        running = []
        client, recorder = runner.run(start())
        recorder.flush = lambda: runner.run(flush())
        yield recorder
        runner.run(client.__aexit__())


def stored(plane):
    found = plane.items("Event", "default", "events.k8s.io/v1")
    return [event for event in found if event["reason"] == "FailedScheduling"]


def test_repeats_become_a_series_that_is_written_rarely(plane, proxy, recorder):
    for _ in range(5):
        recorder.record(failure())
        recorder.flush()
    assert [request.method for request in proxy.requests] == ["POST", "PATCH"]
    assert [event["series"]["count"] for event in stored(plane)] == [2]
    plane.delete(stored(plane)[0])  # as the server does after an hour
    recorder.sweep(time.time() + events.QUIET_SECONDS)
    recorder.flush()
    assert [event["series"]["count"] for event in stored(plane)] == [5]
    recorder.record(failure())
    recorder.flush()
    assert len(stored(plane)) == 2


def test_the_backlog_is_bounded_and_keeps_the_newest(plane, recorder, monkeypatch):
    monkeypatch.setattr(events, "BACKLOG", 3)
    for index in range(10):
        recorder.record(failure(f"pod-{index}"))
    recorder.flush()
    assert [event["regarding"]["name"] for event in stored(plane)] == ["pod-7", "pod-8", "pod-9"]
    assert recorder.dropped == 7


def test_the_longest_names_and_notes_are_accepted(plane, recorder):
    recorder.record(failure("a" * 235 + "-" + "b" * 17, "é" * 2000))
    recorder.flush()
    assert [event["note"] for event in stored(plane)] == ["é" * 510 + " ..."]


def test_an_event_is_written_once_despite_faults(plane, proxy, recorder):
    proxy.on("POST", answer(503), times=1)
    proxy.on("POST", apply_then(cut), times=1)
    recorder.record(failure())
    recorder.flush()
    assert (len(stored(plane)), len(proxy.requests), recorder.dropped) == (1, 3, 0)
