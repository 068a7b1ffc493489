"""What a hook may answer, besides None for "no objection"."""

from collections.abc import Callable, Collection, Mapping, Sequence
from enum import Enum
from typing import Any, Final, Literal

import msgspec
import numpy as np
from numpy.typing import NDArray

from bayplan._cluster import Mask, Nodes
from bayplan._errors import ApiError
from bayplan._objects import Pod

MAX_SCORE: Final = 100

Scores = NDArray[np.integer[Any]] | NDArray[np.floating[Any]] | int
"""A number for each node, or one for all. Fractions are dropped."""


class Skip(Enum):
    SKIP = "skip"


SKIP: Final = Skip.SKIP
"""This plugin has nothing to do for this pod in the hooks that follow."""


# msgspec makes fields keyword-only a class at a time, so options live in a base class.
class _RejectOptions(msgspec.Struct, frozen=True, eq=False, gc=False, kw_only=True):
    where: Mask | None = None
    """In `filter`, the nodes that are rejected; None for all of them."""
    resolvable: bool | Mask = True
    """Whether evicting pods from the node could help."""
    code: str = ""
    """Names the cause for programs, such as `InsufficientResource`, whatever `reason` says."""
    wording: Callable[[Nodes], Mapping[str, int]] | None = None
    """Where `reason` has many wordings: counts some rejected nodes under each, for the message."""


class Reject(_RejectOptions, frozen=True):
    """The pod cannot go there, which is no fault. A fault is an exception."""

    reason: str
    """Joins the pod's FailedScheduling message, after the number of nodes that it holds for."""


Rejects = Reject | Sequence[Reject] | None


class Only(msgspec.Struct, frozen=True):
    """From `pre_filter`: no other nodes need to be looked at."""

    names: Collection[str]


class Wait(msgspec.Struct, frozen=True):
    """From `permit`: hold the pod's room until it is allowed or rejected, at most 15 minutes."""

    seconds: float


class _NominateOptions(msgspec.Struct, frozen=True, kw_only=True):
    broken_budgets: Sequence[str] = ()
    """The disruption budgets that evicting the victims would break, as namespace/name."""
    reason: str = ""


class Nominate(_NominateOptions, frozen=True):
    """From `post_filter`: the name of the node where room is being made for the pod.

    A node of None withdraws the pod's nomination, gives `reason`, and lets the next plugin try.
    """

    node: str | None
    victims: Sequence[Pod] = ()


class _GangOptions(msgspec.Struct, frozen=True, eq=False, kw_only=True):
    required_topology: tuple[str, ...] = ()
    """Node labels. The members that are given the same ones share one value of each."""
    preferred_topology: tuple[str, ...] = ()
    """Node labels, the tightest first. Those members share a value of the first that has room."""
    min_resources: Mapping[str, int] = {}
    """What must be free in the whole cluster, or held by members, before the gang starts."""
    disruption: Literal["single", "broken", "all"] = "broken"
    """Whether the other members are evicted with a victim: never, if too few remain, or always."""
    timeout: float = 60
    """How many seconds members wait for one that a Permit plugin holds back."""


class Gang(_GangOptions, frozen=True):
    """From `declare_gang`: pods of which at least `min_count` get a node, or none does."""

    name: str
    """Tells gangs apart, and stands for this one in messages."""
    members: Collection[Pod]
    """With a node or not, but neither finished nor terminating."""
    min_count: int


class _SuggestionOptions(msgspec.Struct, frozen=True, kw_only=True):
    target: Literal["pod", "node", "replicas"] = "pod"
    """What `edit` changes. With "replicas", that is the pod and its running replicas."""
    topic: str = ""
    """Suggestions with one topic are alternatives, the mildest first. By default the text."""
    cost: float = 1
    """How drastic the change is. Cheaper fixes are listed first."""


class Suggestion(_SuggestionOptions, frozen=True):
    """From `suggest_fixes`: a change that might lift a rejection. `explain` tries it first."""

    text: str
    edit: Callable[[dict[str, Any]], object]
    """Changes a copy of the manifest in place."""


class SchedulingError(Exception):
    """A fault that its message explains in full, so it is reported without a traceback."""


class WrongAnswer(Exception):
    """A hook answered with something that it may not. That is a bug, so it is logged as one."""


class PluginError(SchedulingError):
    """A plugin raised an exception or gave an answer that makes no sense."""

    def __init__(self, plugin: str, hook: str, cause: Exception) -> None:
        self.plugin = plugin
        self.expected = isinstance(cause, SchedulingError | ApiError)
        plain = self.expected or isinstance(cause, WrongAnswer)
        detail = str(cause) if plain else f"{type(cause).__name__}: {cause}"
        point = hook.title().replace("_", "")
        # Upstream words this one point differently.
        who = f'"{plugin}" filter plugin' if hook == "filter" else f'{point} plugin "{plugin}"'
        super().__init__(f"running {who}: {detail}")
        self.__cause__ = cause
