"""In what order pods are tried, and what makes a waiting pod worth another try."""

import pytest
from msgspec.structs import replace

from bayplan._framework import Plugin, Reject
from bayplan._objects import POD, SERVICE, ZONE
from bayplan._objects.podspec import PodStatus
from bayplan._scheduler import wakeups
from tests.engine.rig import Rig, affinity, configuration, node, pod, pod_document, spread

TAINTED = {"taints": [{"key": "k", "effect": "NoSchedule"}]}


def test_higher_priority_goes_first_and_then_the_earlier_pod():
    rig = Rig(node("n", 9), pod("a"), pod("b", priority=5), pod("c"), pod("d", priority=5)).run()
    assert rig.bound == ["b", "d", "a", "c"]


def test_pods_of_another_scheduler_are_left_alone():
    rig = Rig(node("n"), pod("theirs", schedulerName="other")).run()
    assert (rig.bound, rig.failures) == ([], [])


def test_a_pod_that_is_being_deleted_is_skipped():
    rig = Rig(pod("p", uid="u")).run()
    leaving = pod_document("p", uid="u")
    leaving["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z"
    rig.put(POD.convert(leaving), node("n")).run()
    assert (rig.bound, rig.events) == ([], [("p", "FailedScheduling")])


def test_a_gated_pod_is_never_tried_and_goes_once_the_gate_is_removed():
    rig = Rig(node("n"), pod("p", uid="u", schedulingGates=[{"name": "g"}])).run(1000)
    assert (rig.state("p"), rig.failures) == ("gated", [])
    assert rig.put(pod("p", uid="u")).run().where("p") == "n"


def test_a_pod_of_a_later_release_stays_pending_with_the_reason():
    rig = Rig(node("n"), pod("p", workloadRef={"name": "w"})).run(1000)
    assert [(f.message[:33], f.fault) for f in rig.failures] == [
        ("spec.workloadRef is not supported", True)
    ]


def zoned(name, zone, **fields):
    return node(name, labels={ZONE: zone}, **fields)


def web(name, **spec):
    return pod(name, labels={"app": "web"}, **spec)


def relabelled(rig, name, labels):
    old = rig.pods[name]
    return rig.put(pod(name, labels=labels, uid=old.uid, nodeName=old.node_name))


SPREAD = [zoned("a", "1"), zoned("b", "2", **TAINTED), web("old", nodeName="a")]
WAKE_UPS = {
    "first node": ([], pod("p"), lambda r: r.put(node("n")), None),
    "larger node": (
        [node("n", 1)],
        pod("p", 2),
        lambda r: r.put(node("m", 2)),
        lambda r: r.put(node("small", 1)),
    ),
    "node grows": ([node("n", 1)], pod("p", 3), lambda r: r.put(node("n", 3)), None),
    "blocker gone": (
        [node("n"), pod("big", 3, nodeName="n"), pod("tiny", "100m", nodeName="n")],
        pod("p", 2),
        lambda r: r.delete("big"),
        lambda r: r.delete("tiny"),
    ),
    "blocker gone from the one node that suits": (
        [
            *(node("n"), pod("big", 4, nodeName="n")),
            *(node("m", **TAINTED), pod("elsewhere", nodeName="m")),
        ],
        pod("p"),
        lambda r: r.delete("big"),
        lambda r: r.delete("elsewhere"),
    ),
    "blocker gone, so that preemption would do": (
        [node("n"), pod("peer", 2, priority=9, nodeName="n"), pod("low", 2, nodeName="n")],
        pod("p", 4, priority=9),
        lambda r: r.delete("peer"),
        None,
    ),
    "blocker finishes": (
        [node("n"), pod("big", 3, nodeName="n")],
        pod("p", 2),
        lambda r: r.put(replace(r.pods["big"], status=PodStatus("Succeeded"))),
        lambda r: r.put(replace(r.pods["big"], status=PodStatus("Running"))),
    ),
    "blocker shrinks": (
        [node("n"), pod("big", 3, uid="u", nodeName="n")],
        pod("p", 2),
        lambda r: r.put(pod("big", 1, uid="u", nodeName="n")),
        None,
    ),
    "taint removed": (
        [node("n", **TAINTED)],
        pod("p"),
        lambda r: r.put(node("n")),
        lambda r: r.put(node("m", **TAINTED)),
    ),
    "toleration added": (
        [node("n", **TAINTED)],
        pod("p", uid="u"),
        lambda r: r.put(pod("p", uid="u", tolerations=[{"operator": "Exists"}])),
        lambda r: r.put(pod("p", uid="u")),
    ),
    "uncordoned": ([node("n", unschedulable=True)], pod("p"), lambda r: r.put(node("n")), None),
    "label added": (
        [node("n")],
        pod("p", nodeSelector={"disk": "ssd"}),
        lambda r: r.put(node("n", labels={"disk": "ssd"})),
        lambda r: r.put(node("n", labels={"disk": "hdd"})),
    ),
    "port freed": (
        [node("n"), pod("same", port=80, nodeName="n"), pod("other", port=81, nodeName="n")],
        pod("p", port=80),
        lambda r: r.delete("same"),
        lambda r: r.delete("other"),
    ),
    "affinity target placed": (
        [node("n")],
        pod("p", affinity=affinity("podAffinity", "web")),
        lambda r: r.put(web("target")),
        lambda r: r.put(pod("other")),
    ),
    "last of a self-affine group gone": (
        [node("n"), node("m", **TAINTED), web("old", nodeName="m")],
        web("p", affinity=affinity("podAffinity", "web")),
        lambda r: r.delete("old"),
        None,
    ),
    "rival relabelled": (
        [node("n"), web("rival", nodeName="n")],
        pod("p", affinity=affinity("podAntiAffinity", "web")),
        lambda r: relabelled(r, "rival", {}),
        lambda r: relabelled(r, "rival", {"app": "web", "more": "x"}),
    ),
    "repelling pod gone": (
        [node("n"), pod("rival", nodeName="n", affinity=affinity("podAntiAffinity", "web"))],
        web("p"),
        lambda r: r.delete("rival"),
        None,
    ),
    "rival's node gone": (
        [zoned("n", "1"), zoned("m", "1"), web("rival", nodeName="m")],
        pod("p", affinity=affinity("podAntiAffinity", "web", ZONE)),
        lambda r: r.delete("m"),
        None,
    ),
    "empty zone filled": (
        SPREAD,
        web("p", topologySpreadConstraints=spread("web", ZONE)),
        lambda r: r.put(web("new", nodeName="b")),
        lambda r: r.put(pod("other", nodeName="b")),
    ),
    "pod in the crowded zone terminates": (
        SPREAD,
        web("p", topologySpreadConstraints=spread("web", ZONE)),
        lambda r: r.put(replace(r.pods["old"], terminating=True)),
        None,
    ),
    "empty zone gone": (
        SPREAD,
        web("p", topologySpreadConstraints=spread("web", ZONE)),
        lambda r: r.delete("b"),
        None,
    ),
}


@pytest.mark.parametrize("indexed", [False, True])
@pytest.mark.parametrize("name", WAKE_UPS)
def test_a_waiting_pod_wakes_on_what_helps_and_on_nothing_else(name, indexed, monkeypatch):
    if indexed:
        monkeypatch.setattr(wakeups, "_MOST_UNINDEXED", 0)
    cluster, waiting, helps, useless = WAKE_UPS[name]
    rig = Rig(*cluster, waiting).run()
    assert rig.state("p") == "unschedulable"
    if useless:
        useless(rig).run(200)
    assert rig.attempts("p") == 1
    assert helps(rig).run().where("p")


def test_a_pod_that_nothing_wakes_is_tried_every_five_minutes():
    rig = Rig(node("n"), pod("p", 99))
    assert [rig.run(seconds).attempts("p") for seconds in (299, 2, 300)] == [1, 2, 3]


def test_a_woken_pod_sits_out_its_backoff_only_while_others_are_ready():
    rig = Rig(pod("early", priority=9)).run()
    assert rig.put(node("n"), pod("late")).run().bound == ["late", "early"]


def test_of_pods_whose_backoff_ends_in_one_second_the_higher_priority_goes_first():
    rig = Rig(node("n", 1), pod("blocker", priority=9, nodeName="n")).run(0.1)
    rig.put(pod("low")).run(0.2).put(pod("high", priority=5)).run(0.2)
    assert (rig.delete("blocker").run().bound, rig.evicted) == (["high"], [])


def test_backoff_doubles_up_to_the_maximum_and_after_an_error_is_never_cut_short():
    times = []

    class Broken(Plugin):
        def pre_filter(self, cycle, nodes):
            times.append(self.handle.now() - 1000)
            raise RuntimeError

    config = configuration(podInitialBackoffSeconds=2, podMaxBackoffSeconds=9)
    Rig(node("n"), pod("p"), plugins=[Broken], config=config).run(35)
    assert times == [0, 2, 6, 14, 23, 32]


def test_a_plugin_can_activate_a_pod():
    class Pairs(Plugin):
        wakes_on = {}

        def __init__(self):
            self.first = None

        def pre_filter(self, cycle, nodes):
            if self.first is None:
                self.first = cycle.pod
                return Reject("waits for a partner", resolvable=False)
            self.handle.activate([self.first])
            return None

    rig = Rig(node("n"), pod("a"), plugins=[Pairs]).run()
    assert rig.put(pod("b")).run().bound == ["b", "a"]


def test_a_sort_key_that_cannot_be_compared_fails_that_pod_only():
    class ByLabel(Plugin):
        def sort_key(self, pod, since):
            return (pod.labels.get("rank"),)

    ranked = [pod(name, labels={"rank": rank}) for name, rank in ("a2", "b1")]
    rig = Rig(node("n"), *ranked, pod("unranked"), plugins=[ByLabel]).run()
    assert rig.bound == ["b", "a"]
    assert 'plugin "ByLabel"' in rig.failures[0].message


def test_a_pod_spread_by_default_wakes_when_its_service_goes():
    constraint = {"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule"}
    args = {"defaultingType": "List", "defaultConstraints": [constraint]}
    profile = {"pluginConfig": [{"name": "PodTopologySpread", "args": args}]}
    metadata = {"name": "web", "namespace": "default"}
    service = SERVICE.convert({"metadata": metadata, "spec": {"selector": {"app": "web"}}})
    rig = Rig(*SPREAD, web("p"), config=configuration(profiles=[profile]))
    rig.scheduler.put(SERVICE, service)
    assert rig.run().state("p") == "unschedulable"
    rig.scheduler.delete(SERVICE, service)
    assert rig.run().where("p") == "a"
