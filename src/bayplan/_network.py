"""TLS and proxies, set up as Go programs set them up, for the API server and for extenders."""

import ipaddress
import os
import ssl
import sys
import tempfile
from urllib.parse import urlsplit


def load_key_pair(context: ssl.SSLContext, certificate: bytes, key: bytes) -> None:
    """Where the system allows, the key touches no disk, so the root filesystem can be read-only."""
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
    """The proxy's URL, or nothing if `url` is to be reached directly."""
    parts = urlsplit(url)
    proxy = "" if _bypasses_proxy(parts.hostname or "") else _environment(f"{parts.scheme}_proxy")
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy


def _environment(name: str) -> str:
    return os.environ.get(name.upper()) or os.environ.get(name, "")


def _bypasses_proxy(host: str) -> bool:
    """NO_PROXY takes CIDR ranges, and loopback is always direct."""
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
