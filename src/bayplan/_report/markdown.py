"""Blocks as GitHub-flavoured Markdown, for a comment on a pull request or a job's summary."""

import re
from collections.abc import Iterable, Iterator

from bayplan._wording import printable

from . import blocks as b

_MARKS = {"x": "✗ ", "!": "⚠ ", ">": "→ "}
# The places that need a backslash: before markup, before what would begin a list, and inside what
# would become a link.
_BEFORE_MARKUP = re.compile(r"(?=[\\`*_\[\]<>&|~#$]|://)|^ *(?=[-+=])|^ *\d+(?=[.)])|www(?=\.)")
# GitHub finds mentions, references, formulas and emoji after it has parsed the Markdown, so a
# backslash does not stop them. It leaves the inside of a code element alone.
_LIVE_WORD = re.compile(r"(?<!\S)(?=\S*?(?:[@$]|(?:#|\bGH-)\d|:\S+:))\S+", re.IGNORECASE)


def markdown(blocks: b.Blocks) -> str:
    return "\n\n".join(_blocks(blocks, "###")) + "\n"


def _blocks(blocks: b.Blocks, heading: str) -> Iterator[str]:
    for block in blocks:
        match block:
            case b.Headline(text, more=more):
                yield _line((b.strong(text), " ", more))
            case b.Paragraph(text) | b.Footnote(text):
                yield _line(text)
            case b.List(items, numbered):
                bullets = ((f"{n}. " if numbered else "- ", i) for n, i in enumerate(items, 1))
                yield "\n".join(_item(bullet, item) for bullet, item in bullets)
            case b.Table(headings, rows):
                titles = _row(_line(each.removeprefix(">")) for each in headings)
                rule = _row("--:" if each.startswith(">") else "---" for each in headings)
                yield "\n".join([titles, rule, *(_row(map(_line, row)) for row in rows)])
            case b.Section(title, inside, aside):
                if title:
                    yield f"{heading} {_line((title, aside and f' ({aside})'))}"
                yield from _blocks(inside, heading)
            case b.Article(title, inside):
                yield f"{heading} {_line(title)}"
                yield from _blocks(inside, f"{heading}#")
            case b.Folded(command=command) if command:
                yield f"For more, with the same input: <code>{_line(command)}</code>"
            case b.Folded(summary, mark=mark, advice=advice):
                yield _line((_MARKS.get(mark, ""), summary, advice))


def _item(bullet: str, item: b.Item) -> str:
    line = _line((_MARKS.get(item.mark, ""), item.text, item.aside and f" ({item.aside})"))
    whole = "\n\n".join([line, *_blocks(item.under, "")])
    return bullet + re.sub(r"\n(?=.)", "\n" + " " * len(bullet), whole)


def _row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _line(text: b.Text) -> str:
    """Four spaces at the start of a line would begin a code block."""
    return _inline(text).strip()


def _inline(text: b.Text) -> str:
    match text:
        case str():
            escaped = _BEFORE_MARKUP.sub(r"\g<0>\\", printable(text))
            # Even in code, an email address becomes a link unless a comment splits it.
            return _LIVE_WORD.sub(r"<code>\g<0></code>", escaped).replace("@", "@<!-- -->")
        case b.Span(words, strong=True):
            return f"**{_line(words)}**"
        case b.Span(inside) | b.Bar(label=inside) | b.Folded(inside):
            return _inline(inside)
        case _:
            return "".join(map(_inline, text))
