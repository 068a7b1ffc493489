"""Takes a preemption's victim off its node."""

import asyncio

from bayplan._errors import ApiError
from bayplan._live.client.listing import path_of
from bayplan._live.client.rest import Client, in_doubt
from bayplan._live.world.conditions import disruption_target, patch_status
from bayplan._live.world.informers import Informers
from bayplan._objects import POD, Pod

TRIES = 4


async def evict(client: Client, informers: Informers, victim: Pod, profile: str) -> bool:
    """False if the victim had already left. Both requests name its UID, so a namesake is left
    alone and a repeat is harmless."""
    condition = disruption_target(profile)
    marked, tries = condition.holds_for(victim), 0
    while True:
        tries += 1
        try:
            if not marked:
                status = {"conditions": [condition.document(victim)]}
                await patch_status(client, victim, status, if_unchanged=False)
                marked = True
            path = path_of(POD, victim.namespace, victim.name)
            await client.request("DELETE", path, {"preconditions": {"uid": victim.uid}})
            return True
        except ApiError as error:
            if error.status in (404, 409, 422) and await informers.pods.refresh(victim) is None:
                return marked
            if tries == TRIES or not (in_doubt(error) or error.status == 409):
                raise
        await asyncio.sleep(client.deadlines.pause(tries))
