"""Counts what recorded cases exercise: outcomes, plugins whose score varies, rejection reasons."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from tools.parity.casefile import Json

# Names and counts, so that reasons that differ only in those are counted together.
PARTICULARS = re.compile(r'"[^"]*"|\{[^}]*\}|\S+/probe-\S+')
HEADING = re.compile(r"0/\d+ nodes are available: ")


def report(cases: Iterable[Json]) -> None:
    suites: dict[str, Counter[tuple[str, str]]] = defaultdict(Counter)
    for case in cases:
        for decision in case["decisions"]:
            suites[case["suite"]].update(set(_facts(decision)))
    for suite, counts in suites.items():
        print(f"{suite}:")
        for (group, fact), count in sorted(counts.items(), key=lambda c: (c[0][0], -c[1], c[0])):
            print(f"  {count:4} {group}: {fact}")


def _facts(decision: Json) -> Iterator[tuple[str, str]]:
    yield "outcome", _outcome(decision)
    scores = list(decision["scores"].values())
    for plugin in scores[0] if scores else []:
        if len({node[plugin] for node in scores}) > 1:
            yield "score varies", plugin
    if len(decision["preemption"]) > 1:
        yield "preemption", "several nodes tie"
    if any(candidate["pdbViolations"] for candidate in decision["candidates"].values()):
        yield "preemption", "a candidate breaks a disruption budget"
    if any(len(pick["victims"]) > 1 for pick in decision["preemption"]):
        yield "preemption", "several victims"
    filters, _, preemption = decision["message"].partition("preemption: ")
    for group, text in (("reason", filters), ("reason after preemption", preemption)):
        for reason in re.split(r"[.,](?: |$)", HEADING.sub("", PARTICULARS.sub("X", text))):
            if reason:
                yield group, reason.lstrip("0123456789 ")


def _outcome(decision: Json) -> str:
    if decision["outcome"] == "Unschedulable":
        return "preempts" if decision["preemption"] else "unschedulable"
    if decision["feasible"] is None:
        return "nominated node fits"
    return "scored" if decision["scores"] else "one feasible node"
