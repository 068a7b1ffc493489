"""One object of the input, still as JSON, and the errors and warnings that name it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec

from bayplan._documents import Place
from bayplan._errors import InputError
from bayplan._manifests.catalog import KARPENTER_POOL, RESOURCE_QUOTA, WORKLOADS
from bayplan._manifests.workload_kind import WorkloadKind
from bayplan._objects import (
    NAMESPACE,
    NODE,
    POD,
    REPLICATION_CONTROLLER,
    RESOURCE_CLAIM,
    VOLUME,
    VOLUME_CLAIM,
    Doc,
    Kind,
    dig,
    merge_patch,
    without_nulls,
)

Key = tuple[str, str]
"""Namespace and name."""
Objects = Mapping[Kind[Any], Mapping[Key, Any]]

# How much a short manifest may ask for. Kubernetes supports 5,000 nodes and 150,000 pods.
MAX_POOL_NODES = 100_000  # over all pools
MAX_POOL_DEVICES = 1_000_000
MAX_MADE_PODS = 1_000_000  # over all workloads

NAME_LABEL = "kubernetes.io/metadata.name"
# Controllers write most of these objects, and applying a manifest leaves that in place.
_PATCHED = (NODE, NAMESPACE, VOLUME, VOLUME_CLAIM, RESOURCE_CLAIM)
_SHORT_KINDS = WORKLOADS | {VOLUME_CLAIM: "pvc", RESOURCE_QUOTA: "quota"}
_MAX_WARNINGS = 100


class Manifest(msgspec.Struct, eq=False):
    shared_between_forks = True  # It changes only while its input is read.

    kind: Kind[Any]
    namespace: str
    name: str
    json: bytes | memoryview
    place: object
    dumped: bool
    """It has a uid, so an API server has stored it and added all that it would."""
    position: int = 0
    """Where it stands among all objects of the input."""
    running: "Manifest | None" = None
    """The dumped object that this one is applied over."""
    decoded: Any = None
    """A dumped object's struct, made while its JSON was at hand: at least its `metadata`."""
    is_trimmed: bool = False
    """It comes from a snapshot, so a field that it lacks may have been set."""

    @property
    def key(self) -> Key:
        return self.namespace, self.name

    @property
    def dump(self) -> "Manifest | None":
        """The object as a cluster has stored it, if the input has that."""
        return self if self.dumped else self.running

    @property
    def is_applied(self) -> bool:
        """Whether it says what should be, not what is: a manifest, or an edited copy of a dump."""
        if not (self.dumped and self.running):
            return not self.dumped
        return self.document().get("spec") != self.running.document().get("spec")

    @property
    def short_name(self) -> str:
        """As a finding names it: `shop/deploy/web`, or `shop/debug` for a pod."""
        kind = "" if self.kind is POD else short_name(self.kind)
        return "/".join(filter(None, (self.namespace, kind, self.name)))

    @property
    def folder(self) -> Path:
        """The folder of its file. For any other source, the working directory."""
        return Path(self.place.text.source).parent if isinstance(self.place, Place) else Path()

    def as_written(self) -> Doc:
        with error_context(self):
            document: Doc = msgspec.json.decode(self.json)
        return document

    def document(self) -> Doc:
        """A fresh copy without nulls, with its name and namespace filled in."""
        document = self.as_written()
        if b"null" in bytes(self.json):
            with error_context(self):
                document = without_nulls(document)
        metadata = document.setdefault("metadata", {})
        metadata["name"] = self.name
        if self.kind.namespaced:
            metadata["namespace"] = self.namespace
        else:
            metadata.pop("namespace", None)
        return document

    def __str__(self) -> str:
        name = f"{self.namespace}/{self.name}" if self.namespace else self.name
        whose = "Karpenter's " * (self.kind is KARPENTER_POOL)  # bayplan has NodePools too.
        return f"{self.place}: {whose}{self.kind.kind} {name}".rstrip()


def short_name(kind: Kind[Any]) -> str:
    """As kubectl abbreviates it: `deploy`, `pvc`."""
    if isinstance(kind, WorkloadKind):
        return kind.short_name
    return _SHORT_KINDS.get(kind) or kind.kind.lower()


@contextmanager
def error_context(about: object, under: str = "") -> Iterator[None]:
    """Turn a ValueError that names a field into one that also names the file and the object."""
    try:
        yield
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"{about}: {under}{error}") from None
    except RecursionError:
        raise InputError(f"{about}: nested too deeply") from None


def as_stored(manifest: Manifest) -> Doc:
    """The object as the API server would hold it after an apply: with a uid and defaults."""
    kind = manifest.kind
    document = manifest.document()
    if manifest.running and not manifest.dumped:
        running = manifest.running.document()
        identity = {"metadata": {"uid": running["metadata"]["uid"]}}
        document = merge_patch(running if kind in _PATCHED else identity, document)
    own = "/".join(filter(None, (manifest.namespace, kind.kind, manifest.name)))
    document["metadata"].setdefault("uid", own)
    if kind is NAMESPACE:
        return merge_patch(document, {"metadata": {"labels": {NAME_LABEL: manifest.name}}})
    if kind is VOLUME and not manifest.dumped:
        return merge_patch({"status": {"phase": "Available"}}, document)
    if document.get("apiVersion") == "policy/v1beta1" and dig(document, "spec", "selector") == {}:
        del document["spec"]["selector"]  # There it selects no pod, and in policy/v1 all.
    if kind is REPLICATION_CONTROLLER and not dig(document, "spec", "selector"):
        labels = dig(document, "spec", "template", "metadata", "labels")
        return merge_patch(document, {"spec": {"selector": labels}})
    return document


class Warnings:
    """A warning that applies to many objects is said once."""

    def __init__(self) -> None:
        self._seen: dict[str, tuple[object, int]] = {}

    def add(self, text: str, about: object = None) -> None:
        """`about` is turned into text only if it is shown, as finding its line takes a scan."""
        first, count = self._seen.get(text, (about, 0))
        self._seen[text] = first, count + 1

    def extend(self, other: "Warnings") -> None:
        for text, (about, count) in other._seen.items():
            first, before = self._seen.get(text, (about, 0))
            self._seen[text] = first, before + count

    def lines(self) -> list[str]:
        lines = []
        for text, (about, count) in self._seen.items():
            if about is None:
                lines.append(text)
            elif len(lines) < _MAX_WARNINGS:
                lines.append(f"{about}{f' and {count - 1} more' * (count > 1)}: {text}")
        if hidden := len(self._seen) - len(lines):
            lines.append(f"{hidden} more warnings about single objects are not shown")
        return lines
