"""HTTPS for probes, metrics and /configz. It has its own thread, so it can report a stuck loop.

The API server is asked who a caller is, and whether they may read the page.
"""

import asyncio
import contextlib
import errno
import ipaddress
import logging
import os
import socket
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, NamedTuple, NoReturn

import msgspec
from aiohttp import web

from bayplan._errors import ApiError, InputError
from bayplan._kube import Client, Credentials, RateLimiter, find_target
from bayplan._logs import ThrottledLog
from bayplan._objects import Doc, dig

from .certificates import ServerTls
from .flags import Flags

log = logging.getLogger(__name__)

CACHE_SIZE = 1024
_PATHS = ("/healthz", "/livez", "/readyz", "/metrics", "/configz")
_CLIENT_AUTHORITY = "/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication"
_PROMETHEUS_TEXT = "text/plain; version=0.0.4; charset=utf-8"

Probe = Callable[[], str | None]
"""Returns what is wrong, if anything."""


class Pages(NamedTuple):
    live: Probe
    ready: Probe
    metrics: Callable[[], Awaitable[bytes]]
    configuration: Mapping[str, Any]


class Caller(msgspec.Struct):
    username: str = "system:anonymous"
    uid: str = ""
    groups: list[str] = msgspec.field(default_factory=lambda: ["system:unauthenticated"])
    extra: dict[str, list[str]] = {}


class _ReviewStatus(msgspec.Struct):
    authenticated: bool = False
    user: Caller = msgspec.field(default_factory=Caller)
    allowed: bool = False


class _Review(msgspec.Struct):
    status: _ReviewStatus


class _Reviews:
    """Asks the API server for one kind of review, and caches each answer for some seconds."""

    def __init__(self, client: Client, resource: str) -> None:
        self._client, self._path = client, f"/apis/{resource}"
        self._cache: dict[bytes, tuple[float, _ReviewStatus]] = {}

    async def ask(self, spec: Doc, if_allowed: float, otherwise: float) -> _ReviewStatus:
        expires, status = self._cache.get(key := msgspec.json.encode(spec), (0, None))
        if status is None or time.monotonic() >= expires:
            review = await self._client.call(_Review, "POST", self._path, {"spec": spec}, retries=1)
            status = review.status
            if len(self._cache) >= CACHE_SIZE:
                self._cache.clear()
            seconds = if_allowed if status.allowed else otherwise
            self._cache[key] = time.monotonic() + seconds, status
        return status


class DelegatedAuth:
    """Its methods raise ApiError when the API server cannot say."""

    def __init__(self, flags: Flags, authentication: Client, authorization: Client) -> None:
        self._flags = flags
        self._tokens = _Reviews(authentication, "authentication.k8s.io/v1/tokenreviews")
        self._access = _Reviews(authorization, "authorization.k8s.io/v1/subjectaccessreviews")

    def is_open(self, path: str) -> bool:
        rules = ["/" + rule.lstrip("/") for rule in self._flags.authorization_always_allow_paths]
        return any(path == r or (r.endswith("*") and path.startswith(r[:-1])) for r in rules)

    async def identify(self, certificate: dict[str, Any] | None, header: str) -> Caller | None:
        """From a verified client certificate or an Authorization header. None for a bad token."""
        subject = [pair for part in (certificate or {}).get("subject", ()) for pair in part]
        if name := dict(subject).get("commonName"):
            groups = [value for field, value in subject if field == "organizationName"]
            return Caller(name, groups=[*groups, "system:authenticated"])
        scheme, _, token = header.strip().partition(" ")
        if scheme.lower() != "bearer" or not token:
            return Caller()
        if not token.isascii():
            return None
        seconds = self._flags.authentication_token_webhook_cache_ttl
        status = await self._tokens.ask({"token": token}, seconds, seconds)
        return status.user if status.authenticated else None

    async def allows(self, caller: Caller, path: str) -> bool:
        if "system:masters" in caller.groups:  # so an admin gets in while the API server is down
            return True
        spec = {
            "user": caller.username,
            "uid": caller.uid,
            "groups": caller.groups,
            "extra": caller.extra,
            "nonResourceAttributes": {"verb": "get", "path": path},
        }
        if_allowed = self._flags.authorization_webhook_cache_authorized_ttl
        otherwise = self._flags.authorization_webhook_cache_unauthorized_ttl
        return (await self._access.ask(spec, if_allowed, otherwise)).allowed


