"""From a pod to its ResourceClaims."""

from bayplan._cluster import Store
from bayplan._objects import Pod, resource_claim_names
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


def is_full(claim: ResourceClaim, pod: Pod) -> bool:
    return len(claim.status.reserved_for) >= MAX_CONSUMERS and not claim.is_reserved_for(pod.uid)
