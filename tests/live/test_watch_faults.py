"""Watches that break, fall behind, go silent or carry nonsense."""

import pytest

from tests.live.builders import node, pod, pods
from tests.live.proxy import answer, rewrite
from tests.live.running import (
    BAYPLAN,
    Running,
    configuration,
    events,
    node_of,
    placements,
    refused,
    wait_until_bound,
)
from tools.waiting import wait_for

EXPIRED = '{"type":"ERROR","object":{"kind":"Status","reason":"Expired","code":410}}\n'


def test_cut_watches_resume_without_a_list(plane, proxy, launch):
    plane.apply([node("a", cpu=1), pod("blocker", nodeName="a"), pod("web")])
    scheduler = launch()
    refused(plane, "web")
    with proxy.lagging():
        plane.delete(pod("blocker"))
        proxy.cut_watches()
    assert node_of(plane, "web") == "a"
    assert len(proxy.seen(r"/pods\?.*limit=")) == 1
    scheduler.assert_sound()


def test_a_new_list_makes_up_for_all_that_was_missed(plane, proxy, launch):
    plane.apply([
        node("a", cpu=2), node("gone", cpu=1), node("reborn", cpu=1),
        pod("deleted", nodeName="a"), pod("namesake", nodeName="a"),
        pod("on-gone", nodeName="gone"), pod("on-reborn", nodeName="reborn"),
        pod("withdrawn"), pod("first", cpu=2), pod("second", cpu=2),
    ])  # fmt: skip
    scheduler = launch()
    refused(plane, "second")
    for resource in ("pods", "nodes"):
        proxy.on(rf"/{resource}\?watch", answer(200, EXPIRED), times=1)
    with proxy.lagging("pods", "nodes"):
        for missed in (pod("deleted"), pod("namesake"), pod("withdrawn"), node("gone")):
            plane.delete(missed)
        plane.delete(node("reborn"))
        plane.apply([node("reborn", cpu=3), pod("namesake", cpu=9)])
        proxy.cut_watches()
    assert {node_of(plane, "first"), node_of(plane, "second")} == {"a", "reborn"}
    refused(plane, "namesake")  # perhaps before the nodes were listed again, unlike the next pod
    plane.apply([pod("afterwards", cpu=9)])
    assert refused(plane, "afterwards")["message"].startswith("0/2 nodes")
    scheduler.assert_sound()


def test_an_assumed_pod_keeps_its_room_through_a_list(plane, proxy, launch):
    plane.apply([node("a", cpu=1), pod("first"), pod("second")])
    throttle = proxy.on("/pods/first/binding", answer(429, headers=["Retry-After: 1"]))
    scheduler = launch()
    wait_for(lambda: throttle.hits)
    proxy.on(r"/pods\?watch", answer(200, EXPIRED), times=1)
    with proxy.lagging():
        plane.apply([pod("first", labels={"new": "label"}), pod("third")])
        proxy.cut_watches()
    refused(plane, "third")
    throttle.lift()
    assert node_of(plane, "first") == "a"
    scheduler.assert_sound()


@pytest.mark.parametrize("only_watches", [True, False], ids=["watches", "everything"])
def test_connections_that_go_silent_are_replaced(plane, proxy, launch, only_watches):
    # Few pods: with timeouts this short, a busy machine cannot finish many TLS handshakes at once.
    plane.apply([node("a", cpu=4), *pods(4, "before")])  # these fill the pool of connections
    scheduler = launch(scale=0.2)
    wait_for(lambda: len(events(plane, "Scheduled")) == 4)
    proxy.silence(only_watches)
    plane.apply([node("b", cpu=2), *pods(3, "after")])
    wait_until_bound(plane, 6)
    assert "timed out" in scheduler.log
    scheduler.assert_sound()


def test_the_api_server_restarts_mid_backlog(plane, proxy, launch):
    plane.apply([node("a", cpu=60), node("b", cpu=60), *pods(125)])
    scheduler = launch(qps=40, burst=30)
    wait_until_bound(plane, 20)
    plane.stop_apiserver()
    scheduler.wait_for_log("no reply from")
    plane.start_apiserver()
    wait_until_bound(plane, 120)
    plane.apply(node("c", cpu=5))
    wait_until_bound(plane, 125)
    scheduler.assert_sound()


