"""HTTP to the API server: bytes in and out, within rate limits and deadlines."""

import asyncio
import gzip
import itertools
import os
import time
import zlib
from collections import Counter
from collections.abc import AsyncGenerator, Callable
from contextlib import closing, suppress
from typing import Any, Self, TypeVar
from urllib.parse import SplitResult, quote, urljoin, urlsplit

import msgspec

from bayplan._errors import ApiError, InputError

from .connection import Connection
from .credentials import Credentials, Identity

SCALE_VARIABLE = "BAYPLAN_DEADLINE_SCALE"

T = TypeVar("T")

JSON = "application/json"
MERGE_PATCH = "application/merge-patch+json"
STRATEGIC_PATCH = "application/strategic-merge-patch+json"

CONNECTIONS = 32
RETRIES = 10
REDIRECTS = 10
LONGEST_RETRY_AFTER = 30
IDLE_SECONDS = 60  # the server closes a connection that has been idle for 90


class Deadlines:
    """Timeouts and pauses in seconds, all multiplied by `scale`, which is read from the environment
    unless it is given. HTTP/1.1 has no ping, so only a timeout finds a dead connection."""

    def __init__(self, scale: float | None = None) -> None:
        self.scale = scale = scale or _scale_from_environment()
        self.request = 15 * scale
        """The longest wait for the next byte of a reply."""
        self.watch = max(1, round(20 * scale))
        """The server is asked to end each watch after this, which proves it is still there."""
        self.watch_silence = self.watch + 5 * scale
        self.longest_pause = 2 * scale
        """The longest pause between tries of a request that keeps failing."""
        self.confirmation = 30 * scale
        """How long the watch may take to show a bind that the server has accepted."""
        self.stuck_loop = 30 * scale
        """A loop that makes no progress for this long is no longer live."""

    def pause(self, failures: int) -> float:
        return min(0.05 * 2.0 ** min(failures, 16), self.longest_pause)


def _scale_from_environment() -> float:
    with suppress(ValueError):
        if 0 < (scale := float(os.environ.get(SCALE_VARIABLE) or 1)) <= 100:
            return scale
    raise InputError(f"{SCALE_VARIABLE} must be a number above 0 and at most 100")


class RateLimiter:
    """A token bucket that serves callers in the order they come. A negative `qps` is no limit."""

    def __init__(self, qps: float = -1, burst: int = 1) -> None:
        self._qps = qps
        self._burst = max(burst, 1)
        self._tokens: float = self._burst
        self._counted = time.monotonic()

    @property
    def exhausted(self) -> bool:
        return self._qps > 0 and self._refill() < 1

    async def acquire(self) -> None:
        if self._qps > 0:
            self._tokens = self._refill() - 1  # Below zero, this is the number of waiting callers.
            if self._tokens < 0:
                await asyncio.sleep(-self._tokens / self._qps)

    def _refill(self) -> float:
        now = time.monotonic()
        self._tokens = min(self._tokens + (now - self._counted) * self._qps, self._burst)
        self._counted = now
        return self._tokens


class ApiStatus(msgspec.Struct):
    """The API's Status: the body of a reply that reports a failure."""

    code: int = 0
    message: str = ""


