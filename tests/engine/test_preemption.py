"""Preemption over time. Which victims are chosen is held to kube-scheduler's in tests/parity."""

from msgspec.structs import replace

from bayplan._errors import ApiError
from bayplan._objects import POD, ZONE
from tests.engine.rig import Rig, affinity, configuration, node, pod, pod_document


class Graceful(Rig):
    """Victims linger until the test deletes them."""

    async def evict(self, victim, preemptor, node_name):
        self.evicted.append(victim.name)
        leaving = pod_document(victim.name, victim.request("cpu") / 1000, uid=victim.uid)
        leaving["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z"
        target = {"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}
        self.put(POD.convert(leaving | {"status": {"conditions": [target]}}).on(node_name))


def full(*names):
    return [*map(node, names), *(pod(f"{n}{i}", 2, nodeName=n) for n in names for i in (1, 2))]


def test_a_preemptor_waits_for_its_victims_and_picks_no_more():
    rig = Graceful(*full("a", "b"), pod("high", 4, priority=9)).run(700)
    first, second = rig.evicted
    rig.delete(first).run(700)
    assert "not eligible due to a terminating pod" in rig.failures[-1].message
    assert (rig.delete(second).run().where("high"), len(rig.evicted)) == (first[0], 2)


def test_room_that_was_made_is_held_against_equal_priorities_but_not_higher_ones():
    rig = Graceful(*full("a"), pod("high", 4, priority=9)).run().delete("a1")
    never = {"preemptionPolicy": "Never"}
    rig.put(pod("equal", priority=9, **never), pod("higher", priority=10, **never)).run()
    assert rig.bound == ["higher"]


def test_room_held_for_a_pod_that_is_deleted_goes_to_those_that_waited():
    rig = Graceful(*full("a"), pod("high", 4, priority=9)).run().delete("a1")
    assert rig.put(pod("small")).run().bound == []
    assert rig.delete("high").run().bound == ["small"]


def test_a_higher_preemptor_clears_lower_nominations_on_its_node():
    rig = Graceful(*full("a"), pod("high", 4, priority=5)).run()
    rig.put(pod("higher", 4, priority=9)).run()
    assert ("high", "nomination cleared") in rig.events
    assert (rig.delete("a1").delete("a2").run().bound, sorted(rig.evicted)) == (
        ["higher"],
        ["a1", "a2"],
    )


def test_the_nominated_node_is_taken_without_looking_for_a_better_one():
    nominated = nominated_for("small", pod("p"))
    assert Rig(node("small", 1), node("large", 64), nominated).run().where("p") == "small"


def test_a_refused_eviction_is_tried_again_after_a_backoff():
    class Refusing(Rig):
        refusals = 2

        async def evict(self, victim, preemptor, node_name):
            if self.refusals:
                self.refusals -= 1
                raise ApiError(500, "no")
            await super().evict(victim, preemptor, node_name)

    rig = Refusing(node("n", 1), pod("low", nodeName="n"), pod("high", priority=9))
    assert (rig.run().attempts("high"), rig.scheduler.nominations.by_uid) == (1, {})
    assert rig.run(10).where("high") == "n"


def test_only_enough_candidates_are_looked_at_from_a_random_node_on():
    def victim(seed, **args):
        config = configuration(
            profiles=[{"pluginConfig": [{"name": "DefaultPreemption", "args": args}]}]
        )
        cluster = [node(f"n{i}", 1) for i in range(40)]
        cluster += [pod(f"p{i}", priority=i, nodeName=f"n{i}") for i in range(40)]
        return Rig(*cluster, pod("high", priority=99), config=config, seed=seed).run().evicted[0]

    assert {victim(seed) for seed in range(5)} == {"p0"}
    assert len({victim(seed, minCandidateNodesAbsolute=1) for seed in range(8)}) > 3


def displaced():
    """`high` has preempted on one node, where a higher pod then took some of the room."""
    rig = Graceful(*full("a", "b"), pod("high", 4, priority=9)).run()
    first, second = rig.evicted
    rig.delete(first).run().put(pod("higher", 2, priority=10)).run()
    assert (rig.where("higher"), len(rig.evicted)) == (first[0], 2)
    return rig, second


def test_a_preemptor_that_lost_its_room_looks_elsewhere_once_its_last_victim_is_gone():
    rig, last = displaced()
    assert len(rig.delete(last).run().evicted) == 4


def test_a_preemptor_looks_elsewhere_once_its_nominated_node_is_gone():
    rig = Graceful(*full("a", "b"), pod("high", 4, priority=9)).run()
    assert len(rig.delete(rig.evicted[0][0]).run().evicted) == 4


def test_a_pod_wakes_when_what_kept_it_from_preempting_is_gone():
    zone = {ZONE: "z"}
    rival = pod("rival", labels={"app": "web"}, priority=9, nodeName="small")
    cluster = node("large", 4, zone), node("small", 1, zone), pod("low", 4, nodeName="large"), rival
    rig = Rig(*cluster, pod("p", 4, priority=5, affinity=affinity("podAntiAffinity", "web", ZONE)))
    assert rig.run().evicted == []
    assert rig.delete("rival").run().where("p") == "large"


def nominated_for(node_name, pending):
    return replace(pending, status=replace(pending.status, nominated_node_name=node_name))


def test_a_nominated_pod_counts_once_while_its_bind_is_in_flight():
    rig = Rig(node("n", 2), nominated_for("n", pod("first")), pod("second"))
    rig.answers_binds = False
    assert rig.run().holders("n") == ["first", "second"]


def test_a_nomination_that_arrives_from_outside_holds_room_until_it_is_withdrawn():
    large = pod("large", 4, priority=9, preemptionPolicy="Never")
    rig = Rig(node("n"), pod("old", nodeName="n"), large).run()
    assert rig.put(nominated_for("n", large), pod("small")).run().bound == []
    assert rig.put(large).run().bound == ["small"]


def test_room_held_for_two_pods_is_handed_on_when_one_of_them_goes():
    never = {"priority": 9, "nodeSelector": {"no": "node"}}
    held = [nominated_for("n", pod(name, 2, preemptionPolicy="Never", **never)) for name in "ab"]
    rig = Rig(node("n"), *held, pod("p", 2)).run()
    assert rig.bound == []
    assert rig.delete("a").run().bound == ["p"]


def test_a_preemptor_is_not_tried_again_until_its_victims_are_seen_to_leave():
    rig = Graceful(*full("a"), pod("high", 4, priority=9, uid="u")).run(cycles=0)
    rig.lagging = True
    rig.run().scheduler.put(POD, pod("high", 4, {"edited": "yes"}, priority=9, uid="u"))
    assert (rig.run().state("high"), rig.evicted) == ("gated", ["a1", "a2"])


def test_a_nomination_is_withdrawn_when_the_cluster_has_no_nodes():
    document = pod_document("p") | {"status": {"nominatedNodeName": "gone"}}
    rig = Rig(POD.convert(document)).run()
    assert rig.failures[0].nomination.node is None
    assert not rig.scheduler.nominations.by_uid
