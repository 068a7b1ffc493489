"""HTML in which a `str` is always text. Only `Markup` passes as it is."""

from collections.abc import Iterable
from html import escape
from typing import NamedTuple

from bayplan._wording import printable


class Markup(NamedTuple):
    source: str


Content = Markup | str | Iterable["Content"]


def tag(name: str, /, *content: Content, **attributes: str | float) -> Markup:
    """In attribute names, `class_` stands for `class` and `aria_label` for `aria-label`."""
    written = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{escape(printable(str(value)))}"'
        for key, value in attributes.items()
        if value != ""
    )
    return Markup(f"<{name}{written}>{_source(content)}</{name}>")


def _source(content: Content) -> str:
    if isinstance(content, Markup):
        return content.source
    if isinstance(content, str):
        return escape(printable(content), quote=False)
    return "".join(map(_source, content))
