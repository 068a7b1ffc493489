"""The life of `bayplan nodes`: make way, register, serve until told to stop, and clean up."""

import asyncio
import logging
import signal
import time
from collections.abc import Iterator, Sequence
from ipaddress import IPv4Network
from typing import Any

from bayplan._errors import ApiError, InputError
from bayplan._live.client import Client
from bayplan._live.credentials import Credentials
from bayplan._live.deadlines import Deadlines
from bayplan._live.events import Recorder
from bayplan._live.informer import Informer
from bayplan._live.logs import Complaints
from bayplan._manifests import NodePool
from bayplan._objects import NODE, POD, Kind
from bayplan._wording import counted

from .registry import SIMULATED, Registry
from .standin import Shared, StandIn

log = logging.getLogger(__name__)

_TAINT = {"key": SIMULATED, "value": "true", "effect": "NoSchedule"}
_ADDRESSES = IPv4Network("198.18.0.0/15")  # set aside for tests by RFC 2544


def run(pools: Sequence[NodePool], credentials: Credentials, *, tainted: bool) -> int:
    """The exit status: 0 after SIGTERM, SIGINT or SIGHUP, 1 if nodes had to be left behind."""

    async def main() -> int:
        async with Client(credentials, deadlines=Deadlines.from_environment()) as client:
            return await Fleet(pools, client, tainted).run()

    return asyncio.run(main())


class Fleet:
    """It is the informers' sink."""

    def __init__(self, pools: Sequence[NodePool], client: Client, tainted: bool) -> None:
        epoch = time.time() - time.monotonic()
        self._shared = Shared(
            client,
            Registry(client),
            Recorder(client),
            Complaints(log),
            lambda: epoch + time.monotonic(),
        )
        self._stand_ins = {each.name: each for each in self._build(pools, tainted)}
        self._first = {p.node_name(i) for p in pools if not p.script.arrival for i in _indexes(p)}
        self._tasks: dict[str, asyncio.Task[None]] = {}

    async def run(self) -> int:
        client, registry = self._shared.client, self._shared.registry
        try:
            await registry.make_way(self._stand_ins)
        except ApiError as error:
            raise InputError(f"cannot look at the cluster's nodes: {error}") from None
        serving = asyncio.create_task(self._serve())
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, serving.cancel)
        await asyncio.wait([serving])
        status = 0
        try:
            await registry.remove_all()
            log.info("none of its nodes is left on %s", client.url)
        except ApiError as error:
            advice = f"kubectl delete nodes -l {registry.selector}"
            log.error("cannot remove its nodes (%s); run: %s", error, advice)
            status = 1
        cause = None if serving.cancelled() else serving.exception()
        while isinstance(cause, BaseExceptionGroup):
            cause = cause.exceptions[0]
        if cause is not None:
            raise cause
        return status

    def put(self, kind: Kind[Any], obj: Any) -> None:
        if stand_in := self._stand_ins.get(obj.name if kind is NODE else obj.node_name):
            if kind is NODE:
                stand_in.see(obj)
            else:
                stand_in.pods.put(obj)
                stand_in.wake.set()

    def delete(self, kind: Kind[Any], obj: Any) -> None:
        if kind is NODE and obj.name in self._stand_ins:
            del self._stand_ins[obj.name]
            log.info("%s was deleted, and is not registered again", obj.name)
            self._tasks[obj.name].cancel()
        elif kind is POD and (stand_in := self._stand_ins.get(obj.node_name)):
            stand_in.pods.delete(obj)
            stand_in.wake.set()

    def _build(self, pools: Sequence[NodePool], tainted: bool) -> Iterator[StandIn]:
        addresses = _ADDRESSES.hosts()
        for pool in pools:
            for documents in map(pool.documents, _indexes(pool)):
                documents[0]["spec"]["taints"] += [_TAINT] * tainted
                yield StandIn(pool, documents, str(next(addresses)), self._shared)

    async def _serve(self) -> None:
        client, registry, recorder, _, now = self._shared
        nodes = Informer(client, NODE, self, whole=True, label_selector=registry.selector)
        pods = Informer(client, POD, self, field_selector="spec.nodeName!=")
        first = [self._stand_ins[name] for name in self._first]
        await nodes.sync()
        await pods.sync()
        async with asyncio.TaskGroup() as tasks:
            for work in (nodes.follow(), pods.follow(), recorder.run()):
                tasks.create_task(work)
            start = now()
            for name, stand_in in self._stand_ins.items():
                self._tasks[name] = tasks.create_task(stand_in.run(start))
            for stand_in in first:
                await stand_in.registered.wait()
            log.info("serving %s on %s", counted(len(first), "simulated node"), client.url)


def _indexes(pool: NodePool) -> range:
    return range(pool.spec.count)
