"""What a report is made of. Every `str` in a block is plain text, whatever it holds."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Literal, TypeAlias, TypeVar

from msgspec import Struct

from bayplan._questions.bay_plan import BayPlan
from bayplan._wording import some

T = TypeVar("T")

Text: TypeAlias = "str | Span | Bar | Folded | tuple[Text, ...]"
Block: TypeAlias = (
    "Headline | Paragraph | List | Table | Section | Article | Folded | Footnote | Picture"
)
Picture: TypeAlias = "Chart | Bars | Plan"
Blocks = Iterable[Block]
Tone = Literal["", "good", "bad", "caution", "faint"]
Points = Sequence[tuple[float, float]]

ROWS = 25
"""How long a list or table may be in text, unless its report says otherwise."""
WIDTH = 120
"""Text wraps at this column, as longer lines are hard to read."""


class Span(Struct):
    text: str
    tone: Tone = ""
    strong: bool = False


class Bar(Struct):
    """How full something is, from 0 to 1. Without room for a bar, only the label shows."""

    share: float
    label: str
    width: int = 10


class Headline(Struct):
    text: str
    good: bool
    more: str = ""


class Paragraph(Struct):
    text: Text


class Item(Struct):
    text: Text
    mark: str = ""
    """`x` for a blocker, `!` for a caution, `>` for a fix, or `-`."""
    aside: str = ""
    under: Blocks = ()


class List(Struct):
    items: Iterable[Item]
    numbered: bool = False


class Table(Struct):
    headings: Sequence[str]
    """One that begins with `>` makes its column right-aligned."""
    rows: Iterable[Sequence[Text]]
    has_filter: bool = False
    """Whether the page offers a field that hides the rows which do not match."""


class Section(Struct):
    """Without a title, it only sets its blocks apart."""

    title: str
    blocks: Blocks = ()
    aside: str = ""


class Article(Struct):
    """All that is said of one pod. It holds sections of its own."""

    title: Text
    blocks: Blocks


class Folded(Struct):
    """The page opens `blocks` on a click. Text and Markdown print the summary and never read them.

    They add `advice` on where to find the rest, or else print only a `command` that gives it.
    """

    summary: Text
    blocks: Blocks
    mark: str = ""
    advice: str = ""
    command: str = ""


class Footnote(Struct):
    """What holds for the whole report."""

    text: str


class Chart(Struct):
    """A picture, which only the page has: one line for each name."""

    title: str
    series: Mapping[str, Points]
    x_unit: str = ""
    y_unit: str = ""
    """Without one, the values are counts."""
    note: str = ""
    """How to read the lines."""


class Bars(Struct):
    """A picture, which only the page has."""

    title: str
    rows: Sequence[tuple[str, float, str]]
    """A name, the length of its bar, and that in words."""


class Plan(Struct):
    """A picture, which only the page has."""

    title: str
    plan: BayPlan
    marks: Iterable[tuple[str, Span]] = ()
    """What the answer says of a node, in a word or two, by its name. The weightiest come first."""


def marked(nodes: Iterable[str], text: str, tone: Tone = "") -> list[tuple[str, Span]]:
    return [(name, Span(text, tone)) for name in nodes]


def with_all(text: Text, names: Sequence[str], few: str) -> Text:
    """If `few`, which `text` holds, leaves out some of the names, the page folds all under it."""
    every = some(names, len(names))
    return text if few == every else Folded(text, [Paragraph(every)])


def judged(text: str, good: bool) -> Span:
    return Span(text, "good" if good else "bad")


def strong(text: str) -> Span:
    return Span(text, strong=True)


def in_doubt(blocks: Blocks) -> Iterator[Block]:
    """The same blocks, with a verdict that owns up to a gap in the input."""
    for block in blocks:
        if isinstance(block, Headline):
            more = f"{block.more} The input leaves this in doubt: see the warnings."
            yield Headline(block.text, block.good, more.lstrip())
        else:
            yield block


def shortened(
    items: Sequence[T],
    block: Callable[[Sequence[T]], Blocks],
    limit: int = ROWS,
    more: Callable[[Sequence[T]], str] = lambda rest: f"{len(rest):,} more",
) -> Iterator[Block]:
    """The blocks of the first items, and the rest folded under "and 7 more"."""
    yield from block(items[:limit])
    if rest := items[limit:]:
        summary = Span(f"and {more(rest)}", "faint")
        yield Folded(summary, block(rest), advice="; see -o html or -o json")


def table_of(
    headings: Sequence[str], row: Callable[[T], Sequence[Text]]
) -> Callable[[Sequence[T]], Blocks]:
    """For `shortened`. A row is made only if it is printed."""
    return lambda items: [Table(headings, map(row, items))]


def list_of(item: Callable[[T], Item]) -> Callable[[Sequence[T]], Blocks]:
    """For `shortened`."""
    return lambda items: [List(map(item, items))]
