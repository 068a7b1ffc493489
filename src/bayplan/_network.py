"""TLS and proxies, set up as Go programs set them up, for the API server and for extenders."""

import ipaddress
import os
import re
import ssl
import sys
import tempfile
from pathlib import Path
from urllib.parse import SplitResult, urlsplit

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


def port_of(url: SplitResult) -> int:
    return url.port or (443 if url.scheme == "https" else 80)


def proxy_for(url: str) -> str:
    """The proxy's URL from HTTP_PROXY, HTTPS_PROXY and NO_PROXY. Empty if there is none."""
    parts = urlsplit(url)
    proxy = "" if _bypasses_proxy(parts) else _environment(f"{parts.scheme}_proxy")
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy


def _environment(name: str) -> str:
    return os.environ.get(name.upper()) or os.environ.get(name, "")


def _bypasses_proxy(url: SplitResult) -> bool:
    """Go's rules. Unlike in urllib, NO_PROXY takes CIDR ranges, and loopback is always direct."""
    if url.netloc.partition(":")[0] == "localhost":
        return True
    for rule in ("127.0.0.0/8", "::1", *_environment("no_proxy").lower().split(",")):
        with_port = re.fullmatch(r"(\[.*\]|[^:]*):([0-9]*)", rule.strip())
        pattern, port = with_port.groups() if with_port else (rule.strip(), "")
        if port in ("", str(port_of(url))) and _matches(url.hostname or "", pattern.strip("[]")):
            return True
    return False


def _matches(host: str, pattern: str) -> bool:
    """`example.com` is that host and all below it; `.example.com` is only those below."""
    if pattern in ("", "*"):
        return pattern == "*"
    try:
        return ipaddress.ip_address(host) in ipaddress.ip_network(pattern, strict=False)
    except ValueError:
        if pattern.startswith((".", "*.")):
            return host.endswith(pattern.removeprefix("*"))
        return f".{host}".endswith(f".{pattern}")
