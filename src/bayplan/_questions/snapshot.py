"""A cluster as one JSON List, an object to a line, with only what scheduling reads."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import msgspec

from bayplan._config import Configuration
from bayplan._documents import Entry, read_entries
from bayplan._manifests.catalog import CLUSTER_KINDS, KARPENTER_KINDS, SNAPSHOT, Catalog, Snapshot
from bayplan._manifests.manifest import error_context
from bayplan._manifests.missing_objects import coverage_warnings
from bayplan._manifests.pod_sets import template_hashes
from bayplan._manifests.snapshot import HASHES, OPENING, Trimmer, is_in_snapshot
from bayplan._manifests.workload_kind import WorkloadKind, built_in_kinds
from bayplan._objects import KINDS, POD, Kind, Pod, as_struct
from bayplan._world.world import World

from .setup import ClusterReader

_WITHHELD = (("v1", "Secret"), ("v1", "ConfigMap"))


def snapshot_lines(
    configuration: Configuration,
    cluster: ClusterReader | None,
    files: Iterable[str],
    annotations: Iterable[str],
    warn: Callable[[str], None],
) -> Iterator[bytes]:
    """The List is closed only at the end, so what a failure leaves behind cannot be loaded."""
    wanted = dict.fromkeys([*CLUSTER_KINDS, *World(configuration, 0).scheduler.kinds])
    every = dict.fromkeys([*wanted, *KINDS])  # It may be used as any release.
    kinds = [kind for kind in every if (kind.api_version, kind.kind) not in _WITHHELD]
    catalog, trim = Catalog(k for k in kinds if k not in CLUSTER_KINDS), Trimmer(annotations)
    custom = {(kind.api_version, kind.kind): kind for kind in built_in_kinds()}
    claimants: list[Pod] = []
    opening = OPENING + b"\n"
    for entry in _entries(cluster, [*KARPENTER_KINDS, *kinds, *custom.values()], files, warn):
        with error_context(entry.place):
            document = msgspec.json.decode(entry.json)
            if (entry.api_version, entry.kind) == (SNAPSHOT.api_version, SNAPSHOT.kind):
                for gap in coverage_warnings(
                    as_struct(document, Snapshot).status, wanted, claimants
                ):
                    warn(gap)
                kept = {"apiVersion": entry.api_version, "kind": entry.kind} | document
            elif kind := custom.get((entry.api_version, entry.kind)):
                kept = trim.custom(document, is_whole=(is_whole := not is_in_snapshot(entry.place)))
                kept |= {"apiVersion": entry.api_version, "kind": entry.kind}
                if is_whole and isinstance(kind, WorkloadKind):
                    kept.setdefault(HASHES, template_hashes(kind, document))
            elif kind := catalog.find(entry.api_version, entry.kind):
                kept = trim(kind, document, is_whole=not is_in_snapshot(entry.place))
                if kind is POD and not claimants and b'"resourceClaims"' in bytes(entry.json):
                    claimants.append(POD.convert(kept))
            else:
                if not entry.has_uid and b'"containers"' in bytes(entry.json):
                    warn(f"{entry.place}: a {entry.kind} cannot be expanded, and is left out")
                continue
        yield opening + msgspec.json.encode(kept)
        opening = b",\n"
    yield opening.removeprefix(b",\n") + b"\n]}\n"


def _entries(
    cluster: ClusterReader | None,
    kinds: list[Kind[Any]],
    files: Iterable[str],
    warn: Callable[[str], None],
) -> Iterator[Entry]:
    for api_version, kind, json in cluster(kinds) if cluster else ():
        yield Entry(api_version, kind, True, json, "the cluster")
    for file in files:
        yield from read_entries(file, warn)
