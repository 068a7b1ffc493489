"""Checks that several plugins' args share. A fault is a ValueError that names the field."""

import re

_NAME = r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_DNS_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_QUALIFIED = re.compile(rf"((?=[^/]{{1,253}}/){_DNS_LABEL}(\.{_DNS_LABEL})*/)?{_NAME}")


def check_key(field: str, key: str) -> None:
    if not _QUALIFIED.fullmatch(key):
        raise ValueError(f"{field}: {key!r} is not a name like zone or example.com/zone")


def check_range(field: str, value: int, lowest: int, highest: int) -> None:
    if not lowest <= value <= highest:
        raise ValueError(f"{field}: must be from {lowest} to {highest}, not {value}")
