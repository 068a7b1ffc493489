"""A loopback proxy in front of the real API server, which breaks what a test tells it to."""

import asyncio
import contextlib
import functools
import json
import re
import ssl
import threading
import time
from dataclasses import dataclass, field

from bayplan._live.certificates import self_signed
from bayplan._network import load_key_pair


@dataclass
class Request:
    method: str
    path: str
    headers: dict
    body: bytes
    arrived: float = field(default_factory=time.monotonic)

    def __str__(self):
        return f"{self.method} {self.path}"

    def json(self):
        return json.loads(self.body)


@dataclass
class Rule:
    pattern: str
    fault: object
    times: float
    hits: int = 0

    def lift(self):
        self.times = 0


def answer(status, body="injected", headers=()):
    """Answer without asking the server."""

    async def fault(proxy, request, reader, writer):
        data = (body if isinstance(body, str) else json.dumps(body)).encode()
        lines = [f"HTTP/1.1 {status} X", f"Content-Length: {len(data)}", *headers]
        writer.write("\r\n".join(lines).encode() + b"\r\n\r\n" + data)

    return fault


def apply_then(fault):
    """Let the server carry the request out, but keep its reply from the client."""

    async def both(proxy, request, reader, writer):
        await proxy.fetch(request)
        await fault(proxy, request, reader, writer)

    return both


def rewrite(change):
    """Pass the request on, and let `change` edit the JSON reply in place."""

    async def fault(proxy, request, reader, writer):
        reply = json.loads(await proxy.fetch(request))
        change(reply)
        await answer(200, reply)(proxy, request, reader, writer)

    return fault


def tunnel(port):
    """Answer a CONNECT as an HTTP proxy does, but always lead to this port."""

    async def pipe(reader, writer):
        with contextlib.closing(writer):
            while data := await reader.read(2**16):
                writer.write(data)

    async def fault(proxy, request, reader, writer):
        theirs = await asyncio.open_connection("127.0.0.1", port)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(pipe(reader, theirs[1]), pipe(theirs[0], writer))

    return fault


async def cut(proxy, request, reader, writer):
    raise ConnectionResetError


async def hang(proxy, request, reader, writer):
    await reader.read()  # until the client gives up


@dataclass(eq=False)
class _Link:
    writer: asyncio.StreamWriter
    request: Request | None = None
    silent: bool = False
    upstream: tuple | None = None

    @property
    def watching(self):
        return self.request is not None and "watch=" in self.request.path


class Proxy:
    def __init__(self, plane, tls=True):
        self.requests = []
        self.edit_watch = None
        """Given each chunk of a watch, returns what the client gets instead."""
        self._plane, self._tls = plane, tls
        self._rules = []
        self._links = set()
        self._lagging = None
        self._upstream_tls = ssl.create_default_context(cafile=plane.ca_file)
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def __enter__(self):
        self.certificate, key = _key_pair()
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        load_key_pair(tls, self.certificate, key)
        self._thread.start()
        listening = asyncio.start_server(
            self._serve, "127.0.0.1", 0, ssl=tls if self._tls else None
        )
        self._server = self._run(listening)
        self.port = self._server.sockets[0].getsockname()[1]
        self.url = f"{'https' if self._tls else 'http'}://127.0.0.1:{self.port}"
        return self

    def __exit__(self, *_):
        async def stop():
            self._server.close()
            tasks = asyncio.all_tasks() - {asyncio.current_task()}
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

        self._run(stop())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def on(self, pattern, fault, times=float("inf")):
        """Apply `fault` to requests whose "METHOD path" matches. The oldest live rule wins."""
        self._rules.append(Rule(pattern, fault, times))
        return self._rules[-1]

    def seen(self, pattern):
        return [request for request in list(self.requests) if re.search(pattern, str(request))]

    def cut_watches(self):
        self.cut_all(only_watches=True)

    def cut_all(self, only_watches=False):
        async def abort():
            for link in self._links:
                if link.watching or not only_watches:
                    link.writer.transport.abort()

        self._run(abort())

    def silence(self, only_watches=False):
        """Connections that are open now stay open, and never carry another byte."""

        async def mute():
            for link in self._links:
                link.silent |= link.watching or not only_watches

        self._run(mute())

    @contextlib.contextmanager
    def lagging(self, *resources):
        """Watches of these resources, or else of pods, deliver nothing until the block ends."""
        self._lagging = "|".join(rf"/{resource}\?" for resource in resources or ["pods"])
        try:
            yield
        finally:
            self._lagging = None

    def send(self, request):
        """Deliver a request that was held back."""
        return json.loads(self._run(self.fetch(request)))

    async def fetch(self, request):
        reader, writer = await self._connect()
        with contextlib.closing(writer):
            writer.write(_encoded(request))
            _, headers = await _head(reader)
            return b"".join([chunk async for chunk in _body(reader, headers)])

    def _run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(60)

    def _connect(self):
        return asyncio.open_connection("127.0.0.1", self._plane.port, ssl=self._upstream_tls)

    async def _serve(self, reader, writer):
        link = _Link(writer)
        self._links.add(link)
        try:
            while True:
                line, headers = await _head(reader)
                body = await reader.readexactly(int(headers.get("content-length", 0)))
                if link.silent:
                    continue
                link.request = request = Request(*line.split()[:2], headers, body)
                self.requests.append(request)
                for rule in self._rules:
                    if rule.hits < rule.times and re.search(rule.pattern, str(request)):
                        rule.hits += 1
                        await rule.fault(self, request, reader, writer)
                        break
                else:
                    await self._forward(link)
        except (OSError, asyncio.IncompleteReadError, asyncio.CancelledError):
            pass
        finally:
            self._links.discard(link)
            writer.transport.abort()
            if link.upstream:
                link.upstream[1].transport.abort()

    async def _forward(self, link):
        reader, writer = link.upstream = link.upstream or await self._connect()
        writer.write(_encoded(link.request))
        line, headers = await _head(reader)
        kept = [f"{k}: {v}" for k, v in headers.items() if k in ("content-type", "retry-after")]
        head = "\r\n".join([line, *kept, "Transfer-Encoding: chunked"])
        await self._deliver(link, head.encode() + b"\r\n\r\n")
        async for chunk in _body(reader, headers):
            if link.watching and self.edit_watch:
                chunk = self.edit_watch(chunk)
            await self._deliver(link, b"%x\r\n%b\r\n" % (len(chunk), chunk))
        await self._deliver(link, b"0\r\n\r\n")

    async def _deliver(self, link, data):
        while (
            link.watching and (lagging := self._lagging) and re.search(lagging, link.request.path)
        ):
            await asyncio.sleep(0.02)
        if link.writer.is_closing():
            raise ConnectionResetError
        if not link.silent:
            link.writer.write(data)


_key_pair = functools.cache(self_signed)


async def _head(reader):
    line, *fields = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
    return line, {name.lower(): value for name, _, value in (f.partition(": ") for f in fields)}


async def _body(reader, headers):
    if "transfer-encoding" in headers:
        while size := int(await reader.readuntil(b"\r\n"), 16):
            yield (await reader.readexactly(size + 2))[:-2]
        await reader.readuntil(b"\r\n")
    elif size := int(headers.get("content-length", 0)):
        yield await reader.readexactly(size)


def _encoded(request):
    lines = [f"{request} HTTP/1.1", *(f"{k}: {v}" for k, v in request.headers.items())]
    return "\r\n".join(lines).encode() + b"\r\n\r\n" + request.body
