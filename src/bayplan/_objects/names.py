"""What the API server allows in names and labels."""

import re

_DNS_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_SUBDOMAIN = re.compile(rf"{_DNS_LABEL}(\.{_DNS_LABEL})*")
_LABEL_VALUE = re.compile(r"([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?")
_LABEL_RULE = "up to 63 letters, digits, and within them -, _ and ."


def is_subdomain(text: str) -> bool:
    """The form of most objects' names."""
    return len(text) <= 253 and bool(_SUBDOMAIN.fullmatch(text))


def is_label_value(text: str) -> bool:
    return bool(_LABEL_VALUE.fullmatch(text))


def check_label(field: str, key: str, value: str) -> None:
    """Raises a ValueError that leads with `field`."""
    domain, slash, name = key.rpartition("/")
    if not (name and is_label_value(name)) or (slash and not is_subdomain(domain)):
        raise ValueError(
            f"{field}: {key!r} is not a valid key: an optional DOMAIN/, then {_LABEL_RULE}"
        )
    if not is_label_value(value):
        raise ValueError(f"{field}: {value!r} is not a valid value: {_LABEL_RULE}")
