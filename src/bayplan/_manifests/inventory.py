"""Everything in the input, by kind and name, with manifests applied over dumps."""

import gc
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self

import msgspec

from bayplan._documents import Entry, Place, Source, read_entries
from bayplan._errors import InputError
from bayplan._manifests.catalog import (
    SNAPSHOT,
    WORKLOAD_KIND,
    Catalog,
    Coverage,
    Snapshot,
    resource_of,
)
from bayplan._manifests.instance_types import InstanceTypes
from bayplan._manifests.manifest import Key, Manifest, Warnings, as_stored, error_context
from bayplan._manifests.security_fields import SecuredPod, SecuredSpec, revision_of
from bayplan._manifests.snapshot import is_in_snapshot
from bayplan._manifests.workload_kind import (
    WorkloadKind,
    built_in_kinds,
    is_custom,
    makes_pods,
    may_make_pods,
)
from bayplan._objects import (
    DISRUPTION_BUDGET,
    KINDS,
    NAMESPACE,
    NODE,
    POD,
    Fields,
    Kind,
    Pod,
    decode_struct,
    dig,
)
from bayplan._objects.meta import Named
from bayplan._objects.pod import PodFields, build_pod


class _Metadata(Fields, frozen=True):
    name: str = ""
    generate_name: str = ""
    namespace: str = ""


class _Identity(Fields, frozen=True):
    metadata: _Metadata = _Metadata()


class _ListedPod(PodFields, frozen=True):
    """Pods are the bulk of a dump, so each is decoded in the pass that finds it in its list."""

    api_version: str | None = None
    kind: str | None = None


_DECODERS = {POD.kind: msgspec.json.Decoder(_ListedPod).decode}


class _ObjectName(msgspec.Struct):
    """An object in a message, where there is no `Manifest` to name it."""

    place: object
    kind: str
    name: str = ""

    def __str__(self) -> str:
        return f"{self.place}: {self.kind} {self.name}".rstrip()


_NO_GANGS = (
    "no enabled plugin reads it, so its pods are placed one by one, not all or none; "
    "--plugin Coscheduling reads those of scheduling.x-k8s.io"
)
_NOT_BUILT = (
    "is not built, so its patches, replicas and names are left out: "
    "pipe `kubectl kustomize FOLDER` to `-f -`"
)
_NOT_AN_OBJECT = "is left out: give a scheduler's configuration with --config, not with -f"
_NOT_V1 = "is left out: only NodePools, NodeClaims and EC2NodeClasses of v1 are read"
_LIVE = "the cluster"
_DUPLICATE = "is given more than once, and only the last counts"


