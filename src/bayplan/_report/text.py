"""Blocks as text for a terminal or a pipe."""

import rich.table
import rich.text

from bayplan._wording import printable

from . import blocks as b
from .terminal import console

_STYLES = {"": "", "good": "green", "bad": "red", "caution": "yellow", "faint": "dim"}
_MARKS = {"x": b.Span("x", "bad"), "!": b.Span("!", "caution"), ">": b.Span(">", "good")}
_BAR_WIDTHS = (10, 9, 8, 7, 6, 5, 0)


def print_text(blocks: b.Blocks) -> None:
    _Printer().blocks(blocks, 0)


class _Printer:
    def __init__(self) -> None:
        self._out = console()
        self._begun = False

    def blocks(self, blocks: b.Blocks, indent: int) -> None:
        for block in blocks:
            match block:
                case b.Headline(text, good, more):
                    self._paragraph((b.Span(text, "good" if good else "bad", True), " ", more), 0)
                case b.Paragraph(text):
                    self._paragraph(text, indent)
                case b.List(items, numbered):
                    for number, item in enumerate(items, 1):
                        line = item.text, b.Span(f"  {item.aside}", "faint")
                        self._paragraph(line, indent, f"{number}." if numbered else item.mark)
                        self.blocks(item.under, indent + 2)
                case b.Table():
                    self._table(block, indent)
                case b.Section(title, inside, aside):
                    self._heading(title and (b.strong(title), b.Span(f"  {aside}", "faint")))
                    self.blocks(inside, 2)
                case b.Article(title, inside):
                    self._heading(title)
                    self.blocks(inside, 0)
                case b.Footnote(text):
                    self._heading(b.Span(text, "faint"))
                case b.Folded(command=command) if command:
                    self._heading(b.Span("For more, with the same input:", "faint"))
                    self._print(self._styled(b.Span(f"  {command}", "faint")))
                case b.Folded(summary, mark=mark, advice=advice):
                    self._paragraph((summary, b.Span(advice, "faint")), indent, mark)

    def _heading(self, title: b.Text) -> None:
        if self._begun:
            self._out.print()
        if title:
            self._paragraph(title, 0)

    def _paragraph(self, text: b.Text, indent: int, mark: str = "") -> None:
        """Lines that wrap hang from the mark. The first is the verdict: a pipe gets it whole."""
        lead = self._styled((" " * indent, _MARKS.get(mark, mark), " " if mark else ""))
        width = min(self._out.width, b.WIDTH) if self._begun else self._out.width
        for line in self._styled(text).wrap(self._out, max(width - len(lead), 20)):
            self._print(lead + line)
            lead = self._styled(" " * len(lead))

    def _table(self, table: b.Table, indent: int) -> None:
        room, rows = max(self._out.width - indent, 20), list(table.rows)
        titles = [self._styled(b.Span(each.removeprefix(">"), "faint")) for each in table.headings]
        for bar_width in _BAR_WIDTHS:  # A bar that wraps is noise, so bars shrink until all fits.
            cells = [[self._styled(cell, bar_width) for cell in row] for row in rows]
            columns = zip(titles, *cells, strict=True)
            if sum(2 + max(cell.cell_len for cell in column) for column in columns) - 2 <= room:
                break
        grid = rich.table.Table(box=None, show_header=any(titles), header_style="", pad_edge=False)
        for heading, title in zip(table.headings, titles, strict=True):
            grid.add_column(
                title, justify="right" if heading[:1] == ">" else "left", overflow="fold"
            )
        for row in cells:
            grid.add_row(*row)
        for line in self._out.render_lines(grid, self._out.options.update_width(room), pad=False):
            parts = ((segment.text, segment.style or "") for segment in line)
            self._print(rich.text.Text.assemble(" " * indent, *parts))

    def _print(self, line: rich.text.Text) -> None:
        line.rstrip()
        self._out.print(line, soft_wrap=True)
        self._begun = True

    def _styled(self, text: b.Text, bar_width: int = 0) -> rich.text.Text:
        match text:
            case str():
                return rich.text.Text(printable(text))
            case b.Span(words, tone, strong):
                return rich.text.Text.assemble((printable(words), "bold " * strong + _STYLES[tone]))
            case b.Folded(summary):
                return self._styled(summary)
            case b.Bar(share, label, widest):
                full, empty = "#." if self._out.options.ascii_only else "█░"
                width = min(widest, bar_width)
                filled = max(0, min(width, round(share * width)))
                bar = (full * filled, "yellow" if share >= 0.9 else "cyan")
                return rich.text.Text.assemble(bar, (empty * (width - filled), "dim"), " ", label)
            case _:
                return rich.text.Text.assemble(*(self._styled(part, bar_width) for part in text))
