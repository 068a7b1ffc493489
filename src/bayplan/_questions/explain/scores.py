"""The score table of a cycle, and why one node beats another."""

from collections.abc import Iterator

import numpy as np

from bayplan._framework.profile import Profile
from bayplan._scheduler import ScheduleResult

from .blockers import Blockers
from .records import Difference, NodeVerdict


class ScoreTable:
    def __init__(self, found: ScheduleResult, profile: Profile) -> None:
        size = len(found.feasible)
        self._found = found
        self.index_of = {node.name: index for index, node in enumerate(found.feasible)}
        self._columns = {
            name: (profile.weights[name] * np.broadcast_to(scores, size).astype(np.int64)).tolist()
            for name, scores in found.scores
        }

    def verdict(self, name: str) -> NodeVerdict:
        index = self.index_of[name]
        scores = {plugin: column[index] for plugin, column in self._columns.items()}
        return NodeVerdict(name, True, scores, sum(scores.values()))

    def top(self, count: int) -> tuple[NodeVerdict, ...]:
        feasible, totals = self._found.feasible, self._found.totals
        order = np.arange(len(feasible)) if totals is None else np.argsort(-totals, kind="stable")
        return tuple(self.verdict(node.name) for node in feasible.take(order[:count]))

    def differences(self, blockers: Blockers, winner: str, other: str) -> Iterator[Difference]:
        """The winner's largest leads first."""
        pair = [self._found.feasible[self.index_of[name]] for name in (winner, other)]
        ours, theirs = self.verdict(winner).scores, self.verdict(other).scores
        for plugin in sorted(ours, key=lambda plugin: theirs[plugin] - ours[plugin]):
            if lead := ours[plugin] - theirs[plugin]:
                ours_is, theirs_is = (blockers.describe_score(plugin, node) for node in pair)
                facts = f"{winner} {ours_is}; {other} {theirs_is}"
                yield Difference(plugin, lead, ours_is if ours_is == theirs_is else facts)
