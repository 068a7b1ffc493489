"""One writer at a time, through crashes, freezes and hand-overs, with kube-scheduler too."""

import signal
import time

from tests.live.builders import node, pod, pods
from tests.live.proxy import answer, hang
from tests.live.running import (
    QUICK_LEASE,
    Running,
    configuration,
    node_of,
    placements,
    wait_until_bound,
)
from tools.controlplane import binary, wait_for

STANDBY = "waiting for the lease"
STUCK = """
import threading
from bayplan._framework import Plugin

class Stuck(Plugin):
    def filter_node(self, cycle, node):
        threading.Event().wait()
"""


def holder(plane):
    lease = plane.get("Lease", "kube-scheduler", "kube-system")
    return lease and lease["spec"].get("holderIdentity")


def renewals(plane, count):
    """Waits until the lease has been renewed that often."""
    seen = set()

    def renewed():
        seen.add(plane.get("Lease", "kube-scheduler", "kube-system")["spec"]["renewTime"])
        return len(seen) > count

    wait_for(renewed)


def test_a_restart_after_kill_9_finishes_the_backlog(plane, launch):
    plane.apply([node("a", cpu=50), node("b", cpu=50), *pods(110)])
    first = launch(qps=40, burst=30)
    wait_until_bound(plane, 20)
    first.process.kill()
    assert sum(map(bool, placements(plane).values())) < 100
    second = launch()
    wait_until_bound(plane, 100)
    second.assert_sound()


def test_a_standby_takes_over_with_the_dead_leaders_last_binds(plane, proxy, launch):
    plane.apply([node("a", cpu=1, unschedulable=True), pod("first", cpu=1)])
    leader = launch(leaderElection=QUICK_LEASE)
    plane.apply(pod("second", schedulingGates=[{"name": "hold"}]))
    standby = launch(leaderElection=QUICK_LEASE, until=STANDBY)
    standby.wait_for_log(f"is held by {holder(plane)}")
    assert standby.get("/readyz") == (200, "ok")
    assert standby.metric("scheduler_pending_pods") == 2  # its cache is warm
    assert standby.metric("leader_election_master_status") == 0
    with proxy.lagging():
        plane.apply(node("a", cpu=1, unschedulable=False))
        assert node_of(plane, "first") == "a"
        leader.process.kill()
        plane.call("PATCH", plane.path(pod("second")), {"spec": {"schedulingGates": None}})
        standby.wait_for_log("cannot schedule default/second")
    assert len(proxy.seen("/binding")) == 1
    assert standby.metric("leader_election_master_status") == 1
    standby.assert_sound()


def test_a_leader_frozen_past_its_lease_writes_nothing_more(plane, proxy, launch):
    plane.apply([node("a", cpu=50), node("b", cpu=50), *pods(110)])
    leader = launch(leaderElection=QUICK_LEASE, qps=20, burst=30)
    wait_until_bound(plane, 5)
    leader.process.send_signal(signal.SIGSTOP)
    direct = configuration(plane.kubeconfig("scheduler"), leaderElection=QUICK_LEASE)
    successor = launch(**direct)
    wait_until_bound(plane, 100)
    resumed = time.monotonic()
    leader.process.send_signal(signal.SIGCONT)
    assert leader.process.wait(15) != 0
    assert not [r for r in proxy.requests if r.arrived > resumed and r.method != "GET"]
    successor.assert_sound()


def test_a_leader_that_cannot_renew_exits(plane, proxy, launch):
    leader = launch(leaderElection=QUICK_LEASE)
    proxy.silence()
    renewals(plane, 3)  # on a new connection
    proxy.on("/leases", answer(500))
    assert leader.process.wait(15) == 1
    assert "lost the lease" in leader.log


def test_sigterm_finishes_binds_and_releases_the_lease(plane, proxy, launch):
    plane.apply([node("a", cpu=500), *pods(150)])
    leader = launch(leaderElection={}, qps=30, burst=30)
    wait_until_bound(plane, 5)
    assert leader.stop() == 0
    assert holder(plane) == ""
    assert sum(map(bool, placements(plane).values())) == len(proxy.seen("/binding")) < 150
    assert proxy.seen("^(PUT|POST|PATCH)")[-1].path.endswith("/leases/kube-scheduler")


def test_sigterm_makes_an_unanswered_bind_void(plane, proxy, launch):
    plane.apply([node("a"), pod("web")])
    proxy.on("/binding", hang)
    leader = launch(leaderElection={})
    (bind,) = wait_for(lambda: proxy.seen("/binding"))
    assert leader.stop() == 0
    assert holder(plane) == ""
    assert proxy.send(bind)["code"] == 409


def test_bayplan_and_kube_scheduler_exclude_each_other(plane, proxy, launch):
    def stock():
        config = configuration(plane.kubeconfig("scheduler"), leaderElection=QUICK_LEASE)
        return Running(plane, [binary("kube-scheduler")], config)

    plane.apply([node("a"), pod("one")])
    theirs = stock()
    node_of(plane, "one")
    ours = launch(leaderElection=QUICK_LEASE, until=STANDBY)
    renewals(plane, 27)  # for longer than a lease lasts
    assert not proxy.seen("^(PUT|POST|PATCH)")
    theirs.stop()
    ours.wait_for_log("scheduling for")
    identity = holder(plane)
    theirs = stock().wait_for_log("attempting to acquire leader lease")
    renewals(plane, 27)
    plane.apply(pod("two"))
    node_of(plane, "two")
    assert (holder(plane), len(proxy.seen("/binding"))) == (identity, 1)
    assert ours.stop() == 0
    plane.apply(pod("three"))
    assert node_of(plane, "three") == "a"


def test_a_stuck_loop_fails_livez_and_gives_up_the_lease(plane, launch, tmp_path):
    (tmp_path / "stuck.py").write_text(STUCK)
    plane.apply(node("a"))
    leader = launch(f"--plugin={tmp_path / 'stuck.py'}", leaderElection=QUICK_LEASE, scale=0.05)
    renewals(plane, 10)  # idle is not stuck
    assert leader.get("/livez") == (200, "ok")
    plane.apply(pod("web"))
    wait_for(lambda: leader.get("/livez") == (500, "the scheduling loop is stuck"))
    assert leader.process.wait(15) == 1
    assert "not renewing the lease" in leader.log


def test_the_cache_can_wait_for_the_lease(plane, proxy, launch):
    plane.apply([node("a"), pod("web")])
    refusal = proxy.on("/leases", answer(500))
    launch(leaderElection=QUICK_LEASE, delayCacheUntilActive=True, until=STANDBY)
    wait_for(lambda: refusal.hits >= 2)
    assert not proxy.seen("/pods")
    refusal.lift()
    assert node_of(plane, "web") == "a"
