"""A table of kubeconfigs, each run through kubectl and through bayplan on a real API server."""

import asyncio
import base64
import json
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from bayplan._errors import ApiError, InputError
from bayplan._kube import Client, Credentials, find_target
from tests.live.builders import encoded
from tests.live.proxy import Proxy, answer, cut, tunnel
from tools.binaries import binary

PATH = "/api/v1/namespaces/default"  # which only a known user may read
DIRECT, PROXIED = "connects", "connects through the proxy"
ISSUE = (
    "import json, sys; print(json.dumps({'apiVersion': 'client.authentication.k8s.io/v1',"
    "'kind': 'ExecCredential', 'status': {'token': sys.argv[1]}}))"
)


def oidc(expiry):
    claims = base64.urlsafe_b64encode(json.dumps({"exp": expiry}).encode()).decode().rstrip("=")
    config = {"idp-issuer-url": "https://127.0.0.1", "client-id": "c", "id-token": f"h.{claims}.s"}
    return {"auth-provider": {"name": "oidc", "config": config}}


def row(outcome, cluster=(), user=None, env=(), fault=None):
    """`outcome` is DIRECT, PROXIED or words of bayplan's error. {names} are filled in by `site`."""
    return outcome, dict(cluster), user or {"token": "{token}"}, dict(env), fault


def no_proxy(rules, outcome):
    # Go exempts `localhost` only in lower case, so this name can be proxied and stays on loopback.
    cluster = {"server": "https://LOCALHOST:{port}", "tls-server-name": "127.0.0.1"}
    return row(outcome, cluster, env={"HTTPS_PROXY": "{http_proxy}", "NO_PROXY": rules})


def redirect(status, location):
    return lambda fill: answer(status, "", [f"Location: {fill(location)}"])


NO_CA = {"certificate-authority-data": None}
TABLE = {
    "token": row(DIRECT),
    "wrong token": row("refused the credentials", user={"token": "wrong"}),
    "relative tokenFile": row(DIRECT, user={"tokenFile": "token"}),
    "tokenFile over token": row(DIRECT, user={"tokenFile": "token", "token": "wrong"}),
    "token without its tokenFile": row(DIRECT, user={"tokenFile": "gone", "token": "{token}"}),
    "impersonation": row("forbidden", user={"token": "{token}", "as": "nobody"}),
    "exec plugin": row(DIRECT, user={"exec": {
        "apiVersion": "client.authentication.k8s.io/v1", "interactiveMode": "Never",
        "command": sys.executable, "args": ["-Sc", ISSUE, "{token}"],
    }}),
    "expired oidc": row("does not refresh it", user=oidc(1)),
    "relative CA": row(DIRECT, NO_CA | {"certificate-authority": "ca.crt"}),
    "no CA": row("certificate verify failed", NO_CA),
    "insecure": row(DIRECT, NO_CA | {"insecure-skip-tls-verify": True}),
    "insecure with a CA": row("remove one of them", {"insecure-skip-tls-verify": True}),
    "wrong tls-server-name": row("certificate verify failed", {"tls-server-name": "other"}),
    "dropped connection": row(DIRECT, fault=lambda _: cut),
    "307": row(DIRECT, fault=redirect(307, f"{PATH}?moved")),
    "302": row(DIRECT, fault=redirect(302, "default?moved")),
    "308 to another port": row(DIRECT, fault=redirect(308, "{plane}" + PATH)),
    "http proxy": row(PROXIED, {"proxy-url": "{http_proxy}"}),
    "https proxy": row(PROXIED, {"proxy-url": "{https_proxy}"}),
    "https proxy of another CA": row("certificate verify failed", {
        "server": "{plane}", "proxy-url": "{https_proxy}", **NO_CA,
        "certificate-authority": "{plane_ca}",
    }),
    "loopback is never proxied": row(DIRECT, env={"HTTPS_PROXY": "{http_proxy}"}),
    "NO_PROXY of others": no_proxy("host,other", PROXIED),
    "NO_PROXY": no_proxy("other, localhost", DIRECT),
    "NO_PROXY of all": no_proxy("*", DIRECT),
    "NO_PROXY with the port": no_proxy("localhost:{port}", DIRECT),
    "NO_PROXY with another port": no_proxy("localhost:1", PROXIED),
    "NO_PROXY with a leading dot": no_proxy(".localhost,*.localhost", PROXIED),
}  # fmt: skip


