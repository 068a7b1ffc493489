"""A bind that fails, or seems to. The node has room for one pod, so a wrong guess overbooks it."""

import asyncio

import pytest

from bayplan._live.binder import TRIES
from tests.live.builders import node, pod
from tests.live.proxy import answer, apply_then, cut, hang, rewrite
from tests.live.running import condition, events, node_of, placements, refused
from tools.waiting import wait_for

BIND = "POST .*/pods/first/binding"


def bind_elsewhere(plane, name, node_name):
    binding = {"metadata": {"name": name}, "target": {"name": node_name}}
    plane.call("POST", f"{plane.path(pod(name))}/binding", binding)


def test_a_refused_bind_is_sent_again(plane, proxy, launch):
    faults = {
        "500": answer(500),
        "503": answer(503, headers=["Retry-After: 1"]),
        "429": answer(429, "Too many requests", ["Retry-After: 1"]),
        "409": answer(409),
        "404": answer(404),
        "403": answer(403),
        "cut": cut,
    }
    rules = [proxy.on(f"/pods/p{name}/binding", fault, times=1) for name, fault in faults.items()]
    plane.apply([node("a", cpu=len(faults)), *(pod(f"p{name}") for name in faults)])
    scheduler = launch()
    assert {node_of(plane, f"p{name}") for name in faults} == {"a"}
    assert all(rule.hits == 1 for rule in rules)
    first, second = proxy.seen("/pods/p429/binding")
    assert second.arrived - first.arrived >= 0.99
    scheduler.assert_sound()


def test_a_bind_that_hangs_is_sent_again(plane, proxy, launch):
    plane.apply([node("a", cpu=1), pod("first")])
    hung = proxy.on(BIND, hang, times=1)
    scheduler = launch(scale=0.15)
    assert (node_of(plane, "first"), hung.hits) == ("a", 1)
    scheduler.assert_sound()


@pytest.mark.parametrize("loss", [cut, hang, answer(500)], ids=["cut", "hung", "500"])
def test_a_bind_whose_reply_is_lost_keeps_its_room_while_the_watch_lags(plane, proxy, launch, loss):
    plane.apply([node("a", cpu=1), pod("first"), pod("second")])
    applied = asyncio.Event()

    async def lose(*exchange):
        applied.set()
        await loss(*exchange)

    async def read_once_applied(*exchange):
        """On a busy machine the short timeout can end first, and then a second bind is right."""
        await applied.wait()
        await rewrite(lambda _: None)(*exchange)

    proxy.on(BIND, apply_then(lose))
    proxy.on("GET .*/pods/first$", read_once_applied)
    with proxy.lagging():
        scheduler = launch("--pod-max-in-unschedulable-pods-duration=50ms", scale=0.15)
        wait_for(lambda: events(plane, "Scheduled"))
        tries = scheduler.log.count("cannot schedule default/second")
        wait_for(lambda: scheduler.log.count("cannot schedule default/second") > tries)
        assert placements(plane) == {"first": "a", "second": None}
    assert len(proxy.seen(BIND)) == 1
    assert condition(plane, "first")["status"] == "True"
    scheduler.assert_sound()


def test_the_room_is_kept_for_as_long_as_the_server_cannot_say(plane, proxy, launch):
    plane.apply([node("a", cpu=1), pod("first"), pod("second")])
    proxy.on(BIND, apply_then(cut))
    balancer = proxy.on("GET .*/pods/first$", answer(404, "default backend - 404"))
    with proxy.lagging():
        scheduler = launch()
        wait_for(lambda: balancer.hits > TRIES)
        assert scheduler.metric("scheduler_cache_size", type="assumed_pods") == 1
        balancer.lift()
        wait_for(lambda: events(plane, "Scheduled"))
    assert placements(plane) == {"first": "a", "second": None}
    scheduler.assert_sound()


def test_a_bind_that_was_given_up_on_cannot_land_later(plane, proxy, launch):
    plane.apply([node("a", cpu=1), pod("first"), pod("second")])
    proxy.on(BIND, answer(500, {"message": "etcdserver: request timed out"}))
    scheduler = launch()
    assert node_of(plane, "second") == "a"
    wait_for(lambda: "etcdserver: request timed out" in str(events(plane, "FailedScheduling")))
    assert {proxy.send(request)["code"] for request in proxy.seen(BIND)} == {409}
    scheduler.assert_sound()


def test_a_bind_that_was_accepted_and_lost_is_made_again(plane, proxy, launch):
    plane.apply([node("a", cpu=1), pod("first")])
    swallow = proxy.on(BIND, answer(201, {}))
    scheduler = launch(scale=0.07, until="accepted and then lost")
    swallow.lift()
    assert node_of(plane, "first") == "a"
    scheduler.assert_sound()


def test_pods_that_changed_unseen_are_bound_only_if_they_still_need_it(plane, proxy, launch):
    names = ["taken", "deleted", "recreated", "relabelled"]
    plane.apply([node("other", cpu=1, unschedulable=True), *map(pod, names)])
    scheduler = launch()
    for name in names:
        refused(plane, name)
    with proxy.lagging():
        bind_elsewhere(plane, "taken", "other")
        plane.delete(pod("deleted"))
        plane.delete(pod("recreated"))
        plane.apply([pod("recreated", cpu=5), pod("relabelled", labels={"new": "label"})])
        plane.apply(node("a"))
        assert node_of(plane, "relabelled") == "a"
        wait_for(lambda: all(proxy.seen(f"GET .*/pods/{name}$") for name in names))
    refused(plane, "recreated")
    assert placements(plane) == {"taken": "other", "recreated": None, "relabelled": "a"}
    scheduler.assert_sound()


def test_a_late_status_patch_never_marks_a_bound_pod(plane, proxy, launch):
    plane.apply([node("a", cpu=1), pod("first", cpu=2)])
    proxy.on("PATCH .*/pods/first/status", answer(500))
    scheduler = launch()
    late = wait_for(lambda: proxy.seen("/pods/first/status"))[0]
    plane.apply(node("b"))
    assert node_of(plane, "first") == "b"
    assert proxy.send(late)["code"] == 409
    assert condition(plane, "first")["status"] == "True"
    wait_for(lambda: scheduler.metric("bayplan_status_backlog") == 0)


def test_a_status_is_written_in_the_end(plane, proxy, launch):
    plane.apply([node("a"), pod("big", cpu=8)])
    for fault in (answer(500), answer(409), cut):
        proxy.on("PATCH .*/pods/big/status", fault, times=1)
    launch()
    assert "Insufficient cpu" in refused(plane, "big")["message"]
