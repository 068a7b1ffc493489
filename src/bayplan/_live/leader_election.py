"""Leader election on a Lease, by the same rules as kube-scheduler's, so each excludes the other.

A leader may write until `renew_deadline` after its last renewal was *sent*. Others wait the longer
`lease_duration` from when they *saw* that renewal. No two clocks are ever compared.
"""

import asyncio
import ctypes
import logging
import math
import os
import signal
import socket
import time
import uuid
from collections.abc import Callable
from typing import Any, NoReturn

from bayplan._config import LeaderElection
from bayplan._errors import ApiError
from bayplan._kube import LEASE, Client, Credentials, path_of
from bayplan._logs import ThrottledLog
from bayplan._objects import Doc
from bayplan._objects.times import micro_stamp

from .tasks import Heartbeat

log = logging.getLogger(__name__)

RELEASE_SECONDS = 2


class LeaderElector:
    def __init__(
        self, config: LeaderElection, credentials: Credentials, heartbeat: Heartbeat
    ) -> None:
        self._config, self._credentials, self._heartbeat = config, credentials, heartbeat
        self.identity = f"{socket.gethostname()}_{uuid.uuid4()}"
        self._collection = path_of(LEASE, config.resource_namespace)
        self._path = path_of(LEASE, config.resource_namespace, config.resource_name)
        self._name = f"{config.resource_namespace}/{config.resource_name}"
        self._errors = ThrottledLog(log)
        self._record: dict[str, Any] = {}  # as last read or written; empty if there is none
        self._spec: dict[str, Any] = {}  # the last one seen, even if the Lease is gone since
        self._changed = 0.0  # when `_spec` last changed, by this process's clock
        self._logged_holder = ""
        self._deadline: float | None = None  # None unless this replica holds the lease

    def fence(self) -> None:
        """Call this before each write, from any thread. It returns only if the lease is held."""
        if self._deadline is None:
            raise ApiError(403, f"this replica does not hold the lease {self._name}")
        if time.monotonic() >= self._deadline:
            self._lose("it was not renewed in time")

    async def hold(self, elected: Callable[[], object]) -> None:
        """Wait for the lease and keep it. Cancelling releases it; losing it ends the process."""
        _exit_on_alarm()
        async with Client(self._credentials) as client:
            try:
                log.info("waiting for the lease %s as %s", self._name, self.identity)
                while not await self._acquire_or_renew(client):
                    await asyncio.sleep(self._config.retry_period)
                log.info("acquired the lease %s", self._name)
                elected()
                await self._keep_renewing(client)
            finally:
                await self._release(client)

    async def _keep_renewing(self, client: Client) -> NoReturn:
        renewed = True
        while True:
            # After a failure there is little time left, so try again sooner.
            pause = self._config.retry_period / (1 if renewed else 4)
            await asyncio.sleep(min(pause, self._time_left()))
            self.fence()
            if self._heartbeat.stuck:
                self._errors.error("the scheduling loop is stuck: not renewing the lease")
                renewed = False
            else:
                renewed = await self._acquire_or_renew(client, reread=not renewed)

    async def _acquire_or_renew(self, client: Client, reread: bool = True) -> bool:
        try:
            async with asyncio.timeout(self._time_left()):
                if reread:
                    await self._read(client)
                if self._spec.get("holderIdentity") != self.identity:
                    if self._deadline is not None:
                        self._lose(f"it went to {self._spec.get('holderIdentity') or 'nobody'}")
                    if not self._vacant():
                        self._log_holder()
                        return False
                sent = time.monotonic()
                await self._write(client, self._claim())
        except (ApiError, TimeoutError) as error:
            if getattr(error, "status", 0) != 409:  # another candidate was quicker
                cause = str(error) or "timed out"
                self._errors.error(f"cannot get or update the lease {self._name}: {cause}")
            return False
        self._deadline = sent + self._config.renew_deadline
        spare = self._config.lease_duration - self._config.renew_deadline
        # The alarm (see _exit_on_alarm) rings after the deadline, but before another can take over.
        signal.setitimer(signal.ITIMER_REAL, self._time_left() + spare / 2)
        return True

    def _log_holder(self) -> None:
        if (holder := self._spec["holderIdentity"]) != self._logged_holder:
            self._logged_holder = holder
            log.info("standing by: the lease %s is held by %s", self._name, holder)

    def _vacant(self) -> bool:
        expires = self._changed + self._spec.get("leaseDurationSeconds", 0)
        return not self._spec.get("holderIdentity") or time.monotonic() > expires

    def _claim(self) -> dict[str, Any]:
        now = micro_stamp(time.time())
        claim = {"renewTime": now, "leaseDurationSeconds": math.ceil(self._config.lease_duration)}
        if self._spec.get("holderIdentity") == self.identity:
            return claim
        transitions = self._spec.get("leaseTransitions", 0) + 1 if self._record else 0
        taken = {"holderIdentity": self.identity, "acquireTime": now}
        return claim | taken | {"leaseTransitions": transitions}

    async def _release(self, client: Client) -> None:
        held, self._deadline = self._deadline is not None, None
        signal.setitimer(signal.ITIMER_REAL, 0)
        if not held:
            return
        try:
            async with asyncio.timeout(RELEASE_SECONDS):
                while await self._read(client) == self.identity:
                    try:
                        await self._write(client, {"holderIdentity": "", "leaseDurationSeconds": 1})
                    except ApiError as error:
                        if error.status != 409:  # a renewal that was cancelled has just landed
                            raise
            log.info("released the lease %s", self._name)
        except (ApiError, TimeoutError) as error:
            log.error("the lease %s is left to expire: %s", self._name, str(error) or "timed out")

    async def _read(self, client: Client) -> object:
        """Returns the holder."""
        try:
            await self._call(client, "GET", self._path)
        except ApiError as error:
            if error.status != 404:
                raise
            self._record = {}  # whoever held it may not have noticed yet, so `_spec` stands
        return self._spec.get("holderIdentity")

    async def _write(self, client: Client, changes: dict[str, Any]) -> None:
        spec = {"spec": self._spec | changes}
        if self._record:  # its resourceVersion makes this a compare-and-swap
            await self._call(client, "PUT", self._path, self._record | spec)
        else:
            metadata = {"metadata": {"name": self._config.resource_name}}
            await self._call(client, "POST", self._collection, metadata | spec)

    async def _call(self, client: Client, method: str, path: str, body: Any = None) -> None:
        # A third of the deadline leaves time for another try, on a new connection.
        timeout = self._config.renew_deadline / 3
        self._record = await client.call(Doc, method, path, body, timeout=timeout, retries=0)
        if self._record.get("spec", {}) != self._spec:
            self._spec, self._changed = self._record.get("spec", {}), time.monotonic()

    def _time_left(self) -> float:
        if self._deadline is None:
            return self._config.renew_deadline
        return max(self._deadline - time.monotonic(), 0)

    def _lose(self, reason: str) -> NoReturn:
        log.error("lost the lease %s: %s", self._name, reason)
        os._exit(1)  # an orderly exit would let queued writes out, and needs a loop that works


def _exit_on_alarm() -> None:
    """Have the kernel end, with status 14, a leader that was frozen past its lease.

    A freeze can fall between `fence` and the socket. An alarm that came due meanwhile is delivered
    before the process runs again. A Python handler would run too late, and the default action is
    ignored for a container's first process, so the handler is libc's `_exit`.
    """
    libc = ctypes.CDLL(None)
    libc.signal(int(signal.SIGALRM), libc._exit)
