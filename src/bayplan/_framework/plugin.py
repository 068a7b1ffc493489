"""The base class of every plugin, and the extension points whose hooks a plugin overrides."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar

import msgspec

from bayplan._cluster import Ints, Node, Nodes
from bayplan._objects import Kind, Pod

from .answers import SKIP, Gang, Nominate, Only, Reject, Rejects, Scores, Skip, Suggestion, Wait
from .class_checks import check_class, is_hook, uncover_helpers
from .cycle import Cycle, Verdict
from .handle import Change, Event, Handle


class Plugin:
    """One instance serves one profile. `self.args` and `self.handle` are set before `__init__`,
    which takes no arguments."""

    name: ClassVar[str]
    """As written in a profile. By default the class's name."""
    weight: ClassVar[int] = 1
    """The score's weight when `--plugin` enables the plugin."""
    Args: ClassVar[type[Any] | None] = None
    """A dataclass or msgspec.Struct for the plugin's args in a profile."""
    wakes_on: Mapping[Kind[Any], Change] | None = None
    """The changes after which a pod that this plugin rejected is tried again; None for all.
    `POD` stands for pods that hold room on a node. A change to the pod itself always counts."""
    cheap_filter: ClassVar[bool] = False
    """Lets `filter` see nodes that are already rejected, which saves narrowing the columns."""
    fixed_order: ClassVar[bool] = False
    """Promises that `sort_key` reads only its arguments, and puts pods with equal `since` in an
    order that does not depend on its value. A replay then need not sort a long queue again."""

    args: Any
    handle: Handle

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls.name = vars(cls).get("name", cls.__name__)
        check_class(cls, Plugin)
        uncover_helpers(cls, Plugin)

    # The queue

    def pre_enqueue(self, pod: Pod) -> Reject | None:
        """Keep a pod out of the queue until one of `wakes_on` happens."""
        return None

    def sort_key(self, pod: Pod, since: float) -> tuple[Any, ...]:
        """The pod with the smallest key goes first. `since` is when it was last queued."""
        return ()

    def could_help(self, pod: Pod, event: Event[Any]) -> bool:
        """Narrow `wakes_on`: whether this very change could make the pod fit."""
        return True

    def wake_key(self, pod: Pod) -> Hashable:
        """Pods with equal keys get the same answer from `could_help`, which is asked once."""
        return pod.uid

    def wake_index(self, keys: Sequence[Any]) -> Callable[[Event[Any]], Iterable[Any]]:
        """Given the wake keys of many waiting pods, returns a function that quickly finds the
        keys that an event may concern. `could_help` is asked about no others."""
        return partial(_every_key, keys)

    def shape_key(self, pod: Pod) -> Hashable:
        """All that this plugin reads of a pod, beyond its namespace and spec, to refuse or wake
        it. In a replay, pods with equal keys share one failed attempt. None is equal to no key."""
        return None

    # Finding a node

    def pre_filter(self, cycle: Cycle, nodes: Nodes) -> Reject | Only | Skip | None:
        """Runs once, on all nodes as they are. SKIP skips this plugin's filter."""
        return None

    def filter(self, cycle: Cycle, nodes: Nodes) -> Rejects:
        """May run many times in a cycle, on hypothetical nodes too. Judge each node alone."""
        return None

    def filter_node(self, cycle: Cycle, node: Node) -> Reject | None:
        """`filter` in plain form. It sees only nodes that earlier filters have passed."""
        return None

    async def post_filter(self, cycle: Cycle, verdict: Verdict) -> Nominate | Reject | None:
        """No node fits. The first plugin to nominate a node, or to reject as unresolvable, is
        the last to run."""
        return None

    def pre_score(self, cycle: Cycle, nodes: Nodes) -> Skip | None:
        """Runs on the feasible nodes, if there are two or more. SKIP skips this plugin's score."""
        return None

    def score(self, cycle: Cycle, nodes: Nodes) -> Scores:
        """From 0 to 100, unless `normalize_score` brings the scores into that range."""
        return 0

    def score_node(self, cycle: Cycle, node: Node) -> float:
        """`score` in plain form."""
        return 0

    def normalize_score(self, cycle: Cycle, scores: Any) -> Scores:
        """Gets this plugin's scores as an array."""
        return 0

    def _is_node_local(self, cycle: Cycle, nodes: Nodes) -> bool:
        """Lets a built-in plugin join a batch of this pod's replicas. It promises that each node's
        verdict and score come from that node's entries in the columns, and from no other node's,
        and that the later hooks need nothing from the cycle."""
        return False

    # Gangs

    def declare_gang(self, pod: Pod) -> Gang | None:
        """The gang that a pod, with a node or not, belongs to. The first answer counts."""
        return None

    def count_room(self, cycle: Cycle, nodes: Nodes) -> Ints | None:
        """At most how many pods with the same requests and rules this plugin's filter would pass
        on each node. It spares a gang that cannot fit the trial of its members."""
        return None

    def preemptible(self, cycle: Cycle, nodes: Nodes) -> Iterable[Pod] | None:
        """The pods on these nodes that the pod, with its gang, may evict. The first answer
        counts."""
        return None

    async def after_failure(self, cycle: Cycle) -> str | None:
        """The pod, or its whole gang, has no room and makes none. Text joins its message."""
        return None

    # For `explain`

    def describe(self, cycle: Cycle, node: Node, reason: str) -> str | None:
        """The numbers and names behind a reason on one node."""
        return None

    def describe_score(self, cycle: Cycle, node: Node) -> str | None:
        """The facts behind this plugin's score for a node, to follow the node's name."""
        return None

    def suggest_fixes(self, cycle: Cycle, node: Node, reason: str) -> Iterable[Suggestion]:
        """Changes to the pod or the node that might lift one of this plugin's rejections."""
        return ()

    # Binding. From here on the pod holds its room.

    def reserve(self, cycle: Cycle, node: Node) -> Reject | Skip | None:
        """SKIP skips this plugin's `unreserve` and `pre_bind`."""
        return None

    def unreserve(self, cycle: Cycle, node_name: str) -> None:
        """Runs, in reverse order, when anything from `reserve` on fails, even if this plugin's
        `reserve` was never reached. The node may be gone by then."""

    def permit(self, cycle: Cycle, node: Node) -> Reject | Wait | None:
        return None

    async def pre_bind(self, cycle: Cycle, node_name: str) -> Reject | None:
        return None

    async def bind(self, cycle: Cycle, node_name: str) -> Reject | Skip | None:
        """None means that the pod is bound. SKIP leaves it to the next. Not called offline."""
        return SKIP

    async def post_bind(self, cycle: Cycle, node_name: str) -> None:
        """The pod is bound, and a failure here is only logged."""


