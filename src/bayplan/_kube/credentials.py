"""A user's tokens and certificates, kept fresh as they rotate or expire."""

import base64
import logging
import math
import os
import ssl
import subprocess
import sys
import threading
import time
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any
from urllib.parse import quote

import msgspec

from bayplan._errors import InputError
from bayplan._network import client_tls, read_credential

from .kubeconfig import AuthProvider, Exec, Target, User

log = logging.getLogger(__name__)

REREAD_SECONDS = 60
# However many requests are refused at once, the files are read or the plugin run only this often.
PAUSE_SECONDS = 1
EXEC_SECONDS = 300  # long enough for a person to log in


@dataclass(frozen=True)
class Identity:
    """What a request presents to the server, until `expires` on the wall clock."""

    headers: tuple[tuple[str, str], ...] = field(repr=False)
    tls: ssl.SSLContext
    expires: float


class _Issued(msgspec.Struct, rename="camel"):
    token: str | None = None
    client_certificate_data: str | None = None
    client_key_data: str | None = None
    expiration_timestamp: datetime | None = None


class _ExecCredential(msgspec.Struct, rename="camel"):
    api_version: str
    status: _Issued


class _Claims(msgspec.Struct):
    exp: float


class Credentials:
    """Shared by every client of one target, on any thread. Raises InputError if there are none."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self._lock = threading.Lock()
        self._tls: tuple[tuple[bytes, ...], ssl.SSLContext] | None = None
        self._loaded = -math.inf
        self.current = self._load()

    def refresh(self, stale: Identity) -> Identity:
        """Replace an identity that has expired or was refused. This blocks."""
        with self._lock:
            if self.current is stale and time.monotonic() - self._loaded >= PAUSE_SECONDS:
                try:
                    self.current = self._load()
                except InputError as error:
                    log.error("cannot renew the credentials, keeping the old ones: %s", error)
                self._loaded = time.monotonic()
            return self.current

    def _load(self) -> Identity:
        cluster, user = self.target.cluster, self.target.user
        authority = cluster.certificate_authority_data or read_credential(
            cluster.certificate_authority
        )
        if authority and cluster.insecure_skip_tls_verify and self.target.url.startswith("https:"):
            raise InputError(
                "the kubeconfig's cluster has both a certificate authority and "
                "insecure-skip-tls-verify: remove one of them"
            )
        certificate = user.client_certificate_data or read_credential(user.client_certificate)
        key = user.client_key_data or read_credential(user.client_key)
        token = _token(user)
        expires = time.time() + REREAD_SECONDS
        if user.auth_provider and not token:
            token = _id_token(user.auth_provider)
        if user.exec and not (token or user.username or certificate):
            issued = self._run(user.exec, authority)
            token = issued.token or ""
            certificate = (issued.client_certificate_data or "").encode()
            key = (issued.client_key_data or "").encode()
            expiry = issued.expiration_timestamp
            expires = expiry.timestamp() if expiry else math.inf
        return Identity(self._headers(token), self._context(authority, certificate, key), expires)

    def _headers(self, token: str) -> tuple[tuple[str, str], ...]:
        user = self.target.user
        basic = user.username and base64.b64encode(f"{user.username}:{user.password}".encode())
        headers = [
            ("Authorization", f"Bearer {token}" if token else ""),
            ("Authorization", f"Basic {basic.decode()}" if basic and not token else ""),
            ("Impersonate-User", user.as_user),
            ("Impersonate-Uid", user.as_uid),
            *(("Impersonate-Group", group) for group in user.as_groups),
            *(
                (f"Impersonate-Extra-{quote(name, safe='')}", value)
                for name, values in user.as_user_extra.items()
                for value in values
            ),
        ]
        if not all(value.isprintable() for _, value in headers):
            raise InputError("the user's token or name holds a control character")
        if not self.target.url.startswith("https:"):
            return ()  # like kubectl, never send credentials in the clear
        return tuple((name, value) for name, value in headers if value)

    def _context(self, authority: bytes, certificate: bytes, key: bytes) -> ssl.SSLContext:
        """A new context closes the client's connections, so make one only if a file changed."""
        pems = authority, certificate, key
        if self._tls is None or self._tls[0] != pems:
            verify = not self.target.cluster.insecure_skip_tls_verify
            self._tls = pems, client_tls(*pems, verify=verify)
        return self._tls[1]

    def _run(self, plugin: Exec, authority: bytes) -> _Issued:
        name = f"credential plugin {plugin.command}"
        interactive = plugin.interactive_mode != "Never" and bool(sys.stdin and sys.stdin.isatty())
        if plugin.interactive_mode == "Always" and not interactive:
            raise InputError(f"{name} needs a terminal")
        spec: dict[str, Any] = {"interactive": interactive}
        if plugin.provide_cluster_info:
            spec["cluster"] = self._cluster_info(authority)
        request = {"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec}
        environment = os.environ | {variable.name: variable.value for variable in plugin.env}
        environment["KUBERNETES_EXEC_INFO"] = msgspec.json.encode(request).decode()
        # Only the command is ever named: its arguments and output may be secrets.
        try:
            run = subprocess.run(
                [plugin.command, *plugin.args],
                env=environment,
                stdin=None if interactive else subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                timeout=EXEC_SECONDS,
            )
        except OSError as error:
            raise InputError(f"{name}: {error.strerror}. {plugin.install_hint}".strip()) from None
        except subprocess.TimeoutExpired:
            raise InputError(f"{name} gave no answer in {EXEC_SECONDS} s") from None
        if run.returncode:
            raise InputError(f"{name} exited with status {run.returncode}")
        try:
            reply = msgspec.json.decode(run.stdout, type=_ExecCredential)
        except msgspec.DecodeError as error:
            raise InputError(f"{name} printed no ExecCredential: {error}") from None
        if reply.api_version != plugin.api_version:
            raise InputError(f"{name} answered in {reply.api_version}, not {plugin.api_version}")
        if not (reply.status.token or reply.status.client_certificate_data):
            raise InputError(f"{name} gave neither a token nor a certificate")
        return reply.status

    def _cluster_info(self, authority: bytes) -> dict[str, Any]:
        cluster = self.target.cluster
        extensions = {each.get("name"): each.get("extension") for each in cluster.extensions}
        info = {
            "server": self.target.url,
            "tls-server-name": cluster.tls_server_name,
            "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
            "certificate-authority-data": authority,
            "proxy-url": cluster.proxy_url,
            "config": extensions.get("client.authentication.k8s.io/exec"),
        }
        return {key: value for key, value in info.items() if value}


def _token(user: User) -> str:
    """As in kubectl, `tokenFile` wins, and `token` stands in while that cannot be read."""
    try:
        return read_credential(user.token_file).decode(errors="replace").strip() or user.token
    except InputError:
        if not user.token:
            raise
        return user.token


def _id_token(provider: AuthProvider) -> str:
    """It is never refreshed: that can use up the refresh token, which kubectl still needs."""
    if provider.name != "oidc":
        raise InputError(f"auth-provider {provider.name!r} is not supported: use its exec plugin")
    token = provider.config.get("id-token", "")
    try:
        _, claims, _ = token.split(".")
        expiry = msgspec.json.decode(base64.urlsafe_b64decode(f"{claims}=="), type=_Claims).exp
    except ValueError:
        expiry = 0
    if expiry < time.time():
        raise InputError(
            "auth-provider oidc: the id-token is missing or has expired, and bayplan does not "
            "refresh it. Run `kubectl version`, which does, and start bayplan again; "
            "or use an exec plugin such as kubelogin"
        )
    return token