def test_a_pod_counts_on_a_node_that_comes_later_or_comes_back(plane, launch):
    plane.apply(pod("early", cpu=3, nodeName="a"))
    scheduler = launch()
    plane.apply([node("a"), pod("web", cpu=2)])
    wait_for(lambda: "Insufficient cpu" in refused(plane, "web")["message"])
    plane.delete(node("a"))
    plane.apply([node("a"), pod("small")])
    assert node_of(plane, "small") == "a"
    plane.delete(pod("early"))
    plane.apply(pod("early", cpu=9))
    assert node_of(plane, "web") == "a"
    scheduler.assert_sound()


def test_what_cannot_be_read_is_skipped_loudly_and_still_holds_its_room(plane, proxy, launch):
    def garble(page):
        for item in page.get("items", [page]):
            if item["metadata"]["name"].startswith("odd"):
                item["spec"] |= {"affinity": "anywhere", "taints": "none"}

    plane.apply([node("a"), node("odd-node"), pod("odd-running", cpu=3, nodeName="a")])
    plane.apply([pod("odd-pending"), pod("plain", cpu=2), pod("small")])
    proxy.on(r"GET /api/v1/(pods|nodes)\?.*limit=|/pods/odd-pending", rewrite(garble))
    with proxy.lagging():
        scheduler = launch()
        assert "spec.affinity" in refused(plane, "odd-pending", "SchedulerError")["message"]
        assert "1 Insufficient cpu" in refused(plane, "plain")["message"]
        assert node_of(plane, "small") == "a"
        assert placements(plane)["odd-pending"] is None
    for name in ("Node odd-node", "Pod default/odd-running", "Pod default/odd-pending"):
        assert f"cannot read {name}" in scheduler.log


def test_a_garbled_watch_loses_nothing(plane, proxy, launch):
    plane.apply(node("a"))
    scheduler = launch()
    proxy.edit_watch = lambda data: data.replace(b'{"type":"ADDED"', b'{"type:ADDED')
    plane.apply(pod("web"))
    assert node_of(plane, "web") == "a"
    assert "garbled" in scheduler.log


def test_a_missing_api_stops_only_the_pods_that_need_it(fresh_plane):
    plane = fresh_plane(["--runtime-config=resource.k8s.io/v1=false"])
    claims = [{"name": "gpu", "resourceClaimName": "gpu"}]
    plane.apply([node("a"), pod("web"), pod("trainer", resourceClaims=claims)])
    scheduler = Running(plane, [BAYPLAN, "run"], configuration(plane.kubeconfig("scheduler")))
    scheduler.wait_for_log("the server has no resourceclaims")
    assert node_of(plane, "web") == "a"
    message = refused(plane, "trainer", "SchedulerError")["message"]
    assert message.endswith("the server does not serve resource.k8s.io/v1")
    assert [each["note"] for each in wait_for(lambda: events(plane, "FailedScheduling"))] == [
        message
    ]


def test_a_403_for_an_api_that_the_server_lacks_is_no_missing_permission(plane, proxy, launch):
    def without_devices(reply):
        reply["groups"] = [each for each in reply["groups"] if each["name"] != "resource.k8s.io"]

    proxy.on("GET /apis$", rewrite(without_devices))
    proxy.on("/apis/resource.k8s.io", answer(403, "forbidden"))
    scheduler = launch()
    assert "the server has no resourceslices" in scheduler.log
    assert "missing permission" not in scheduler.log


def test_a_load_balancers_404_does_not_make_an_api_absent(plane, proxy, launch):
    scheduler = launch()
    outage = proxy.on("", answer(404, "default backend - 404"))
    proxy.cut_watches()
    lists = r"/csinodes\?.*limit="
    wait_for(lambda: len(proxy.seen(lists)) >= 3 or "the server has no" in scheduler.log)
    outage.lift()
    assert "the server has no" not in scheduler.log


def test_an_outage_is_logged_once_and_not_for_each_kind(proxy, launch):
    proxy.on("", answer(503, "starting"))
    scheduler = launch("--emulated-version=1.34", until="cannot list")
    wait_for(lambda: len(proxy.seen("/nodes")) >= 3 and len(proxy.seen("/csinodes")) >= 3)
    assert scheduler.log.count("cannot list") == 1
