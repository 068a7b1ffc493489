"""Creates the objects of one run of `bayplan nodes`, and removes those and no others."""

import asyncio
import contextlib
import secrets
import time
from collections.abc import Collection, Iterable, Iterator
from datetime import datetime
from typing import Any

from bayplan._errors import ApiError, InputError
from bayplan._kube import LEASE, MERGE_PATCH, Client, list_all, path_of
from bayplan._objects import NODE, RESOURCE_SLICE, Doc, Kind, NodeObject, dig, merge_patch
from bayplan._objects.times import micro_stamp
from bayplan._wording import some

SIMULATED = "bayplan/simulated"
RUN = "bayplan/run"
LEASE_NAMESPACE = "kube-node-lease"
LEASE_SECONDS = 40


class Registrar:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._run = secrets.token_hex(4)
        self._labelled = {"metadata": {"labels": {SIMULATED: "true", RUN: self._run}}}
        self._kinds_made: dict[Kind[Any], None] = {}
        self._creating: set[asyncio.Task[bytes]] = set()

    @property
    def selector(self) -> str:
        return f"{RUN}={self._run}"

    async def claim_names(self, names: Collection[str]) -> None:
        """Refuse names that are taken, unless by what a killed run has left behind."""
        nodes, _ = await list_all(self._client, NODE, NODE.decode)
        taken = [node for node in nodes if node.name in names]
        if real := [node.name for node in taken if not {SIMULATED, RUN} <= node.labels.keys()]:
            raise InputError(f"the cluster already has {some(real)}: give the pool another name")
        for run in {node.labels[RUN] for node in taken}:
            selector = f"{RUN}={run}"
            leases, _ = await list_all(self._client, LEASE, LEASE.decode, label_selector=selector)
            renewed = (
                datetime.fromisoformat(dig(each.body, "spec", "renewTime")) for each in leases
            )
            if any(time.time() - when.timestamp() < LEASE_SECONDS for when in renewed):
                raise InputError(
                    f"another `bayplan nodes` has {some([node.name for node in taken])}: stop it "
                    f"or, if it was killed, try again in {LEASE_SECONDS} seconds"
                )
            await self._remove(selector, (NODE, LEASE))
            with contextlib.suppress(ApiError):  # We may not be allowed to, or the API is off.
                await self._remove(selector, (RESOURCE_SLICE,))

    async def register(self, node: Doc, slices: list[Doc]) -> NodeObject:
        registered = NODE.decode(await self._create(NODE, node))
        for each in slices:
            await self._create(RESOURCE_SLICE, merge_patch(each, _owned_by(registered)))
        return registered

    async def renew(self, node: NodeObject, now: float) -> None:
        spec = {
            "holderIdentity": node.name,
            "leaseDurationSeconds": LEASE_SECONDS,
            "renewTime": micro_stamp(now),
        }
        lease = merge_patch(_owned_by(node) | {"spec": spec}, self._labelled)
        path = path_of(LEASE, LEASE_NAMESPACE, node.name)
        try:
            await self._client.request("PATCH", path, lease, content_type=MERGE_PATCH)
        except ApiError as error:
            if error.status != 404:
                raise
            await self._create(LEASE, merge_patch(lease, {"metadata": {"name": node.name}}))

    async def remove_all(self) -> None:
        await asyncio.gather(*self._creating, return_exceptions=True)
        await self._remove(self.selector, self._kinds_made)

    async def _create(self, kind: Kind[Any], document: Doc) -> bytes:
        """A cancelled request still finishes, or its object could appear after the clean-up."""
        self._kinds_made[kind] = None
        body = merge_patch(document, self._labelled)
        request = self._client.request("POST", path_of(kind, LEASE_NAMESPACE), body)
        self._creating.add(task := asyncio.create_task(request))
        task.add_done_callback(self._creating.discard)
        return await asyncio.shield(task)

    async def _remove(self, selector: str, kinds: Iterable[Kind[Any]]) -> None:
        for kind in kinds:
            found, _ = await list_all(self._client, kind, kind.decode, label_selector=selector)
            await asyncio.gather(*(delete_now(self._client, kind, each) for each in found))


async def delete_now(client: Client, kind: Kind[Any], obj: Any) -> None:
    """Delete this object without a grace period, but not a later one of the same name."""
    meta = obj.metadata
    options = {"gracePeriodSeconds": 0, "preconditions": {"uid": meta.uid}}
    with unless_gone():
        await client.request("DELETE", path_of(kind, meta.namespace, meta.name), options)


@contextlib.contextmanager
def unless_gone() -> Iterator[None]:
    """Ignore the errors that say an object was deleted, or replaced by one of the same name."""
    try:
        yield
    except ApiError as error:
        replaced = error.status == 409 or (error.status == 422 and "metadata.uid" in str(error))
        if error.status != 404 and not replaced:
            raise


def _owned_by(node: NodeObject) -> Doc:
    owner = {"apiVersion": "v1", "kind": "Node", "name": node.name, "uid": node.metadata.uid}
    return {"metadata": {"ownerReferences": [owner]}}
