"""What `explain` finds. With camelCase keys these records are the JSON output."""

from collections.abc import Mapping
from typing import Literal

from bayplan._scheduler import GangOutcome
from bayplan._world.journal import LaunchedNode, Record

NODE_AFFINITY_CODES = ("NodeAffinityMismatch", "EnforcedNodeAffinityMismatch")
ANTI_AFFINITY_CODES = ("PodAntiAffinityMismatch", "ExistingAntiAffinityMismatch")
OTHER_SCHEDULER = "OtherScheduler"
LACK_OF_ROOM_CODES = ("InsufficientResource", "TooManyPods")


class Blocker(Record, frozen=True):
    plugin: str
    reason: str
    """As in the FailedScheduling text."""
    detail: str = ""
    """The numbers and names behind the reason, if the plugin tells."""
    code: str = ""
    """Names the cause, whatever the release calls it. Empty if the plugin gives none."""


class NodeVerdict(Record, frozen=True):
    name: str
    feasible: bool
    scores: Mapping[str, int] = {}
    """By plugin, weighted. Nodes are scored only when two or more are feasible."""
    total: int = 0
    blockers: tuple[Blocker, ...] = ()


class GroupBlocker(Record, frozen=True):
    """One reason, as it holds for all the nodes of a group."""

    plugin: str
    reason: str
    detail: str
    """That of the group's first node, which comes closest."""
    nodes_by_detail: Mapping[str, int]
    """How many nodes each detail holds for. Empty if there are more than a few different ones."""
    code: str = ""

    @property
    def is_node_affinity(self) -> bool:
        """Whether the pod, or its profile, does not want these nodes in the first place."""
        return self.code in NODE_AFFINITY_CODES

    @property
    def is_lack_of_room(self) -> bool:
        return self.code in LACK_OF_ROOM_CODES


class NodeGroup(Record, frozen=True):
    """Nodes that are blocked for the same reasons."""

    nodes: tuple[str, ...]
    """Those with the most room for the pod come first."""
    pool: str | None
    zone: str | None
    """Pool and zone are None unless all the nodes share them."""
    blockers: tuple[GroupBlocker, ...]


class Fix(Record, frozen=True):
    """Changes that together make the pod fit. The engine has tried them."""

    changes: tuple[str, ...]
    feasible_count: int
    """How many nodes would then take the pod."""
    node: str | None
    """The best of them. None if that is a node which the fix adds."""
    command: str | None = None
    """One that gives the changes as a plan."""


class Preemption(Record, frozen=True):
    node: str
    victims: tuple[str, ...]
    broken_budgets: tuple[str, ...] = ()
    priorities: Mapping[str, int] = {}
    """Of the victims."""


class Difference(Record, frozen=True):
    plugin: str
    lead: int
    """The winner's weighted score less the other node's."""
    detail: str = ""


class ScoreComparison(Record, frozen=True):
    """How one node fares against the winner, if there is one."""

    node: NodeVerdict
    winner: str | None
    differences: tuple[Difference, ...] = ()


class Explanation(Record, frozen=True):
    namespace: str
    name: str
    outcome: Literal["Schedulable", "Unschedulable"]
    best: tuple[str, ...] = ()
    """The top-scoring nodes. The scheduler picks one of them at random."""
    message: str = ""
    """The FailedScheduling text."""
    preemption: Preemption | None = None
    nodes: tuple[NodeVerdict, ...] = ()

    cause: str = ""
    """Why the pod is Pending, in one sentence. Empty if it runs, or would be placed."""
    same_as: str | None = None
    """An earlier replica with the same verdict on every node. The reasons are given there."""
    controller: str | None = None
    """As `ReplicaSet/web-5d9c`."""
    running_on: str | None = None
    """A pod that has a node is judged as if it had just been taken off it."""
    requests: Mapping[str, int] = {}
    priority: int = 0
    node_count: int = 0
    feasible_count: int = 0
    pod_blockers: tuple[Blocker, ...] = ()
    """What holds the pod back whatever the node."""
    node_groups: tuple[NodeGroup, ...] = ()
    """Those that the pod asks for come first, then those with the fewest blockers."""
    fixes: tuple[Fix, ...] | None = None
    """The smallest first. None if none were looked for."""
    no_preemption_reason: str = ""
    """Why preemption would not make room."""
    ranking: tuple[NodeVerdict, ...] = ()
    """The first few feasible nodes, by score."""
    comparison: ScoreComparison | None = None
    notes: tuple[str, ...] = ()
    autoscaler: str = ""
    """What the cluster's autoscaler would do for this pod alone, or why it would do nothing."""
    launched: tuple[LaunchedNode, ...] = ()
    """The node that it would launch. The scheduler has accepted it."""
    gang: GangOutcome | None = None
    """For a member of a gang that lacks members with a node, or that keeps to a domain."""

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def has_other_scheduler(self) -> bool:
        return any(each.code == OTHER_SCHEDULER for each in self.pod_blockers)

    @property
    def fits(self) -> bool:
        return self.outcome == "Schedulable"
