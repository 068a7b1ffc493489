"""The input's plain objects as the engine's structs."""

from collections.abc import Container, Iterable
from typing import Any

from bayplan._manifests.reading.inventory import Inventory
from bayplan._manifests.reading.manifest import Key, Made, Manifest, error_context
from bayplan._objects import (
    DISRUPTION_BUDGET,
    KINDS,
    NAMESPACE,
    NODE,
    REPLICATION_CONTROLLER,
    RESOURCE_CLAIM,
    VOLUME,
    VOLUME_CLAIM,
    Doc,
    Kind,
    dig,
    merge_patch,
)

NAME_LABEL = "kubernetes.io/metadata.name"
# Controllers write most of these objects, and applying a manifest leaves that in place.
_PATCHED = (NODE, NAMESPACE, VOLUME, VOLUME_CLAIM, RESOURCE_CLAIM)


def decode(manifest: Manifest, kind: Kind[Any], inventory: Inventory) -> Any:
    if manifest.decoded and kind in KINDS and kind not in (NAMESPACE, DISRUPTION_BUDGET):
        return manifest.decoded
    with error_context(manifest):
        return kind.convert(as_stored(manifest), kind in inventory.whole)


def missing_namespaces(used: Iterable[str], present: Container[Key]) -> Made:
    """A Namespace object for each name that has none."""
    return [
        (NAMESPACE, NAMESPACE.convert({"metadata": {"name": name, "labels": {NAME_LABEL: name}}}))
        for name in sorted(set(used))
        if ("", name) not in present
    ]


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
