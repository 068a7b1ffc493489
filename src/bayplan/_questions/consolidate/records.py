"""What `consolidate` finds. Pods are written `namespace/name`, as they are named now."""

from collections.abc import Mapping
from typing import Literal

from bayplan._world.journal import LaunchedNode, Record

from ..drain.records import Concern, Move, Reason
from ..steps import Step

HoldReason = (
    Literal[
        "DoNotDisrupt",
        "ControlPlane",
        "PoolMinimum",
        "Gang",
        "Spare",
        "MaxMoves",
        "NotSteerable",
        "Untried",
    ]
    | Reason
)
Ending = Literal["Finished", "TimeLimit", "Interrupted"]


class Hold(Record, frozen=True):
    reason: HoldReason
    message: str
    pod: str | None = None


UNTRIED = Hold("Untried", "the search ended before it came to this node")


class StayingNode(Record, frozen=True):
    name: str
    holds: tuple[Hold, ...]


class BeforeAndAfter(Record, frozen=True):
    before: float
    after: float
    lower_bound: float
    """No plan, steered or not, ends below it."""


class Consolidation(Record, frozen=True, kw_only=True):
    removable: tuple[str, ...]
    """In the order in which they are drained."""
    moves: tuple[Move, ...]
    """Unless the plan is steered, these are where the pods went in one run."""
    steered: bool
    steps: tuple[Step, ...]
    launched: tuple[LaunchedNode, ...]
    staying: tuple[StayingNode, ...]
    """Of the nodes that were selected."""
    nodes: BeforeAndAfter
    price: BeforeAndAfter | None
    """By the hour, of the nodes whose price is known."""
    prices: Mapping[str, float]
    """Of the removable nodes."""
    search: Ending
    cautions: tuple[Concern, ...]
    warnings: tuple[str, ...]


class Room(Record, frozen=True, kw_only=True):
    """The answer of `--for`."""

    fits: bool
    pods: Mapping[str, str | None]
    """Those that need room, each with the node that it gets after the moves."""
    message: str = ""
    """Why there is no plan."""
    moves: tuple[Move, ...] = ()
    steps: tuple[Step, ...] = ()
    search: Ending
    cautions: tuple[Concern, ...] = ()
    warnings: tuple[str, ...] = ()