class Client:
    """Belongs to one event loop. Every failure is an ApiError, with status 0 if no reply came.

    `fence` is called just before each write is sent, and raises to stop it.
    """

    def __init__(
        self,
        credentials: Credentials,
        *,
        limiter: RateLimiter | None = None,
        deadlines: Deadlines | None = None,
        fence: Callable[[], None] = lambda: None,
    ) -> None:
        self.limiter = limiter or RateLimiter()
        self.deadlines = deadlines or Deadlines()
        self.url = credentials.target.url
        self.compress = False
        """Whether to ask for gzip, which pays for large lists over a slow link."""
        self.outstanding = 0
        """How many requests wait for their turn or for a reply."""
        self.replies = Counter[tuple[str, int]]()
        """How many replies came, by method and status."""
        self._credentials = credentials
        self.fence = fence
        self._server = urlsplit(self.url)
        self._prefix = quote(self._server.path, safe="/%")
        self._proxy = urlsplit(proxy) if (proxy := credentials.target.proxy) else None
        self._server_name = credentials.target.cluster.tls_server_name
        self._identity = credentials.current
        self._slots = asyncio.Semaphore(CONNECTIONS)
        self._idle: list[tuple[Connection, float]] = []  # the latest to be used is last

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self._reset_pool()
        await asyncio.sleep(0)  # sockets close on the next turn of the loop

    async def request(
        self,
        method: str,
        path: str,
        body: Any = None,
        *,
        content_type: str = JSON,
        timeout: float | None = None,
        retries: int = RETRIES,
    ) -> bytes:
        """Send `body` as JSON to `path`, which is already URL-encoded, and return the reply's body.

        A `body` that is a function is called at the moment of sending. The request is sent again
        if the server asks for that or has refused stale credentials, and a GET also if its
        connection is dropped.
        """
        timeout, reauthenticated = timeout or self.deadlines.request, False
        server, path, redirects = self._server, self._prefix + path, 0
        self.outstanding += 1
        try:
            while True:
                await self.limiter.acquire()
                async with self._slots:
                    identity = await self._current_identity()
                    try:
                        status, pause, location, reply = await self._exchange(
                            identity, server, method, path, body, content_type, timeout
                        )
                    except (OSError, EOFError, zlib.error) as error:
                        dropped = isinstance(error, ConnectionResetError)
                        if not (dropped and method == "GET" and retries > 0):
                            self.replies[method, 0] += 1
                            raise self._no_reply(error) from None
                        status, location, reply = 0, "", b""
                        pause = self.deadlines.pause(RETRIES - retries)
                self.replies[method, status] += 1
                if 0 < status < 300:
                    return reply
                if location:
                    redirects += 1
                    server, path = _redirected(server, path, location, redirects)
                    continue
                if status == 401 and not reauthenticated:
                    reauthenticated = True
                    if await self._reauthenticate(identity):
                        continue
                # After a 5xx a write may have been applied, and its caller must hear of that.
                if pause is None or retries <= 0 or (status >= 500 and method != "GET"):
                    raise _api_error(status, reply)
                retries -= 1
                await asyncio.sleep(pause)
        finally:
            self.outstanding -= 1

    async def call(
        self, shape: type[T], method: str, path: str, body: Any = None, **options: Any
    ) -> T:
        """As `request`, with the reply decoded. One of another shape counts as no reply."""
        reply = await self.request(method, path, body, **options)
        try:
            return msgspec.json.decode(reply, type=shape)
        except msgspec.DecodeError as error:
            asked = f"{method} {path.partition('?')[0]}"
            raise ApiError(0, f"cannot read the reply to {asked}: {error}") from None

    async def watch(self, path: str) -> AsyncGenerator[list[bytes], None]:
        """The lines of a stream, as many at a time as have arrived, on a connection of its own."""
        identity, timeout = await self._current_identity(), self.deadlines.watch_silence
        server, path = self._server, self._prefix + path
        try:
            for redirects in itertools.count(1):
                opening = self._connect(identity, server, self.deadlines.request)
                with closing(await opening) as connection:
                    connection.send(_request_head(identity, server, "GET", path), timeout)
                    await connection.head()
                    if location := _location(connection, "GET"):
                        server, path = _redirected(server, path, location, redirects)
                        continue
                    if connection.status >= 300:
                        if connection.status == 401:
                            await self._reauthenticate(identity)
                        refusal = _api_error(connection.status, await connection.read())
                        await asyncio.sleep(_retry_after(connection) or 0)
                        raise refusal
                    partial = b""
                    while chunk := await connection.read_some():
                        *lines, partial = (partial + chunk).split(b"\n")
                        yield lines
                    return
        except OSError as error:
            raise self._no_reply(error) from None

    async def _exchange(
        self,
        identity: Identity,
        server: SplitResult,
        method: str,
        path: str,
        body: Any,
        content_type: str,
        timeout: float,
    ) -> tuple[int, float | None, str, bytes]:
        """The status, the Retry-After and the redirect if there are any, and the body."""
        pool = self._idle if server is self._server else []  # A redirect may name another port.
        connection = _take_idle(pool) or await self._connect(identity, server, timeout)
        try:
            if method != "GET":
                self.fence()
            headers, data = "Accept-Encoding: gzip\r\n" if self.compress else "", b""
            if body is not None:
                data = msgspec.json.encode(body() if callable(body) else body)
                headers += f"Content-Type: {content_type}\r\nContent-Length: {len(data)}\r\n"
            connection.send(_request_head(identity, server, method, path, headers) + data, timeout)
            reply = await connection.read()
        except BaseException:
            connection.close()
            raise
        if connection.reusable and pool is self._idle:
            pool.append((connection, time.monotonic()))
        else:
            connection.close()
        if connection.headers.get(b"content-encoding") == b"gzip":
            reply = gzip.decompress(reply)
        return connection.status, _retry_after(connection), _location(connection, method), reply

    async def _connect(self, identity: Identity, server: SplitResult, timeout: float) -> Connection:
        return await Connection.open(server, self._proxy, identity.tls, self._server_name, timeout)

    async def _current_identity(self) -> Identity:
        identity = self._credentials.current
        if time.time() >= identity.expires:
            identity = await asyncio.to_thread(self._credentials.refresh, identity)
        if identity.tls is not self._identity.tls:  # Open connections have the old certificate.
            self._reset_pool()
        self._identity = identity
        return identity

    async def _reauthenticate(self, refused: Identity) -> bool:
        fresh = await asyncio.to_thread(self._credentials.refresh, refused)
        return (fresh.headers, fresh.tls) != (refused.headers, refused.tls)

    def _no_reply(self, error: Exception) -> ApiError:
        if isinstance(error, TimeoutError):
            self._reset_pool()  # If one connection is dead, the idle ones may be too.
            return ApiError(0, f"no reply from {self.url}: timed out")
        return ApiError(0, f"no reply from {self.url}: {str(error) or type(error).__name__}")

    def _reset_pool(self) -> None:
        """Idle connections close now, and busy ones when their request ends."""
        for connection, _ in self._idle:
            connection.close()
        self._idle = []


