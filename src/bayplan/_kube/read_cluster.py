"""Lists a whole cluster once, read-only, for the offline commands."""

import asyncio
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import msgspec

from bayplan._errors import ApiError, InputError
from bayplan._manifests.catalog import NOT_SERVED, SNAPSHOT, Coverage, resource_of
from bayplan._objects import NODE, POD, Kind

from .client import Client
from .credentials import Credentials
from .kubeconfig import Target
from .listing import UNFINISHED_PODS, git_version, is_absent, list_all, list_page


def read_cluster(target: Target, kinds: Iterable[Kind[Any]]) -> Iterator[tuple[str, str, bytes]]:
    """Each object's version, kind and JSON, and last a Snapshot. It sends nothing but GETs.

    The Snapshot names the kinds that are forbidden or not served. Any other failure is an
    InputError, since half a cluster gives wrong answers.
    """
    listed, unread, version = [resource_of(POD)], {}, ""
    others = list({(k.api_version, k.kind): k for k in kinds if k.kind != POD.kind}.values())
    client = Client(Credentials(target), fence=_refuse_write)
    client.compress = True
    with asyncio.Runner() as runner:
        try:
            # Pods come first, so that whatever one refers to exists by the time that is listed.
            token = ""
            while True:
                items, token = runner.run(_pods(client, token))
                yield from ((POD.api_version, POD.kind, bytes(item)) for item in items)
                if not token:
                    break
            for kind, found in zip(others, runner.run(_lists(client, others)), strict=True):
                if isinstance(found, list):
                    yield from ((kind.api_version, kind.kind, item) for item in found)
                    listed.append(resource_of(kind))
                elif found is None:
                    unread[resource_of(kind)] = NOT_SERVED
                elif found.status == 403 and kind is not NODE:
                    unread[resource_of(kind)] = "forbidden"
                else:
                    raise _fatal(client, kind, found)
            with suppress(ApiError):  # The kubelets' versions then stand in for it.
                version = runner.run(git_version(client))
        finally:
            runner.run(client.__aexit__())
    metadata = {"name": "cluster", "creationTimestamp": datetime.now(UTC).replace(microsecond=0)}
    record = {"metadata": metadata, "status": Coverage(tuple(listed), unread, version, True)}
    yield SNAPSHOT.api_version, SNAPSHOT.kind, msgspec.json.encode(record)


def _refuse_write() -> None:
    raise AssertionError("the offline commands do not write to a cluster")


async def _pods(client: Client, token: str) -> tuple[list[msgspec.Raw], str]:
    """A page at a time, since all pods' JSON together can take gigabytes."""
    try:
        items, token, _ = await list_page(client, POD, {"fieldSelector": UNFINISHED_PODS}, token)
    except ApiError as error:
        raise _fatal(client, POD, error) from None
    return items, token


async def _lists(client: Client, kinds: list[Kind[Any]]) -> list[list[bytes] | ApiError | None]:
    """None stands for a kind that the server does not serve."""

    async def one(kind: Kind[Any]) -> list[bytes] | ApiError | None:
        try:
            return (await list_all(client, kind, bytes))[0]
        except ApiError as error:
            return None if await is_absent(client, kind, error) else error

    return await asyncio.gather(*map(one, kinds))


def _fatal(client: Client, kind: Kind[Any], error: ApiError) -> InputError:
    advice = {
        0: "to work without a cluster, name files with -f",
        401: "log in again",
        403: "every answer needs all nodes and the pods of all namespaces",
        410: "the listing took so long that its pages no longer agree: try again",
    }.get(error.status)
    where = f" at {client.url}" if error.status else ""
    return InputError(f"cannot list {kind.plural}{where}: {error}" + f"; {advice}" * bool(advice))
