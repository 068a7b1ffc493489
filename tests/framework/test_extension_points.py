"""What users' plugins can do at each point, and through their handle."""

import pytest

from bayplan import NODE, POD, Change, Kind, Nominate, Only, Plugin, PodSelector, Reject, Wait
from bayplan.testing import Sandbox, node, nodes, pod, pods, profile

QUOTA = Kind("example.com/v1", "Quota", "quotas")


def quota(limit):
    head = {"apiVersion": "example.com/v1", "kind": "Quota", "metadata": {"name": "main"}}
    return head | {"spec": {"pods": limit}}


class Gate(Plugin):
    """Holds pods that are labelled with its name, and notes what it hears."""

    def __init__(self):
        self.heard = []

    def permit(self, cycle, node):
        return Wait(30) if self.name in cycle.pod.labels else None

    def unreserve(self, cycle, node_name):
        self.heard.append(("unreserve", cycle.pod.name))

    async def post_bind(self, cycle, node_name):
        self.heard.append(("bound", cycle.pod.name))


class OtherGate(Gate):
    pass


def held_at(*gates):
    labels = {gate.name: "yes" for gate in gates}
    sim = Sandbox(node("n"), pod("held", cpu=4, labels=labels), plugins=gates)
    assert "holds room on n" in sim.step().message
    return sim, sim.plugin(Gate)


def test_a_waiting_pod_holds_its_room_until_every_plugin_allows_it():
    sim, gate = held_at(Gate, OtherGate)
    sim.add(pod("other", cpu=1))
    assert "Insufficient cpu" in sim.step().message
    (waiting,) = gate.handle.waiting()
    for name, home in [("Gate", None), ("Gate", None), ("OtherGate", "n")]:
        waiting.allow(name)
        sim.advance(1)
        assert sim.where()["held"] == home
    waiting.reject("Gate", "too late")
    sim.advance(60)
    assert gate.heard == [("bound", "held")]


@pytest.mark.parametrize(
    "end",
    [
        lambda sim, waiting: sim.advance(30),
        lambda sim, waiting: waiting.reject("Gate", "no") or waiting.allow("Gate"),
        lambda sim, waiting: sim.remove("Pod", "held"),
        lambda sim, waiting: sim.add(pod("next", cpu=4, priority=9)),
    ],
    ids=["timeout", "rejected", "deleted", "preempted"],
)
def test_however_a_wait_fails_it_is_unreserved_once_and_the_next_pod_gets_the_room(end):
    sim, gate = held_at(Gate)
    sim.add(pod("next", cpu=4))
    assert sim.step().node is None
    end(sim, *gate.handle.waiting())
    sim.advance(0)
    assert gate.heard == [("unreserve", "held"), ("bound", "next")]
    assert sim.result().preempted == ()


def test_a_pod_is_not_bound_to_a_node_that_left_while_it_waited():
    sim, gate = held_at(Gate)
    sim.remove("Node", "n")
    for waiting in gate.handle.waiting():
        waiting.allow("Gate")
    sim.advance(0)
    assert (sim.where(), gate.heard) == ({"held": None}, [("unreserve", "held")])


def test_a_pre_bind_that_waits_is_cancelled_with_its_pod():
    class Prepare(Gate):
        async def pre_bind(self, cycle, node_name):
            try:
                await self.handle.until(lambda: False, 600)
            finally:
                self.heard.append(("left pre_bind", cycle.pod.name))

    sim = Sandbox(node("n"), pod("slow", cpu=1), plugins=[Prepare])
    sim.advance(10)
    sim.remove("Pod", "slow")
    assert sorted(sim.plugin(Prepare).heard) == [("left pre_bind", "slow"), ("unreserve", "slow")]
    assert sim.nodes.requested("cpu").tolist() == [0]


def test_a_pod_refused_at_pre_bind_comes_back_after_its_backoff():
    class Flaky(Gate):
        async def pre_bind(self, cycle, node_name):
            return None if self.heard else Reject("not yet")

    sim = Sandbox(node("n"), pod("web"), plugins=[Flaky])
    start = sim.now
    assert sim.run().fits
    assert (sim.plugin(Flaky).heard, sim.now - start) == (
        [("unreserve", "web"), ("bound", "web")],
        1,
    )


