"""Stands in for Kubernetes' ResourceClaim controller: a pod that leaves gives up its claims."""

from functools import partial

import msgspec

from bayplan._objects import (
    POD,
    RESOURCE_CLAIM,
    Pod,
    document_of,
    merge_patch,
    resource_claim_names,
)
from bayplan._objects.devices import ResourceClaim

from .api import InMemoryApi


def start_claim_controller(api: InMemoryApi) -> None:
    api.on_write(POD, partial(_pod_changed, api))


def _pod_changed(api: InMemoryApi, old: Pod | None, new: Pod | None) -> None:
    if old is None or not old.spec.resource_claims or (new is not None and not new.finished):
        return
    for name, _ in resource_claim_names(old):
        if name and (claim := api.find(RESOURCE_CLAIM, name, old.namespace)):
            _release(api, claim, old)


def _release(api: InMemoryApi, claim: ResourceClaim, pod: Pod) -> None:
    others = [each for each in claim.status.reserved_for if each.uid != pod.uid]
    owner = claim.metadata.controller
    if owner and owner.uid == pod.uid and not others:
        api.remove(RESOURCE_CLAIM, claim)
    elif claim.is_reserved_for(pod.uid):
        status = {"reservedFor": [msgspec.to_builtins(c) for c in others]} if others else None
        api.write(
            RESOURCE_CLAIM, merge_patch(document_of(RESOURCE_CLAIM, claim), {"status": status})
        )
