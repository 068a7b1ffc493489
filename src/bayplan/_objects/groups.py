"""Objects that select a group of pods: what default spreading and preemption read of them."""

from collections.abc import Mapping
from typing import Any

from .meta import Fields, Labels, ObjectMeta
from .selectors import LabelSelector


class ByLabels(Fields, frozen=True):
    selector: Labels | None = None


class BySelector(Fields, frozen=True):
    selector: LabelSelector | None = None


class LabelGroup(Fields, frozen=True):
    """A Service or ReplicationController."""

    metadata: ObjectMeta
    spec: ByLabels = ByLabels()


class SelectorGroup(Fields, frozen=True):
    """A ReplicaSet or StatefulSet."""

    metadata: ObjectMeta
    spec: BySelector = BySelector()


class BudgetSpec(BySelector, frozen=True):
    min_available: int | str | None = None
    max_unavailable: int | str | None = None
    unhealthy_pod_eviction_policy: str = "IfHealthyBudget"


class BudgetCondition(Fields, frozen=True):
    reason: str = ""


class BudgetStatus(Fields, frozen=True):
    observed_generation: int = 0
    conditions: tuple[BudgetCondition, ...] = ()
    current_healthy: int = 0
    desired_healthy: int = 0
    disruptions_allowed: int = 0
    disrupted_pods: Mapping[str, Any] = {}


class PodDisruptionBudget(Fields, frozen=True):
    metadata: ObjectMeta
    spec: BudgetSpec = BudgetSpec()
    status: BudgetStatus = BudgetStatus()
