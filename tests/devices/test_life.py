"""A claim's life, offline: gated, held, written, rolled back, freed and woken."""

from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bayplan import Plugin, Reject, Wait
from bayplan._objects import RESOURCE_CLAIM
from bayplan._plugins.dynamic_resources.plugin import DynamicResources
from bayplan.testing import Sandbox, profile
from tests.devices.builders import (
    allocated,
    ask,
    asking,
    claim,
    device_class,
    gpus,
    in_zone,
    stored,
    template,
    user,
)
from tests.live.builders import node, pod


def one_gpu(*objects, **options):
    return Sandbox(node("a"), device_class(), gpus("a", 1), *objects, **options)


def settled(box):
    """Well short of the five minutes after which every pending pod is tried again anyway."""
    box.advance(30)
    return box.where()


class Slow(Plugin):
    def permit(self, cycle, node):
        return Wait(60) if cycle.pod.name.startswith("slow") else None


class Veto(Plugin):
    async def pre_bind(self, cycle, node_name):
        return Reject("vetoed") if cycle.pod.name == "vetoed" else None


def test_a_pod_is_gated_until_its_claim_exists():
    box = one_gpu(user("p", "c"), user("q", "d"))
    assert box.step() is None
    assert box.placement("q").message == 'could not find ResourceClaim "default/d"'
    box.add(claim("d"))
    assert settled(box) == {"p": None, "q": "a"}


