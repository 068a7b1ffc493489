"""Who is calling the HTTPS server, and whether they may: the API server is asked both."""

import time
from typing import Any, Generic, TypeVar

import msgspec

from bayplan._live.client.rest import Client
from bayplan._live.flags import Flags

CACHE_SIZE = 1024
_AUTHENTICATED = "system:authenticated"

T = TypeVar("T")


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


class _TtlCache(Generic[T]):
    def __init__(self) -> None:
        self._entries: dict[object, tuple[float, T]] = {}

    def get(self, key: object) -> T | None:
        expires, value = self._entries.get(key, (0, None))
        return value if time.monotonic() < expires else None

    def put(self, key: object, value: T, seconds: float) -> None:
        if len(self._entries) >= CACHE_SIZE:
            self._entries.clear()
        self._entries[key] = time.monotonic() + seconds, value


class DelegatedAuth:
    """Its methods raise ApiError when the API server cannot say."""

    def __init__(self, flags: Flags, authentication: Client, authorization: Client) -> None:
        self._flags = flags
        self._authentication = authentication
        self._authorization = authorization
        self._tokens: _TtlCache[_ReviewStatus] = _TtlCache()
        self._decisions: _TtlCache[bool] = _TtlCache()

    def is_open(self, path: str) -> bool:
        rules = ["/" + rule.lstrip("/") for rule in self._flags.authorization_always_allow_paths]
        return any(path == r or (r.endswith("*") and path.startswith(r[:-1])) for r in rules)

    async def identify(self, certificate: dict[str, Any] | None, header: str) -> Caller | None:
        """From a verified client certificate or an Authorization header. None for a bad token."""
        subject = [pair for part in (certificate or {}).get("subject", ()) for pair in part]
        if name := dict(subject).get("commonName"):
            groups = [value for field, value in subject if field == "organizationName"]
            return Caller(name, groups=[*groups, _AUTHENTICATED])
        scheme, _, token = header.strip().partition(" ")
        if scheme.lower() != "bearer" or not token:
            return Caller()
        if not token.isascii():
            return None
        status = self._tokens.get(token)
        if status is None:
            path = "/apis/authentication.k8s.io/v1/tokenreviews"
            status = await _review(self._authentication, path, {"token": token})
            self._tokens.put(token, status, self._flags.authentication_token_webhook_cache_ttl)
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
        key = msgspec.json.encode(spec)
        allowed = self._decisions.get(key)
        if allowed is None:
            reviews = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
            allowed = (await _review(self._authorization, reviews, spec)).allowed
            seconds = (
                self._flags.authorization_webhook_cache_authorized_ttl
                if allowed
                else self._flags.authorization_webhook_cache_unauthorized_ttl
            )
            self._decisions.put(key, allowed, seconds)
        return allowed


async def _review(client: Client, path: str, spec: dict[str, Any]) -> _ReviewStatus:
    reply = await client.request("POST", path, {"spec": spec}, retries=1)
    return msgspec.json.decode(reply, type=_Review).status
