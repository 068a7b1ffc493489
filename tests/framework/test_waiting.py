"""`handle.until`, also from the tasks that asyncio's combinators make, on the virtual clock."""

import asyncio

import pytest

from bayplan import Plugin
from bayplan.testing import Sandbox, node, pod, pods
from tests.engine import rig


async def work():
    """Takes many turns of the event loop, as a call to a web service does."""
    for _ in range(20):
        await asyncio.sleep(0)


async def alone(sleep):
    await sleep(10)


async def gathered(sleep):
    await asyncio.gather(sleep(10), sleep(5))


async def gathered_with_work_between_waits(sleep):
    async def twice():
        await sleep(4)
        await work()
        await sleep(6)

    await asyncio.gather(twice(), sleep(8))


async def nested(sleep):
    async def inner():
        await sleep(1)
        await asyncio.gather(sleep(9), sleep(2))

    await asyncio.gather(inner(), sleep(3))


async def raced(sleep):
    racers = [asyncio.create_task(sleep(seconds)) for seconds in (10, 500)]
    _, losers = await asyncio.wait(racers, return_when=asyncio.FIRST_COMPLETED)
    losers.pop().cancel()
    await work()


@pytest.mark.parametrize("wait", [alone, gathered, gathered_with_work_between_waits, nested, raced])
def test_the_clock_jumps_only_when_every_task_waits(wait):
    took = {}

    class Waits(Plugin):
        async def pre_bind(self, cycle, node_name):
            if cycle.pod.name == "busy":
                await work()
            else:
                await wait(lambda seconds: self.handle.until(lambda: False, seconds))
            took[cycle.pod.name] = self.handle.now() - start

    sim = Sandbox(node("n"), pods(2), pod("busy"), plugins=[Waits])
    start = sim.plugin(Waits).handle.now()
    assert sim.run().fits
    assert took == {"busy": 0, "pod-0": 10, "pod-1": 10}


def test_a_condition_that_is_met_as_the_time_runs_out_counts():
    met = []

    class Waits(Plugin):
        async def pre_bind(self, cycle, node_name):
            met.append(await self.handle.until(lambda: bool(self.handle.node("late")), 5))

    world = rig.Rig(rig.node("n"), rig.pod("p"), plugins=[Waits])
    world.run(cycles=1)
    world.time += 5
    world.put(rig.node("late")).run()
    assert met == [True]


@pytest.mark.parametrize("through", [lambda wait: wait, asyncio.gather], ids=["direct", "gather"])
def test_waiting_within_a_cycle_is_an_error_and_no_hang(through):
    class Waits(Plugin):
        async def post_filter(self, cycle, verdict):
            async with asyncio.timeout(5):
                await through(self.handle.until(lambda: False, 1))

    world = rig.Rig(rig.node("n"), rig.pod("p", 99), plugins=[Waits]).run()
    assert "would wait for ever" in world.failures[0].message
