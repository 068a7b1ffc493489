"""The volumes of a pod that a kubelet would list as in use: those that have to be attached."""

from typing import Any

from bayplan._errors import ApiError
from bayplan._live.client.listing import path_of
from bayplan._live.client.rest import Client
from bayplan._objects import VOLUME, VOLUME_CLAIM, Kind, Pod

_DRIVER = Kind("storage.k8s.io/v1", "CSIDriver", "csidrivers", namespaced=False)


async def attached_volumes(client: Client, pod: Pod) -> tuple[str, ...]:
    async def get(kind: Kind[Any], name: str) -> Any:
        try:
            return kind.decode(await client.request("GET", path_of(kind, pod.namespace, name)))
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    names = []
    for volume in pod.spec.volumes:
        source = volume.persistent_volume_claim
        if source is None and volume.ephemeral is None:
            continue
        claim = await get(
            VOLUME_CLAIM, source.claim_name if source else f"{pod.name}-{volume.name}"
        )
        bound = claim and claim.spec.volume_name and await get(VOLUME, claim.spec.volume_name)
        if bound and (csi := bound.spec.csi):
            driver = await get(_DRIVER, csi.driver)
            if driver is None or driver["spec"].get("attachRequired", True):
                names.append(f"kubernetes.io/csi/{csi.driver}^{csi.volume_handle}")
    return tuple(names)
