"""The functions on IP addresses, CIDR ranges and URLs."""

import re
from ipaddress import (
    IPv4Address,
    IPv4Interface,
    IPv6Address,
    IPv6Interface,
    ip_address,
    ip_interface,
)
from urllib.parse import SplitResult, parse_qs, quote, unquote, unquote_to_bytes, urlsplit

from cel_expr_python.cel import Type

from .values import BOOL, INT, OPAQUE, STRING, Signature, succeeds, tag, untag

# Addresses and ranges travel as their text in bytes with no tag, because `string()` must give it.


def _opaque(value: object) -> bytes:
    return str(value).encode()


def _text(value: str | bytes) -> str:
    return value if isinstance(value, str) else value.decode()


def _address(value: str | bytes) -> IPv4Address | IPv6Address:
    address = ip_address(_text(value))
    if isinstance(address, IPv6Address) and (address.scope_id or address.ipv4_mapped):
        raise ValueError(f"IP address {address} may have no zone and not be IPv4-mapped")
    return address


def _range(value: str | bytes) -> IPv4Interface | IPv6Interface:
    text = _text(value)
    if not (match := re.fullmatch("(.*)/(0|[1-9][0-9]*)", text)):
        raise ValueError(f"{text!r} is not a CIDR range, such as 10.0.0.0/8")
    _address(match[1])
    return ip_interface(text)


def _has_address(outer: bytes, address: str | bytes) -> bool:
    return _address(address) in _range(outer).network


def _has_range(outer: bytes, inner: str | bytes) -> bool:
    wide, narrow = _range(outer).network, _range(inner).network
    return narrow.network_address in wide and wide.prefixlen <= narrow.prefixlen


def _is_global_unicast(value: bytes) -> bool:
    """As Go has it, which includes private addresses."""
    ip = _address(value)
    special = ip.is_unspecified or ip.is_loopback or ip.is_multicast or ip.is_link_local
    return not special and str(ip) != "255.255.255.255"


def _is_link_local_multicast(value: bytes) -> bool:
    ip = _address(value)
    if ip.version == 4:
        return ip.packed.startswith(bytes((224, 0, 0)))
    return ip.is_multicast and ip.packed[1] % 16 == 2


# Kubernetes takes the URLs that may stand in an HTTP request: absolute URLs and absolute paths.

# urlsplit accepts nearly anything, so this says what Go's parser lets through.
_SCHEME = r"[A-Za-z][-+.A-Za-z0-9]*:"
_USER = r"(?:[-\w.:~!$&'()*+,;=@]|%[0-9A-Fa-f]{2})*@"
_HOST = r"""\[[^]/?]*\]|(?!\[)(?:[-\w.:~!$&'()*+,;=\]<>"\x80-\U0010ffff]|%25|%[89A-Fa-f]\w)*"""
_PATH = r"/(?:[^%?]|%[0-9A-Fa-f]{2})*"
_REQUEST_URI = re.compile(
    rf"\*|(?:{_SCHEME}//(?:{_USER})?(?P<host>(?:{_HOST})(?::[0-9]*)?)(?:{_PATH})?"
    rf"|{_SCHEME}(?:(?!//){_PATH}|[^/?][^?]*)?|{_PATH})(?:\?.*)?",
    re.ASCII,
)
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")
_PORT = re.compile(r":([0-9]*)$")
_WELL_ESCAPED = re.compile(r"[-\w.~!$&'()*+,;=:@\[\]%/]*", re.ASCII)
_BAD_PARAMETER = re.compile(r";|%(?![0-9A-Fa-f]{2})")


def parse_url(text: str) -> bytes:
    match = None if _CONTROL.search(text) else _REQUEST_URI.fullmatch(text)
    after_address = (match["host"] or "").rpartition("]")[2] if match else ""
    if not match or (":" in after_address and not _PORT.search(after_address)):
        raise ValueError(f"{text!r} is not a URL, such as https://example.com/path or /path")
    scheme = urlsplit(text).scheme
    return tag("url", scheme + text[len(scheme) :])


def _parts(url: bytes) -> SplitResult:
    return urlsplit(untag("url", url))


def _host(url: bytes) -> str:
    return unquote(_parts(url).netloc.rpartition("@")[2])


def _hostname(url: bytes) -> str:
    return _PORT.sub("", _host(url)).removeprefix("[").removesuffix("]")


def _escaped_path(url: bytes) -> str:
    parts = _parts(url)
    if parts.scheme and not parts.path.startswith("/"):  # As in mailto:someone
        return ""
    if _WELL_ESCAPED.fullmatch(parts.path):
        return parts.path
    return quote(unquote_to_bytes(parts.path), safe="$&+,/:;=@")


def _query(url: bytes) -> dict[str, list[str]]:
    pairs = (pair for pair in _parts(url).query.split("&") if not _BAD_PARAMETER.search(pair))
    return parse_qs("&".join(pairs), keep_blank_values=True)


FUNCTIONS = (
    Signature("ip", (STRING,), OPAQUE, lambda text: _opaque(_address(text))),
    Signature("isIP", (STRING,), BOOL, succeeds(_address)),
    Signature("ip.isCanonical", (STRING,), BOOL, lambda text: str(_address(text)) == text),
    Signature(".family", (OPAQUE,), INT, lambda ip: _address(ip).version),
    Signature(".isUnspecified", (OPAQUE,), BOOL, lambda ip: _address(ip).is_unspecified),
    Signature(".isLoopback", (OPAQUE,), BOOL, lambda ip: _address(ip).is_loopback),
    Signature(".isLinkLocalUnicast", (OPAQUE,), BOOL, lambda ip: _address(ip).is_link_local),
    Signature(".isLinkLocalMulticast", (OPAQUE,), BOOL, _is_link_local_multicast),
    Signature(".isGlobalUnicast", (OPAQUE,), BOOL, _is_global_unicast),
    Signature("cidr", (STRING,), OPAQUE, lambda text: _opaque(_range(text))),
    Signature("isCIDR", (STRING,), BOOL, succeeds(_range)),
    Signature(".containsIP", (OPAQUE, STRING), BOOL, _has_address),
    Signature(".containsIP", (OPAQUE, OPAQUE), BOOL, _has_address),
    Signature(".containsCIDR", (OPAQUE, STRING), BOOL, _has_range),
    Signature(".containsCIDR", (OPAQUE, OPAQUE), BOOL, _has_range),
    Signature(".ip", (OPAQUE,), OPAQUE, lambda cidr: _opaque(_range(cidr).ip)),
    Signature(".masked", (OPAQUE,), OPAQUE, lambda cidr: _opaque(_range(cidr).network)),
    Signature(".prefixLength", (OPAQUE,), INT, lambda cidr: _range(cidr).network.prefixlen),
    Signature("url", (STRING,), OPAQUE, parse_url),
    Signature("isURL", (STRING,), BOOL, succeeds(parse_url)),
    Signature(".getScheme", (OPAQUE,), STRING, lambda url: _parts(url).scheme),
    Signature(".getHost", (OPAQUE,), STRING, _host),
    Signature(".getHostname", (OPAQUE,), STRING, _hostname),
    Signature(".getPort", (OPAQUE,), STRING, lambda url: "".join(_PORT.findall(_host(url)))),
    Signature(".getEscapedPath", (OPAQUE,), STRING, _escaped_path),
    Signature(".getQuery", (OPAQUE,), Type.Map(STRING, Type.List(STRING)), _query),
)
