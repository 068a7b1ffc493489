"""scheduler-plugins' PodGroup, and what is known of the pods that name one."""

from collections.abc import Hashable, Mapping

import msgspec

from bayplan.objects import Kind, ObjectMeta, Pod, PodSelector, amount

LABEL = "scheduling.x-k8s.io/pod-group"


class PodGroupSpec(msgspec.Struct, frozen=True, rename="camel"):
    min_member: int = 1
    min_resources: Mapping[str, str | int | float] = {}
    schedule_timeout_seconds: int = 0

    def __post_init__(self) -> None:
        for resource, quantity in self.min_resources.items():
            amount(resource, quantity)


class PodGroup(msgspec.Struct, frozen=True):
    metadata: ObjectMeta
    spec: PodGroupSpec = PodGroupSpec()


POD_GROUP = Kind("scheduling.x-k8s.io/v1alpha1", "PodGroup", "podgroups", PodGroup)


def gang_key(pod: Pod) -> tuple[str, str] | None:
    name = pod.labels.get(LABEL)
    return (pod.namespace, name) if name else None


class Gang:
    """A gang gathers from the moment its first member waits at Permit, until it is allowed or
    gives up. Sets and dicts of members go by uid."""

    def __init__(self, namespace: str, name: str) -> None:
        self.namespace, self.name = namespace, name
        self.selector = msgspec.structs.replace(
            PodSelector.of({LABEL: name}, namespace), terminating=False
        )
        self.members: dict[str, Pod] = {}
        """Bound or not, but neither leaving nor behind a scheduling gate."""
        self.turn: tuple[float, int] | None = None
        """Its place in the queue."""

        self.waiting: set[str] = set()
        self.deadline = 0.0
        self.stuck: dict[str, int] = {}
        """Members that found no node while gathering, with how many were placed by then."""

        self.gave_up = ""
        """Why the last gathering failed."""
        self.gave_up_at = 0.0
        self.resting: set[str] = set()
        """Members whose next attempt would only repeat that gathering."""
        self.rivals: frozenset[str] = frozenset()
        """Other pods that were waiting at Permit then, and so may have been in the way."""

    def __str__(self) -> str:
        return f"PodGroup {self.namespace}/{self.name}"

    def unbound(self) -> list[Pod]:
        """The members that are neither bound nor waiting."""
        return [p for p in self.members.values() if not (p.node_name or p.uid in self.waiting)]

    def roles(self, asking: Pod) -> list[list[Pod]]:
        """`unbound` and `asking`, grouped by what they need of a node."""
        roles: dict[Hashable, list[Pod]] = {}
        for pod in (asking, *(other for other in self.unbound() if other.uid != asking.uid)):
            key = pod.demand, pod.rules, pod.spec.tolerations, pod.priority
            roles.setdefault(key, []).append(pod)
        return list(roles.values())
