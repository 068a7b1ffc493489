"""Which release a live command follows: the one that is asked for, or else the API server's."""

import asyncio
import itertools
import logging

from bayplan._errors import ApiError
from bayplan._kube import Client, git_version
from bayplan._logs import ThrottledLog
from bayplan._release import Choice, Emulation, Release

log = logging.getLogger(__name__)

CHECK_SECONDS = 600


async def choose_release(emulation: Emulation, client: Client) -> Release:
    """Waits for the server if its version is needed, since a guess would place pods wrongly."""
    errors = ThrottledLog(log)
    for failures in itertools.count(1):
        try:
            server = "" if emulation.version else await git_version(client)
            return announce(emulation.choose(server))
        except ApiError as error:
            problem = f"cannot read the server's version: {error}"
            if error.status == 403:
                log.warning("%s. Name it with --emulated-version", problem)
                break
            errors.error(problem, about=error.status)
        await asyncio.sleep(client.deadlines.pause(failures))
    return announce(emulation.choose())


def announce(choice: Choice) -> Release:
    log.info("deciding as %s", choice)
    for warning in choice.warnings:
        log.warning("%s", warning)
    return choice.release


async def watch_for_upgrades(client: Client, release: Release) -> None:
    """Warn once of each version of the server that calls for another release than `release`."""
    seen = ""
    while True:
        try:
            server = await git_version(client)
        except ApiError:  # The informers log why the server cannot be reached.
            server = seen
        if server != seen:
            seen = server
            log.info("connected to Kubernetes %s", server)
            if Emulation().choose(server).release.version != release.version:
                log.warning(
                    "the server runs %s, and bayplan decides as Kubernetes %s until it is started "
                    "again without --emulated-version",
                    server,
                    release.version,
                )
        await asyncio.sleep(CHECK_SECONDS * client.deadlines.scale)
