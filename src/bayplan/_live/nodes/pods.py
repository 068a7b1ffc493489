"""Keeps one simulated node's kubelet and the API server agreed about its pods."""

import asyncio
import logging
from typing import Any

import msgspec

from bayplan._errors import ApiError
from bayplan._kube import ApiEvent, Client, EventRecorder, Reference, patch_status, path_of
from bayplan._kubelet import Kubelet, KubeletEvent, PodRun, PodScript
from bayplan._objects import (
    CSI_DRIVER,
    POD,
    VOLUME,
    VOLUME_CLAIM,
    Doc,
    Kind,
    NodeObject,
    Pod,
    all_claims,
    dig,
)

from . import pod_status
from .registrar import delete_now, unless_gone

log = logging.getLogger(__name__)

_CONTROLLER_ATTACHES = "volumes.kubernetes.io/controller-managed-attach-detach"


class NodePods:
    def __init__(self, client: Client, recorder: EventRecorder) -> None:
        self._client, self._recorder = client, recorder
        self._bound: dict[str, Pod] = {}
        self._changed: dict[str, None] = {}
        """Uids, in the order that the watch brought them."""
        self._ended: set[str] = set()
        """The watch may go on showing these as running for a while."""
        self._attaching: dict[str, PodRun] = {}
        """These are reported as Pending until their volumes are attached."""
        self._statuses: dict[str, Doc] = {}
        self._to_delete: set[str] = set()

    def put(self, pod: Pod) -> None:
        self._bound[pod.uid] = pod
        self._changed[pod.uid] = None

    def delete(self, pod: Pod) -> None:
        self._bound.pop(pod.uid, None)
        self._changed[pod.uid] = None

    def resync(self) -> None:
        self._changed |= dict.fromkeys(self._bound)

    async def reconcile(self, kubelet: Kubelet, node: NodeObject, now: float) -> None:
        while self._changed:
            # Those that leave go first: the scheduler may have given their room away already.
            for uid in sorted(self._changed, key=self._is_wanted):
                pod = self._bound.get(uid)
                is_new = self._is_wanted(uid) and uid not in kubelet.runs
                volumes = await attached_volumes(self._client, pod) if pod and is_new else ()
                if pod is not self._bound.get(uid):
                    break
                del self._changed[uid]
                if pod and is_new:
                    self._admit(kubelet, node, pod, volumes)
                else:
                    self._follow(kubelet, uid, pod, now)
        for uid, run in list(self._attaching.items()):
            if uid not in kubelet.runs:
                del self._attaching[uid]
            elif _are_attached(run.volumes, node):
                del self._attaching[uid]
                self._show(run)

    def handle(self, event: KubeletEvent) -> None:
        run = event.run
        assert run is not None
        pod, at = run.pod, event.at
        if event.what == "finished":
            self._end(pod, pod_status.succeeded(run, at))
        elif event.what == "evicted":
            self._end(pod, pod_status.evicted(run, at, event.message, bool(event.reason)))
            self._warn(pod, "Evicted", event.message)
        elif event.what == "preempted":
            self._end(pod, pod_status.preempted(run, at, event.message))
            self._warn(pod, "Preempting", event.message)
        elif event.what == "oom-killed" and pod.spec.restart_policy == "Never":
            self._end(pod, pod_status.oom_killed(run, at))
        else:
            self._show(run)

    async def flush(self) -> None:
        """What cannot be written is kept for the next call."""
        writes = map(self._write, dict.fromkeys([*self._statuses, *self._to_delete]))
        for outcome in await asyncio.gather(*writes, return_exceptions=True):
            if outcome is not None:
                raise outcome

    def _is_wanted(self, uid: str) -> bool:
        pod = self._bound.get(uid)
        return not (pod is None or pod.terminating or pod.finished or uid in self._ended)

    def _admit(
        self, kubelet: Kubelet, node: NodeObject, pod: Pod, volumes: tuple[str, ...]
    ) -> None:
        try:
            script = PodScript.of(pod)
        except ValueError as error:  # If it failed, its controller would make more without end.
            return self._warn(pod, "InvalidAnnotation", str(error))
        rejection, preemptions = kubelet.admit(pod, node)
        for event in preemptions:
            self.handle(event)
        if rejection:
            self._end(pod, pod_status.rejected(rejection))
            return self._warn(pod, rejection.reason, rejection.cause)
        run = kubelet.start(pod, script)
        run.volumes = volumes
        if not _are_attached(volumes, node):
            self._attaching[pod.uid] = run
        return self._show(run)

    def _follow(self, kubelet: Kubelet, uid: str, pod: Pod | None, now: float) -> None:
        if pod is None:
            kubelet.stop(uid)
            self._ended.discard(uid)
        elif pod.terminating or pod.finished:
            if (run := kubelet.stop(uid)) and not pod.finished:
                self._end(pod, pod_status.terminated(run, now))
            if pod.terminating:
                self._to_delete.add(uid)
        elif (run := kubelet.runs.get(uid)) and run.running and _is_given_up(pod):
            self._show(run)

    def _show(self, run: PodRun) -> None:
        status = pod_status.attaching if run.pod.uid in self._attaching else pod_status.running
        self._statuses[run.pod.uid] = status(run)

    def _end(self, pod: Pod, status: Doc) -> None:
        self._ended.add(pod.uid)
        self._statuses[pod.uid] = status

    def _warn(self, pod: Pod, reason: str, note: str) -> None:
        log.info("%s on %s: %s: %s", pod.key, pod.node_name, reason, note)
        regarding = Reference.to_pod(pod)
        self._recorder.record(ApiEvent(regarding, "kubelet", "Warning", reason, reason, note))

    async def _write(self, uid: str) -> None:
        if (pod := self._bound.get(uid)) is not None:
            if uid in self._statuses:
                await self._patch(pod, self._statuses[uid])
            if uid in self._to_delete:
                await delete_now(self._client, POD, pod)
        self._statuses.pop(uid, None)
        self._to_delete.discard(uid)

    async def _patch(self, pod: Pod, status: Doc) -> None:
        try:
            with unless_gone():
                await patch_status(self._client, POD, pod.metadata, status)
        except ApiError as error:
            if error.status != 422:  # That one would be refused every time.
                raise
            log.error("cannot write the status of %s: %s", pod.key, error)