def test_a_plugin_watches_a_custom_resource_and_only_its_own_events_wake_the_pod():
    class Limit(Plugin):
        wakes_on = {QUOTA: Change.ADDED | Change.UPDATED}

        def __init__(self):
            self.quotas = self.handle.watch(QUOTA)

        def pre_filter(self, cycle, nodes):
            limit = self.quotas.get("main", cycle.pod.namespace)["spec"]["pods"]
            return (
                Reject("over quota", resolvable=False)
                if nodes.requested("pods").sum() >= limit
                else None
            )

    sim = Sandbox(node("a"), quota(1), pods(2), plugins=[Limit])
    assert sim.run().pods[1].message.startswith("0/1 nodes are available: over quota.")
    sim.add(node("b"))
    assert sim.step() is None
    sim.add(quota(2))
    assert sim.step().node


def test_a_gated_pod_waits_until_it_is_activated():
    class Closed(Plugin):
        wakes_on = {}
        is_open = False

        def pre_enqueue(self, pod):
            return None if self.is_open else Reject("closed")

    sim = Sandbox(node("n"), pod("web"), plugins=[Closed])
    assert sim.run().pods[0].message == "closed"
    sim.plugin(Closed).is_open = True
    assert sim.step() is None
    sim.plugin(Closed).handle.activate(sim.pending)
    assert sim.step().node == "n"


def test_sort_narrow_and_normalize():
    class Mine(Plugin):
        weight = 1000

        def sort_key(self, pod, since):
            return (-pod.request("cpu"),)

        def pre_filter(self, cycle, nodes):
            return Only(["node-1", "node-2"])

        def score_node(self, cycle, node):
            return 1000 * int(node.name[-1])

        def normalize_score(self, cycle, scores):
            return 100 * scores / scores.max()

    sim = Sandbox(nodes(4), pod("small", cpu=1), pod("big", cpu=4), plugins=[Mine])
    judged = {each.name: each.scores["Mine"] for each in sim.explain("big").nodes if each.feasible}
    assert judged == {"node-1": 50_000, "node-2": 100_000}
    assert [(p.name, p.node) for p in sim.run().pods] == [("big", "node-2"), ("small", "node-1")]


def test_a_post_filter_of_ones_own_can_write_to_the_api():
    class Grow(Plugin):
        async def post_filter(self, cycle, verdict):
            if not cycle.dry_run:
                await self.handle.api.create(NODE, node("new", cpu=8))
                note = {"metadata": {"annotations": {"grew": "yes"}}}
                await self.handle.api.patch(POD, cycle.pod.name, cycle.pod.namespace, note)
            return Nominate("new")

    sim = Sandbox(node("n"), pod("big", cpu=8), plugins=[Grow])
    assert (sim.explain("big").preemption.node, len(sim.nodes)) == ("new", 1)
    sim.run()
    assert (sim.where(), sim.pod("big").annotations) == ({"big": "new"}, {"grew": "yes"})


class OneNoisyPlain(Plugin):
    def filter_node(self, cycle, node):
        return Reject("too noisy") if sum("noisy" in p.labels for p in node.pods) > 1 else None


class OneNoisyColumns(Plugin):
    def filter(self, cycle, nodes):
        return Reject("too noisy", where=nodes.count(PodSelector.of({"noisy": "yes"})) > 1)


@pytest.mark.parametrize("plugin", [OneNoisyPlain, OneNoisyColumns])
def test_a_filter_is_right_under_preemption_with_no_code_for_it(plugin):
    noisy = [pod(f"noisy-{i}", node="n", priority=i, labels={"noisy": "yes"}) for i in range(3)]
    sim = Sandbox(
        node("n"), noisy, pod("quiet", node="n"), pod("vip", priority=9), plugins=[plugin]
    )
    assert "1 too noisy" in sim.explain("vip").message
    sim.run()
    assert sim.where() == {"noisy-2": "n", "quiet": "n", "vip": "n"}


def test_each_profile_has_an_instance_of_its_own():
    config = profile(scheduler_name="default-scheduler")
    config["profiles"].append({"schedulerName": "batch"})
    sim = Sandbox(node("n"), pod("job", scheduler_name="batch"), config=config, plugins=[Gate])
    sim.run()
    assert (sim.plugin(Gate).heard, sim.plugin(Gate, "batch").heard) == ([], [("bound", "job")])
