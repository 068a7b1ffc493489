"""Where a kind is served, whether it is, and all of its objects, a page at a time."""

from collections.abc import Callable
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

import msgspec

from bayplan._errors import ApiError
from bayplan._objects import Kind

from .client import Client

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


_decode_page = msgspec.json.Decoder(_Page).decode


def path_of(kind: Kind[Any], namespace: str = "", name: str = "", subresource: str = "") -> str:
    root = f"/apis/{kind.api_version}" if kind.group else f"/api/{kind.api_version}"
    scope = f"/namespaces/{quote(namespace, safe='')}" if namespace and kind.namespaced else ""
    return "/".join(filter(None, (root + scope, kind.plural, quote(name, safe=""), subresource)))


async def list_all(
    client: Client,
    kind: Kind[Any],
    keep: Callable[[msgspec.Raw], T],
    *,
    field_selector: str = "",
    label_selector: str = "",
) -> tuple[list[T], str]:
    """What `keep` makes of each item's JSON, and the resourceVersion that all of them are from.

    Items have no `kind` or `apiVersion`. One that is kept as it is holds its whole page in memory.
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
    try:
        page = _decode_page(await client.request("GET", f"{path_of(kind)}?{urlencode(query)}"))
    except msgspec.DecodeError as error:
        raise ApiError(0, f"the reply is not a list of {kind.plural}: {error}") from None
    return page.items or [], page.metadata.token, page.metadata.resource_version


class _GroupVersion(msgspec.Struct, rename="camel"):
    group_version: str


class _Group(msgspec.Struct):
    versions: list[_GroupVersion]


class _Groups(msgspec.Struct):
    groups: list[_Group]


class _Resource(msgspec.Struct):
    name: str


class _Resources(msgspec.Struct):
    resources: list[_Resource]


async def is_served(client: Client, kind: Kind[Any]) -> bool:
    """For a kind outside the core group."""
    try:
        groups = msgspec.json.decode(await client.request("GET", "/apis"), type=_Groups).groups
        if not any(v.group_version == kind.api_version for each in groups for v in each.versions):
            return False
        reply = await client.request("GET", f"/apis/{kind.api_version}")
        resources = msgspec.json.decode(reply, type=_Resources).resources
    except msgspec.DecodeError as error:
        raise ApiError(0, f"the reply is not a discovery document: {error}") from None
    return any(each.name == kind.plural for each in resources)
