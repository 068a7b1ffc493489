"""One self-contained HTML page, put together from sections.

A `str` is always text, and only `tag` and its helpers make markup:

    print_page("drain", [section("Moves", table(["pod", ">cpu"], rows))], warnings)
"""

from .chart import line_chart
from .document import print_page, render
from .markup import Markup, figures, section, table, tag

__all__ = ["Markup", "figures", "line_chart", "print_page", "render", "section", "table", "tag"]