class Inventory:
    """The objects that were read.

    Dumped objects are the bulk of any input, so they are decoded as they arrive, in one pass.
    Nothing changes an inventory once it is read.
    """

    shared_between_forks = True

    def __init__(
        self, catalog: Catalog, namespace: str, whole: Collection[Kind[Any]], warnings: Warnings
    ) -> None:
        self.catalog, self.namespace, self.whole = catalog, namespace, whole
        self.warnings = warnings
        self.pods: dict[Key, Pod] = {}
        self.positions: list[int] = []
        """Where each of `pods` stands among all objects."""
        self.manifests: defaultdict[Kind[Any], dict[Key, Manifest]] = defaultdict(dict)
        self.undeclared: list[Manifest] = []
        """Custom resources that seem to make pods, but that no WorkloadKind describes."""
        self.declared: dict[tuple[str, str], Kind[Any]] = {}
        """The input's own WorkloadKinds, by version and kind."""
        self._custom: list[tuple[Entry, int]] = []
        self._clusters: set[object] = set()
        """The sources that hold a whole cluster: a live one, or a snapshot."""
        self.coverage: Coverage | None = None
        self.server_version = self.snapshot_version = ""
        self.invalid: list[tuple[Manifest, str]] = []
        """What the API server would refuse in manifests, once `check_manifests` has run."""
        self._security: dict[tuple[str, str], bytes] = {}
        """The security fields of one dumped pod of each revision, as compact JSON."""
        self.generated_names = self._count = 0
        self.instance_types = InstanceTypes()

    def __getitem__(self, kind: Kind[Any]) -> Collection[Manifest]:
        return self.manifests[kind].values()

    @property
    def has_cluster(self) -> bool:
        return bool(self._clusters)

    def kubelet_versions(self) -> set[str]:
        """Of the dumped nodes, or else of those in manifests."""
        nodes = [each.running or each for each in self[NODE]]
        dumped = {_kubelet_version(each) for each in nodes if each.dumped} - {""}
        return dumped or set(map(_kubelet_version, nodes))

    def is_in_cluster(self, manifest: Manifest) -> bool:
        """Whether a live cluster or a snapshot has the object, and so all of its pods too."""
        return any(
            m and _source_of(m.place) in self._clusters for m in (manifest, manifest.running)
        )

    def knows_all(self, kind: Kind[Any]) -> bool:
        """Whether the cluster's objects of a kind were read, so that it has no others."""
        if self.coverage is not None and resource_of(kind) in self.coverage.listed:
            return True
        return any(manifest.dump for manifest in self[kind])

    def security_of(self, pod: Pod) -> SecuredSpec | None:
        """What Pod Security saw of a dumped pod. None if the input does not say."""
        json = self._security.get(revision_of(pod))
        return decode_struct(json, SecuredPod).spec if json else None

    def read_cluster(self, objects: Iterable[tuple[str, str, bytes | memoryview]]) -> None:
        """`objects` are the version, kind and JSON of what a live cluster has."""
        for api_version, kind, json in objects:
            self._clusters.add(_LIVE)
            # A view would keep its whole page of the listing alive.
            kept = json if kind == "Pod" else bytes(json)
            self._add(Entry(api_version, kind, True, kept, _LIVE))

    def read(self, sources: Iterable[Source]) -> None:
        for number, source in enumerate(sources, 1):
            for entry in read_entries(source, self.warnings.add, f"object {number}", _DECODERS):
                self._add(entry)
        self._add_custom_resources()

    def read_instance_types(self, files: Sequence[str]) -> None:
        """Call it last, as the nodes that were read are of known types too."""
        self.instance_types = InstanceTypes(files, list(self[NODE]), self.warnings)

    def read_apart(
        self, sources: Iterable[Source], warnings: Warnings, generated_names: int
    ) -> Self:
        """More objects, read in the same way into an inventory of their own."""
        batch = type(self)(self.catalog, self.namespace, self.whole, warnings)
        batch.generated_names, batch.declared = generated_names, dict(self.declared)
        batch.read(sources)
        return batch

    def _add(self, entry: Entry) -> None:
        self._count += 1
        if entry.kind == SNAPSHOT.kind and entry.api_version == SNAPSHOT.api_version:
            with error_context(_ObjectName(entry.place, entry.kind)):
                self.coverage = decode_struct(entry.json, Snapshot).status
            if entry.place is _LIVE:
                self.server_version = self.coverage.version
            else:
                self.snapshot_version = self.coverage.version or self.snapshot_version
            self._clusters.add(_source_of(entry.place))
            if entry.place is not _LIVE and not is_in_snapshot(entry.place):
                self._mark_as_trimmed(_source_of(entry.place))
            return
        try:
            kind = self.catalog.find(entry.api_version, entry.kind)
        except ValueError as error:
            raise InputError(f"{entry.place}: {error}") from None
        if is_custom(entry):
            self._custom.append((entry, self._count))
        if kind is None:
            self._ignore(entry)
        elif kind is POD and entry.has_uid:
            self._add_pod(self._dumped_pod(entry), entry)
        elif entry.has_uid:
            self._put(self._dumped(kind, entry))
        else:
            self._put(self._identify(kind, entry))

    def _add_pod(self, pod: Pod, entry: Entry) -> None:
        key = pod.namespace, pod.name
        if key not in self.pods:
            self.positions.append(self._count)
        elif not self.has_cluster:
            self.warnings.add(_DUPLICATE, _ObjectName(entry.place, POD.kind, pod.key))
        self.pods[key] = pod
        if (revision := revision_of(pod)) not in self._security:
            self._security[revision] = _security_fields(entry)

    def _mark_as_trimmed(self, source: object) -> None:
        """For a snapshot that was laid out anew, as by jq, and is known only by its last item."""
        for found in self.manifests.values():
            for manifest in found.values():
                for each in filter(None, (manifest, manifest.running)):
                    each.is_trimmed |= _source_of(each.place) == source
        self._security = {key: json for key, json in self._security.items() if _is_whole(json)}

    def _dumped_pod(self, entry: Entry) -> Pod:
        whole = POD in self.whole
        try:
            if isinstance(entry.head, _ListedPod):
                pod = build_pod(entry.head, bytes(entry.json) if whole else None)
            else:
                pod = POD.decode(entry.json, whole)
            if pod.name and pod.metadata.namespace:
                return pod
        except (ValueError, RecursionError):
            pass  # Decoding it again below gives an error that names the pod.
        manifest = self._identify(POD, entry)
        with error_context(manifest):
            return POD.convert(manifest.document(), whole)

    def _dumped(self, kind: Kind[Any], entry: Entry) -> Manifest:
        try:
            if kind in KINDS:
                decoded = kind.decode(entry.json, kind in self.whole)
            else:
                decoded = decode_struct(entry.json, Named)
        except (ValueError, RecursionError):
            return self._identify(kind, entry)  # The error comes again later, with a name.
        meta = decoded.metadata
        if not meta.name or bool(meta.namespace) != kind.namespaced:
            return self._identify(kind, entry)
        json, place = entry.json, entry.place
        return Manifest(
            kind, meta.namespace, meta.name, json, place, True, self._count, None, decoded
        )

    def _identify(self, kind: Kind[Any], entry: Entry) -> Manifest:
        with error_context(_ObjectName(entry.place, entry.kind)):
            metadata = decode_struct(entry.json, _Identity).metadata
            if not (name := metadata.name):
                if not metadata.generate_name:
                    raise ValueError("metadata.name: must be given")
                self.generated_names += 1
                name = f"{metadata.generate_name}{self.generated_names}"
        namespace = (metadata.namespace or self.namespace) if kind.namespaced else ""
        return Manifest(kind, namespace, name, entry.json, entry.place, entry.has_uid, self._count)

    def _put(self, new: Manifest) -> None:
        """A manifest goes over a dumped object, in whichever order the two come."""
        new.is_trimmed = is_in_snapshot(new.place)
        known = self.manifests[new.kind]
        old = known.get(new.key)
        if old is None:
            known[new.key] = new
        elif new.dumped and not old.dumped:
            old.running = new
        else:
            if new.dumped == old.dumped and not (self.has_cluster and new.dumped):
                self.warnings.add(_DUPLICATE, new)
            new.running = old.dump
            known[new.key] = new

    def _ignore(self, entry: Entry) -> None:
        """An object of a kind that is not read, which may all the same stand for pods."""
        if entry.group == "kustomize.config.k8s.io":
            self.warnings.add(_NOT_BUILT, _ObjectName(entry.place, entry.kind))
        elif entry.api_version.partition("/")[0] in ("karpenter.sh", "karpenter.k8s.aws"):
            self.warnings.add(_NOT_V1, _ObjectName(entry.place, f"Karpenter's {entry.kind}"))
        elif entry.group == "kubescheduler.config.k8s.io":
            self.warnings.add(_NOT_AN_OBJECT, _ObjectName(entry.place, entry.kind))
        elif entry.kind == "PodGroup":
            self.warnings.add(_NO_GANGS, _ObjectName(entry.place, entry.kind))

    def _add_custom_resources(self) -> None:
        """They wait until all is read, as a WorkloadKind may come after its objects."""
        for manifest in self[WORKLOAD_KIND]:
            with error_context(manifest):
                own = WorkloadKind(manifest.document())
            self.declared[own.api_version, own.kind] = own
        waiting, self._custom = self._custom, []
        kinds = {(k.api_version, k.kind): k for k in (built_in_kinds() if waiting else ())}
        kinds |= self.declared
        for entry, self._count in waiting:
            if kind := kinds.get((entry.api_version, entry.kind)):
                self._put(manifest := self._identify(kind, entry))
                manifest.is_trimmed |= _source_of(entry.place) in self._clusters - {_LIVE}
            elif may_make_pods(entry) and not self.catalog.find(entry.api_version, entry.kind):
                self._add_undeclared(entry)

    def _add_undeclared(self, entry: Entry) -> None:
        with error_context(entry.place):
            document = msgspec.json.decode(entry.json)
        if makes_pods(entry, document):
            name = dig(document, "metadata", "name") or dig(document, "metadata", "generateName")
            key = str(dig(document, "metadata", "namespace") or self.namespace), str(name)
            kind = Kind(entry.api_version, entry.kind, "")
            self.undeclared.append(Manifest(kind, *key, b"", entry.place, entry.has_uid))


