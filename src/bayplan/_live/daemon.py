"""The life of `bayplan run`: find the release, warm the cache, win the lease, schedule, stop."""

import asyncio
import contextlib
import gc
import logging
import signal
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from typing import TYPE_CHECKING

from bayplan._config import Configuration, Configure
from bayplan._errors import InputError
from bayplan._kube import CONNECTIONS, Client, Credentials, Deadlines, EventRecorder, RateLimiter
from bayplan._kube.connection import ignore_aborted_handshakes
from bayplan._scheduler import Scheduler

from . import settings
from .environment import LiveEnvironment
from .flags import Flags
from .leader_election import LeaderElector
from .loop import Loop
from .metrics import DecisionLog, Metrics, MetricsPage, read_state
from .tasks import Heartbeat, first_error, on_own_thread, running
from .version import choose_release, watch_for_upgrades

if TYPE_CHECKING:
    from .server import Pages, Server

log = logging.getLogger(__name__)

# The steps of a shutdown. With the release of the lease, they take 7 s at most.
FINISH_BINDS_SECONDS = 3
VOID_BINDS_SECONDS = 1
FLUSH_SECONDS = 1

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


def run(flags: Flags, configure: Configure, credentials: Credentials) -> int:
    """The exit status: 0 after SIGTERM or SIGINT, 3 after a fault in bayplan itself."""
    try:
        from uvloop import new_event_loop
    except ImportError:
        from asyncio import new_event_loop  # type: ignore[assignment]
    try:
        with asyncio.Runner(loop_factory=new_event_loop) as runner:
            runner.run(_start(flags, configure, credentials))
    except asyncio.CancelledError:
        log.info("stopping")
    except ExceptionGroup as errors:
        cause = first_error(errors)
        if isinstance(cause, InputError):
            raise cause from None
        log.error("stopping after an internal error", exc_info=cause)
        return 3
    return 0


async def _start(flags: Flags, configure: Configure, credentials: Credentials) -> None:
    """The plugins depend on the server's version, so the probes are served before they exist."""
    loop, task = asyncio.get_running_loop(), asyncio.current_task()
    assert task is not None
    loop.set_exception_handler(ignore_aborted_handshakes)
    for number in _STOP_SIGNALS:  # until the daemon has something to finish first
        loop.add_signal_handler(number, task.cancel)
    server = None
    if flags.secure_port:
        from .server import Server  # it imports aiohttp, which takes a while

        server = Server(flags, credentials)
    url = credentials.target.url
    log.info("bayplan %s starting, with the API server %s", version("bayplan"), url)
    async with running(*([on_own_thread("https", server.serve)] if server else [])):
        async with Client(credentials) as client:
            release = await choose_release(flags.emulation(), client)
        configuration = configure(release)
        settings.log_notes(flags, configuration)
        await Daemon(flags, configuration, credentials, server).run()


class Daemon:
    def __init__(
        self,
        flags: Flags,
        configuration: Configuration,
        credentials: Credentials,
        server: "Server | None",
    ) -> None:
        self._configuration = configuration
        connection, election = configuration.client_connection, configuration.leader_election
        self._heartbeat = Heartbeat(Deadlines().stuck_loop)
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
        metrics = Metrics() if server else None  # nobody could read them without a port
        scheduler = self._scheduler = Scheduler(
            configuration, environment, seed=flags.seed, observer=metrics or DecisionLog()
        )
        scheduler.queue.flush_seconds = flags.pod_max_in_unschedulable_pods_duration
        environment.informers.connect(
            scheduler, scheduler.kinds, scheduler.whole, environment.report_unreadable
        )
        self._loop = Loop(scheduler, environment, connection.qps)
        if server and metrics:
            server.pages = self._pages(flags, metrics)

    async def run(self) -> None:
        stop = asyncio.Event()
        for number in _STOP_SIGNALS:
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        environment = self._environment
        async with (
            self._client,
            environment.recorder.client,
            running(
                watch_for_upgrades(self._client, self._configuration.release), self._hold_lease()
            ),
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
                    async with asyncio.timeout(VOID_BINDS_SECONDS):
                        await environment.binder.void_unanswered()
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

    def _pages(self, flags: Flags, metrics: Metrics) -> "Pages":
        from .server import Pages

        lease = self._configuration.leader_election.resource_name
        read = partial(read_state, self._scheduler, self._environment, lease)
        return Pages(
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
