"""Makes new pods, each with a name and uid of its own and the claims that come with it."""

import hashlib
from collections import Counter
from collections.abc import Iterator
from typing import Any

import msgspec

from bayplan._manifests.admission import Admission, merge_label_keys
from bayplan._manifests.claims import ClaimMaker
from bayplan._manifests.inventory import Inventory
from bayplan._manifests.manifest import Doc, Key, Manifest, blame, dig
from bayplan._manifests.slips import slips
from bayplan._manifests.storage import Storage
from bayplan._manifests.validation import check_pod
from bayplan._objects import POD, VOLUME_CLAIM, Kind, Pod

Made = list[tuple[Kind[Any], Any]]
"""New objects with their kinds. Each comes after those that it needs: a pod after its claims."""

_ALPHABET = "bcdfghjklmnpqrstvwxz2456789"  # as in the API server's names: it spells no words
_REMEMBERED = 10_000


class PodFactory:
    def __init__(self, inventory: Inventory, storage: Storage) -> None:
        self.inventory, self.storage = inventory, storage
        self.admission = Admission(inventory)
        self.device_claims = ClaimMaker(inventory)
        self._whole = POD in inventory.whole
        self._given = inventory.pods.keys(), inventory.manifests[POD].keys()
        self._admitted: dict[bytes, Doc] = {}
        self._uses: Counter[Key] = Counter()
        self._drawn: Counter[Key] = Counter()

    def from_manifest(self, manifest: Manifest) -> Doc:
        """A Pod manifest as the API server would store it."""
        document, warnings = manifest.document(), self.inventory.warnings
        # Generated files repeat a pod but for these two, and one check then does for all.
        name, placed = document["metadata"].pop("name"), {}
        if dig(document, "spec", "nodeName"):
            placed["nodeName"] = document["spec"].pop("nodeName")
        written = msgspec.json.encode(document)
        if (admitted := self._admitted.get(written)) is None:
            before = warnings.count
            for slip in slips(POD, document):
                warnings.add(slip, manifest)
            with blame(manifest):
                check_pod(document)
                self.admission.admit(document["spec"], manifest.namespace, manifest)
            merge_label_keys(document["spec"], document["metadata"].get("labels", {}))
            admitted = document
            if warnings.count == before and len(self._admitted) < _REMEMBERED:
                self._admitted[written] = document
        metadata = admitted["metadata"] | {"name": name}
        return admitted | {"metadata": metadata, "spec": admitted["spec"] | placed}

    def fresh_name(self, namespace: str, prefix: str) -> str:
        """`prefix` and five characters that look random but are the same on every run."""
        while True:
            self._drawn[namespace, prefix] += 1
            name = prefix + digest(f"{prefix}{self._drawn[namespace, prefix]}".encode(), 5)
            if not self.is_taken((namespace, name)):
                return name

    def is_taken(self, key: Key) -> bool:
        return key in self._uses or key in self._given[0] or key in self._given[1]

    def create(self, admitted: Doc, name: str, about: object) -> Made:
        """A pod like `admitted`, which is left as it is."""
        metadata = self._identity(admitted["metadata"], name)
        document = admitted | {"apiVersion": "v1", "kind": "Pod", "metadata": metadata}
        with blame(about):
            made = list(self._claims(document, about))
            return made + self.device_claims.provide(POD.convert(document, self._whole), about)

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
        """The objects that controllers make for this one pod. `pod` is ours at the top level."""
        metadata = pod["metadata"]
        for volume in pod["spec"].get("volumes", ()):
            if template := dig(volume, "ephemeral", "volumeClaimTemplate"):
                name = f"{metadata['name']}-{volume['name']}"
                given = self.inventory.manifests[VOLUME_CLAIM].get((metadata["namespace"], name))
                if given and not given.dumped:
                    continue
                owner = owner_reference(POD, metadata["name"], metadata["uid"])
                yield from self.storage.claim(template, metadata["namespace"], name, about, owner)


def owner_reference(kind: Kind[Any], name: str, uid: str) -> Doc:
    reference = {"apiVersion": kind.api_version, "kind": kind.kind, "name": name, "uid": uid}
    return reference | {"controller": True}


def digest(data: bytes, length: int) -> str:
    hashed = hashlib.blake2b(data, digest_size=length).digest()
    return "".join([_ALPHABET[byte % len(_ALPHABET)] for byte in hashed])


def copied(value: object) -> Doc:
    """A deep copy of a document, or a struct as a document."""
    return msgspec.json.decode(msgspec.json.encode(value), type=Doc)


def pods_in(made: Made) -> list[Pod]:
    return [each for kind, each in made if kind is POD]
