"""Logs which server bayplan has reached, and warns if that is a later release than it follows."""

import asyncio
import itertools
import logging
import re

import msgspec

from bayplan._errors import ApiError
from bayplan._live.client.rest import Client

log = logging.getLogger(__name__)

MINOR_VERSION = 34


class _Version(msgspec.Struct, rename="camel"):
    minor: str
    git_version: str


async def check_version(client: Client) -> None:
    if (version := await _server_version(client)) is None:
        return
    log.info("connected to Kubernetes %s", version.git_version)
    minor = int(re.sub(r"\D", "", version.minor) or 0)  # some clouds write "34+"
    if minor > MINOR_VERSION:
        log.warning(
            "the server is Kubernetes 1.%d, and bayplan decides as 1.%d does", minor, MINOR_VERSION
        )


async def _server_version(client: Client) -> _Version | None:
    """None if the server will not say. The informers log why it cannot be reached."""
    for failures in itertools.count(1):
        try:
            return msgspec.json.decode(await client.request("GET", "/version"), type=_Version)
        except msgspec.DecodeError:
            break
        except ApiError as error:
            if 400 <= error.status < 500:
                break
        await asyncio.sleep(client.deadlines.pause(failures))
    return None
