"""The input's plain objects as the engine's structs."""

from typing import Any

from bayplan._manifests.inventory import Inventory
from bayplan._manifests.manifest import Doc, Manifest, blame, dig, merged
from bayplan._objects import (
    KINDS,
    NAMESPACE,
    NODE,
    REPLICATION_CONTROLLER,
    RESOURCE_CLAIM,
    VOLUME,
    VOLUME_CLAIM,
    Kind,
)

NAME_LABEL = "kubernetes.io/metadata.name"
# Most of what these hold was written by others than their manifest's author, and outlives an apply.
_PATCHED = (NODE, NAMESPACE, VOLUME, VOLUME_CLAIM, RESOURCE_CLAIM)


def decode(manifest: Manifest, kind: Kind[Any], inventory: Inventory) -> Any:
    if manifest.decoded and kind in KINDS and kind is not NAMESPACE:
        return manifest.decoded
    with blame(manifest):
        return kind.convert(as_stored(manifest), kind in inventory.whole)


def namespace_named(name: str) -> Any:
    return NAMESPACE.convert({"metadata": {"name": name, "labels": {NAME_LABEL: name}}})


def as_stored(manifest: Manifest) -> Doc:
    kind = manifest.kind
    document = manifest.document()
    if manifest.running and not manifest.dumped:
        running = manifest.running.document()
        identity = {"metadata": {"uid": running["metadata"]["uid"]}}
        document = merged(running if kind in _PATCHED else identity, document)
    own = "/".join(filter(None, (manifest.namespace, kind.kind, manifest.name)))
    document["metadata"].setdefault("uid", own)
    if kind is NAMESPACE:
        return merged(document, {"metadata": {"labels": {NAME_LABEL: manifest.name}}})
    if kind is VOLUME and not manifest.dumped:
        return merged({"status": {"phase": "Available"}}, document)
    if kind is REPLICATION_CONTROLLER and not dig(document, "spec", "selector"):
        labels = dig(document, "spec", "template", "metadata", "labels")
        return merged(document, {"spec": {"selector": labels}})
    return document
