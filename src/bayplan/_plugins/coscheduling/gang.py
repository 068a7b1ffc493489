"""scheduler-plugins' PodGroup, and what is known of the pods that name one."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import msgspec

from bayplan import Kind, ObjectMeta, Pod, PodSelector, amount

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


class Role(NamedTuple):
    """What a member needs of a node. Workers share one."""

    requests: frozenset[tuple[str, int]]
    has_host_ports: bool
    rules: Any
    tolerations: tuple[Any, ...]
    own_terms: tuple[Any, ...]
    """Its required affinity terms that select itself."""
    preempts_below: int | None

    @staticmethod
    def of(pod: Pod) -> "Role":
        own = (
            t for t in pod.rules.terms if t.required and t.selects(pod.labels, pod.namespace, {})
        )
        preempts_below = None if pod.spec.preemption_policy == "Never" else pod.priority
        requests, has_ports = frozenset(pod.requests.items()), bool(pod.demand.host_ports)
        return Role(
            requests, has_ports, pod.rules, pod.spec.tolerations, tuple(own), preempts_below
        )


class Gang:
    """The pods of one PodGroup. Sets and dicts of members go by uid.

    A *gathering* starts when the first member waits at Permit. It ends when enough members wait
    and all are allowed, or when the gang *gives up* and they are all rejected.
    """

    def __init__(self, namespace: str, name: str) -> None:
        self.namespace, self.name = namespace, name
        self.selector = PodSelector.of({LABEL: name}, namespace, terminating=False)
        self.members: dict[str, Pod] = {}
        """Bound or not, but neither leaving nor behind a scheduling gate."""
        self.role_of: dict[str, Role] = {}
        """For the members that are neither bound nor waiting."""
        self._roles = Counter[Role]()
        self.turn: tuple[float, int] | None = None
        """Its place in the queue: its creation time, and a serial number for ties."""

        self.waiting: set[str] = set()
        self.deadline = 0.0
        self.stuck: dict[str, int] = {}
        """Members that found no node while gathering, with how many were placed by then."""

        self.gave_up = ""
        """Why the last gathering failed."""
        self.gave_up_at = 0.0
        self.resting: set[str] = set()
        """Members that will be refused once at PreFilter, because nothing has changed since that
        gathering and their next attempt would only repeat it."""
        self.rivals: frozenset[str] = frozenset()
        """Other pods that were waiting at Permit then, and so may have been in the way."""

    def __str__(self) -> str:
        return f"PodGroup {self.namespace}/{self.name}"

    def put(self, pod: Pod) -> None:
        self.members[pod.uid] = pod
        self._update_role(pod.uid)

    def drop(self, uid: str) -> None:
        self.members.pop(uid, None)
        self.set_waiting([uid], False)

    def set_waiting(self, uids: Iterable[str], waiting: bool) -> None:
        for uid in list(uids):
            (self.waiting.add if waiting else self.waiting.discard)(uid)
            self._update_role(uid)

    def unbound(self) -> list[Pod]:
        return [self.members[uid] for uid in self.role_of]

    def roles(self, asking: Pod) -> Counter[Role]:
        """How many unbound members have each role, taking `asking` as it is given."""
        roles = self._roles.copy()
        if asking.uid in self.role_of:
            roles[self.role_of[asking.uid]] -= 1
        roles[Role.of(asking)] += 1
        return +roles

    def _update_role(self, uid: str) -> None:
        """Roles are counted as members come and go, so that a gang's cost is not quadratic."""
        if (old := self.role_of.pop(uid, None)) is not None:
            self._roles[old] -= 1
        pod = self.members.get(uid)
        if pod is not None and not (pod.node_name or uid in self.waiting):
            self.role_of[uid] = role = Role.of(pod)
            self._roles[role] += 1
        self._roles = +self._roles
