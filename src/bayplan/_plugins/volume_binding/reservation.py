"""One claim's volume, from being chosen to being bound.

The scheduler only states its choice: on the volume, as a claimRef, or on the claim, as the node to
provision for. The volume controller or a provisioner does the rest.
"""

from typing import Any

from msgspec.structs import replace

import bayplan.objects as k8s
from bayplan import Api, ApiError, Kind, Node, SchedulingError, Store

from ..volume_helpers import Claim
from .pod_volumes import BoundVolumeAffinity

_CONFLICT = 409


class VolumeReservation:
    """Made at Reserve, which shows the choice to later pods at once."""

    def __init__(
        self,
        claim: Claim,
        volume: k8s.PersistentVolume | None,
        node_name: str,
        claims: Store[Claim],
        volumes: Store[k8s.PersistentVolume],
    ) -> None:
        self.claim, self._volume, self._node_name = claim, volume, node_name
        self._claims, self._volumes = claims, volumes
        self._kind: Kind[Any] = k8s.VOLUME_CLAIM if volume is None else k8s.VOLUME
        self._store: Store[Any] = claims if volume is None else volumes
        self._annotations = {k8s.SELECTED_NODE: node_name}
        self._assumed: Any = claim
        if volume is not None:
            # The mark lets the controller undo the choice, which it must not do to a user's own.
            self._annotations = {} if volume.names(claim) else {k8s.BOUND_BY_CONTROLLER: "yes"}
            ref = k8s.ClaimRef(claim.metadata.namespace, claim.metadata.name, claim.metadata.uid)
            self._assumed = replace(volume, spec=replace(volume.spec, claim_ref=ref))
        meta = self._assumed.metadata
        meta = replace(meta, annotations={**meta.annotations, **self._annotations})
        self._assumed = replace(self._assumed, metadata=meta)
        self._store.assume(self._assumed)

    def revert(self) -> None:
        """Withdraws the assumption, unless the API server or another pod has since replaced it."""
        meta = self._assumed.metadata
        if self._store.get(meta.name, meta.namespace) is self._assumed:
            self._store.restore(meta.name, meta.namespace)

    async def write(self, api: Api) -> None:
        """The write names the version that the choice was made on, so it takes nobody's volume."""
        meta = self._assumed.metadata
        fields = {"uid": meta.uid, "resourceVersion": meta.resource_version}
        given: dict[str, Any] = {**fields, "annotations": self._annotations}
        patch: dict[str, Any] = {"metadata": {key: value for key, value in given.items() if value}}
        if self._volume is not None:
            patch["spec"] = {"claimRef": claim_reference(self.claim)}
        try:
            await api.patch(self._kind, meta.name, meta.namespace, patch)
        except ApiError as error:
            if error.status != _CONFLICT:
                raise
            # Pods that share a claim make the same choice, and only one can be first.
            current = self._kind.convert(await api.get(self._kind, meta.name, meta.namespace))
            if not self._shows_choice(current):
                raise

    def is_bound(self, node: Node, affinity: BoundVolumeAffinity) -> bool:
        """Whether the claim is now bound. Raises if it never will be for this node."""
        name = self.claim.metadata.name
        claim = self._claims.get(name, self.claim.metadata.namespace)
        if claim is None or claim.metadata.uid != self.claim.metadata.uid:
            raise SchedulingError(f'persistentvolumeclaim "{name}" was deleted')
        if claim.bound:
            if (volume := self._volumes.get(claim.spec.volume_name)) is None:
                return False  # Its watch lags behind that of claims.
            if not (wanted := affinity.selector(volume, node)).matches(node.name, node.labels):
                raise SchedulingError(
                    f'pv "{volume.metadata.name}" node affinity doesn\'t match node '
                    f'"{node.name}": it needs {wanted}'
                )
            return True
        if self._volume is None:
            if not self._shows_choice(claim):  # How a provisioner asks for another node
                raise SchedulingError(f'provisioning failed for PVC "{name}"')
        elif (volume := self._volumes.get(self._volume.metadata.name)) is None:
            raise SchedulingError(f'pv "{self._volume.metadata.name}" was deleted')
        elif not self._shows_choice(volume):
            raise SchedulingError(f'ClaimRef got reset for pv "{volume.metadata.name}"')
        return False

    def _shows_choice(self, current: k8s.PersistentVolume | Claim) -> bool:
        if isinstance(current, k8s.PersistentVolume):
            return current.names(self.claim)
        return current.selected_node == self._node_name


def claim_reference(claim: Claim) -> dict[str, str]:
    meta = claim.metadata
    names = {"namespace": meta.namespace, "name": meta.name, "uid": meta.uid}
    return {"apiVersion": k8s.VOLUME_CLAIM.api_version, "kind": k8s.VOLUME_CLAIM.kind, **names}
