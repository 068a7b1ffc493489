"""From Reserve to PostBind: the order of hooks, and that every failure gives the room back."""

import pytest

from bayplan._errors import ApiError
from bayplan._framework import SKIP, Plugin, Reject, Wait
from tests.engine.rig import Rig, node, pod

HOOKS = ("reserve", "permit", "pre_bind", "bind", "post_bind")


def recorder(name, calls, **answers):
    """A plugin that notes each call, and answers as told: once, and then as by default."""

    def hook(point):
        def call(self, cycle, node):
            calls.append(f"{name}.{point}")
            answer = answers.pop(point, SKIP if point == "bind" else None)
            if isinstance(answer, Exception):
                raise answer
            return answer

        async def call_async(self, cycle, node):
            return call(self, cycle, node)

        return call_async if point.endswith("bind") else call

    return type(name, (Plugin,), {point: hook(point) for point in (*HOOKS, "unreserve")})


def test_hooks_run_in_order_and_the_first_binder_to_take_the_pod_wins():
    calls = []
    plugins = [recorder("A", calls), recorder("B", calls, bind=None), recorder("C", calls)]
    rig = Rig(node("n"), pod("p"), plugins=plugins).run()
    expected = [f"{name}.{hook}" for hook in HOOKS for name in "ABC"]
    assert calls == [call for call in expected if call != "C.bind"]
    assert (rig.bound, rig.events) == ([], [("p", "Scheduled")])


@pytest.mark.parametrize("answer", [Reject("no"), RuntimeError("no")], ids=["reject", "raise"])
@pytest.mark.parametrize("hook", HOOKS[:-1])
def test_a_failure_unreserves_in_reverse_frees_the_room_and_requeues(hook, answer):
    calls = []
    plugins = [recorder("A", calls, **{hook: answer}), recorder("B", calls)]
    rig = Rig(node("n"), pod("p"), plugins=plugins).run()
    assert calls[-3:] == [f"A.{hook}", "B.unreserve", "A.unreserve"]
    assert rig.holders("n") == []
    assert [failure.fault for failure in rig.failures] == [isinstance(answer, Exception)]
    assert rig.run(301).where("p") == "n"


def test_a_failure_after_the_bind_changes_nothing():
    rig = Rig(node("n"), pod("p"), plugins=[recorder("A", [], post_bind=RuntimeError())]).run()
    assert (rig.where("p"), rig.failures) == ("n", [])


def test_a_pod_holds_its_room_while_its_bind_is_in_flight_and_a_refusal_hands_it_on():
    rig = Rig(node("n", 1), pod("first"), pod("second"))
    rig.answers_binds = False
    assert (rig.run().holders("n"), rig.state("second")) == (["first"], "unschedulable")
    rig.answer("first", ApiError(500, "etcd is down")).run()
    assert (rig.holders("n"), rig.state("first")) == (["second"], "backoff")
    assert rig.failures[-1].message.endswith('"DefaultBinder": etcd is down')


def test_a_bound_pod_keeps_its_room_however_late_the_watch_is():
    rig = Rig(node("n", 1), pod("first", uid="u"))
    rig.lagging = True
    rig.put(pod("first", uid="u", labels={"edited": "yes"}), pod("second")).run()
    rig.deliver(2).run(3600)
    assert (rig.holders("n"), rig.bound) == (["first"], ["first"])


def test_a_pod_that_another_scheduler_binds_moves_its_room():
    rig = Rig(node("n"), pod("p", uid="u"))
    rig.answers_binds = False
    rig.run().put(node("m"), pod("p", uid="u", nodeName="m")).run().answer("p").run()
    assert (rig.holders("n"), rig.holders("m"), rig.failures) == ([], ["p"], [])


def waiting_rig(*objects, calls=None):
    calls = [] if calls is None else calls
    plugins = [recorder(name, calls, permit=Wait(s)) for name, s in (("A", 10), ("B", 20))]
    rig = Rig(*objects, plugins=plugins).run()
    (waiting,) = rig.scheduler.profiles["default-scheduler"].plugins["A"].handle.waiting()
    return rig, waiting


def test_a_waiting_pod_is_bound_once_every_plugin_has_allowed_it():
    rig, waiting = waiting_rig(node("n"), pod("p"))
    waiting.allow("A")
    assert (rig.run(15).where("p"), rig.holders("n")) == (None, ["p"])
    waiting.allow("B")
    assert rig.run().where("p") == "n"


def test_the_first_timeout_ends_the_wait():
    rig, waiting = waiting_rig(node("n"), pod("p"))
    assert rig.run(10).holders("n") == []
    assert "timeout after waiting 10s at plugin A" in rig.failures[0].message
    waiting.allow("A"), waiting.allow("B")
    assert rig.run().where("p") is None


def test_deleting_a_waiting_pod_unreserves_it():
    calls = []
    rig, _ = waiting_rig(node("n"), pod("p"), calls=calls)
    rig.delete("p").run(60)
    assert (calls[-2:], rig.holders("n"), rig.failures) == (["B.unreserve", "A.unreserve"], [], [])


def test_a_victim_that_waits_at_permit_is_rejected_rather_than_deleted():
    rig, _ = waiting_rig(node("n", 1), pod("low"))
    rig.put(pod("high", priority=9)).run()
    assert (rig.evicted, rig.where("high"), rig.where("low")) == ([], "n", None)
    assert ("low", "Preempted") in rig.events


def test_a_victim_that_waits_at_pre_bind_is_rejected_rather_than_deleted():
    class Slow(Plugin):
        async def pre_bind(self, cycle, node_name):
            await self.handle.until(lambda: cycle.pod.priority > 0, 600)

    rig = Rig(node("n", 1), pod("low"), plugins=[Slow]).run()
    rig.put(pod("high", priority=9)).run(700)
    assert (rig.evicted, rig.bound) == ([], ["high"])


def test_a_waiting_pod_is_not_bound_to_a_node_that_was_deleted():
    rig, waiting = waiting_rig(node("n"), pod("p"))
    rig.delete("n").run()
    waiting.allow("A"), waiting.allow("B")
    assert (rig.run().bound, rig.scheduler.cluster.pods) == ([], {})
