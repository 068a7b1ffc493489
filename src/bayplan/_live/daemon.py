"""The life of `bayplan run`: warm the cache, win the lease, schedule, and stop in good order."""

import asyncio
import contextlib
import gc
import logging
import re
import signal
from collections.abc import AsyncIterator, Callable, Coroutine
from functools import partial
from typing import Any

import msgspec

from bayplan._config import Configuration
from bayplan._errors import ApiError, InputError
from bayplan._live.client.credentials import Credentials
from bayplan._live.client.deadlines import Deadlines
from bayplan._live.client.events import EventRecorder
from bayplan._live.client.rate_limiter import RateLimiter
from bayplan._live.client.rest import CONNECTIONS, Client
from bayplan._live.decision_log import DecisionLog
from bayplan._live.flags import Flags
from bayplan._live.leader_election import LeaderElector
from bayplan._live.loop import Loop, Sleeper, window_for
from bayplan._live.serving.metrics import Metrics
from bayplan._live.serving.metrics_page import MetricsPage, read_state
from bayplan._live.tasks import Heartbeat, on_own_thread
from bayplan._live.world import LiveWorld
from bayplan._scheduler import Scheduler

log = logging.getLogger(__name__)

MINOR_VERSION = 34
# On SIGTERM. With the release of the lease, they add up to 7 s at worst.
FINISH_BINDS_SECONDS = 3
ABANDON_BINDS_SECONDS = 1
FLUSH_SECONDS = 1

Work = Coroutine[Any, Any, object]


def run(flags: Flags, configuration: Configuration, credentials: Credentials) -> int:
    """The exit status: 0 after SIGTERM or SIGINT, 1 after a fault in bayplan itself."""

    async def main() -> None:
        await Daemon(flags, configuration, credentials).run()

    try:
        from uvloop import new_event_loop
    except ImportError:
        from asyncio import new_event_loop  # type: ignore[assignment]
    try:
        with asyncio.Runner(loop_factory=new_event_loop) as runner:
            runner.run(main())
    except ExceptionGroup as errors:
        cause: Exception = errors
        while isinstance(cause, ExceptionGroup):
            cause = cause.exceptions[0]
        if isinstance(cause, InputError):
            raise cause from None
        log.error("stopping after an internal error", exc_info=cause)
        return 1
    return 0