def _every_key(keys: Sequence[Any], event: Event[Any]) -> Sequence[Any]:
    return keys


HOOKS_AT: Mapping[str, tuple[str, ...]] = {
    "preEnqueue": ("pre_enqueue",),
    "queueSort": ("sort_key",),
    "preFilter": ("pre_filter",),
    "filter": ("filter", "count_room"),
    "postFilter": ("post_filter", "preemptible", "after_failure"),
    "preScore": ("pre_score",),
    "score": ("score",),
    "reserve": ("reserve", "unreserve"),
    "permit": ("permit", "declare_gang"),
    "preBind": ("pre_bind",),
    "bind": ("bind",),
    "postBind": ("post_bind",),
}
POINTS = tuple(HOOKS_AT)


class ProfileSpec(msgspec.Struct, frozen=True):
    """A profile, as the configuration describes it."""

    name: str
    percentage_of_nodes_to_score: int
    points: Mapping[str, tuple[str, ...]]
    weights: Mapping[str, int]
    plugins: Mapping[str, type[Plugin]]
    args: Mapping[str, Any]


def overrides(plugin: type[Plugin], hook: str) -> bool:
    return getattr(plugin, hook) is not getattr(Plugin, hook) and is_hook(plugin, Plugin, hook)


def extends(plugin: type[Plugin], hook: str) -> bool:
    """Whether the plugin has the hook, in either form."""
    return overrides(plugin, hook) or (
        hook in ("filter", "score") and overrides(plugin, f"{hook}_node")
    )


def points_of(plugin: type[Plugin]) -> frozenset[str]:
    return frozenset(
        point for point, hooks in HOOKS_AT.items() if any(extends(plugin, h) for h in hooks)
    )
