"""HTTP_PROXY, HTTPS_PROXY and NO_PROXY. Unlike urllib, this reads them as Go programs do."""

import ipaddress
import os
from urllib.parse import urlsplit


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
