"""Reasons are grouped, long ones are shortened, and the page loses none."""

from bayplan._report.page import page
from bayplan._report.reasons import Reason, in_the_way, worth_knowing
from bayplan._report.text import print_text
from bayplan.testing import node, nodes, pod
from tests.explain.builders import run, workload


def test_many_of_one_reason_cannot_hide_another(capsys):
    volumes = [Reason("PinnedVolume", f"volume v{i} is tied", [f"db-{i}"]) for i in range(40)]
    budgets = [Reason("Budget", f"b{i} is slow", [f"web-{i}"]) for i in range(5)]
    reasons = [*volumes, *budgets, Reason("Job", "cut", ["a"]), Reason("Job", "cut", ["b"])]
    print_text(worth_knowing(reasons))
    assert [line.strip() for line in capsys.readouterr().out.splitlines()[1:]] == [
        "! PinnedVolume: db-0, db-1, db-2, db-3, db-4, db-5, db-6, db-7 and 32 more",
        "For db-0: volume v0 is tied",
        *("! Budget: web-0", "b0 is slow", "! Budget: web-1", "b1 is slow"),
        *("! Budget: web-2, web-3 and web-4", "For web-2: b2 is slow"),
        *("! Job: a and b", "cut"),
    ]
    whole = page("drain", worth_knowing(reasons), [])
    assert [each for each in reasons if each.message not in whole] == []


def test_each_cause_of_a_message_gets_a_line(capsys):
    listed = Reason("Unschedulable", "a: no room; b and 2 more: a taint; and more", ["p"])
    counts = Reason("Order", "r fits nowhere else: no room (2 nodes); a taint (1 node)", ["r"])
    print_text(in_the_way([listed, counts, Reason("Quota", "it is used up; raise it", ["q"])]))
    assert [line.strip() for line in capsys.readouterr().out.splitlines()[1:]] == [
        *("x Unschedulable: p", "a: no room", "b and 2 more: a taint", "and more"),
        *("x Order: r", "r fits nowhere else:", "no room (2 nodes)", "a taint (1 node)"),
        *("x Quota: q", "it is used up; raise it"),
    ]


def test_text_leaves_out_a_failed_preemption_but_not_what_follows(capsys):
    failed = "no new claims to deallocate, preemption: 0/1 nodes are available: 1 No victims found."
    reasons = [Reason("Unschedulable", f"1 Insufficient cpu. {failed} Karpenter cannot.", ["p"])]
    print_text(in_the_way(reasons))
    assert capsys.readouterr().out.endswith("    1 Insufficient cpu. Karpenter cannot.\n")
    assert failed in page("check", in_the_way(reasons), [])


def test_a_long_cause_goes_on_in_the_second_line(capsys, tmp_path):
    def lines(name, *cluster):
        objects = [*cluster, pod(name, cpu=9)]
        return run(capsys, tmp_path, objects, "explain", "--brief")[1].splitlines()

    cause, detail = "no room on any of the 2 nodes", "needs 9 cpu, and the whole node has 4"
    assert lines("p", *nodes(2))[0] == f"default/p is Pending: {cause} (closest: {detail})."
    name = "p" * 50
    assert lines(name, *nodes(2))[:2] == [
        f"default/{name} is Pending: {cause}.",
        f"Closest: {detail}.",
    ]
    tainted = node("n", cpu=9, taints=["a:NoSchedule"])
    assert lines(name, tainted)[0].endswith("the only node has the taint a:NoSchedule.")


def test_an_outage_of_nodes_does_not_count_them_and_wraps_its_reasons(capsys, tmp_path):
    objects = [node("a"), node("b"), workload("Deployment", pod("web", cpu=3), 2)]
    for each, is_counted in ("node", False), ("kubernetes.io/hostname", True):
        out = run(capsys, tmp_path, objects, "outage", "--each", each)[1]
        assert ("  nodes  " in out) == is_counted
        assert "x Unschedulable: default/deploy/web" in out
        assert max(map(len, out.splitlines()[1:])) <= 120


def test_outages_that_do_the_same_are_told_once(capsys, tmp_path):
    objects = [node("a"), node("b"), workload("Deployment", pod("web", cpu=3), 2)]
    objects += [node("c", cpu=1), pod("bare", cpu=1, node="c")]
    out = run(capsys, tmp_path, objects, "outage")[1]
    titles = [line.split("  ")[0] for line in out.splitlines() if line.startswith("Without")]
    assert titles == ["Without c", "Without any one of a and b"]


def test_a_node_that_has_no_rival_does_not_win(capsys, tmp_path):
    objects = [node("a"), node("b", cpu=1), pod("p", cpu=2, node="a")]
    assert "a is the only node that fits" in run(capsys, tmp_path, objects, "explain", "p")[1]


def test_making_room_does_not_blame_a_preemption_policy_that_the_pod_lacks(capsys, tmp_path):
    objects = [node("a"), node("b", taints=["t:NoSchedule"], cpu=16), pod("p", cpu=9)]
    status, out, _ = run(capsys, tmp_path, objects, "consolidate", "--for", "p")
    assert status == 1
    assert "1 node(s) had untolerated taint(s).\n" in out
    assert "preemption" not in out
