import asyncio
import json
import sys
import time
from contextlib import aclosing

import pytest

from bayplan._errors import ApiError
from bayplan._kube import credentials as credentials_module
from bayplan._kube import kubeconfig, listing
from bayplan._kube.client import Client, Deadlines, RateLimiter
from bayplan._kube.credentials import Credentials
from bayplan._kube.kubeconfig import find_target
from bayplan._objects import POD
from tests.live.builders import node, pods, write_kubeconfig
from tests.live.proxy import answer, cut, hang

REVIEW = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
PLUGIN = """
import json, os, pathlib, sys
folder = pathlib.Path(sys.argv[1])
with (folder / "calls").open("a") as calls:
    print(os.environ["KUBERNETES_EXEC_INFO"], file=calls)
status = json.loads((folder / "status").read_text())
print(json.dumps({"apiVersion": "client.authentication.k8s.io/v1", "status": status}))
"""


def request(credentials, *args, **options):
    async def send():
        async with Client(credentials) as client:
            return json.loads(await client.request(*args, **options))

    return asyncio.run(send())


def whoami(credentials):
    return request(credentials, "POST", REVIEW, {})["status"]["userInfo"]["username"]


@pytest.fixture
def as_user(plane, tmp_path, monkeypatch):
    monkeypatch.setattr(credentials_module, "PAUSE_SECONDS", 0)

    def credentials(user):
        path = write_kubeconfig(tmp_path / "config", plane.url, plane.ca_file.read_bytes(), user)
        return Credentials(find_target(str(path)))

    return credentials


def test_an_exec_plugin_runs_again_only_when_its_token_expires_or_is_refused(
    plane, as_user, tmp_path
):
    def issue(token, expiry):
        status = {"token": token, "expirationTimestamp": f"{expiry}-01-01T00:00:00Z"}
        (tmp_path / "status").write_text(json.dumps(status))

    issue(plane.tokens["admin"], 2001)
    credentials = as_user({"exec": {
        "apiVersion": "client.authentication.k8s.io/v1", "provideClusterInfo": True,
        "command": sys.executable, "args": ["-c", PLUGIN, str(tmp_path)],
    }})  # fmt: skip
    issue("revoked", 2999)
    with pytest.raises(ApiError, match="Unauthorized"):
        whoami(credentials)
    issue(plane.tokens["observer"], 2999)
    assert whoami(credentials) == "observer"
    calls = (tmp_path / "calls").read_text()
    issue(plane.tokens["admin"], 2999)
    assert whoami(credentials) == "observer"
    assert (tmp_path / "calls").read_text() == calls
    assert json.loads(calls.splitlines()[0])["spec"]["cluster"]["server"] == plane.url


def test_a_service_account_token_rotates(plane, tmp_path, monkeypatch):
    monkeypatch.setattr(kubeconfig, "SERVICE_ACCOUNT", tmp_path)
    monkeypatch.setattr(credentials_module, "REREAD_SECONDS", 0)
    monkeypatch.setattr(credentials_module, "PAUSE_SECONDS", 0)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "none"))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(plane.port))
    (tmp_path / "ca.crt").write_bytes(plane.ca_file.read_bytes())
    (tmp_path / "token").write_text(plane.tokens["admin"])
    credentials = Credentials(find_target())
    assert whoami(credentials) == "admin"
    (tmp_path / "token").write_text(plane.tokens["observer"] + "\n")
    assert whoami(credentials) == "observer"
    (tmp_path / "token").unlink()
    assert whoami(credentials) == "observer"


def test_impersonation(plane, as_user):
    assert whoami(as_user({"token": plane.tokens["admin"], "as": "reader"})) == "reader"


def test_a_server_with_another_authority_is_refused(plane, proxy, tmp_path):
    path = write_kubeconfig(tmp_path / "config", plane.url, proxy.certificate, {"token": "t"})
    with pytest.raises(ApiError, match="certificate verify failed"):
        whoami(Credentials(find_target(str(path))))


