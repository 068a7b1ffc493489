"""HTML in which a `str` is always text. Only `Markup` passes as it is."""

from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import NamedTuple

from bayplan._wording import printable

_ROWS_SHOWN = 25


class Markup(NamedTuple):
    source: str


Content = Markup | str | int | float | None | Iterable["Content"]


def tag(name: str, /, *content: Content, **attributes: str | float | bool) -> Markup:
    """In attribute names, `class_` stands for `class` and `stroke_width` for `stroke-width`."""
    written = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{"" if value is True else _text(str(value))}"'
        for key, value in attributes.items()
        if value is not False
    )
    return Markup(f"<{name}{written}>{_source(content)}</{name}>")


def section(title: str, *content: Content) -> Markup:
    return tag("section", tag("h2", title), content)


def figures(values: Mapping[str, Content]) -> Markup:
    """A row of large numbers, each over its label."""
    pairs = (tag("div", tag("dt", label), tag("dd", value)) for label, value in values.items())
    return tag("dl", pairs, class_="figures")


def table(headings: Sequence[str], rows: Iterable[Sequence[Content]]) -> Markup:
    """A heading that begins with `>` makes its column right-aligned. A long table is folded."""

    def line(cell: str, values: Sequence[Content]) -> Markup:
        pairs = zip(values, headings, strict=True)
        return tag("tr", (tag(cell, v, class_=_cell_class(h, v)) for v, h in pairs))

    def block(body: list[Markup]) -> Markup:
        head = tag("thead", line("th", [heading.removeprefix(">") for heading in headings]))
        return tag("div", tag("table", head, tag("tbody", body)), class_="scroll")

    lines = [line("td", row) for row in rows]
    shown, rest = lines[:_ROWS_SHOWN], lines[_ROWS_SHOWN:]
    if len(rest) < _ROWS_SHOWN:
        return block(lines)
    more = tag("details", tag("summary", f"{len(rest):,} more"), block(rest))
    return tag("div", block(shown), more)


def _cell_class(heading: str, value: Content) -> str | bool:
    """A browser would break a name such as `general-11` at its hyphen."""
    if heading.startswith(">"):
        return "number"
    is_name = isinstance(value, str) and "-" in value and " " not in value
    return is_name and "name"


def _source(content: Content) -> str:
    if content is None:
        return ""
    if isinstance(content, Markup):
        return content.source
    if isinstance(content, str):
        return _text(content)
    if isinstance(content, int | float):
        return f"{round(content, 2):,}"
    return "".join(map(_source, content))


def _text(text: str) -> str:
    return escape(printable(text))
