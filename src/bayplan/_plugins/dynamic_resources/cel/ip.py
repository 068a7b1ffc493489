"""IP addresses and CIDR ranges, by which network devices are selected.

They travel as their text in bytes with no tag, because `string()` must give that text.
"""

import re
from ipaddress import (
    IPv4Address,
    IPv4Interface,
    IPv6Address,
    IPv6Interface,
    ip_address,
    ip_interface,
)

from .values import BOOL, INT, OPAQUE, STRING, Signature, succeeds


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
)