async def attached_volumes(client: Client, pod: Pod) -> tuple[str, ...]:
    """The volumes that a kubelet would list as in use: those that have to be attached."""

    async def get(kind: Kind[Any], name: str) -> Any:
        try:
            return kind.decode(await client.request("GET", path_of(kind, pod.namespace, name)))
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    names = []
    for name in all_claims(pod):
        claim = await get(VOLUME_CLAIM, name)
        bound = claim and claim.spec.volume_name and await get(VOLUME, claim.spec.volume_name)
        if bound and (csi := bound.spec.csi):
            driver = await get(CSI_DRIVER, csi.driver)
            if driver is None or driver.spec.attach_required:
                names.append(f"kubernetes.io/csi/{csi.driver}^{csi.volume_handle}")
    return tuple(names)


def _is_given_up(pod: Pod) -> bool:
    """The node controller unsets Ready, alone, on a node that it has lost touch with.

    Whoever unsets ContainersReady too is playing a readiness probe that fails.
    """
    unset = {each.type for each in pod.status.conditions if each.status != "True"}
    return "Ready" in unset and "ContainersReady" not in unset


def _are_attached(volumes: tuple[str, ...], node: NodeObject) -> bool:
    """Attaching is instant, unless the node leaves it to the attach-detach controller."""
    if not volumes or node.metadata.annotations.get(_CONTROLLER_ATTACHES) != "true":
        return True
    attached = dig(msgspec.json.decode(node.raw or b"{}"), "status", "volumesAttached") or ()
    return {each["name"] for each in attached}.issuperset(volumes)