class Server:
    """It listens from the start, so that a bad flag shows before anything is scheduled."""

    def __init__(self, flags: Flags, credentials: Credentials) -> None:
        self.pages: Pages | None = None
        """None while the scheduler waits for the server's version. It is live then, not ready."""
        self._flags = flags
        self._tls = ServerTls(flags)
        self._reviewers = [
            Credentials(find_target(kubeconfig)) if kubeconfig else credentials
            for kubeconfig in (flags.authentication_kubeconfig, flags.authorization_kubeconfig)
        ]
        self._errors = ThrottledLog(log)
        self._socket = _listen(flags)

    async def serve(self) -> NoReturn:
        async with contextlib.AsyncExitStack() as stack:
            limiter = RateLimiter(qps=200, burst=400)  # anonymous callers can cause these requests
            authentication, authorization = [
                await stack.enter_async_context(Client(each, limiter=limiter))
                for each in self._reviewers
            ]
            auth = DelegatedAuth(self._flags, authentication, authorization)
            # aiohttp would log a malformed request, and with it any token inside.
            muted = logging.Logger("muted", logging.CRITICAL)
            server = web.Server(lambda r: self._answer(auth, r), access_log=None, logger=muted)
            runner = web.ServerRunner(server, shutdown_timeout=0.5)
            await runner.setup()
            stack.push_async_callback(runner.cleanup)
            await web.SockSite(runner, self._socket, ssl_context=self._tls.context).start()
            log.info("serving HTTPS on %s port %d", *self._socket.getsockname()[:2])
            required = not self._flags.authentication_tolerate_lookup_failure
            await self._look_up_client_authority(authentication, required=required)
            while True:
                await asyncio.sleep(60 * authentication.deadlines.scale)
                await self._look_up_client_authority(authentication, required=False)
                try:
                    self._tls.reload()
                except InputError as error:
                    log.error("keeping the old serving certificate: %s", error)

    async def _answer(self, auth: DelegatedAuth, request: web.BaseRequest) -> web.Response:
        if request.path not in _PATHS:
            return web.Response(status=404, text="404 page not found")
        if request.method not in ("GET", "HEAD"):
            return _failure(405, "MethodNotAllowed", "only GET is served")
        try:
            if not auth.is_open(request.path):
                header = request.headers.get("Authorization", "")
                caller = await auth.identify(request.get_extra_info("peercert"), header)
                if caller is None:
                    return _failure(401, "Unauthorized", "Unauthorized")
                if not await auth.allows(caller, request.path):
                    message = f'User "{caller.username}" cannot get path "{request.path}"'
                    return _failure(403, "Forbidden", f"forbidden: {message}")
            return await self._page(request.path)
        except ApiError as error:
            self._errors.error(f"cannot check a caller's rights: {error}", about=error.status)
            return _failure(500, "InternalError", "the caller's rights could not be checked")
        except Exception:
            log.exception("cannot serve %s", request.path)
            raise

    async def _page(self, path: str) -> web.Response:
        if (pages := self.pages) is None:
            if path in ("/livez", "/healthz"):
                return web.Response(text="ok")
            return web.Response(status=500, text="the server's version has not been read yet")
        if path == "/metrics":
            body = await pages.metrics()
            return web.Response(body=body, headers={"Content-Type": _PROMETHEUS_TEXT})
        if path == "/configz":
            return web.json_response({"componentconfig": pages.configuration})
        problem = pages.live() or (pages.ready() if path == "/readyz" else None)
        return web.Response(status=500, text=problem) if problem else web.Response(text="ok")

    async def _look_up_client_authority(self, client: Client, *, required: bool) -> None:
        if self._flags.client_ca_file or self._flags.authentication_skip_lookup:
            return
        try:
            config_map = await client.call(Doc, "GET", _CLIENT_AUTHORITY)
            if authority := dig(config_map, "data", "client-ca-file"):
                self._tls.trust_clients(authority.encode(), "the cluster's client authority")
        except (ApiError, InputError) as error:
            if getattr(error, "status", 0) == 404:  # the cluster has none
                return
            problem = f"cannot look up the authority for client certificates: {error}"
            if required:
                raise InputError(problem) from None
            self._errors.error(problem)


def _listen(flags: Flags) -> socket.socket:
    try:
        address = ipaddress.ip_address(flags.bind_address or "0.0.0.0")
    except ValueError:
        raise InputError(f"--bind-address: {flags.bind_address!r} is not an IP address") from None
    both = address.is_unspecified and socket.has_dualstack_ipv6()
    try:
        return socket.create_server(
            ("::" if both else str(address), flags.secure_port),
            family=socket.AF_INET6 if both or address.version == 6 else socket.AF_INET,
            dualstack_ipv6=both,
            reuse_port=flags.permit_port_sharing,
        )
    except OSError as error:
        problem = f"cannot listen on {address} port {flags.secure_port}"
        if error.errno == errno.EADDRINUSE:
            advice = "it is in use, perhaps by kube-scheduler; choose another with --secure-port"
        else:
            advice = os.strerror(error.errno or 0)
        raise InputError(f"{problem}: {advice}") from None


def _failure(code: int, reason: str, message: str) -> web.Response:
    status = {"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": code}
    return web.json_response(status | {"reason": reason, "message": message}, status=code)
