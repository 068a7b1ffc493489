"""A simulated node ends when it is told to, whatever else happens at that moment."""

import asyncio
import logging

import pytest

from bayplan._kube import Client, Credentials, EventRecorder
from bayplan._kube.kubeconfig import find_target
from bayplan._live.nodes.node import Shared, SimulatedNode
from bayplan._live.nodes.registrar import Registrar
from bayplan._logs import ThrottledLog
from bayplan._manifests.nodepool import NodePool
from bayplan._objects.times import steady_clock
from bayplan._release import DEFAULT_RELEASE
from tests.kubelet.builders import pool


class WatchedEvent(asyncio.Event):
    def __init__(self):
        super().__init__()
        self.awaited = asyncio.Event()

    async def wait(self):
        self.awaited.set()
        return await super().wait()


@pytest.mark.parametrize("turns_between", range(3))
def test_a_node_that_is_woken_as_it_is_stopped_stops(plane, turns_between):
    async def stops():
        async with Client(Credentials(find_target(str(plane.kubeconfig())))) as client:
            errors, now = ThrottledLog(logging.getLogger(__name__)), steady_clock()
            shared = Shared(client, Registrar(client), EventRecorder(client), errors, now)
            general = NodePool.of(pool())
            node = SimulatedNode(general, general.documents(0), "198.18.0.1", shared)
            node.wake = WatchedEvent()
            serving = asyncio.create_task(node.run(now(), DEFAULT_RELEASE))
            async with asyncio.timeout(30):
                await node.wake.awaited.wait()

            node.wake.set()
            for _ in range(turns_between):
                await asyncio.sleep(0)
            serving.cancel()
            await asyncio.wait([serving], timeout=10)
            return serving.cancelled()

    assert asyncio.run(stops())
