"""Keeps the status of pending pods as the scheduler wants it.

Only the latest wish for a pod is written, and only if it changes something. Each patch names the
version of the pod that it was made for, so a late one never marks a bound pod as unschedulable.
"""

import asyncio
import logging
from dataclasses import dataclass
from typing import Any, NoReturn

from bayplan._errors import ApiError
from bayplan._live.client import Client, in_doubt
from bayplan._live.conditions import Condition, patch_status
from bayplan._live.logs import Complaints
from bayplan._live.mirror import Mirror
from bayplan._objects import Pod

log = logging.getLogger(__name__)

WRITERS = 8  # few, so that a bind never waits for its turn behind thousands of patches


@dataclass(slots=True)
class _Wish:
    condition: Condition | None = None
    nomination: str | None = None
    unreadable: Pod | None = None
    """Stands in for a pod that the mirror does not hold."""
    revision: int = 0
    failures: int = 0

    def changes(self, pod: Pod) -> dict[str, Any]:
        changes: dict[str, Any] = {}
        if self.condition and not self.condition.holds_for(pod):
            changes["conditions"] = [self.condition.document(pod)]
        if self.nomination not in (None, pod.status.nominated_node_name):
            changes["nominatedNodeName"] = self.nomination or None
        return changes


class StatusWriter:
    def __init__(self, client: Client, mirror: Mirror) -> None:
        self._client = client
        self._mirror = mirror
        self._complaints = Complaints(log)
        self._wishes: dict[str, _Wish] = {}  # each is in `_due`, or with exactly one writer
        self._due = asyncio.Queue[str]()

    @property
    def backlog(self) -> int:
        return len(self._wishes)

    def want(
        self,
        pod: Pod,
        condition: Condition | None = None,
        nomination: str | None = None,
        *,
        unreadable: bool = False,
    ) -> None:
        """None leaves a part as it is. An empty `nomination` clears it."""
        if (wish := self._wishes.get(pod.uid)) is None:
            wish = self._wishes[pod.uid] = _Wish()
            self._due.put_nowait(pod.uid)
        wish.condition = condition or wish.condition
        wish.nomination = wish.nomination if nomination is None else nomination
        wish.unreadable = pod if unreadable else None
        wish.revision += 1

    def withdraw(self, pod: Pod) -> None:
        """The pod has found a node, so whatever is still unwritten is out of date."""
        if wish := self._wishes.get(pod.uid):
            wish.condition = wish.nomination = None

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for _ in range(WRITERS):
                tasks.create_task(self._work())

    async def _work(self) -> NoReturn:
        while True:
            uid = await self._due.get()
            wish = self._wishes[uid]
            revision = wish.revision
            try:
                done = await self._write(uid, wish)
            except ApiError as error:
                self._complaints.error(f"cannot update a pod's status: {error}", about=error.status)
                done = not (in_doubt(error) or error.status in (401, 404, 429))
            if not done:
                await asyncio.sleep(self._client.deadlines.pause(wish.failures))
                wish.failures += 1
            if done and wish.revision == revision:
                del self._wishes[uid]
            else:
                self._due.put_nowait(uid)

    async def _write(self, uid: str, wish: _Wish) -> bool:
        """False if the pod had changed, and the wish must be weighed again."""
        pods = self._mirror.pods
        pod = pods.objects.get(uid) or wish.unreadable
        if pod is None or pod.node_name or not (changes := wish.changes(pod)):
            return True
        try:
            reply = await patch_status(self._client, pod, changes, if_unchanged=True)
        except ApiError as error:
            if error.status not in (404, 409):
                raise
            return await pods.refresh(pod) is None
        pods.learn_from(reply)
        return True
