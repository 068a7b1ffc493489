"""A small blocking client for any kind of object that an API server offers."""

from __future__ import annotations

import http.client
import json
import ssl
import threading
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

Json = dict[str, Any]

IDLE_SECONDS = 60  # the server closes a connection that has been idle for 90
# Admission refuses an object that names one of these until it exists.
FIRST_KINDS = ("Namespace", "PriorityClass", "RuntimeClass", "ServiceAccount")
NOW = "gracePeriodSeconds=0&propagationPolicy=Background"


class ApiError(Exception):
    def __init__(self, status: int, body: str) -> None:
        super().__init__(f"{status}: {body}")
        self.status = status


class Resource(NamedTuple):
    api_version: str
    kind: str
    plural: str
    namespaced: bool
    has_status: bool
    verbs: tuple[str, ...]

    def path(self, namespace: str | None = None) -> str:
        scope = f"/namespaces/{namespace}" if namespace and self.namespaced else ""
        return f"{_root(self.api_version)}{scope}/{self.plural}"


def _root(api_version: str) -> str:
    return "/api/v1" if api_version == "v1" else f"/apis/{api_version}"


class ApiClient:
    def __init__(self, port: int, ca_file: Path, token: str) -> None:
        self.port = port
        self.ca_file = ca_file
        self.authorization = {"Authorization": f"Bearer {token}"}
        self._connections: dict[int, tuple[http.client.HTTPSConnection, float]] = {}
        self._discovered: dict[str, dict[str, Resource]] = {}

    def call(self, method: str, path: str, body: Any = None) -> Any:
        """One request, on a connection kept per thread. PATCH is a JSON merge patch."""
        thread = threading.get_ident()
        connection, used = self._connections.pop(thread, None) or (self.connect(), 0.0)
        if time.monotonic() - used > IDLE_SECONDS:
            connection.close()  # the next request opens it again
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = self.authorization | {"Content-Type": kind}
        try:
            connection.request(method, path, None if body is None else json.dumps(body), headers)
            response = connection.getresponse()
            data = response.read()
        except BaseException:
            connection.close()
            raise
        self._connections[thread] = connection, time.monotonic()
        if response.status >= 300:
            raise ApiError(response.status, data.decode())
        return json.loads(data) if data.startswith(b"{") else data.decode()

    def connect(self) -> http.client.HTTPSConnection:
        context = ssl.create_default_context(cafile=self.ca_file)
        return http.client.HTTPSConnection("127.0.0.1", self.port, context=context, timeout=120)

    def disconnect(self) -> None:
        while self._connections:
            self._connections.popitem()[1][0].close()

    def resource(self, kind: str, api_version: str | None = None) -> Resource:
        """Where a kind lives. Without a version, the core group wins (`Event` is in two)."""
        for refresh in (False, True):  # a custom resource may have appeared since
            for version in [api_version] if api_version else self._api_versions():
                if found := self._discover(version, refresh).get(kind):
                    return found
        raise LookupError(f"the API server has no kind {kind} in {api_version or 'any group'}")

    def resources(self) -> list[Resource]:
        return [r for version in self._api_versions() for r in self._discover(version).values()]

    def path(self, obj: Json) -> str:
        """An object's URL path. One that needs a namespace and names none is in `default`."""
        return f"{self._collection(obj)}/{obj['metadata']['name']}"

    def get(self, kind: str, name: str, namespace: str = "default") -> Json | None:
        try:
            found: Json = self.call("GET", f"{self.resource(kind).path(namespace)}/{name}")
        except ApiError as error:
            if error.status != 404:
                raise
            return None
        return found

    def items(
        self, kind: str, namespace: str | None = None, api_version: str | None = None
    ) -> list[Json]:
        """Every object of a kind, each with its `kind` and `apiVersion` filled in."""
        resource = self.resource(kind, api_version)
        header = {"apiVersion": resource.api_version, "kind": kind}
        return [header | item for item in self.call("GET", resource.path(namespace))["items"]]

    def apply(self, objects: Json | Iterable[Json]) -> list[Json]:
        """Create objects, status included, or merge them into those that exist.

        Returns them as stored, in the order given.
        """
        given = [objects] if isinstance(objects, dict) else list(objects)
        order = sorted(range(len(given)), key=lambda i: given[i]["kind"] not in FIRST_KINDS)
        stored = {index: self._create_or_patch(given[index]) for index in order}
        return [stored[index] for index in range(len(given))]

    def create(self, obj: Json) -> Json:
        """Create one object along with its status, which a POST drops."""
        deadline = time.monotonic() + 5
        while True:
            try:
                made = self.call("POST", self._collection(obj), obj)
            except ApiError as error:
                # Admission refuses a pod until its own cache holds what the pod names.
                if error.status != 403 or time.monotonic() > deadline:
                    raise
                time.sleep(0.05)
            else:
                return made if obj["kind"] == "Node" else self._with_status(made, obj)

    def delete(self, obj: Json) -> None:
        """Remove an object at once, whatever its finalizers or grace period. It may be gone."""
        path = self.path(obj)
        try:
            left = self.call("DELETE", f"{path}?{NOW}")
            if left["metadata"].get("finalizers"):
                left = self.call("PATCH", path, {"metadata": {"finalizers": None}})
            if left["kind"] == "Namespace":  # otherwise a controller's job
                self.call("PUT", f"{path}/finalize", left | {"spec": {"finalizers": []}})
        except ApiError as error:
            if error.status != 404:
                raise

    def _create_or_patch(self, obj: Json) -> Json:
        try:
            return self.create(obj)
        except ApiError as error:
            if error.status != 409:
                raise
        return self._with_status(self.call("PATCH", self.path(obj), obj), obj)

    def _with_status(self, stored: Json, wanted: Json) -> Json:
        if wanted.get("status") and self.resource(stored["kind"], stored["apiVersion"]).has_status:
            stored = self.call("PATCH", f"{self.path(stored)}/status", {"status": wanted["status"]})
        return stored

    def _collection(self, obj: Json) -> str:
        resource = self.resource(obj["kind"], obj.get("apiVersion"))
        return resource.path(obj["metadata"].get("namespace") or "default")

    def _api_versions(self) -> Iterator[str]:
        yield "v1"
        for group in self.call("GET", "/apis")["groups"]:
            yield group["preferredVersion"]["groupVersion"]

    def _discover(self, api_version: str, refresh: bool = False) -> dict[str, Resource]:
        if refresh or api_version not in self._discovered:
            listed = self.call("GET", _root(api_version))["resources"]
            names = {each["name"] for each in listed}
            self._discovered[api_version] = {
                each["kind"]: Resource(
                    api_version,
                    each["kind"],
                    each["name"],
                    each["namespaced"],
                    f"{each['name']}/status" in names,
                    tuple(each["verbs"]),
                )
                for each in listed
                if "/" not in each["name"]
            }
        return self._discovered[api_version]
