"""Makes new pods, each with a name and uid of its own and the claims that come with it."""

import hashlib
from collections import Counter
from collections.abc import Collection, Iterator
from typing import Any

import msgspec

from bayplan._manifests.admission.plugins import Admission, merge_label_keys
from bayplan._manifests.admission.validation import check_pod
from bayplan._manifests.catalog import LIMIT_RANGE, PRIORITY_CLASS, RUNTIME_CLASS
from bayplan._manifests.controllers.resource_claims import ResourceClaims
from bayplan._manifests.controllers.volume_claims import VolumeClaims
from bayplan._manifests.field_checks import field_warnings
from bayplan._manifests.inventory import Inventory
from bayplan._manifests.manifest import Key, Made, Manifest, error_context
from bayplan._objects import POD, STORAGE_CLASS, VOLUME, VOLUME_CLAIM, Doc, Kind, Pod, copied, dig

_ALPHABET = "bcdfghjklmnpqrstvwxz2456789"  # as in the API server's names: it spells no words
_MAX_CACHED = 10_000


class PodFactory:
    def __init__(self, inventory: Inventory) -> None:
        self.inventory = inventory
        self.volume_claims = VolumeClaims(inventory)
        self.admission = Admission(inventory)
        self.resource_claims = ResourceClaims(inventory)
        self._whole = POD in inventory.whole
        self._given = inventory.pods.keys(), inventory.manifests[POD].keys()
        self._admitted: dict[bytes, Doc] = {}
        self._uses: Counter[Key] = Counter()
        self._drawn: Counter[Key] = Counter()

    def refresh(self, kinds: Collection[Kind[Any]]) -> None:
        """Call this when the inventory's objects of these kinds have changed."""
        if STORAGE_CLASS in kinds or VOLUME in kinds:
            self.volume_claims.refresh()
        if any(kind in (PRIORITY_CLASS, RUNTIME_CLASS, LIMIT_RANGE) for kind in kinds):
            self.admission = Admission(self.inventory)

    def from_dump(self, pod: Pod) -> Made:
        """A dumped pod, after any claims that its controller has yet to make."""
        if pod.spec.resource_claims and not (pod.node_name or pod.finished):
            return self.resource_claims.provide(pod, f"Pod {pod.key}")
        return [(POD, pod)]

    def from_manifest(self, manifest: Manifest) -> Doc:
        """A Pod manifest as the API server would store it."""
        document, warnings = manifest.document(), self.inventory.warnings
        # Generated files repeat one pod under many names and nodes: admit it only once.
        name, placed = document["metadata"].pop("name"), {}
        if dig(document, "spec", "nodeName"):
            placed["nodeName"] = document["spec"].pop("nodeName")
        written = msgspec.json.encode(document)
        if (admitted := self._admitted.get(written)) is None:
            before = warnings.count
            for warning in field_warnings(POD, document):
                warnings.add(warning, manifest)
            with error_context(manifest):
                check_pod(document)
                self.admission.admit(document["spec"], manifest.namespace, manifest)
            merge_label_keys(document["spec"], document["metadata"].get("labels", {}))
            admitted = document
            if warnings.count == before and len(self._admitted) < _MAX_CACHED:
                self._admitted[written] = document
        metadata = admitted["metadata"] | {"name": name}
        return admitted | {"metadata": metadata, "spec": admitted["spec"] | placed}

    def from_pod(self, pod: Pod) -> Doc:
        """The pod as it was when it was admitted, before it had a name or a node."""
        document = pod.whole() if pod.raw else copied({"metadata": pod.metadata, "spec": pod.spec})
        kept = ("labels", "annotations", "ownerReferences")
        metadata = {key: value for key, value in document["metadata"].items() if key in kept}
        spec = document["spec"]
        spec.pop("nodeName", None)
        for volume in spec.get("volumes") or ():
            # A Pod does not keep the volume's template, but the claim made from it says the same.
            if volume.get("ephemeral") == {}:
                claim = self.volume_claims.document((pod.namespace, f"{pod.name}-{volume['name']}"))
                if claim:
                    wanted = {k: v for k, v in claim["spec"].items() if k != "volumeName"}
                    volume["ephemeral"] = {"volumeClaimTemplate": {"spec": wanted}}
        return {"metadata": metadata | {"namespace": pod.namespace}, "spec": spec}

    def fresh_name(self, namespace: str, prefix: str) -> str:
        """`prefix` and five characters that look random but are the same on every run."""
        while True:
            self._drawn[namespace, prefix] += 1
            name = prefix + digest(f"{prefix}{self._drawn[namespace, prefix]}".encode(), 5)
            if not self._is_taken((namespace, name)):
                return name

    def _is_taken(self, key: Key) -> bool:
        return key in self._uses or key in self._given[0] or key in self._given[1]

    def create(self, admitted: Doc, name: str, about: object) -> Made:
        """A pod like `admitted`, which is left as it is."""
        metadata = self._identity(admitted["metadata"], name)
        document = admitted | {"apiVersion": "v1", "kind": "Pod", "metadata": metadata}
        with error_context(about):
            made = list(self._claims(document, about))
            return made + self.resource_claims.provide(POD.convert(document, self._whole), about)

    def create_many(self, admitted: Doc, prefix: str, count: int, about: object) -> Made:
        """Replicas that differ in nothing but name and uid share all else."""
        namespace = admitted["metadata"]["namespace"]
        names = (self.fresh_name(namespace, prefix) for _ in range(count))
        made: Made = []
        for name in names:
            made += self.create(admitted, name, about)
            if len(made) == 1 and not self._whole:  # It came with no claim of its own.
                break
        replace = msgspec.structs.replace
        for name in names:
            first = made[0][1]
            uid = self._uid(namespace, name)
            metadata = replace(first.metadata, name=name, uid=uid)
            made.append((POD, replace(first, name=name, uid=uid, metadata=metadata)))
        return made

    def _identity(self, metadata: Doc, name: str) -> Doc:
        return metadata | {"name": name, "uid": self._uid(metadata["namespace"], name)}

    def _uid(self, namespace: str, name: str) -> str:
        """A StatefulSet's pod comes back under the same name, so count the uses."""
        uses = self._uses[namespace, name] = self._uses.get((namespace, name), 0) + 1
        return f"{namespace}/{name}" if uses == 1 else f"{namespace}/{name}#{uses}"

    def _claims(self, pod: Doc, about: object) -> Iterator[tuple[Kind[Any], Any]]:
        """The objects that controllers make for this one pod."""
        metadata = pod["metadata"]
        for volume in pod["spec"].get("volumes", ()):
            if template := dig(volume, "ephemeral", "volumeClaimTemplate"):
                name = f"{metadata['name']}-{volume['name']}"
                given = self.inventory.manifests[VOLUME_CLAIM].get((metadata["namespace"], name))
                if given and not given.dumped:
                    continue
                owner = owner_reference(POD, metadata["name"], metadata["uid"])
                yield from self.volume_claims.claim(
                    template, metadata["namespace"], name, about, owner
                )


def owner_reference(kind: Kind[Any], name: str, uid: str) -> Doc:
    reference = {"apiVersion": kind.api_version, "kind": kind.kind, "name": name, "uid": uid}
    return reference | {"controller": True}


def digest(data: bytes, length: int) -> str:
    hashed = hashlib.blake2b(data, digest_size=length).digest()
    return "".join([_ALPHABET[byte % len(_ALPHABET)] for byte in hashed])