def _kubelet_version(node: Manifest) -> str:
    if node.decoded:
        return str(node.decoded.kubelet_version)
    if b"kubeletVersion" not in bytes(node.json):
        return ""
    with error_context(node):
        return str(dig(node.document(), "status", "nodeInfo", "kubeletVersion") or "")


def _security_fields(entry: Entry) -> bytes:
    """Nothing if the fields are malformed, or were left out by an older snapshot."""
    try:
        json = msgspec.json.encode(decode_struct(entry.json, SecuredPod))
    except (ValueError, RecursionError):
        return b""
    return json if _is_whole(json) or not is_in_snapshot(entry.place) else b""


def _is_whole(security_fields: bytes) -> bool:
    return security_fields.startswith(b'{"spec":{"securityContext"')


def _source_of(place: object) -> object:
    return place.text if isinstance(place, Place) else place


def decode(manifest: Manifest, kind: Kind[Any], inventory: Inventory) -> Any:
    """The manifest as the struct that the scheduler reads."""
    if manifest.decoded and kind in KINDS and kind not in (NAMESPACE, DISRUPTION_BUDGET):
        return manifest.decoded
    with error_context(manifest):
        return kind.convert(as_stored(manifest), kind in inventory.whole)


@contextmanager
def no_garbage_collection() -> Iterator[None]:
    """Loading and forking make many objects and no garbage, so a collection is a wasted scan."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()
