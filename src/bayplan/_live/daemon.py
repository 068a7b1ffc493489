"""The life of `bayplan run`: warm the cache, win the lease, schedule, and shut down."""

import asyncio
import contextlib
import gc
import itertools
import logging
import re
import signal
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from typing import TYPE_CHECKING

import msgspec

from bayplan._config import Configuration
from bayplan._errors import ApiError, InputError
from bayplan._kube import CONNECTIONS, Client, Credentials, Deadlines, EventRecorder, RateLimiter
from bayplan._kube.connection import ignore_aborted_handshakes
from bayplan._scheduler import Scheduler

from .environment import LiveEnvironment
from .flags import Flags
from .leader_election import LeaderElector
from .loop import Loop
from .metrics import DecisionLog, Metrics, MetricsPage, read_state
from .tasks import Heartbeat, first_error, on_own_thread, running

if TYPE_CHECKING:
    from .server import Server

log = logging.getLogger(__name__)

# The steps of a shutdown. With the release of the lease, they take 7 s at most.
FINISH_BINDS_SECONDS = 3
VOID_BINDS_SECONDS = 1
FLUSH_SECONDS = 1

MINOR_VERSION = 34


def run(flags: Flags, configuration: Configuration, credentials: Credentials) -> int:
    """The exit status: 0 after SIGTERM or SIGINT, 3 after a fault in bayplan itself."""

    async def main() -> None:
        asyncio.get_running_loop().set_exception_handler(ignore_aborted_handshakes)
        await Daemon(flags, configuration, credentials).run()

    try:
        from uvloop import new_event_loop
    except ImportError:
        from asyncio import new_event_loop  # type: ignore[assignment]
    try:
        with asyncio.Runner(loop_factory=new_event_loop) as runner:
            runner.run(main())
    except ExceptionGroup as errors:
        cause = first_error(errors)
        if isinstance(cause, InputError):
            raise cause from None
        log.error("stopping after an internal error", exc_info=cause)
        return 3
    return 0


class Daemon:
    def __init__(
        self, flags: Flags, configuration: Configuration, credentials: Credentials
    ) -> None:
        self._configuration = configuration
        connection, election = configuration.client_connection, configuration.leader_election
        self._heartbeat = Heartbeat(Deadlines.from_environment().stuck_loop)
        self._elector = (
            LeaderElector(election, credentials, self._heartbeat) if election.leader_elect else None
        )
        self._may_campaign, self._elected = asyncio.Event(), asyncio.Event()
        self._synced = False
        fence = self._elector.fence if self._elector else lambda: None
        # As in kube-scheduler, events have a rate limit of their own.
        self._client, event_client = (
            Client(credentials, limiter=RateLimiter(connection.qps, connection.burst), fence=fence)
            for _ in range(2)
        )
        recorder = EventRecorder(event_client, self._binds_are_waiting)
        environment = LiveEnvironment(configuration, self._client, recorder, self._heartbeat)
        self._environment = environment
        metrics = Metrics() if flags.secure_port else None  # nobody could read them without a port
        scheduler = self._scheduler = Scheduler(
            configuration, environment, seed=flags.seed, observer=metrics or DecisionLog()
        )
        scheduler.queue.flush_seconds = flags.pod_max_in_unschedulable_pods_duration
        environment.informers.connect(
            scheduler, scheduler.kinds, scheduler.whole, environment.report_unreadable
        )
        self._loop = Loop(scheduler, environment, connection.qps)
        self._server = self._make_server(flags, credentials, metrics) if metrics else None

    async def run(self) -> None:
        stop = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        environment = self._environment
        log.info(
            "bayplan %s starting, with the API server %s", version("bayplan"), self._client.url
        )
        async with (
            self._client,
            environment.recorder.client,
            running(self._serve(), check_version(self._client), self._hold_lease()),
            running(environment.run()),
        ):
            try:
                async with running(self._lead()):
                    await stop.wait()
                    log.info("stopping")
                await _until(lambda: not self._scheduler.binds_in_flight, FINISH_BINDS_SECONDS)
            finally:
                await self._scheduler.close()
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(environment.binder.void_unanswered(), VOID_BINDS_SECONDS)
            await _until(
                lambda: not (environment.recorder.backlog or environment.statuses.backlog),
                FLUSH_SECONDS,
            )

    async def _lead(self) -> None:
        """Stand by until elected, and then schedule until cancelled."""
        informers = self._environment.informers
        async with running(self._loop.stand_by()):
            if self._elector:
                async with contextlib.AsyncExitStack() as standing_by:
                    if not self._configuration.file.delay_cache_until_active:
                        await self._sync()
                        await standing_by.enter_async_context(running(informers.follow()))
                    self._synced = True
                    self._may_campaign.set()
                    await self._elected.wait()
            self._environment.leading = True
            # Even a warm cache may lack the last binds of the leader before.
            await self._sync()
        async with running(informers.follow()):
            await self._scheduler.start()
            profiles = ", ".join(profile.name for profile in self._configuration.profiles)
            log.info("scheduling for %s on %d nodes", profiles, len(self._scheduler.cluster.nodes))
            await self._loop.schedule()

    async def _sync(self) -> None:
        await self._environment.informers.sync()
        self._scheduler.drain()
        gc.freeze()  # the cache is long-lived, so the collector need not scan it again
        self._synced = True

    async def _hold_lease(self) -> None:
        if elector := self._elector:
            await self._may_campaign.wait()
            loop = asyncio.get_running_loop()
            await on_own_thread(
                "lease", lambda: elector.hold(lambda: loop.call_soon_threadsafe(self._elected.set))
            )

    async def _serve(self) -> None:
        if self._server:
            await on_own_thread("https", self._server.serve)

    def _make_server(self, flags: Flags, credentials: Credentials, metrics: Metrics) -> "Server":
        from .server import Server  # it imports aiohttp, which takes a while

        lease = self._configuration.leader_election.resource_name
        read = partial(read_state, self._scheduler, self._environment, lease)
        return Server(
            flags,
            credentials,
            live=lambda: "the scheduling loop is stuck" if self._heartbeat.stuck else None,
            ready=lambda: None if self._synced else "the cluster has not been read yet",
            metrics=MetricsPage(metrics.registry, read, flags.disabled_metrics).page,
            configuration=self._configuration.document(),
        )

    def _binds_are_waiting(self) -> bool:
        """Whether binds or evictions wait for the API server or the CPU, not for the rate limit."""
        busy = max(self._scheduler.binds_in_flight, self._client.outstanding) >= CONNECTIONS // 2
        return busy and not self._client.limiter.exhausted


async def _until(condition: Callable[[], bool], seconds: float) -> None:
    """Wait for the condition, but no longer than this."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            while not condition():
                await asyncio.sleep(0.01)


class _Version(msgspec.Struct, rename="camel"):
    minor: str
    git_version: str


async def check_version(client: Client) -> None:
    """Log the server's release, and warn if it is later than the one that bayplan follows."""
    for failures in itertools.count(1):
        try:
            server = await client.call(_Version, "GET", "/version")
            break
        except ApiError as error:  # The informers log why the server cannot be reached.
            if 400 <= error.status < 500:
                return
        await asyncio.sleep(client.deadlines.pause(failures))
    log.info("connected to Kubernetes %s", server.git_version)
    minor = int(re.sub(r"\D", "", server.minor) or 0)  # some clouds write "34+"
    if minor > MINOR_VERSION:
        log.warning(
            "the server is Kubernetes 1.%d, and bayplan decides as 1.%d does", minor, MINOR_VERSION
        )