@pytest.fixture
def site(_shared_plane, tmp_path, monkeypatch):
    """The API server behind a front that can misbehave, and two proxies that lead to the front."""
    plane = _shared_plane  # Nothing is written, so it needs no reset.
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.startswith("KUBERNETES_"):
            monkeypatch.delenv(name)
    with Proxy(plane) as front, Proxy(plane, tls=False) as plain, Proxy(plane) as secure:
        for proxy in (plain, secure):
            proxy.on("CONNECT", tunnel(front.port))
        authority = front.certificate + plane.ca_file.read_bytes()
        (tmp_path / "ca.crt").write_bytes(authority)
        (tmp_path / "token").write_text(plane.tokens["admin"] + "\n")
        names = {
            "token": plane.tokens["admin"], "port": front.port, "plane": plane.url,
            "plane_ca": plane.ca_file, "http_proxy": plain.url, "https_proxy": secure.url,
        }  # fmt: skip

        def fill(text):
            for name, value in names.items():
                text = text.replace(f"{{{name}}}", str(value))
            return text

        def kubeconfig(cluster, user):
            usual = {"server": front.url, "certificate-authority-data": encoded(authority)}
            (tmp_path / "config").write_text(fill(json.dumps({
                "current-context": "x",
                "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u"}}],
                "clusters": [{"name": "c", "cluster": usual | cluster}],
                "users": [{"name": "u", "user": user}],
            })))  # fmt: skip
            return str(tmp_path / "config")

        def tunnels():
            return len(plain.requests + secure.requests)

        yield SimpleNamespace(front=front, fill=fill, kubeconfig=kubeconfig, tunnels=tunnels)


def through_kubectl(kubeconfig):
    own = [f"--kubeconfig={kubeconfig}", f"--cache-dir={kubeconfig}.cache"]
    argv = [binary("kubectl"), *own, "get", "namespace", "default", "-o", "json"]
    run = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if run.returncode:
        raise InputError(run.stderr)
    return run.stdout


def through_bayplan(kubeconfig):
    async def get():
        async with Client(Credentials(find_target(kubeconfig))) as client:
            return await client.request("GET", PATH)

    return asyncio.run(get())


@pytest.mark.parametrize("name", TABLE)
def test_bayplan_connects_where_kubectl_does(site, monkeypatch, name):
    expected, cluster, user, env, fault = TABLE[name]
    for variable, value in env.items():
        monkeypatch.setenv(variable, site.fill(value))
    kubeconfig = site.kubeconfig(cluster, user)

    def outcome(program):
        rule = fault and site.front.on(f"{PATH}$", fault(site.fill), times=1)
        before = site.tunnels()
        assert json.loads(program(kubeconfig))["metadata"]["name"] == "default"
        assert not rule or rule.hits == 1
        return PROXIED if site.tunnels() > before else DIRECT

    if expected in (DIRECT, PROXIED):
        assert outcome(through_kubectl) == outcome(through_bayplan) == expected
    else:
        with pytest.raises(InputError):
            through_kubectl(kubeconfig)
        with pytest.raises((InputError, ApiError), match=expected):
            through_bayplan(kubeconfig)


def test_both_send_an_oidc_token_that_has_not_expired(site):
    user, namespace = oidc(2**32), {"apiVersion": "v1", "kind": "Namespace"}
    site.front.on(PATH, answer(200, namespace, ["Content-Type: application/json"]))
    through_kubectl(site.kubeconfig({}, {"token": "{token}"}))  # which fills its discovery cache
    through_kubectl(site.kubeconfig({}, user))
    through_bayplan(site.kubeconfig({}, user))
    sent = [request.headers["authorization"] for request in site.front.seen(PATH)[1:]]
    assert sent == [f"Bearer {user['auth-provider']['config']['id-token']}"] * 2


@pytest.mark.parametrize(
    ("location", "cause"),
    [
        ("https://localhost:{port}/moved", "credentials are sent to no other host"),
        ("{http_proxy}/moved", "credentials are sent to no other host"),
        ("https://127.0.0.1:port/moved", "not a URL"),
        (PATH, "over 10 times"),
    ],
)
def test_redirects_that_bayplan_refuses(site, location, cause):
    site.front.on(PATH, redirect(307, location)(site.fill))
    insecure = NO_CA | {"insecure-skip-tls-verify": True}
    with pytest.raises(ApiError, match=cause):
        through_bayplan(site.kubeconfig(insecure, {"token": "{token}"}))
    assert not site.front.seen("moved")
    assert not site.tunnels()
