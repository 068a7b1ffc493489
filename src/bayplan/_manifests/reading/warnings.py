"""Warnings about the input. One that applies to many objects is said once."""

_MAX_LINES = 100


class Warnings:
    def __init__(self) -> None:
        self._seen: dict[str, tuple[object, int]] = {}
        self.count = 0

    def add(self, text: str, about: object = None) -> None:
        """`about` becomes text only if it is shown: finding a line in JSON takes a scan."""
        self.count += 1
        first, count = self._seen.get(text, (about, 0))
        self._seen[text] = first, count + 1

    def lines(self) -> list[str]:
        lines = []
        for text, (about, count) in self._seen.items():
            if about is None:
                lines.append(text)
            elif len(lines) < _MAX_LINES:
                lines.append(f"{about}{f' and {count - 1} more' * (count > 1)}: {text}")
        if hidden := len(self._seen) - len(lines):
            lines.append(f"{hidden} more warnings about single objects are not shown")
        return lines
