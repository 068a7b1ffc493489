"""One HTTP/1.1 connection: a request out, then its reply in, parsed by llhttp.

aiohttp's client is not used here. It takes more CPU for a bind and its event, as
`python -m bench http-client` shows, and it cannot check the lease between connecting and writing.
"""

import asyncio
import base64
import ssl
from copy import copy
from typing import Any, cast
from urllib.parse import SplitResult, unquote

import httptools

from bayplan._network import port_of


class Connection(asyncio.Protocol):
    """Every failure is an OSError. Silence for longer than `timeout` is a TimeoutError.

    A connection that the other side drops is a ConnectionResetError.
    """

    def __init__(self, timeout: float) -> None:
        self.status = 0
        self.headers: dict[bytes, bytes] = {}
        """With names in lower case."""
        self._timeout = timeout
        self._loop = asyncio.get_running_loop()
        self._parser = httptools.HttpResponseParser(self)
        self._transport: asyncio.Transport
        self._body: list[bytes] = []
        self._complete = self._keep_alive = False
        self._error: OSError | None = None
        self._progress: asyncio.Future[None] | None = None

    @classmethod
    async def open(
        cls,
        server: SplitResult,
        proxy: SplitResult | None,
        tls: ssl.SSLContext,
        server_name: str,
        timeout: float,
    ) -> "Connection":
        """As in kubectl, `tls` and a `server_name` that is given hold for an https proxy too."""
        connection, first = cls(timeout), proxy or server
        context = tls if first.scheme == "https" else None
        async with asyncio.timeout(timeout):
            await connection._loop.create_connection(
                lambda: connection,
                first.hostname or "",
                port_of(first),
                ssl=context,
                server_hostname=(server_name or first.hostname) if context else None,
            )
            if proxy:
                try:
                    await connection._tunnel(server, proxy, tls, server_name)
                except BaseException:
                    connection.close()
                    raise
        return connection

    @property
    def reusable(self) -> bool:
        return self._complete and self._keep_alive and self._error is None

    def send(self, request: bytes, timeout: float) -> None:
        if self._error is not None:
            raise copy(self._error)
        self.status, self._complete, self._timeout = 0, False, timeout
        self.headers.clear()
        self._transport.write(request)

    async def head(self) -> None:
        """Wait for `status` and `headers`."""
        while not self.status:
            await self._wait()

    async def read(self) -> bytes:
        """All the rest of the body."""
        while not self._complete:
            await self._wait()
        return self._take()

    async def read_some(self) -> bytes:
        """What has arrived of the body. Empty at its end."""
        while not (self._body or self._complete):
            await self._wait()
        return self._take()

    def close(self) -> None:
        self._fail(ConnectionError("the connection was closed"))

    # From the event loop

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        if self._complete:  # it must not pass for the reply to the next request
            return self.close()
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            self._fail(ConnectionError(f"the reply is not HTTP/1.1: {error}"))
        return self._wake()

    def connection_lost(self, error: Exception | None) -> None:
        delimited = b"content-length" in self.headers or b"transfer-encoding" in self.headers
        if self.status and not (delimited or error or self._error):
            self._complete = True
        failure = ConnectionError if isinstance(error, ssl.SSLError) else ConnectionResetError
        self._fail(failure(str(error or "") or "the server closed the connection"))
        # Break the reference cycles now: an idle process seldom collects the TLS buffers.
        del self._parser, self._transport

    # From the parser

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[name.lower()] = value

    def on_headers_complete(self) -> None:
        if (status := self._parser.get_status_code()) >= 200:  # the others precede the reply
            self.status = status

    def on_body(self, body: bytes) -> None:
        self._body.append(body)

    def on_message_complete(self) -> None:
        self._complete, self._keep_alive = bool(self.status), self._parser.should_keep_alive()

    async def _tunnel(
        self, server: SplitResult, proxy: SplitResult, tls: ssl.SSLContext, server_name: str
    ) -> None:
        address = server.netloc if server.port else f"{server.netloc}:{port_of(server)}"
        request = f"CONNECT {address} HTTP/1.1\r\nHost: {address}\r\n"
        if proxy.username:
            login = f"{unquote(proxy.username)}:{unquote(proxy.password or '')}"
            request += f"Proxy-Authorization: Basic {base64.b64encode(login.encode()).decode()}\r\n"
        self.send(f"{request}\r\n".encode(), self._timeout)
        await self.head()
        if self.status >= 300:
            raise ConnectionError(f"the proxy answered with status {self.status}")
        self.status, self._complete, self._parser = 0, False, httptools.HttpResponseParser(self)
        if server.scheme == "https":
            name = server_name or server.hostname
            wrapped = self._loop.start_tls(self._transport, self, tls, server_hostname=name)
            self._transport = cast(asyncio.Transport, await wrapped)

    async def _wait(self) -> None:
        if self._error is not None:
            raise copy(self._error)
        self._progress = self._loop.create_future()
        timer = self._loop.call_later(self._timeout, self._on_timeout)
        try:
            await self._progress
        finally:
            timer.cancel()

    def _on_timeout(self) -> None:
        if self._progress is not None and not self._progress.done():
            self._fail(TimeoutError())

    def _wake(self) -> None:
        if self._progress is not None and not self._progress.done():
            self._progress.set_result(None)

    def _fail(self, error: OSError) -> None:
        if self._error is None:
            self._error = error
            self._transport.abort()
        self._wake()

    def _take(self) -> bytes:
        data = b"".join(self._body)
        self._body.clear()
        return data


def ignore_aborted_handshakes(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """An event loop's exception handler.

    If connecting is cancelled or times out just as the TLS handshake ends, uvloop goes on to write
    to the socket that it has closed, and reports that as fatal. Nothing is wrong.
    """
    error = context.get("exception")
    if not (
        isinstance(error, RuntimeError)
        and str(error).endswith("the handler is closed")
        and context["message"] == "Fatal error on SSL protocol"
    ):
        loop.default_exception_handler(context)
