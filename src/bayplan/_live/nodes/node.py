"""One simulated node: it registers, keeps its lease, and reports what its kubelet model does."""

import asyncio
import contextlib
import logging
from collections.abc import Callable
from math import inf
from typing import NamedTuple, NoReturn

import msgspec

from bayplan._errors import ApiError, InputError
from bayplan._kube import ApiEvent, Client, EventRecorder, Reference, patch_status
from bayplan._kubelet import REPORT_SECONDS, Kubelet, KubeletEvent, StatusReporter, volumes_in_use
from bayplan._logs import ThrottledLog
from bayplan._manifests.nodepool import NodePool
from bayplan._objects import NODE, Doc, NodeObject, dig
from bayplan._release import Release

from .pods import NodePods
from .registrar import LEASE_SECONDS, Registrar, unless_gone

log = logging.getLogger(__name__)


class Shared(NamedTuple):
    """What all the simulated nodes of one run have in common."""

    client: Client
    registrar: Registrar
    recorder: EventRecorder
    errors: ThrottledLog
    now: Callable[[], float]


class SimulatedNode:
    def __init__(self, pool: NodePool, documents: list[Doc], address: str, shared: Shared) -> None:
        self.pool, self._address, self._shared = pool, address, shared
        self._document, *self._slices = documents
        self.name: str = self._document["metadata"]["name"]
        self.pods = NodePods(shared.client, shared.recorder)
        self.wake = asyncio.Event()
        self.registered = asyncio.Event()
        self._node: NodeObject
        self._reported: object = None
        self._report_due = 0.0

    @property
    def has_devices(self) -> bool:
        return bool(self._slices)

    def update(self, node: NodeObject) -> None:
        """The watch has brought a new version of the node."""
        self._node = node
        conditions = dig(msgspec.json.decode(node.raw or b"{}"), "status", "conditions") or ()
        if any(each.get("status") == "Unknown" for each in conditions):
            self._report_due = 0  # The node controller takes this node for lost.
        self.wake.set()

    async def run(self, start: float, release: Release) -> None:
        script, now = self.pool.script, self._shared.now
        await asyncio.sleep(start + script.arrival - now())
        await self._serve(start + script.failure, release)
        log.info("%s has failed", self.name)
        await asyncio.sleep(start + script.recovery - now())
        log.info("%s has recovered", self.name)
        await self._serve(inf, release)

    async def _serve(self, until: float, release: Release) -> None:
        now = self._shared.now
        kubelet = Kubelet(self.pool.machine, now(), release)
        reporter = StatusReporter(
            self.name, self._document["metadata"]["labels"], self._address, release
        )
        if not self.registered.is_set():
            await self._register(reporter.status(kubelet, now()))
        self.pods.resync()
        self._report_due = 0
        async with asyncio.TaskGroup() as tasks:
            lease = tasks.create_task(self._keep_lease())
            while now() < until:
                self.wake.clear()
                due = await self._sync(kubelet, reporter)
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(min(due, until) - now()):
                        await self.wake.wait()
            lease.cancel()

    async def _register(self, status: Doc) -> None:
        registrar = self._shared.registrar
        try:
            self._node = await registrar.register(self._document | {"status": status}, self._slices)
            await registrar.renew(self._node, self._shared.now())
        except ApiError as error:
            raise InputError(f"cannot register the node {self.name}: {error}") from None
        self.registered.set()

    async def _sync(self, kubelet: Kubelet, reporter: StatusReporter) -> float:
        """Bring the model and then the server up to date, and say when to do so again."""
        client, now = self._shared.client, self._shared.now()
        for event in kubelet.advance(now):
            self._handle(event)
        try:
            await self.pods.reconcile(kubelet, self._node, now)
            await self._report(kubelet, reporter, now)
            await self.pods.flush()
        except ApiError as error:
            self._shared.errors.error(f"{self.name}: {error}", about=error.status)
            return self._shared.now() + client.deadlines.longest_pause
        return min(kubelet.due, self._report_due)

    def _handle(self, event: KubeletEvent) -> None:
        if event.run is not None:
            self.pods.handle(event)
        elif event.what == "reclaiming":
            self._record("Warning", "EvictionThresholdMet", f"Attempting to reclaim {event.reason}")
        elif event.what == "images-deleted":
            log.info("%s: deleted images of %s", self.name, event.reason)
        else:
            log.info("%s: %s is %s", self.name, event.reason, event.what == "pressure")

    async def _report(self, kubelet: Kubelet, reporter: StatusReporter, now: float) -> None:
        state = kubelet.conditions, volumes_in_use(kubelet), kubelet.images
        if state != self._reported or now >= self._report_due:
            status = reporter.status(kubelet, now)
            with unless_gone():
                await patch_status(self._shared.client, NODE, self._node.metadata, status)
            self._reported, self._report_due = state, now + REPORT_SECONDS
        reporter.cordoned(self._node.unschedulable)
        for reason in reporter.events:
            self._record("Normal", reason, f"Node {self.name} status is now: {reason}")
        reporter.events.clear()

    async def _keep_lease(self) -> NoReturn:
        while True:
            await asyncio.sleep(LEASE_SECONDS / 4)
            try:
                await self._shared.registrar.renew(self._node, self._shared.now())
            except ApiError as error:
                message = f"cannot renew the lease of {self.name}: {error}"
                self._shared.errors.error(message, about=error.status)

    def _record(self, severity: str, reason: str, note: str) -> None:
        # A kubelet gives its node's name as the uid, and `kubectl describe` looks for that.
        regarding = Reference("v1", "Node", "", self.name, self.name)
        self._shared.recorder.record(ApiEvent(regarding, "kubelet", severity, reason, reason, note))
