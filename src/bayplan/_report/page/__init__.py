"""Blocks as one HTML page. Its security policy lets it load nothing and run only its own script."""

from base64 import b64encode
from collections.abc import Iterator, Sequence
from hashlib import sha256
from importlib.resources import files

import msgspec

from .. import blocks as b
from .chart import line_chart
from .markup import Content, Markup, tag


def page(title: str, blocks: b.Blocks, warnings: Sequence[str]) -> str:
    style, script = (files(__package__).joinpath(n).read_text() for n in ("page.css", "plan.js"))
    digest = b64encode(sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    head = tag(
        "head",
        Markup('<meta charset="utf-8">'),
        Markup(f'<meta http-equiv="Content-Security-Policy" content="{policy}">'),
        Markup('<meta name="viewport" content="width=device-width, initial-scale=1">'),
        tag("title", f"bayplan {title}"),
        tag("style", Markup(style)),
    )
    if warnings:
        items = (b.Item(b.Span(each, "caution")) for each in warnings)
        blocks = [b.Section("Warnings", [b.List(items)]), *blocks]
    heading = tag("h1", "bayplan ", tag("span", title))
    body = tag("body", heading, _blocks(blocks), tag("script", Markup(script)))
    whole = f"<!doctype html>\n{tag('html', head, body, lang='en').source}"
    # ASCII survives whatever encoding the shell redirects it in.
    return whole.encode("ascii", "xmlcharrefreplace").decode()


def _blocks(blocks: b.Blocks, heading: str = "h2") -> Iterator[Content]:
    for block in blocks:
        match block:
            case b.Headline(text, good, more):
                yield tag("p", _inline(b.judged(text, good)), " ", more, class_="headline")
            case b.Paragraph(text):
                yield tag("p", _inline(text))
            case b.Footnote(text):
                yield tag("p", text, class_="faint")
            case b.List(items, numbered):
                yield tag("ol" if numbered else "ul", map(_item, items))
            case b.Table():
                yield _table(block)
            case b.Section(title, inside, aside):
                yield tag("section", title and tag(heading, title, _aside(aside)), _blocks(inside))
            case b.Article(title, inside):
                yield tag("article", tag("h3", _inline(title)), _blocks(inside, "h4"))
            case b.Folded():
                yield _inline(block)
            case b.Chart():
                yield line_chart(block)
            case b.Plan(title, plan):
                data = tag("div", msgspec.json.encode(plan).decode(), hidden="hidden")
                off = tag(
                    "noscript", "The plan is drawn by the page's script, which is turned off."
                )
                yield tag("section", tag("h2", title), tag("div", data, off, class_="plan"))


def _item(item: b.Item) -> Markup:
    content = _inline(item.text), _aside(item.aside), _blocks(item.under)
    return tag("li", content, data_mark=item.mark)


def _aside(text: str) -> Content:
    return text and (" ", tag("small", text, class_="faint"))


def _table(table: b.Table) -> Markup:
    def cell(name: str, text: b.Text, heading: str) -> Markup:
        # A browser would break a name such as `general-11` at its hyphen.
        is_name = isinstance(text, str) and "-" in text and " " not in text
        return tag(name, _inline(text), class_="number" if heading[:1] == ">" else "name" * is_name)

    def row(name: str, texts: Sequence[b.Text]) -> Markup:
        return tag("tr", (cell(name, *each) for each in zip(texts, table.headings, strict=True)))

    titles = [heading.removeprefix(">") for heading in table.headings]
    head = tag("thead", row("th", titles)) if any(titles) else ""
    body = tag("tbody", (row("td", texts) for texts in table.rows))
    return tag("div", tag("table", head, body), class_="scroll" + " filtered" * table.has_filter)


def _inline(text: b.Text) -> Content:
    match text:
        case str():
            return text
        case b.Span(words, tone, strong):
            return tag("b" if strong else "span", words, class_=tone)
        case b.Bar(share, label):
            return tag("meter", value=round(share, 3), high=0.9), " ", label
        case b.Folded(summary, inside):
            return tag("details", tag("summary", _inline(summary)), _blocks(inside))
        case _:
            return map(_inline, text)