def test_a_refusal_or_a_timeout_is_repeated_only_when_the_server_asks(proxy, credentials):
    proxy.on("/version", answer(429, "Too many requests", ["Retry-After: 1"]), times=1)
    assert request(credentials, "GET", "/version")["minor"] == "34"
    first, second = proxy.seen("/version")
    assert second.arrived - first.arrived >= 0.99
    proxy.on("/version", answer(500, {"message": "etcd is away"}), times=1)
    with pytest.raises(ApiError, match=r"^etcd is away$"):
        request(credentials, "GET", "/version")
    proxy.on("/version", hang, times=1)
    with pytest.raises(ApiError, match="timed out") as raised:
        request(credentials, "GET", "/version", timeout=0.3)
    assert raised.value.status == 0


def test_a_dropped_read_is_sent_again_and_a_dropped_write_is_not(proxy, credentials):
    proxy.on("/version", cut, times=3)
    assert request(credentials, "GET", "/version")["minor"] == "34"
    proxy.on(REVIEW, cut, times=1)
    with pytest.raises(ApiError, match="no reply"):
        whoami(credentials)
    assert len(proxy.seen(REVIEW)) == 1


def test_a_write_follows_only_a_redirect_that_keeps_its_method(proxy, credentials):
    proxy.on(REVIEW, answer(307, "", [f"Location: {REVIEW}?moved"]), times=1)
    assert whoami(credentials) == "admin"
    proxy.on(REVIEW, answer(302, "moved", ["Location: /version"]), times=1)
    with pytest.raises(ApiError, match="moved"):
        whoami(credentials)


def test_a_watch_follows_a_redirect(plane, proxy, credentials):
    version = plane.call("GET", "/api/v1/nodes")["metadata"]["resourceVersion"]
    plane.apply(node("a"))
    location = f"Location: /api/v1/nodes?watch=1&resourceVersion={version}"
    proxy.on("/old", answer(307, "", [location]))

    async def first_event():
        async with Client(credentials) as client, aclosing(client.watch("/old")) as stream:
            return json.loads((await anext(lines async for lines in stream if lines))[0])

    assert asyncio.run(first_event())["object"]["metadata"]["name"] == "a"


def test_one_timeout_replaces_every_pooled_connection(proxy, credentials):
    async def after_silence():
        async with Client(credentials) as client:
            await asyncio.gather(*(client.request("GET", "/version") for _ in range(4)))
            proxy.silence()
            with pytest.raises(ApiError, match="timed out"):
                await client.request("GET", "/version", timeout=0.1)
            return json.loads(await client.request("GET", "/version"))

    assert asyncio.run(after_silence())["minor"] == "34"


def test_the_limiter_allows_a_burst_and_then_qps_in_order():
    async def take(count):
        limiter, order = RateLimiter(qps=100, burst=5), []

        async def one(index):
            await limiter.acquire()
            order.append((index, time.monotonic()))

        started, tasks = time.monotonic(), [asyncio.create_task(one(i)) for i in range(count)]
        await asyncio.sleep(0)
        assert len(order) == 5
        await asyncio.gather(*tasks)
        return [(index, when - started) for index, when in order]

    taken = asyncio.run(take(25))
    assert [index for index, _ in taken] == list(range(25))
    assert all(when >= (index - 4) / 100 - 0.002 for index, when in taken)


def test_silence_everywhere_is_overcome_within_45_seconds():
    """At worst a watch goes silent, then the first request after it, then a pause follows each."""
    deadlines = Deadlines(scale=1)
    assert deadlines.watch_silence + deadlines.request + 2 * deadlines.longest_pause < 45


def test_listing_starts_again_when_a_page_expires(plane, proxy, credentials, monkeypatch):
    monkeypatch.setattr(listing, "PAGE", 2)
    plane.apply([node("a"), *pods(5)])
    expired = {"code": 410, "reason": "Expired", "metadata": {"continue": "inconsistent"}}
    rule = proxy.on(r"/pods\?.*continue=", answer(410, expired), times=1)

    async def names():
        async with Client(credentials) as client:
            return (await listing.list_all(client, POD, lambda item: POD.decode(item).name))[0]

    assert asyncio.run(names()) == [f"pod-{i}" for i in range(5)]
    assert rule.hits == 1
    assert not proxy.seen("inconsistent")
