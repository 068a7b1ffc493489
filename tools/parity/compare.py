"""Holds one pod's entry in `explain -o json` against the recorded decision."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import NamedTuple

from tools.parity.casefile import Json


class Mismatch(NamedTuple):
    field: str
    expected: object
    got: object

    def __str__(self) -> str:
        return f"{self.field}: expected {json.dumps(self.expected)}, got {json.dumps(self.got)}"


def compare(decision: Json, answer: Json | None) -> list[Mismatch]:
    if answer is None:
        return [Mismatch("pod", "an entry in the output", None)]
    try:
        return [m for m in _pairs(decision, answer) if m.expected != m.got]
    except (AttributeError, KeyError, TypeError) as error:
        return [Mismatch("format", "the explain JSON in docs/parity.md", repr(error))]


def _pairs(decision: Json, answer: Json) -> Iterator[Mismatch]:
    """Every compared field, equal or not, with causes before their effects."""
    yield Mismatch("outcome", decision["outcome"], answer["outcome"])
    nodes = {node["name"]: node for node in answer["nodes"]}
    if decision["feasible"] is not None:
        feasible = sorted(node["name"] for node in answer["nodes"] if node["feasible"])
        yield Mismatch("feasible", decision["feasible"], feasible)
    for name, scores in decision["scores"].items():
        if name in nodes and nodes[name]["feasible"]:
            got = nodes[name]["scores"]
            for plugin in sorted(scores.keys() | got.keys()):
                yield Mismatch(f"{name} {plugin}", scores.get(plugin, 0), got.get(plugin, 0))
            yield Mismatch(f"{name} total", decision["totals"][name], nodes[name]["total"])
    yield Mismatch("best", decision["best"], sorted(answer["best"]))
    yield Mismatch("message", decision["message"], answer["message"])
    yield _preemption(decision["preemption"], answer["preemption"])


def _preemption(accepted: list[Json], pick: Json | None) -> Mismatch:
    if pick is not None:
        pick = {"node": pick["node"], "victims": sorted(pick["victims"])}
    if pick in accepted:
        return Mismatch("preemption", pick, pick)
    expected = {"any of": accepted} if len(accepted) > 1 else next(iter(accepted), None)
    return Mismatch("preemption", expected, pick)
