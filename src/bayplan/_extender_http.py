"""Calls scheduler extenders over HTTP and HTTPS."""

import ssl
from collections.abc import Iterable
from functools import cache

import aiohttp

from bayplan._config import ExtenderSpec, ExtenderTls
from bayplan._errors import InputError
from bayplan._framework import SchedulingError
from bayplan._network import client_tls, proxy_for, read_credential

# A reply repeats at most the nodes that were sent, so one this much longer is a runaway.
_REPLY_ALLOWANCE = 64 << 20

_proxy_for = cache(proxy_for)


class ExtenderCaller:
    """Use it from one event loop."""

    def __init__(self, extenders: Iterable[ExtenderSpec], *, keep_open: bool = True) -> None:
        """The certificates of `extenders` are read now, and a bad one is an `InputError`.

        Without `keep_open`, no connection outlasts the calls under way, so none needs closing.
        """
        self._keep_open, self._calls = keep_open, 0
        self._session: aiohttp.ClientSession | None = None
        self._tls = {spec: _tls_context(spec) for spec in extenders}

    async def call(self, spec: ExtenderSpec, verb: str, body: bytes) -> bytes:
        """POST JSON and return the reply's body. Any failure is a `SchedulingError`."""
        url = f"{spec.url_prefix.rstrip('/')}/{verb}"
        self._calls += 1
        try:
            return await self._post(spec, verb, url, body)
        except TimeoutError:
            cause = f"no reply within its httpTimeout of {spec.http_timeout:g}s"
        except (aiohttp.InvalidURL, aiohttp.NonHttpUrlClientError):
            cause = "urlPrefix must be an http:// or https:// address"
        except (aiohttp.ClientError, OSError, ValueError) as error:
            cause = str(error) or type(error).__name__
        finally:
            self._calls -= 1
            if not (self._keep_open or self._calls):
                await self.close()
        raise SchedulingError(f"failed {verb} with extender at URL {url}: {cause}")

    async def close(self) -> None:
        session, self._session = self._session, None
        if session is not None:
            await session.close()

    async def _post(self, spec: ExtenderSpec, verb: str, url: str, body: bytes) -> bytes:
        if self._session is None:
            # No limit: time spent waiting for a connection would count against httpTimeout.
            self._session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0),
                cookie_jar=aiohttp.DummyCookieJar(),
            )
        server_name = spec.tls_config.server_name if spec.tls_config else ""
        async with self._session.post(
            url,
            data=aiohttp.BytesPayload(body, content_type="application/json"),
            proxy=_proxy_for(spec.url_prefix) or None,
            ssl=self._tls[spec],
            server_hostname=server_name if server_name and url.startswith("https:") else None,
            timeout=aiohttp.ClientTimeout(spec.http_timeout if spec.http_timeout > 0 else None),
        ) as response:
            if response.status != 200:
                raise SchedulingError(
                    f"failed {verb} with extender at URL {url}, code {response.status}"
                )
            reply = bytearray()
            async for chunk in response.content.iter_any():
                reply += chunk
                if len(reply) > 4 * len(body) + _REPLY_ALLOWANCE:
                    raise ValueError(f"its reply has not ended after {len(reply) >> 20} MiB")
            return bytes(reply)


def _tls_context(spec: ExtenderSpec) -> ssl.SSLContext:
    tls = spec.tls_config or ExtenderTls()
    try:
        authority = _pem(tls.ca_data, tls.ca_file)
        pair = _pem(tls.cert_data, tls.cert_file), _pem(tls.key_data, tls.key_file)
        # As in kube-scheduler, enableHTTPS without an authority verifies nothing, and a
        # certificate without its key is ignored.
        insecure = tls.insecure or (spec.enable_https and not authority)
        return client_tls(authority, *(pair if all(pair) else (b"", b"")), verify=not insecure)
    except (OSError, ValueError) as error:
        raise InputError(f"extender {spec.url_prefix}: cannot use tlsConfig: {error}") from None


def _pem(data: bytes | None, path: str) -> bytes:
    if not (content := data or read_credential(path)) and path:
        raise ValueError(f"{path} is empty")
    return content
