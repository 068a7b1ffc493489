"""The score table of a cycle, and why one node beats another."""

from collections.abc import Callable, Iterator

import numpy as np

from bayplan._cluster import Node
from bayplan._framework.profile import Profile
from bayplan._objects import Pod
from bayplan._objects.taints import untolerated
from bayplan._scheduler import ScheduleResult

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

    def differences(self, pod: Pod, winner: str, other: str) -> Iterator[Difference]:
        """The winner's largest leads first."""
        pair = [self._found.feasible[self.index_of[name]] for name in (winner, other)]
        ours, theirs = self.verdict(winner).scores, self.verdict(other).scores
        for plugin in sorted(ours, key=lambda plugin: theirs[plugin] - ours[plugin]):
            if lead := ours[plugin] - theirs[plugin]:
                tell = _FACTS.get(plugin)
                facts = [f"{node.name} {tell(pod, node)}" for node in pair if tell]
                yield Difference(plugin, lead, "; ".join(facts) or _AIMS.get(plugin, ""))


def _fullness(pod: Pod, node: Node) -> str:
    shares = (
        f"{100 * (node.requested(r) + pod.request(r)) // max(node.allocatable(r), 1)}% {r}"
        for r in ("cpu", "memory")
    )
    return f"would be at {', '.join(shares)}"


def _soft_taints(pod: Pod, node: Node) -> str:
    soft = (taint for taint in node.taints if taint.effect == "PreferNoSchedule")
    return f"has {', '.join(map(str, untolerated(soft, pod.spec.tolerations))) or 'no such taint'}"


def _preferences(pod: Pod, node: Node) -> str:
    met = [str(s) for _, s in pod.rules.preferred_nodes if s.matches(node.name, node.labels)]
    return f"meets {' and '.join(met) or 'no preference of the pod'}"


def _images(pod: Pod, node: Node) -> str:
    images = set(pod.demand.images)
    return f"has {len(images.intersection(node.object.images))} of the pod's {len(images)} images"


_FACTS: dict[str, Callable[[Pod, Node], str]] = {
    "NodeResourcesFit": _fullness,
    "TaintToleration": _soft_taints,
    "NodeAffinity": _preferences,
    "ImageLocality": _images,
}
_AIMS = {
    "NodeResourcesBalancedAllocation": "favours nodes whose resources would be evenly used",
    "PodTopologySpread": "favours nodes and zones with fewer pods like this one",
    "InterPodAffinity": "weighs the pod's wishes for its neighbours, and theirs for it",
}
