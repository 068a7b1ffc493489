"""Requests about objects of any kind: their paths, lists, status patches and discovery."""

from collections.abc import Callable
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

import msgspec

from bayplan._errors import ApiError
from bayplan._objects import Doc, Kind, ObjectMeta

from .client import STRATEGIC_PATCH, Client

PAGE = 1000
RESTARTS = 3
UNFINISHED_PODS = "status.phase!=Succeeded,status.phase!=Failed"

LEASE = Kind("coordination.k8s.io/v1", "Lease", "leases")

T = TypeVar("T")


class _PageMeta(msgspec.Struct, rename="camel"):
    resource_version: str
    token: str = msgspec.field(default="", name="continue")


class _Page(msgspec.Struct):
    metadata: _PageMeta
    items: list[msgspec.Raw] | None = None


class _ApiGroup(msgspec.Struct):
    versions: list[Doc]


class _ApiGroupList(msgspec.Struct):
    groups: list[_ApiGroup]


class _ApiResourceList(msgspec.Struct):
    resources: list[Doc]


class _Version(msgspec.Struct, rename="camel"):
    git_version: str
    minor: str = ""
    emulation_minor: str = ""


def path_of(kind: Kind[Any], namespace: str = "", name: str = "", subresource: str = "") -> str:
    root = f"/apis/{kind.api_version}" if kind.group else f"/api/{kind.api_version}"
    scope = f"/namespaces/{quote(namespace, safe='')}" if namespace and kind.namespaced else ""
    return "/".join(filter(None, (root + scope, kind.plural, quote(name, safe=""), subresource)))


async def patch_status(
    client: Client, kind: Kind[Any], of: ObjectMeta, status: Doc, *, if_unchanged: bool = False
) -> bytes:
    """The server answers 422 or 409 if another object has the name by now.

    With `if_unchanged`, it answers 409 as well if the object has a newer version.
    """
    metadata = {"uid": of.uid} | ({"resourceVersion": of.resource_version} if if_unchanged else {})
    path = path_of(kind, of.namespace, of.name, "status")
    patch = {"metadata": metadata, "status": status}
    return await client.request("PATCH", path, patch, content_type=STRATEGIC_PATCH)


async def list_all(
    client: Client,
    kind: Kind[Any],
    keep: Callable[[msgspec.Raw], T],
    *,
    field_selector: str = "",
    label_selector: str = "",
) -> tuple[list[T], str]:
    """What `keep` makes of each item's JSON, and the resourceVersion that all of them are from.

    Items have no `kind` or `apiVersion`. A `Raw` that is kept holds its whole page in memory.
    """
    selectors = {"fieldSelector": field_selector, "labelSelector": label_selector}
    kept: list[T] = []
    token, restarts = "", 0
    while True:
        try:
            items, token, version = await list_page(client, kind, selectors, token)
        except ApiError as error:
            if error.status != 410 or restarts == RESTARTS:
                raise
            # The server offers to go on from a later version, but then the pages would disagree.
            kept, token, restarts = [], "", restarts + 1
            continue
        kept += map(keep, items)
        if not token:
            return kept, version


async def list_page(
    client: Client, kind: Kind[Any], selectors: dict[str, str], token: str
) -> tuple[list[msgspec.Raw], str, str]:
    """The items, the token for the next page if there is one, and the resourceVersion."""
    query = {k: v for k, v in (selectors | {"limit": PAGE, "continue": token}).items() if v}
    page = await client.call(_Page, "GET", f"{path_of(kind)}?{urlencode(query)}")
    return page.items or [], page.metadata.token, page.metadata.resource_version


async def git_version(client: Client) -> str:
    """A server that emulates an earlier release serves that one's APIs, so it is named first."""
    server = await client.call(_Version, "GET", "/version")
    emulated = server.emulation_minor.rstrip("+")  # Some clouds write "34+".
    if emulated in ("", server.minor.rstrip("+")):
        return server.git_version
    return f"v1.{emulated}-emulated-by-{server.git_version}"


async def is_absent(client: Client, kind: Kind[Any], error: ApiError) -> bool:
    """Whether a request failed because the server has no such API. Only discovery can tell.

    The server checks rights first, so it answers 403 for a group that it lacks. A 404 may come
    from a load balancer.
    """
    if error.status not in (403, 404) or not kind.group:
        return False
    try:
        return not await is_served(client, kind)
    except ApiError as refusal:  # Only the API server itself would forbid discovery.
        return (error.status, refusal.status) == (404, 403)


async def is_served(client: Client, kind: Kind[Any]) -> bool:
    """Ask discovery about a kind outside the core group."""
    groups = (await client.call(_ApiGroupList, "GET", "/apis")).groups
    if not any(v.get("groupVersion") == kind.api_version for g in groups for v in g.versions):
        return False
    served = await client.call(_ApiResourceList, "GET", f"/apis/{kind.api_version}")
    return any(each.get("name") == kind.plural for each in served.resources)
