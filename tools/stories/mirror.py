"""A copy of what moves in the cluster, kept by watches, and when each story last changed."""

from __future__ import annotations

import json
import threading
import time
from collections import defaultdict
from collections.abc import Callable

from tools.apiclient import ApiClient, Json
from tools.stories.ending import Objects, condition, is_ready
from tools.stories.story import seed_of

_KINDS = (
    "Pod", "Node", "Deployment", "ReplicaSet", "StatefulSet", "DaemonSet", "Job", "Event",
    "PodDisruptionBudget", "ResourceQuota", "PersistentVolumeClaim", "VolumeAttachment",
)  # fmt: skip


class Mirror:
    """The watches end with the API server."""

    def __init__(self, client: ApiClient) -> None:
        self.changed: dict[int | None, float] = defaultdict(time.monotonic)
        self.preempted: dict[int | None, dict[str, Json]] = defaultdict(dict)
        """The scheduler's victims, by uid. They are soon gone from the cluster."""
        self.on_pod: dict[int | None, Callable[[Objects], None]] = {}
        """By story, what looks at it after each change to one of its pods."""
        self._client = client
        self._objects: dict[int | None, dict[str, Json]] = defaultdict(dict)
        self._failure: Exception | None = None
        self._lock = threading.Lock()
        for kind in _KINDS:
            path = client.resource(kind).path()
            path += "?fieldSelector=reason=FailedCreate" if kind == "Event" else "?"
            listed = client.call("GET", path)
            if listed["items"]:
                raise ValueError(f"stories need an empty cluster, and this one has a {kind}")
            arguments = path, listed["metadata"]["resourceVersion"]
            threading.Thread(target=self._watch, args=arguments, daemon=True).start()

    def of(self, seed: int | None) -> Objects:
        if self._failure:
            raise RuntimeError(f"a watch has failed: {self._failure}")
        with self._lock:
            return Objects(self._objects[seed].values())

    def _watch(self, path: str, version: str) -> None:
        connection = self._client.connect()
        connection.timeout = None
        try:
            while True:  # The server ends the watch of a client that falls behind.
                url = f"{path}&watch=true&allowWatchBookmarks=true&resourceVersion={version}"
                connection.request("GET", url, headers=self._client.authorization)
                for event in map(json.loads, connection.getresponse()):
                    if event["type"] == "ERROR":
                        raise RuntimeError(event["object"]["message"])
                    version = event["object"]["metadata"]["resourceVersion"]
                    if event["type"] != "BOOKMARK":
                        self._note(event["object"], event["type"] == "DELETED")
        except Exception as error:
            self._failure = error
        finally:
            connection.close()

    def _note(self, obj: Json, is_gone: bool) -> None:
        seed, uid = seed_of(obj), obj["metadata"]["uid"]
        with self._lock:
            old = self._objects[seed].pop(uid, None)
            if not is_gone:
                self._objects[seed][uid] = obj
            if obj["kind"] != "Event" and (is_gone or not old or _state(old) != _state(obj)):
                self.changed[seed] = time.monotonic()
            if condition(obj, "DisruptionTarget").get("reason") == "PreemptionByScheduler":
                self.preempted[seed][uid] = obj
            if obj["kind"] == "Pod" and (look := self.on_pod.get(seed)):
                look(Objects(self._objects[seed].values()))


def _state(obj: Json) -> object:
    """Without heartbeats, or the scheduler's message, which counts other stories' nodes."""
    status = obj.get("status", {})
    if obj["kind"] == "Pod":
        place = obj["spec"].get("nodeName"), status.get("nominatedNodeName")
        return place, status["phase"], is_ready(obj), "deletionTimestamp" in obj["metadata"]
    if obj["kind"] == "Node":
        return obj["spec"], status.get("volumesAttached"), status.get("volumesInUse")
    return obj["spec"], status