def in_doubt(error: ApiError) -> bool:
    """Whether a write that failed like this may have been applied, or may yet be."""
    return error.status == 0 or error.status >= 500


def _take_idle(pool: list[tuple[Connection, float]]) -> Connection | None:
    while pool:
        connection, since = pool.pop()
        if connection.reusable and time.monotonic() - since < IDLE_SECONDS:
            return connection
        connection.close()
    return None


def _request_head(
    identity: Identity, server: SplitResult, method: str, path: str, headers: str = ""
) -> bytes:
    if " " in path or not path.isprintable():
        raise ApiError(400, f"{path!r} is not a URL path")
    for name, value in identity.headers:
        headers += f"{name}: {value}\r\n"
    return (
        f"{method} {path} HTTP/1.1\r\nHost: {server.netloc}\r\n"
        f"Accept: {JSON}\r\nUser-Agent: bayplan\r\n{headers}\r\n"
    ).encode()


def _location(connection: Connection, method: str) -> str:
    """Only 307 and 308 ask for a write to be sent again as it is."""
    status = connection.status
    if status in (307, 308) or (status in (301, 302, 303) and method == "GET"):
        return connection.headers.get(b"location", b"").decode(errors="replace")
    return ""


def _redirected(
    server: SplitResult, path: str, location: str, redirects: int
) -> tuple[SplitResult, str]:
    """Another host is refused: it would get the user's credentials, and any token in the body."""
    try:
        to = urlsplit(urljoin(f"{server.scheme}://{server.netloc}{path}", location))
        port = f":{to.port}" if to.port else ""
    except ValueError:
        raise ApiError(307, "the server redirects to something that is not a URL") from None
    if redirects > REDIRECTS:
        raise ApiError(307, f"the server redirected the request over {REDIRECTS} times")
    if to.hostname != server.hostname or to.scheme not in (server.scheme, "https"):
        elsewhere = f"{to.scheme}://{to.hostname}{port}"
        raise ApiError(
            307,
            f"the server redirects to {elsewhere!r}, and credentials are sent to no other host: "
            "if that is your API server, put its address in the kubeconfig",
        )
    path = f"{to.path or '/'}?{to.query}".removesuffix("?")
    return server if to[:2] == server[:2] else to, path


def _retry_after(connection: Connection) -> int | None:
    if connection.status == 429 or connection.status >= 500:
        seconds = connection.headers.get(b"retry-after", b"")
        return min(int(seconds[:9]), LONGEST_RETRY_AFTER) if seconds.isdigit() else None
    return None


def _api_error(status: int, body: bytes) -> ApiError:
    try:
        message = msgspec.json.decode(body, type=ApiStatus).message
    except (msgspec.DecodeError, UnicodeDecodeError):  # flow control and proxies answer in text
        message = body[:200].decode(errors="replace").strip()
    if status == 401:
        message = f"the API server refused the credentials ({message or status})"
    return ApiError(status, message or f"HTTP status {status}")
