"""The one sentence that says why no node takes a pod."""

from collections.abc import Iterator

import numpy as np

from bayplan._cluster import Mask, Node
from bayplan._wording import some

from .blockers import Blockers
from .records import ANTI_AFFINITY_CODES, LACK_OF_ROOM_CODES, NODE_AFFINITY_CODES, Blocker

_LONGEST, _LONGEST_OF_A_NODE = 100, 130
"""A sentence does without its numbers and names if they would make it longer than this."""
_ROOM = "lack of room"
_CODES_BY_TOPIC = {
    "node affinity": (*NODE_AFFINITY_CODES, "NodeNameMismatch"),
    "a cordon": ("Cordoned",),
    "a taint": ("UntoleratedTaint",),
    "its volume": ("VolumeNodeAffinityMismatch", "VolumeZoneMismatch", "VolumeNotFound"),
    "lack of storage": ("NoVolumeToBind", "InsufficientStorage"),
    "a volume in use": ("DiskInUse", "VolumeClaimInUse"),
    "the attach limit": ("TooManyVolumes",),
    "a host port": ("HostPortInUse",),
    "pod affinity": ("PodAffinityMismatch",),
    "anti-affinity": ANTI_AFFINITY_CODES,
    "topology spread": ("MaxSkewExceeded", "TopologyKeyMissing"),
    _ROOM: LACK_OF_ROOM_CODES,
}
"""Of two topics that rule out as many nodes, the earlier one is named."""
_TOPICS = {code: topic for topic, codes in _CODES_BY_TOPIC.items() for code in codes}
_SAID_OF_THE_NODE = (*NODE_AFFINITY_CODES, "Cordoned", "UntoleratedTaint", "TopologyKeyMissing")


def cause_of(blockers: Blockers, in_full: bool) -> str:
    """It speaks of the nodes that are meant for the pod, and leaves the others to the full report.

    Only `in_full` is each node described. Empty if no blocker is known."""
    if blockers.refusals:
        first = blockers.pod_blockers()[0]
        return first.detail or first.reason
    candidates = np.ones(len(blockers.nodes), np.bool_)
    for unmeant in _not_meant_for_the_pod(blockers):
        if not (candidates & ~unmeant).any():
            break
        candidates &= ~unmeant
    if not (topics := list(_fewest_topics(blockers, candidates))):
        return ""
    if len(topics) == 1:
        return _sole_cause(blockers, topics[0][0], candidates, in_full)
    (topic, most), (second, more) = topics[:2]
    rest = [f"{second} {more:,}", f"other causes {candidates.sum() - most - more:,}"]
    others = some(rest) if topics[2:] else f"{second} the other {more:,}"
    return f"{topic} rules out {most:,} of {_the_nodes(candidates)}, {others}"


def _the_nodes(candidates: Mask, every: str = "the") -> str:
    """`every` comes before their number if they are the whole cluster."""
    count = int(candidates.sum())
    if count == len(candidates):
        return f"{every} {count:,} nodes" if count > 1 else "the only node"
    return f"the {count:,} nodes it may use" if count > 1 else "the only node it may use"


def _topic(cause: Blocker) -> str:
    return _TOPICS.get(cause.code) or cause.plugin or "an extender"


def _not_meant_for_the_pod(blockers: Blockers) -> Iterator[Mask]:
    """Nodes that it does not select, then those without its devices, then those kept for others."""
    nodes, blocked = blockers.nodes, blockers.blocked.items()
    none = np.zeros(len(nodes), np.bool_)
    yield np.any([none, *(where for c, where in blocked if blockers.is_pods_choice(c))], axis=0)
    for resource in blockers.pod.requests:
        yield blockers.short_of_room & (nodes.allocatable(resource) == 0)
    for cause, where in blocked:
        if cause.code == "UntoleratedTaint":
            kept = where.copy()
            kept[where] = [not _is_out_of_service(node) for node in nodes.take(where)]
            yield kept


def _is_out_of_service(node: Node) -> bool:
    """Such a node is meant for the pod, and its cordon or fault may well be the cause."""
    taints = [taint for taint in node.taints if taint.effect != "PreferNoSchedule"]
    return all(taint.key.startswith("node.kubernetes.io/") for taint in taints)


def _fewest_topics(blockers: Blockers, candidates: Mask) -> Iterator[tuple[str, int]]:
    """Each with the number of nodes that it rules out and the ones before it do not."""
    by_topic: dict[str, Mask] = dict.fromkeys(_CODES_BY_TOPIC, np.zeros_like(candidates))
    for cause, where in blockers.blocked.items():
        by_topic[_topic(cause)] = where | by_topic.get(_topic(cause), False)
    while True:
        counts = {topic: int((where & candidates).sum()) for topic, where in by_topic.items()}
        if not counts[topic := max(counts, key=counts.__getitem__)]:
            return
        yield topic, counts[topic]
        candidates = candidates & ~by_topic[topic]


def _sole_cause(blockers: Blockers, topic: str, candidates: Mask, in_full: bool) -> str:
    indexes = [index for index in blockers.roomiest_first if candidates[index]]
    held = {c: where for c, where in blockers.blocked.items() if _topic(c) == topic}
    # Of two resources that these nodes are short of, the scarcer in the cluster is named.
    own = (cause for cause, where in held.items() if where[indexes[0]])
    cause = max(own, key=lambda c: ((held[c] & candidates).sum(), held[c].sum()))
    details = (blockers.describe(cause, blockers.nodes[i]) or cause.reason for i in indexes)
    detail, several = next(details), len(indexes) > 1
    if topic == _ROOM:
        sentence, lead = f"no room on {_the_nodes(candidates, 'any of the')}", "closest: " * several
    else:
        holds_for_all = in_full and held[cause][indexes].all()
        alike = not several or (holds_for_all and all(each == detail for each in details))
        said = f"{'each of ' * several}{_the_nodes(candidates)} {detail}"
        if alike and cause.code in _SAID_OF_THE_NODE and len(said) <= _LONGEST_OF_A_NODE:
            return said
        sentence, lead = f"{topic} rules out {_the_nodes(candidates, 'all')}", "e.g. " * (not alike)
    with_detail = f"{sentence} ({lead}{detail})"
    return with_detail if len(with_detail) <= _LONGEST else sentence
