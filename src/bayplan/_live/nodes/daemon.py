"""The life of `bayplan nodes`: register the nodes, serve until told to stop, and remove them."""

import asyncio
import logging
import signal
from collections.abc import Iterator, Sequence
from ipaddress import IPv4Network
from typing import Any

from bayplan._errors import ApiError, InputError
from bayplan._kube import Client, Credentials, EventRecorder, Informer, is_served
from bayplan._live.tasks import first_error
from bayplan._live.version import choose_release
from bayplan._logs import ThrottledLog
from bayplan._manifests.nodepool import NodePool
from bayplan._objects import NODE, POD, RESOURCE_SLICE, Kind
from bayplan._objects.times import steady_clock
from bayplan._release import Emulation
from bayplan._wording import counted

from .node import Shared, SimulatedNode
from .registrar import SIMULATED, Registrar

log = logging.getLogger(__name__)

_TAINT = {"key": SIMULATED, "value": "true", "effect": "NoSchedule"}
_ADDRESSES = IPv4Network("198.18.0.0/15")  # set aside for tests by RFC 2544


def run(
    pools: Sequence[NodePool], credentials: Credentials, emulation: Emulation, *, tainted: bool
) -> int:
    """The exit status: 0 after SIGTERM, SIGINT or SIGHUP, 1 if nodes had to be left behind."""

    async def main() -> int:
        async with Client(credentials) as client:
            return await NodesDaemon(pools, client, tainted).run(emulation)

    return asyncio.run(main())


class NodesDaemon:
    """Receives the informers' nodes and pods, and hands each to its simulated node."""

    def __init__(self, pools: Sequence[NodePool], client: Client, tainted: bool) -> None:
        self._shared = Shared(
            client, Registrar(client), EventRecorder(client), ThrottledLog(log), steady_clock()
        )
        self._nodes = {each.name: each for each in self._build(pools, tainted)}
        self._tasks: dict[str, asyncio.Task[None]] = {}

    async def run(self, emulation: Emulation) -> int:
        client, registrar = self._shared.client, self._shared.registrar
        try:
            await registrar.claim_names(self._nodes)
            has_devices = any(node.has_devices for node in self._nodes.values())
            if has_devices and not await is_served(client, RESOURCE_SLICE):
                api = RESOURCE_SLICE.api_version
                raise InputError(f"a NodePool has devices, and the server does not serve {api}")
        except ApiError as error:
            raise InputError(f"cannot look at the cluster's nodes: {error}") from None
        serving = asyncio.create_task(self._serve(emulation))
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, serving.cancel)
        await asyncio.wait([serving])
        status = 0
        try:
            await registrar.remove_all()
            log.info("removed the simulated nodes from %s", client.url)
        except ApiError as error:
            advice = f"kubectl delete nodes -l {registrar.selector}"
            log.error("cannot remove the simulated nodes (%s); run: %s", error, advice)
            status = 1
        if not serving.cancelled() and (failure := serving.exception()):
            raise first_error(failure)
        return status

    def put(self, kind: Kind[Any], obj: Any) -> None:
        if node := self._nodes.get(obj.name if kind is NODE else obj.node_name):
            if kind is NODE:
                node.update(obj)
            else:
                node.pods.put(obj)
                node.wake.set()

    def delete(self, kind: Kind[Any], obj: Any) -> None:
        if kind is NODE and obj.name in self._nodes:
            del self._nodes[obj.name]
            log.info("%s was deleted, and is not registered again", obj.name)
            self._tasks[obj.name].cancel()
        elif kind is POD and (node := self._nodes.get(obj.node_name)):
            node.pods.delete(obj)
            node.wake.set()

    def _build(self, pools: Sequence[NodePool], tainted: bool) -> Iterator[SimulatedNode]:
        addresses = _ADDRESSES.hosts()
        for pool in pools:
            for documents in map(pool.documents, range(pool.spec.count)):
                documents[0]["spec"]["taints"] += [_TAINT] * tainted
                yield SimulatedNode(pool, documents, str(next(addresses)), self._shared)

    async def _serve(self, emulation: Emulation) -> None:
        client, registrar, recorder, _, now = self._shared
        release = await choose_release(emulation, client)
        nodes = Informer(client, NODE, self, whole=True, label_selector=registrar.selector)
        pods = Informer(client, POD, self, field_selector="spec.nodeName!=")
        first = [node for node in self._nodes.values() if not node.pool.script.arrival]
        await nodes.sync()
        await pods.sync()
        async with asyncio.TaskGroup() as tasks:
            for work in (nodes.follow(), pods.follow(), recorder.run()):
                tasks.create_task(work)
            start = now()
            for name, node in self._nodes.items():
                self._tasks[name] = tasks.create_task(node.run(start, release))
            for node in first:
                await node.registered.wait()
            log.info("serving %s on %s", counted(len(first), "simulated node"), client.url)
