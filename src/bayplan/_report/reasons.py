"""The two sections in which reports give their reasons: what is in the way, and what is not."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

from bayplan._questions.results import Finding
from bayplan._wording import some

from . import blocks as b

_LONGEST_NAMES = 90
# What kube-scheduler appends when preemption fails. It is long, and seldom says anything new.
_POST_FILTER = re.compile(r" (no new claims to deallocate, )?preemption: 0/.*?\.(?= |$)")
# Each cause of a message gets a line: in "node-1: no room; node-2: a taint; and more", and in
# "it fits nowhere else: no room (2 nodes); a taint (1 node)".
_BETWEEN_CAUSES = re.compile(r"; (?=[^;]*(?:: | nodes?\)(?:;|$))|and more$)|(?<=nowhere else:) ")


class Reason(NamedTuple):
    name: str
    """As in JSON and in the manual's tables."""
    message: str
    subjects: Sequence[str]
    """The pods, workloads or nodes that it is about."""


def of_findings(findings: Iterable[Finding], severity: str) -> list[Reason]:
    return [Reason(f.reason, f.message, [f.object]) for f in findings if f.severity == severity]


def in_the_way(reasons: Sequence[Reason]) -> b.Blocks:
    if reasons:
        yield b.Section("What is in the way", [reason_list(reasons, "x", most=10)])


def worth_knowing(reasons: Sequence[Reason]) -> b.Blocks:
    if reasons:
        yield b.Section("Worth knowing", [reason_list(reasons, "!", alike={"PinnedVolume"})])


def reason_list(
    reasons: Iterable[Reason], mark: str, *, most: int = 3, alike: Collection[str] = ()
) -> b.List:
    """A reason gets up to `most` items, so that many of one cannot hide another.

    Its last item stands for all the messages that are left. The reasons in `alike` have messages
    that differ only in numbers and names, so they get one item.
    """
    found = defaultdict[str, dict[str, list[str]]](dict)
    for name, message, subjects in reasons:
        found[name].setdefault(message, []).extend(subjects)

    def item(name: str, subjects_of: Mapping[str, list[str]]) -> b.Item:
        subjects = list(dict.fromkeys(chain.from_iterable(subjects_of.values())))
        message, *others = subjects_of
        gist = _POST_FILTER.sub("", message)
        lines: list[b.Text] = [*_BETWEEN_CAUSES.split(gist)]
        if others:
            every = b.List(item(name, {text: listed}) for text, listed in subjects_of.items())
            lines[0] = f"For {subjects[0]}: {lines[0]}"
            lines[-1] = b.Folded(lines[-1], [every])
        elif gist != message:
            lines[-1] = b.Folded(lines[-1], [b.Paragraph(message)])
        title = b.strong(f"{name}:"), " ", (few := _one_line_of(subjects))
        return b.Item(b.with_all(title, subjects, few), mark, under=list(map(b.Paragraph, lines)))

    def items(name: str) -> Iterator[b.Item]:
        messages, singly = list(found[name].items()), 0 if name in alike else most - 1
        yield from (item(name, dict([each])) for each in messages[:singly])
        if rest := messages[singly:]:
            yield item(name, dict(rest))

    return b.List(each for name in found for each in items(name))


def _one_line_of(names: Sequence[str]) -> str:
    texts = (some(names, count) for count in range(8, 1, -1))
    return next((text for text in texts if len(text) <= _LONGEST_NAMES), some(names, 1))
