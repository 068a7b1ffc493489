"""HTTPS for probes, metrics and /configz. It has its own thread, so it can report a stuck loop."""

import asyncio
import contextlib
import errno
import ipaddress
import logging
import os
import socket
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, NoReturn

import msgspec
from aiohttp import web

from bayplan._errors import ApiError, InputError
from bayplan._live.client.credentials import Credentials
from bayplan._live.client.deadlines import Deadlines
from bayplan._live.client.kubeconfig import find_target
from bayplan._live.client.rate_limiter import RateLimiter
from bayplan._live.client.rest import Client
from bayplan._live.flags import Flags
from bayplan._live.logs import ThrottledLog
from bayplan._live.serving.auth import DelegatedAuth
from bayplan._live.serving.certificates import ServerTls

log = logging.getLogger(__name__)

_PATHS = ("/healthz", "/livez", "/readyz", "/metrics", "/configz")
_CLIENT_AUTHORITY = "/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication"
_PROMETHEUS_TEXT = "text/plain; version=0.0.4; charset=utf-8"

Probe = Callable[[], str | None]
"""Returns what is wrong, if anything."""


class _ConfigMap(msgspec.Struct):
    data: dict[str, str] = {}


class Server:
    """Takes its port when made, so a mistake in the flags shows before anything is scheduled."""

    def __init__(
        self,
        flags: Flags,
        credentials: Credentials,
        *,
        live: Probe,
        ready: Probe,
        metrics: Callable[[], Awaitable[bytes]],
        configuration: Mapping[str, Any],
    ) -> None:
        self._flags = flags
        self._tls = ServerTls(flags)
        self._reviewers = [
            Credentials(find_target(kubeconfig)) if kubeconfig else credentials
            for kubeconfig in (flags.authentication_kubeconfig, flags.authorization_kubeconfig)
        ]
        self._errors = ThrottledLog(log)
        self._live, self._ready = live, ready
        self._metrics, self._configuration = metrics, configuration
        self._socket = _listen(flags)

    async def serve(self) -> NoReturn:
        deadlines = Deadlines.from_environment()
        async with contextlib.AsyncExitStack() as stack:
            limiter = RateLimiter(qps=200, burst=400)  # anonymous callers can cause these requests
            authentication, authorization = [
                await stack.enter_async_context(Client(each, limiter=limiter, deadlines=deadlines))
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
                await asyncio.sleep(60 * deadlines.scale)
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
        if path == "/metrics":
            body = await self._metrics()
            return web.Response(body=body, headers={"Content-Type": _PROMETHEUS_TEXT})
        if path == "/configz":
            return web.json_response({"componentconfig": self._configuration})
        problem = self._live() or (self._ready() if path == "/readyz" else None)
        return web.Response(status=500, text=problem) if problem else web.Response(text="ok")

    async def _look_up_client_authority(self, client: Client, *, required: bool) -> None:
        if self._flags.client_ca_file or self._flags.authentication_skip_lookup:
            return
        try:
            reply = await client.request("GET", _CLIENT_AUTHORITY)
            if authority := msgspec.json.decode(reply, type=_ConfigMap).data.get("client-ca-file"):
                self._tls.trust_clients(authority.encode(), "the cluster's client authority")
        except (ApiError, InputError, msgspec.DecodeError) as error:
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
