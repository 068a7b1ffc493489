"""Keeps the status of pending pods as the scheduler wants it.

Only the latest update for a pod is written, and only if it changes something. Each patch names the
version of the pod that it was made for, so a late one never marks a bound pod as unschedulable.
"""

import asyncio
import logging
import time
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

from bayplan._errors import ApiError
from bayplan._kube import Client, in_doubt, patch_status
from bayplan._logs import ThrottledLog
from bayplan._objects import POD, Pod
from bayplan._objects.times import stamp

from .informers import Informers
from .tasks import together

log = logging.getLogger(__name__)

WRITERS = 8  # few, so that a bind never waits for its turn behind thousands of patches


class WantedCondition(NamedTuple):
    """A condition that the scheduler wants a pod to have."""

    type: str
    status: str
    reason: str
    message: str

    def holds_for(self, pod: Pod) -> bool:
        old = pod.status.condition(self.type)
        return (
            old is not None
            and (old.status, old.reason, old.message) == (self.status, self.reason, self.message)
            and old.observed_generation in (0, pod.metadata.generation)  # older servers drop it
        )

    def document(self, pod: Pod) -> dict[str, Any]:
        document = self._asdict() | {"observedGeneration": pod.metadata.generation}
        old = pod.status.condition(self.type)
        if old is None or old.status != self.status:
            document["lastTransitionTime"] = stamp(time.time())
        return document


def not_scheduled(message: str, fault: bool) -> WantedCondition:
    """Autoscalers add nodes for Unschedulable, so a fault must never be called that."""
    reason = "SchedulerError" if fault else "Unschedulable"
    return WantedCondition("PodScheduled", "False", reason, message)


def disruption_target(profile: str) -> WantedCondition:
    message = f"{profile}: preempting to accommodate a higher priority pod"
    return WantedCondition("DisruptionTarget", "True", "PreemptionByScheduler", message)


@dataclass(slots=True)
class _Update:
    condition: WantedCondition | None = None
    nomination: str | None = None
    unreadable: Pod | None = None
    """The readable part of a pod that the informer could not decode, and so does not hold."""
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
    def __init__(self, client: Client, informers: Informers) -> None:
        self._client = client
        self._informers = informers
        self._errors = ThrottledLog(log)
        self._updates: dict[str, _Update] = {}  # each is either in `_due` or being written
        self._due = asyncio.Queue[str]()

    @property
    def backlog(self) -> int:
        return len(self._updates)

    def update(
        self,
        pod: Pod,
        condition: WantedCondition | None = None,
        nomination: str | None = None,
        *,
        unreadable: bool = False,
    ) -> None:
        """None leaves a part as it is. An empty `nomination` clears it."""
        if (update := self._updates.get(pod.uid)) is None:
            update = self._updates[pod.uid] = _Update()
            self._due.put_nowait(pod.uid)
        update.condition = condition or update.condition
        update.nomination = update.nomination if nomination is None else nomination
        update.unreadable = pod if unreadable else None
        update.revision += 1

    def withdraw(self, pod: Pod) -> None:
        """The pod has found a node, so whatever is still unwritten is out of date."""
        if update := self._updates.get(pod.uid):
            update.condition = update.nomination = None

    async def run(self) -> None:
        await together(*(self._work() for _ in range(WRITERS)))

    async def _work(self) -> NoReturn:
        while True:
            uid = await self._due.get()
            update = self._updates[uid]
            revision = update.revision
            try:
                done = await self._write(uid, update)
            except ApiError as error:
                self._errors.error(f"cannot update a pod's status: {error}", about=error.status)
                done = not (in_doubt(error) or error.status in (401, 404, 429))
            if not done:
                await asyncio.sleep(self._client.deadlines.pause(update.failures))
                update.failures += 1
            if done and update.revision == revision:
                del self._updates[uid]
            else:
                self._due.put_nowait(uid)

    async def _write(self, uid: str, update: _Update) -> bool:
        """False if the pod had changed, and the patch must be worked out again."""
        pods = self._informers.pods
        pod = pods.objects.get(uid) or update.unreadable
        if pod is None or pod.node_name or not (changes := update.changes(pod)):
            return True
        try:
            reply = await patch_status(self._client, POD, pod.metadata, changes, if_unchanged=True)
        except ApiError as error:
            if error.status not in (404, 409):
                raise
            return await pods.refresh(pod) is None
        pods.apply_reply(reply)
        return True
