"""The nodes that autoscalers would launch, as every report shows them."""

from collections import Counter
from collections.abc import Sequence

from bayplan._questions.results import LaunchedNode
from bayplan._wording import counted, some

from . import blocks as b
from .cost import rate

_ROWS = 15


def launched_section(launched: Sequence[LaunchedNode]) -> b.Blocks:
    if not launched:
        return
    alike = Counter((n.pool, n.instance_type, n.zone, n.capacity_type, n.price) for n in launched)
    rows = [
        (f"{count:,}", *(text or "" for text in texts), "" if price is None else f"{price:.4f}")
        for (*texts, price), count in alike.most_common()
    ]
    headings = ">nodes", "pool", "instance type", "zone", "capacity type", ">each, an hour"
    who = some(list(dict.fromkeys(each.autoscaler for each in launched)))
    table = b.shortened(rows, _ROWS, lambda some_rows: b.Table(headings, some_rows))
    title = f"{who} would launch {counted(len(launched), 'node')}"
    yield b.Section(title, [*table, b.Paragraph(_cost(launched))])


def _cost(launched: Sequence[LaunchedNode]) -> str:
    prices = [each.price for each in launched if each.price is not None]
    if not prices:
        return "Their prices are not known: --instance-types gives them."
    cost = f"That costs {rate(sum(prices))}"
    unknown = len(launched) - len(prices)
    return (
        f"{cost}, besides {counted(unknown, 'node')} of unknown price." if unknown else f"{cost}."
    )
