"""IP addresses and CIDR ranges, by which network devices are selected."""

import re
from ipaddress import (
    IPv4Address,
    IPv4Interface,
    IPv6Address,
    IPv6Interface,
    ip_address,
    ip_interface,
)

from .values import BOOL, INT, STRING, TAGGED, Signature, succeeds, tag, untag


def _address(value: str | bytes) -> IPv4Address | IPv6Address:
    address = ip_address(value if isinstance(value, str) else untag("ip", value))
    if isinstance(address, IPv6Address) and (address.scope_id or address.ipv4_mapped):
        raise ValueError(f"IP address {address} may have no zone and not be IPv4-mapped")
    return address


def _range(value: str | bytes) -> IPv4Interface | IPv6Interface:
    text = value if isinstance(value, str) else untag("cidr", value)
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
    Signature("ip", (STRING,), TAGGED, lambda text: tag("ip", _address(text))),
    Signature("isIP", (STRING,), BOOL, succeeds(_address)),
    Signature("ip.isCanonical", (STRING,), BOOL, lambda text: str(_address(text)) == text),
    Signature(".family", (TAGGED,), INT, lambda ip: _address(ip).version),
    Signature(".isUnspecified", (TAGGED,), BOOL, lambda ip: _address(ip).is_unspecified),
    Signature(".isLoopback", (TAGGED,), BOOL, lambda ip: _address(ip).is_loopback),
    Signature(".isLinkLocalUnicast", (TAGGED,), BOOL, lambda ip: _address(ip).is_link_local),
    Signature(".isLinkLocalMulticast", (TAGGED,), BOOL, _is_link_local_multicast),
    Signature(".isGlobalUnicast", (TAGGED,), BOOL, _is_global_unicast),
    Signature("cidr", (STRING,), TAGGED, lambda text: tag("cidr", _range(text))),
    Signature("isCIDR", (STRING,), BOOL, succeeds(_range)),
    Signature(".containsIP", (TAGGED, STRING), BOOL, _has_address),
    Signature(".containsIP", (TAGGED, TAGGED), BOOL, _has_address),
    Signature(".containsCIDR", (TAGGED, STRING), BOOL, _has_range),
    Signature(".containsCIDR", (TAGGED, TAGGED), BOOL, _has_range),
    Signature(".ip", (TAGGED,), TAGGED, lambda cidr: tag("ip", _range(cidr).ip)),
    Signature(".masked", (TAGGED,), TAGGED, lambda cidr: tag("cidr", _range(cidr).network)),
    Signature(".prefixLength", (TAGGED,), INT, lambda cidr: _range(cidr).network.prefixlen),
)