def test_a_claim_that_is_going_or_belongs_to_another_pod_gates():
    going, thief = claim("going"), user("thief", template="t")
    going["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z"
    thief["status"] = {"resourceClaimStatuses": [{"name": "own", "resourceClaimName": "c"}]}
    box = one_gpu(going, claim("c"), user("p", "going"), thief)
    assert box.explain("p").message == 'resourceclaim "going" is being deleted'
    assert box.explain("thief").message.endswith("for pod default/thief (pod is not owner)")


def test_a_pod_that_turns_out_to_need_no_claim_is_placed():
    needless = user("p", template="t") | {"status": {"resourceClaimStatuses": [{"name": "own"}]}}
    assert settled(Sandbox(node("a"), needless)) == {"p": "a"}


@pytest.mark.parametrize("missing", range(3), ids=["node", "class", "slice"])
def test_a_pod_is_woken_by_what_it_lacked(missing):
    parts = [node("a"), device_class(), gpus("a", 1)]
    late = parts.pop(missing)
    box = Sandbox(node("bare"), parts, asking("p"))
    assert settled(box) == {"p": None}
    box.add(late)
    assert settled(box) == {"p": "a"}


def test_a_relabelled_node_reaches_other_devices():
    zonal = gpus("zonal", 2, nodeSelector=in_zone("z"))
    box = Sandbox(node("a"), device_class(), zonal, asking("p"))
    assert settled(box) == {"p": None}
    box.patch("Node", "a", {"metadata": {"labels": {"zone": "z"}}})
    assert settled(box) == {"p": "a"}
    box.patch("Node", "a", {"metadata": {"labels": {"zone": "y"}}})
    box.add(asking("q"))
    assert settled(box) == {"p": "a", "q": None}


def test_a_device_stays_taken_when_its_slice_is_published_anew():
    box = one_gpu(asking("p"), asking("q"))
    settled(box)
    box.remove("ResourceSlice", "a")
    box.add(gpus("a", 1, name="anew", generation=2))
    assert settled(box) == {"p": "a", "q": None}


def test_pods_get_claims_of_their_own_and_give_them_up():
    box = one_gpu(template("t"), [user(name, template="t") for name in "pq"])
    assert settled(box) == {"p": "a", "q": None}
    box.remove("Pod", "p")
    assert stored(box, "p-own") is None
    assert settled(box) == {"q": "a"}


def test_a_shared_claim_is_freed_by_its_last_pod():
    box = one_gpu(claim("c"), user("p", "c"), user("q", "c"), asking("other"))
    assert settled(box) == {"p": "a", "q": "a", "other": None}
    box.remove("Pod", "p")
    assert settled(box) == {"q": "a", "other": None}
    box.patch("Pod", "q", {"status": {"phase": "Succeeded"}})
    assert settled(box)["other"] == "a"


def test_a_claim_is_shared_by_at_most_256_pods():
    nearly = allocated("c", "a", users=[f"u{i}" for i in range(255)])
    box = one_gpu(nearly, user("p", "c"), user("q", "c"))
    assert settled(box) == {"p": "a", "q": None}
    assert "resourceclaim in use" in box.placement("q").message
    box.remove("Pod", "p")
    assert settled(box) == {"q": "a"}


def test_a_device_is_held_from_reserve_against_every_profile():
    config = profile()
    config["profiles"] = [{"schedulerName": "default-scheduler"}, {"schedulerName": "second"}]
    rival = [claim("r"), user("rival", "r", schedulerName="second")]
    box = one_gpu(asking("slow"), rival, user("sharer", "slow"), plugins=[Slow], config=config)
    assert set(settled(box).values()) == {None}
    assert "status" not in stored(box, "slow")
    assert "cannot allocate all claims" in box.placement("rival").message
    assert "default/slow is in the process of being allocated" in box.placement("sharer").message


@pytest.mark.parametrize("waiter", [asking("next"), [user("next", "slow")]], ids=["own", "shared"])
def test_giving_back_a_held_device_wakes_those_that_wanted_it(waiter):
    box = one_gpu(asking("slow"), waiter, plugins=[Slow])
    assert settled(box) == {"slow": None, "next": None}
    box.remove("Pod", "slow")
    assert settled(box) == {"next": "a"}


def test_a_failure_after_the_write_rolls_everything_back():
    box = one_gpu(allocated("old", "a", "x", ["u"]), claim("new"), plugins=[Veto])
    before = stored(box, "old")["status"]
    box.add(user("vetoed", "new", "old"))
    assert "vetoed" in box.step().message
    assert stored(box, "old")["status"] == before
    assert stored(box, "new")["status"] == {}
    assert "finalizers" not in stored(box, "new")["metadata"]
    box.add(asking("next"))
    assert settled(box) == {"vetoed": None, "next": "a"}


@pytest.mark.parametrize(("users", "placed"), [([], "a"), (["somebody"], None)])
def test_an_allocation_that_is_in_the_way_is_released_if_unused(users, placed):
    box = one_gpu(node("full", cpu=0), allocated("c", "full", users=users), user("p", "c"))
    assert ("deallocation of ResourceClaim completed" in box.explain("p").message) == bool(placed)
    assert stored(box, "c")["status"]["allocation"]
    assert settled(box) == {"p": placed}


def test_preemption_makes_room_beside_a_free_device_but_frees_none():
    low = user("low", "held", cpu=4, nodeName="a")
    urgent = [claim("c"), user("urgent", "c", cpu=1, priority=10)]
    box = one_gpu(allocated("held", "a", users=["default/low"]), low, urgent)
    assert settled(box) == {"low": "a", "urgent": None}
    box.add(node("b"), gpus("b", 1), pod("filler", cpu=4, nodeName="b"))
    assert settled(box) == {"low": "a", "urgent": "b"}


NODES = st.sampled_from(["a", "b", "c"])
STEPS = st.one_of(
    st.tuples(st.just("pod"), st.integers(1, 2)),
    st.tuples(st.just("leave"), st.integers(0, 9)),
    st.tuples(st.just("slice"), st.tuples(NODES | st.just("shared"), st.integers(0, 3))),
    st.tuples(st.just("node"), NODES),
)


@given(st.lists(STEPS, min_size=8, max_size=25))
def test_no_device_is_given_twice_and_no_pod_waits_beside_enough_free_ones(steps):
    box = Sandbox(device_class(), node("a"), template("t1", ask(1)), template("t2", ask(2)))
    claims = box.plugin(DynamicResources).handle.api.objects[RESOURCE_CLAIM]
    nodes, sizes = {"a"}, Counter()
    for number, (step, detail) in enumerate(steps):
        if step == "pod":
            box.add(user(f"p{number}-{detail}", template=f"t{detail}"))
        elif step == "leave" and (names := list(box.where())):
            box.remove("Pod", names[detail % len(names)])
        elif step == "slice":
            pool, sizes[pool] = detail
            box.add(gpus(pool, sizes[pool], **{"allNodes": True} if pool == "shared" else {}))
        elif step == "node":
            box.remove("Node", detail) if detail in nodes else box.add(node(detail))
            nodes ^= {detail}
        where, held = settled(box), []
        for each in claims.values():
            results = each.status.allocation.devices.results if each.status.allocation else ()
            home = where[each.metadata.controller.name]
            assert len(results) == (int(each.metadata.controller.name[-1]) if home else 0)
            assert {result.pool for result in results} <= {home, "shared"}
            held += [(result.pool, result.device) for result in results]
        assert len(held) == len(set(held))
        free = Counter(p for p, n in sizes.items() for i in range(n) if (p, f"gpu-{i}") not in held)
        most = max((free[name] + free["shared"] for name in nodes), default=0)
        assert all(home or int(name[-1]) > most for name, home in where.items())
    box.close()
