"""Blocks as one HTML page. Its security policy lets it load nothing and run only its own script."""

from base64 import b64encode
from collections.abc import Iterator, Sequence
from hashlib import sha256
from importlib.resources import files

import msgspec

from bayplan._wording import printable

from .. import blocks as b
from .chart import bar_chart, line_chart
from .markup import Content, Markup, tag

_SCRIPTS = ("elements.js", "panel.js", "plan.js", "tables.js")
_LONGEST_PHRASE = 40


def page(title: str, blocks: b.Blocks, warnings: Sequence[str]) -> str:
    folder = files(__package__)
    style, *scripts = (folder.joinpath(n).read_text("utf-8") for n in ("page.css", *_SCRIPTS))
    script = "\n".join(scripts)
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
    blocks = list(blocks)
    parts = list(_blocks(blocks))
    if warnings:
        items = tag("ul", (tag("li", each) for each in warnings))
        under_verdict = sum(isinstance(first, b.Headline) for first in blocks[:1])
        parts.insert(under_verdict, tag("aside", tag("b", "Warnings"), items, class_="caution"))
    heading = tag("h1", "bayplan ", tag("span", title))
    body = tag("body", heading, parts, tag("script", Markup(script)))
    whole = f"<!doctype html>\n{tag('html', head, body, lang='en').source}"
    # ASCII survives whatever encoding the shell redirects it in.
    return whole.encode("ascii", "xmlcharrefreplace").decode()


def _blocks(blocks: b.Blocks, heading: str = "h2") -> Iterator[Content]:
    for block in blocks:
        match block:
            case b.Headline(text, good, more):
                yield tag("p", _inline(b.judged(text, good)), " ", more, class_="headline")
            case b.Paragraph(b.Folded() as folded):  # HTML allows no details in a paragraph.
                yield _inline(folded)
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
            case b.Bars():
                yield bar_chart(block)
            case b.Plan(title, plan, marks):
                # Spelt as the plan spells them, or the script would not find the nodes.
                spelt = [(printable(n), b.Span(printable(m.text), m.tone)) for n, m in marks]
                data = tag("div", msgspec.json.encode((plan, spelt)).decode(), hidden="hidden")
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
        return tag(name, _inline(text), class_="number" if heading[:1] == ">" else _kind(text))

    def row(name: str, texts: Sequence[b.Text]) -> Markup:
        return tag("tr", (cell(name, *each) for each in zip(texts, table.headings, strict=True)))

    titles = [heading.removeprefix(">") for heading in table.headings]
    head = tag("thead", row("th", titles)) if any(titles) else ""
    body = tag("tbody", (row("td", texts) for texts in table.rows))
    return tag("div", tag("table", head, body), class_="scroll" + " filtered" * table.has_filter)


def _kind(text: b.Text) -> str:
    """A browser would break names at hyphens and slashes, and squeeze prose to a word a line."""
    match text:
        case b.Span(inside) | b.Folded(inside):
            return _kind(inside)
        case str() if " " in text:
            return "prose" * (len(text) > _LONGEST_PHRASE)
        case str() if "-" in text or "/" in text:
            return "name"
        case _:
            return ""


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
