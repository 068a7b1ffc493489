"""Objects that select a group of pods: what default spreading and preemption read of them."""

from collections.abc import Mapping
from typing import Any

from .meta import Fields, Int32, Int64, Labels, ObjectMeta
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
    min_available: Int32 | str | None = None
    max_unavailable: Int32 | str | None = None
    unhealthy_pod_eviction_policy: str = "IfHealthyBudget"


class BudgetCondition(Fields, frozen=True):
    reason: str = ""


class BudgetStatus(Fields, frozen=True):
    observed_generation: Int64 = 0
    conditions: tuple[BudgetCondition, ...] = ()
    current_healthy: Int32 = 0
    desired_healthy: Int32 = 0
    disruptions_allowed: Int32 = 0
    disrupted_pods: Mapping[str, Any] = {}


class PodDisruptionBudget(Fields, frozen=True):
    metadata: ObjectMeta
    spec: BudgetSpec = BudgetSpec()
    status: BudgetStatus = BudgetStatus()
