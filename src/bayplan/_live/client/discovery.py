"""Whether the server has a kind, by its own word. A 404 alone may come from a load balancer."""

from typing import Any

import msgspec

from bayplan._errors import ApiError
from bayplan._live.client.rest import Client
from bayplan._objects import Kind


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
