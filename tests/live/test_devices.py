"""Dynamic resource allocation with the real API server and Kubernetes' own claim controller."""

import psutil
import pytest

from tests.devices.builders import (
    FINALIZER,
    allocated,
    ask,
    asking,
    claim,
    device_class,
    gpus,
    template,
    user,
)
from tests.devices.expressions import TOO_COSTLY
from tests.live.builders import node, pod
from tests.live.proxy import answer, apply_then, cut, hang
from tests.live.running import node_of, placements, refused, wait_until_bound
from tools.waiting import wait_for

WRITE = "PATCH .*/resourceclaims/first/status"


def holdings(plane):
    """Each allocated claim's device, which no other claim may have, by the pod it is for."""
    held = {}
    for each in plane.items("ResourceClaim"):
        if allocation := each["status"].get("allocation"):
            [result], [consumer] = allocation["devices"]["results"], each["status"]["reservedFor"]
            assert FINALIZER in each["metadata"]["finalizers"]
            assert (result["pool"], result["device"]) not in held.values()
            held[consumer["name"]] = result["pool"], result["device"]
    return held


def one_gpu(plane, *more):
    plane.apply([node("a"), device_class(), gpus("a", 1), *asking("first"), *more])


def test_a_selector_that_would_take_gigabytes_fails_its_own_pod_only(plane, launch):
    scheduler = launch()
    process = psutil.Process(scheduler.process.pid)
    if hasattr(process, "rlimit"):  # Should the bound break, it is not the machine that suffers.
        process.rlimit(psutil.RLIMIT_DATA, (2**31, 2**31))
    plane.apply([node("a"), device_class(), gpus("a", 2)])
    plane.apply(asking("greedy", ask(1, TOO_COSTLY["list"])))
    assert (
        "may pass the limit of 2,000,000" in refused(plane, "greedy", "SchedulerError")["message"]
    )
    plane.apply(asking("modest", ask(1, 'device.driver != ""')))
    assert node_of(plane, "modest") == "a"
    assert process.memory_info().rss < 2**29


def test_devices_are_filled_through_a_crash_and_used_again(plane, proxy, launch):
    plane.start_controller_manager(["resourceclaim-controller"])
    selecting = device_class("gpu", 'device.driver == "gpu.example.com"')
    plane.apply([selecting, template("t"), *(o for n in "abc" for o in (node(n), gpus(n, 4)))])
    binds = proxy.on("POST .*/binding", hang)
    doomed = launch()
    plane.apply([user(f"p{i}", template="t") for i in range(7)])
    wait_for(lambda: binds.hits >= 7, 30, "seven pods between allocation and bind")
    doomed.process.kill()
    doomed.process.wait()
    binds.lift()
    before = holdings(plane)
    assert len(before) == 7
    assert not any(placements(plane).values())

    plane.apply([user(f"late{i}", template="t") for i in range(8)])
    scheduler = launch()
    wait_until_bound(plane, 12)
    waiting = [name for name, home in placements(plane).items() if not home]
    assert len(waiting) == 3
    for name in waiting:
        assert "3 cannot allocate all claims" in refused(plane, name)["message"]
    assert before.items() <= holdings(plane).items()

    plane.delete(pod("p0"))
    plane.delete(pod("p1"))
    plane.call("PATCH", f"{plane.path(pod('p2'))}/status", {"status": {"phase": "Succeeded"}})
    for name in waiting:
        node_of(plane, name)
    after = holdings(plane)
    assert {after[name] for name in waiting} == {before[name] for name in ("p0", "p1", "p2")}
    assert {name: pool for name, (pool, _) in after.items()} | {"p2": before["p2"][0]} == (
        placements(plane)
    )
    scheduler.assert_sound()


def test_a_device_stays_taken_while_the_watch_lags(plane, proxy, launch):
    one_gpu(plane, claim("second"))
    with proxy.lagging("resourceclaims"):
        scheduler = launch()
        assert node_of(plane, "first") == "a"
        plane.apply(user("second", "second"))
        assert "cannot allocate all claims" in refused(plane, "second")["message"]
    assert holdings(plane) == {"first": ("a", "gpu-0")}
    scheduler.assert_sound()


def test_a_write_whose_reply_is_lost_keeps_its_device_until_it_is_undone(plane, proxy, launch):
    one_gpu(plane, claim("second"))
    proxy.on(WRITE, apply_then(cut), times=1)
    outage = proxy.on("GET .*/resourceclaims/first", answer(503))
    with proxy.lagging("resourceclaims"):
        scheduler = launch()
        wait_for(lambda: outage.hits)
        plane.apply(user("second", "second"))
        assert "cannot allocate all claims" in refused(plane, "second")["message"]
        assert holdings(plane) == {"first": ("a", "gpu-0")}
        plane.delete(pod("first"))
    outage.lift()
    assert node_of(plane, "second") == "a"
    assert holdings(plane) == {"second": ("a", "gpu-0")}
    scheduler.assert_sound()


def test_a_write_that_arrives_after_its_rollback_is_refused(plane, proxy, launch):
    one_gpu(plane, claim("second"))
    stuck = proxy.on(WRITE, hang)
    scheduler = launch()
    wait_for(lambda: stuck.hits)
    plane.delete(pod("first"))
    plane.apply(user("second", "second"))
    assert node_of(plane, "second") == "a"
    assert proxy.send(proxy.seen(WRITE)[0])["code"] == 409
    assert holdings(plane) == {"second": ("a", "gpu-0")}
    assert "finalizers" not in plane.get("ResourceClaim", "first")["metadata"]
    scheduler.assert_sound()


@pytest.mark.parametrize("status", [403, 409])
def test_a_refused_write_is_made_again(plane, proxy, launch, status):
    one_gpu(plane)
    refusal = proxy.on(WRITE, answer(status), times=1)
    scheduler = launch()
    assert node_of(plane, "first") == "a"
    assert (refusal.hits, holdings(plane)) == (1, {"first": ("a", "gpu-0")})
    scheduler.assert_sound()


def test_pods_that_share_a_claim_write_it_once_each(plane, proxy, launch):
    one_gpu(plane, *(user(f"p{i}", "first") for i in range(29)))
    scheduler = launch()
    wait_until_bound(plane, 30)
    assert len(plane.get("ResourceClaim", "first")["status"]["reservedFor"]) == 30
    assert len(proxy.seen(WRITE)) == 30
    scheduler.assert_sound()


def test_an_allocation_on_a_node_that_is_gone_is_released(plane, launch):
    plane.apply([node("a"), device_class(), gpus("a", 1), allocated("c", "gone"), user("p", "c")])
    scheduler = launch()
    assert node_of(plane, "p") == "a"
    assert holdings(plane) == {"p": ("a", "gpu-0")}
    scheduler.assert_sound()