class Daemon:
    def __init__(
        self, flags: Flags, configuration: Configuration, credentials: Credentials
    ) -> None:
        self._flags, self._configuration, self._credentials = flags, configuration, credentials
        deadlines = Deadlines.from_environment()
        connection, election = configuration.client_connection, configuration.leader_election
        self._heartbeat = Heartbeat(deadlines.stuck_loop)
        self._elector = (
            LeaderElector(election, credentials, self._heartbeat) if election.leader_elect else None
        )
        self._elected = asyncio.Event()
        self._synced = False
        # As in kube-scheduler, events have a rate limit of their own.
        self._client, self._event_client = (
            Client(
                credentials,
                limiter=RateLimiter(connection.qps, connection.burst),
                deadlines=deadlines,
                fence=self._elector.fence if self._elector else lambda: None,
            )
            for _ in range(2)
        )
        self._recorder = EventRecorder(self._event_client, self._binds_are_waiting)
        sleeper = Sleeper()
        world = self._world = LiveWorld(
            configuration, self._client, self._recorder, self._heartbeat, sleeper.wake
        )
        self._metrics = Metrics() if flags.secure_port else None  # or nobody could read them
        scheduler = self._scheduler = Scheduler(
            configuration, world, seed=flags.seed, observer=self._metrics or DecisionLog()
        )
        scheduler.queue.flush_seconds = flags.pod_max_in_unschedulable_pods_duration
        world.informers.connect(
            scheduler, scheduler.kinds, scheduler.whole, world.report_unreadable
        )
        window = window_for(connection.qps)
        self._loop = Loop(scheduler, self._client, world.now, sleeper, self._heartbeat, window)

    async def run(self) -> None:
        stop = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        world, campaign = self._world, asyncio.Event()
        async with (
            self._client,
            self._event_client,
            contextlib.aclosing(world),
            _running(self._serve(), self._note_version(), self._hold_lease(campaign)),
            _running(self._recorder.run(), world.statuses.run(), world.binder.confirm_accepted()),
        ):
            try:
                async with _running(self._lead(campaign)):
                    await stop.wait()
                    log.info("stopping")
                await _until(lambda: not self._scheduler.binds_in_flight, FINISH_BINDS_SECONDS)
            finally:
                await self._scheduler.close()
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(world.binder.void_unanswered(), ABANDON_BINDS_SECONDS)
            await _until(
                lambda: not (self._recorder.backlog or world.statuses.backlog), FLUSH_SECONDS
            )

    async def _lead(self, campaign: asyncio.Event) -> None:
        informers = self._world.informers
        async with _running(self._loop.stand_by()):
            if self._elector and not self._configuration.file.delay_cache_until_active:
                await self._sync()
                async with _running(informers.follow()):
                    campaign.set()
                    await self._elected.wait()
            elif self._elector:
                self._synced = True  # there is no cache to wait for
                campaign.set()
                await self._elected.wait()
            self._world.leading.set()
            # Even a warm cache may lack the last binds of the leader before.
            await self._sync()
        async with _running(informers.follow()):
            await self._scheduler.start()
            profiles = ", ".join(profile.name for profile in self._configuration.profiles)
            log.info("scheduling for %s on %d nodes", profiles, len(self._scheduler.cluster.nodes))
            await self._loop.schedule()

    async def _sync(self) -> None:
        await self._world.informers.sync()
        self._scheduler.drain()
        gc.freeze()  # most of it will live for long, and need not be looked through again
        self._synced = True

    async def _hold_lease(self, campaign: asyncio.Event) -> None:
        if elector := self._elector:
            await campaign.wait()
            loop = asyncio.get_running_loop()
            await on_own_thread(
                "lease", lambda: elector.hold(lambda: loop.call_soon_threadsafe(self._elected.set))
            )

    async def _serve(self) -> None:
        if self._metrics is None:
            return
        from bayplan._live.serving.server import Server

        lease_name = self._configuration.leader_election.resource_name
        clients = self._client, self._event_client
        read = partial(
            read_state, self._scheduler, self._world, self._recorder, clients, lease_name
        )
        server = Server(
            self._flags,
            self._credentials,
            live=lambda: "the scheduling loop is stuck" if self._heartbeat.stuck else None,
            ready=lambda: None if self._synced else "the cluster has not been read yet",
            metrics=MetricsPage(self._metrics.registry, read, self._flags.disabled_metrics).page,
            configuration=self._configuration.document(),
        )
        await on_own_thread("https", server.serve)

    async def _note_version(self) -> None:
        failures = 0
        while True:
            try:
                version = msgspec.json.decode(await self._client.request("GET", "/version"))
                minor = int(re.sub(r"\D", "", version["minor"]))  # some clouds write "34+"
                break
            except ApiError as error:
                if 400 <= error.status < 500:
                    return
            except (ValueError, LookupError, TypeError):
                return
            await asyncio.sleep(self._client.deadlines.pause(failures := failures + 1))
        if minor > MINOR_VERSION:
            log.warning(
                "the server is Kubernetes 1.%d, and bayplan decides as 1.%d does",
                minor,
                MINOR_VERSION,
            )

    def _binds_are_waiting(self) -> bool:
        """Whether binds or evictions wait for the API server or the CPU, not for the rate limit."""
        busy = max(self._scheduler.binds_in_flight, self._client.outstanding) >= CONNECTIONS // 2
        return busy and not self._client.limiter.exhausted


@contextlib.asynccontextmanager
async def _running(*works: Work) -> AsyncIterator[None]:
    """They run beside the block and end with it. If one fails, so does the block."""
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(work) for work in works]
        yield
        for task in tasks:
            task.cancel()


async def _until(condition: Callable[[], bool], seconds: float) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            while not condition():
                await asyncio.sleep(0.01)
