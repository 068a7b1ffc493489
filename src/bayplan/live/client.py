"""HTTP to the API server: bytes in and out, within rate limits and deadlines."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncGenerator, Callable
from typing import Any, Self

import aiohttp
import msgspec
from multidict import CIMultiDict
from yarl import URL

from bayplan.errors import ApiError
from bayplan.live.credentials import Credentials, Identity
from bayplan.live.deadlines import Deadlines
from bayplan.live.limiter import RateLimiter

JSON = "application/json"
MERGE_PATCH = "application/merge-patch+json"
STRATEGIC_PATCH = "application/strategic-merge-patch+json"

CONNECTIONS = 32
RETRIES = 10
LONGEST_RETRY_AFTER = 30
_NO_REPLY = (aiohttp.ClientError, OSError)  # TimeoutError is an OSError


class Status(msgspec.Struct):
    """The body of a refusal."""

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
        """Worth it for large lists over a slow link."""
        self.outstanding = 0
        """Requests that wait for their turn or for a reply."""
        self.replies = Counter[tuple[str, int]]()
        """By method and status."""
        self._credentials = credentials
        self.fence = fence
        self._base = str(URL(self.url)).rstrip("/")
        self._proxy = credentials.target.proxy
        self._server_name = credentials.target.cluster.tls_server_name or None
        self._slots = asyncio.Semaphore(CONNECTIONS)
        self._pool = _session(keepalive_timeout=60)  # the server closes them after 90
        self._watches = _session(force_close=True)
        self._retired: dict[aiohttp.ClientSession, asyncio.Task[None]] = {}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        for session, closing in list(self._retired.items()):
            closing.cancel()
            await session.close()
        await self._pool.close()
        await self._watches.close()

    async def request(
        self,
        method: str,
        path: str,
        body: Any = None,
        *,
        content_type: str = JSON,
        patience: float | None = None,
        retries: int = RETRIES,
    ) -> bytes:
        """Send `body` as JSON to `path`, which is already URL-encoded, and return the reply's body.

        A `body` that is a function is called at the moment of sending. The request is sent again
        only when the server asks for that, or has refused stale credentials.
        """
        url = URL(self._base + path, encoded=True)
        timeout = _timeout(patience or self.deadlines.request)
        reauthenticated = False
        self.outstanding += 1
        try:
            while True:
                await self.limiter.acquire()
                async with self._slots:
                    identity, pool = await self._identity(), self._pool
                    if method != "GET":
                        self.fence()
                    data = _encoded(body)
                    try:
                        response = await self._send(
                            pool, identity, method, url, timeout, data, content_type
                        )
                        reply = await response.read()
                    except _NO_REPLY as error:
                        self.replies[method, 0] += 1
                        raise self._no_reply(error, pool) from None
                self.replies[method, response.status] += 1
                if response.status < 300:
                    return reply
                if response.status == 401 and not reauthenticated:
                    reauthenticated = True
                    if await self._reauthenticate(identity):
                        continue
                pause = _retry_after(response)
                # After a 5xx a write may have been applied, and its caller must hear of that.
                if pause is None or retries <= 0 or (response.status >= 500 and method != "GET"):
                    raise _refusal(response.status, reply)
                retries -= 1
                await asyncio.sleep(pause)
        finally:
            self.outstanding -= 1

    async def watch(self, path: str) -> AsyncGenerator[list[bytes], None]:
        """The lines of a stream, as many at a time as have arrived, on a connection of its own."""
        url = URL(self._base + path, encoded=True)
        identity, timeout = await self._identity(), _timeout(self.deadlines.watch_silence)
        try:
            async with await self._send(self._watches, identity, "GET", url, timeout) as response:
                if response.status >= 300:
                    if response.status == 401:
                        await self._reauthenticate(identity)
                    refusal = _refusal(response.status, await response.read())
                    await asyncio.sleep(_retry_after(response) or 0)
                    raise refusal
                partial = b""
                while chunk := await response.content.readany():
                    *lines, partial = (partial + chunk).split(b"\n")
                    yield lines
        except _NO_REPLY as error:
            raise self._no_reply(error, self._pool) from None

    async def _send(
        self,
        session: aiohttp.ClientSession,
        identity: Identity,
        method: str,
        url: URL,
        timeout: aiohttp.ClientTimeout,
        data: bytes | None = None,
        content_type: str = JSON,
    ) -> aiohttp.ClientResponse:
        headers = CIMultiDict(identity.headers)
        if self.compress:
            headers["Accept-Encoding"] = "gzip"
        if data is not None:
            headers["Content-Type"] = content_type
        return await session.request(
            method,
            url,
            data=data,
            headers=headers,
            timeout=timeout,
            ssl=identity.tls,
            server_hostname=self._server_name,
            proxy=self._proxy,
            allow_redirects=False,
        )

    async def _identity(self) -> Identity:
        identity = self._credentials.current
        if time.time() < identity.expires:
            return identity
        return await asyncio.to_thread(self._credentials.refresh, identity)

    async def _reauthenticate(self, refused: Identity) -> bool:
        fresh = await asyncio.to_thread(self._credentials.refresh, refused)
        return (fresh.headers, fresh.tls) != (refused.headers, refused.tls)

    def _no_reply(self, error: Exception, pool: aiohttp.ClientSession) -> ApiError:
        if isinstance(error, TimeoutError):
            self._retire(pool)
            cause = "timed out"
        elif isinstance(error, aiohttp.ClientResponseError):  # its text shows the proxy's password
            cause = error.message
        else:
            cause = str(error) or type(error).__name__
        return ApiError(0, f"no reply from {self.url}: {cause}")

    def _retire(self, pool: aiohttp.ClientSession) -> None:
        """Whatever silenced one connection may have silenced all: start again with new ones."""

        async def close() -> None:
            await asyncio.sleep(4 * self.deadlines.request)  # let its last requests finish
            await pool.close()
            del self._retired[pool]

        if pool is self._pool:
            self._pool = _session(keepalive_timeout=60)
            self._retired[pool] = asyncio.create_task(close())


def in_doubt(error: ApiError) -> bool:
    """Whether a write that failed like this may have been applied, or may yet be."""
    return error.status == 0 or error.status >= 500


def _encoded(body: Any) -> bytes | None:
    return None if body is None else msgspec.json.encode(body() if callable(body) else body)


def _session(**pooling: Any) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, **pooling),
        cookie_jar=aiohttp.DummyCookieJar(),
        # Compression costs both sides more CPU than it saves inside a cluster.
        headers={"Accept": JSON, "Accept-Encoding": "identity", "User-Agent": "bayplan"},
        read_bufsize=2**18,
    )


def _timeout(seconds: float) -> aiohttp.ClientTimeout:
    return aiohttp.ClientTimeout(sock_connect=seconds, sock_read=seconds, ceil_threshold=3600)


def _retry_after(response: aiohttp.ClientResponse) -> int | None:
    seconds = response.headers.get("Retry-After", "")
    if (response.status == 429 or response.status >= 500) and seconds.isdecimal():
        return min(int(seconds), LONGEST_RETRY_AFTER)
    return None


def _refusal(status: int, body: bytes) -> ApiError:
    try:
        message = msgspec.json.decode(body, type=Status).message
    except (msgspec.DecodeError, UnicodeDecodeError):  # flow control and proxies answer in text
        message = body[:200].decode(errors="replace").strip()
    return ApiError(status, message or f"HTTP status {status}")
