"""URLs. Kubernetes takes what may stand in an HTTP request: an absolute URL or an absolute path."""

import re
from urllib.parse import SplitResult, parse_qs, quote, unquote, unquote_to_bytes, urlsplit

from cel_expr_python.cel import Type

from .values import BOOL, OPAQUE, STRING, Signature, succeeds, tag, untag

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
    Signature("url", (STRING,), OPAQUE, parse_url),
    Signature("isURL", (STRING,), BOOL, succeeds(parse_url)),
    Signature(".getScheme", (OPAQUE,), STRING, lambda url: _parts(url).scheme),
    Signature(".getHost", (OPAQUE,), STRING, _host),
    Signature(".getHostname", (OPAQUE,), STRING, _hostname),
    Signature(".getPort", (OPAQUE,), STRING, lambda url: "".join(_PORT.findall(_host(url)))),
    Signature(".getEscapedPath", (OPAQUE,), STRING, _escaped_path),
    Signature(".getQuery", (OPAQUE,), Type.Map(STRING, Type.List(STRING)), _query),
)
