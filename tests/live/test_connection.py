"""What stands between a client and the API server: proxies, and the replies that they make."""

import asyncio
import gzip
import json
import ssl
from urllib.parse import urlsplit

import pytest
import uvloop

from bayplan._errors import ApiError
from bayplan._kube.client import Client
from bayplan._kube.connection import Connection, ignore_aborted_handshakes
from bayplan._kube.credentials import Credentials
from bayplan._kube.kubeconfig import ClusterEntry, Target, User, find_target

OK = b"HTTP/1.1 200 OK\r\n"
ZIPPED = gzip.compress(b"hello", mtime=0)


@pytest.fixture(params=[asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
def run(request):
    return request.param


async def listening(serve):
    server = await asyncio.start_server(serve, "127.0.0.1", 0)
    return server, f"127.0.0.1:{server.sockets[0].getsockname()[1]}"


async def get_twice(reply, hang_up):
    """Both bodies, and the heads that arrived on each connection."""
    connections = []

    async def serve(reader, writer):
        connections.append(heads := [])
        try:
            while not (heads and hang_up):
                heads.append(await reader.readuntil(b"\r\n\r\n"))
                writer.write(reply)
        except (asyncio.IncompleteReadError, OSError, asyncio.CancelledError):
            pass
        writer.close()

    server, address = await listening(serve)
    target = Target(cluster=ClusterEntry(server=f"http://{address}/k8s/one"), user=User())
    async with server, Client(Credentials(target)) as client:
        return [await client.request("GET", "/version", retries=1) for _ in range(2)], connections


@pytest.mark.parametrize(
    ("reply", "hang_up"),
    [
        (OK + b"Content-Length: 5\r\n\r\nhello", False),
        (OK + b"Transfer-Encoding: chunked\r\n\r\n2\r\nhe\r\n3\r\nllo\r\n0\r\n\r\n", False),
        (b"HTTP/1.1 103 Early Hints\r\n\r\n" + OK + b"Content-Length: 5\r\n\r\nhello", False),
        (
            OK + b"Content-Encoding: gzip\r\nContent-Length: %d\r\n\r\n" % len(ZIPPED) + ZIPPED,
            False,
        ),
        (OK + b"Connection: close\r\nContent-Length: 5\r\n\r\nhello", True),
        (b"HTTP/1.0 200 OK\r\n\r\nhello", True),
    ],
)
def test_each_way_to_end_a_reply(run, reply, hang_up):
    bodies, connections = run(get_twice(reply, hang_up))
    assert bodies == [b"hello", b"hello"]
    assert len(connections) == (2 if hang_up else 1)
    assert connections[0][0].startswith(b"GET /k8s/one/version HTTP/1.1\r\n")


@pytest.mark.parametrize(
    "reply",
    [
        b"",
        b"SSH-2.0-OpenSSH\r\n",
        OK + b"Content-Length: 9\r\n\r\nhello",
        OK + b"Transfer-Encoding: chunked\r\n\r\n5\r\nhello\r\n",
        OK + b"Content-Encoding: gzip\r\nContent-Length: 5\r\n\r\nhello",
    ],
)
def test_a_broken_reply_counts_as_none(run, reply):
    with pytest.raises(ApiError, match="no reply from") as raised:
        run(get_twice(reply, hang_up=True))
    assert raised.value.status == 0


def test_connecting_can_be_cancelled_at_any_step_without_a_traceback(plane, caplog):
    url, tls = urlsplit(plane.url), ssl.create_default_context(cafile=plane.ca_file)

    async def cancel_at_each_step():
        loop = asyncio.get_running_loop()
        loop.set_exception_handler(ignore_aborted_handshakes)
        for steps in [*range(5)] * 4:
            # So many that the server answers the first while the loop is still on the last.
            tasks = [
                loop.create_task(Connection.open(url, None, tls, "127.0.0.1", 60))
                for _ in range(20)
            ]
            for _ in range(steps):
                await asyncio.sleep(0)
            for task in tasks:
                if not task.cancel():
                    task.result().close()
            await asyncio.wait(tasks)
        loop.call_exception_handler({"message": "another fault"})

    uvloop.run(cancel_at_each_step())
    assert [record.message for record in caplog.records] == ["another fault"]


def test_tls_runs_through_an_http_proxy(run, plane):
    heads = []

    async def pipe(reader, writer):
        try:
            while data := await reader.read(2**16):
                writer.write(data)
        except (OSError, asyncio.CancelledError):
            pass
        writer.close()

    async def tunnel(reader, writer):
        heads.append(await reader.readuntil(b"\r\n\r\n"))
        if b"Proxy-Authorization: Basic bWU6c0BjcmV0\r\n" not in heads[-1]:
            writer.write(b"HTTP/1.1 407 Who\r\nContent-Length: 0\r\n\r\n")
            return writer.close()
        theirs = await asyncio.open_connection("127.0.0.1", plane.port)
        writer.write(OK + b"\r\n")
        return await asyncio.gather(pipe(reader, theirs[1]), pipe(theirs[0], writer))

    async def version(login):
        server, address = await listening(tunnel)
        target = find_target(str(plane.kubeconfig()))
        target.cluster.proxy_url = f"http://{login}@{address}"
        async with server, Client(Credentials(target)) as client:
            await client.request("GET", "/version")
            return json.loads(await client.request("GET", "/version"))

    assert run(version("me:s%40cret"))["minor"] == "34"
    assert [head.split(b"\r\n")[0] for head in heads] == [
        b"CONNECT 127.0.0.1:%d HTTP/1.1" % plane.port
    ]
    with pytest.raises(ApiError, match=r"the proxy answered with status 407$"):
        run(version("me:wrong"))
