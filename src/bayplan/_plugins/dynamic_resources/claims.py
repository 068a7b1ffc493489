"""From a pod to its ResourceClaims."""

from collections.abc import Iterator

from bayplan._cluster import Store
from bayplan._objects import Pod
from bayplan._objects.devices import ResourceClaim

MAX_CONSUMERS = 256
IN_USE = "resourceclaim in use"


class Unschedulable(Exception):
    """As its claims stand, the pod fits no node. The message is the reason."""


def claims_of(pod: Pod, store: Store[ResourceClaim]) -> list[ResourceClaim]:
    """A claim that the pod names twice is listed once."""
    claims = {}
    for name, generated in resource_claim_names(pod):
        if name is None:
            raise Unschedulable(f'pod "{pod.key}": ResourceClaim not created yet')
        if (claim := store.get(name, pod.namespace)) is None:
            raise Unschedulable(f'could not find ResourceClaim "{pod.namespace}/{name}"')
        if claim.metadata.deletion_timestamp:
            raise Unschedulable(f'resourceclaim "{name}" is being deleted')
        if generated and not ((owner := claim.metadata.controller) and owner.uid == pod.uid):
            raise Unschedulable(
                f"ResourceClaim {claim.key} was not created for pod {pod.key} (pod is not owner)"
            )
        claims[name] = claim
    return list(claims.values())


def resource_claim_names(pod: Pod) -> Iterator[tuple[str | None, bool]]:
    """Each claim's name, None while it has none, and whether it comes from a template."""
    generated = {s.name: s.resource_claim_name for s in pod.status.resource_claim_statuses}
    for entry in pod.spec.resource_claims:
        if entry.resource_claim_name is not None:
            yield entry.resource_claim_name, False
        elif entry.name not in generated:
            yield None, True
        elif generated[entry.name] is not None:  # Otherwise the pod needs no claim for this entry.
            yield generated[entry.name], True


def is_full(claim: ResourceClaim, pod: Pod) -> bool:
    return len(claim.status.reserved_for) >= MAX_CONSUMERS and not claim.is_reserved_for(pod.uid)
