"""TLS and proxies, set up as Go programs set them up, for the API server and for extenders."""

import ipaddress
import os
import ssl
import sys
import tempfile
from pathlib import Path
from urllib.parse import urlsplit

from bayplan._errors import InputError


def client_tls(authority: bytes, certificate: bytes, key: bytes, *, verify: bool) -> ssl.SSLContext:
    """Each is PEM or empty. Without an authority, the system's are trusted."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if not verify:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    elif authority:
        trust(context, authority, "the certificate authority")
    else:
        context.load_default_certs()
    if certificate or key:
        try:
            load_key_pair(context, certificate, key)
        except ssl.SSLError:
            raise InputError("the client certificate and key are not a PEM pair") from None
    return context


def trust(context: ssl.SSLContext, authority: bytes, source: str) -> None:
    """As in Go, any certificate that is given counts as a root, also an intermediate one."""
    try:
        context.load_verify_locations(cadata=authority.decode("ascii", errors="ignore"))
    except (ssl.SSLError, ValueError):
        raise InputError(f"{source} holds no certificate in PEM") from None
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN


def read_credential(path: str | Path) -> bytes:
    """A certificate, key or token from a file. An empty path means that there is none."""
    try:
        return Path(path).read_bytes() if path else b""
    except OSError as error:
        raise InputError(f"cannot read the credentials in {path}: {error.strerror}") from None


def load_key_pair(context: ssl.SSLContext, certificate: bytes, key: bytes) -> None:
    """`ssl` reads keys only from paths. On Linux the file is in memory, so no disk is needed."""
    pem = certificate + b"\n" + key
    # The empty password stops OpenSSL from prompting for one.
    if sys.platform == "linux" and hasattr(os, "memfd_create"):
        with os.fdopen(os.memfd_create("pem"), "wb", buffering=0) as memory:
            memory.write(pem)
            context.load_cert_chain(f"/proc/self/fd/{memory.fileno()}", password="")
    else:
        with tempfile.TemporaryDirectory() as folder:
            with tempfile.NamedTemporaryFile(dir=folder, delete=False) as file:
                file.write(pem)
            context.load_cert_chain(file.name, password="")


def proxy_for(url: str) -> str:
    """The proxy's URL from HTTP_PROXY, HTTPS_PROXY and NO_PROXY. Empty if there is none."""
    parts = urlsplit(url)
    proxy = "" if _bypasses_proxy(parts.hostname or "") else _environment(f"{parts.scheme}_proxy")
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy


def _environment(name: str) -> str:
    return os.environ.get(name.upper()) or os.environ.get(name, "")


def _bypasses_proxy(host: str) -> bool:
    """Unlike in urllib, NO_PROXY takes CIDR ranges, and loopback is always direct."""
    rules = [rule.strip().lower() for rule in _environment("no_proxy").split(",")]
    for rule in filter(None, ["localhost", "127.0.0.0/8", "::1", *rules]):
        try:
            if ipaddress.ip_address(host) in ipaddress.ip_network(rule, strict=False):
                return True
        except ValueError:
            domain = rule.partition(":")[0].lstrip("*.")
            if rule == "*" or (domain and f".{host}".endswith(f".{domain}")):
                return True
    return False
