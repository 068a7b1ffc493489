"""Small phrases that messages and reports share."""

from collections.abc import Iterable, Sequence


def printable(text: str) -> str:
    """Control and direction-changing characters are spelt out, as `\\x1b` or `\\u202e`."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def counted(count: int, noun: str, plural: str = "") -> str:
    """`1 node`, `5,000 nodes`."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def some(names: Sequence[str], limit: int = 3, *, of: int | None = None) -> str:
    """`a, b and c`, or `a, b, c and 7 more`. `of` is the full count, if `names` is a sample."""
    total = len(names) if of is None else of
    shown = list(names[: limit + 1] if total == limit + 1 else names[:limit])
    if total > len(shown):
        shown.append(f"{total - len(shown):,} more")
    return " and ".join(filter(None, (", ".join(shown[:-1]), *shown[-1:])))


def some_names(names: Sequence[str]) -> str:
    """As `some`, but long names leave room for only one."""
    return some(names, 3 if sum(map(len, names[:3])) < 60 else 1)


def did_you_mean(name: str, known: Iterable[str], cutoff: float = 0.6) -> str:
    """`; did you mean web?`, to end an error with. Empty if no known name is close."""
    from difflib import get_close_matches  # Only errors need it, and `--help` imports this module.

    spellings = {each.lower(): each for each in known}
    close = get_close_matches(name.lower(), spellings, 1, cutoff)
    return f"; did you mean {spellings[close[0]]}?" if close else ""
