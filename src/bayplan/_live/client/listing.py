"""Where kinds are served, and all of their objects, a page at a time."""

from collections.abc import Callable
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

import msgspec

from bayplan._errors import ApiError
from bayplan._live.client.rest import Client
from bayplan._objects import Kind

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
