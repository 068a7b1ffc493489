"""Expands each object of a declared kind into workloads: one for each set of like pods."""

from collections.abc import Sequence
from typing import Any

import msgspec

from bayplan._errors import InputError
from bayplan._manifests.catalog import DEPLOYMENT, WORKLOADS
from bayplan._manifests.field_checks import field_warnings
from bayplan._manifests.inventory import Inventory
from bayplan._manifests.manifest import MAX_MADE_PODS, Manifest, error_context
from bayplan._manifests.pod_validation import pod_faults
from bayplan._manifests.references import resolve
from bayplan._manifests.snapshot import HASHES
from bayplan._manifests.template_hash import accepted_hashes
from bayplan._manifests.workload import PodSet, SetLayout
from bayplan._manifests.workload_kind import Location, PodSetSpec, Value, WorkloadKind
from bayplan._objects import Doc, Kind, dig, merge_patch, without_nulls

_UNDECLARED = "this kind cannot be expanded, so its pods are not counted"
_OPERATORS_PART = (".image:", ".volumeMounts[")  # It may add images and volumes.
_POLICIES = ("Always", "OnFailure", "Never")
_ENDS = ("Complete", "Completed", "Succeeded", "Failed")
_Sets = dict[str, tuple[Doc, SetLayout]]
"""By name, each set as the Deployment that would run it, and what such a one cannot say."""


class Expansion:
    """`inventories` are where the objects that others refer to may be, the new ones first."""

    def __init__(self, inventories: Sequence[Inventory]) -> None:
        self._inventories = inventories
        self.pod_sets: list[PodSet] = []
        self.doubts: list[tuple[Manifest, str, str]] = []
        """With a reason and a message."""
        self.warnings: list[tuple[str, Manifest]] = []
        given = inventories[0].manifests
        for manifest in inventories[0].undeclared:
            self._doubt(manifest, _UNDECLARED)
        objects = [
            m for kind in given if isinstance(kind, WorkloadKind) for m in given[kind].values()
        ]
        present = {(each.namespace, each.kind.kind, each.name) for each in objects}
        for manifest in objects:
            with error_context(manifest):
                owners = Location(manifest.document()).items(".metadata.ownerReferences")
                # A RayJob speaks for its RayCluster, and a TrainJob for its JobSet.
                keys = (
                    (manifest.namespace, str(o.get(".kind")), str(o.get(".name"))) for o in owners
                )
                if not (manifest.dumped and present.intersection(keys)):
                    self._expand(manifest)
        named: dict[str, PodSet] = {}
        for each in self.pod_sets:
            if (other := named.setdefault(str(each), each)) is not each:
                raise InputError(
                    f"{each.manifest}: {other.manifest.place} has pods of that name too"
                )

    def _doubt(self, manifest: Manifest, why: str) -> None:
        """A dump shows its own workloads' pods. A copy beside a cluster may have been edited."""
        given = self._inventories[0]
        is_shown = given.is_in_cluster(manifest) if given.has_cluster else bool(given.pods)
        if not (manifest.dumped and is_shown and not manifest.running):
            self.doubts.append((manifest, "Uncounted", why))

    def _expand(self, manifest: Manifest) -> None:
        assert isinstance(manifest.kind, WorkloadKind)
        # A dumped Rollout changes too, if a manifest changes the Deployment that it refers to.
        stored = manifest.running or (
            manifest if manifest.dumped and manifest.kind.spec.strategies else None
        )
        before, _ = self._read(stored, None, is_stored=True) if stored else ({}, [])
        sets, unknown = self._read(manifest, stored, is_stored=False)
        for why in unknown:
            self._doubt(manifest, why)
        # With no running version to compare it with, a dump beside a cluster may have been edited.
        given = self._inventories[0]
        is_copy = given.has_cluster and not given.is_in_cluster(manifest)
        siblings: list[PodSet] = []
        for name, (document, layout) in sets.items():
            own = _manifest_of(manifest, name, document, layout)
            if stored and name in before and (manifest.running or before[name] != sets[name]):
                own.running = _manifest_of(stored, name, *before[name])
            elif (stored and name not in before) or (is_copy and not layout.is_finished):
                own.dumped = False
            siblings.append(PodSet(own, layout, siblings, before.get(name, sets[name])[1]))
            if not (manifest.dumped or layout.referent):
                self._check(manifest, document["spec"]["template"], layout.template_path)
        self.pod_sets += siblings

    def _check(self, manifest: Manifest, template: Doc, path: str) -> None:
        for warning in field_warnings(DEPLOYMENT, {"spec": {"template": template}}):
            self.warnings.append((warning.replace("spec.template", path, 1), manifest))
        for fault in pod_faults(template, _POLICIES, ()):
            if not any(part in fault for part in _OPERATORS_PART):
                self.doubts.append(
                    (manifest, "Invalid", f"its pods would be refused: {path}.{fault}")
                )

    def _read(
        self, manifest: Manifest, stored: Manifest | None, *, is_stored: bool
    ) -> tuple[_Sets, list[str]]:
        def find(kind: Kind[Any], name: str) -> Doc | None:
            key = manifest.namespace if kind.namespaced else "", name
            known = (each.manifests.get(kind, {}).get(key) for each in self._inventories)
            found = next(filter(None, known), None)
            if is_stored and found and (found.running or not found.dumped):
                found = found.running
            referents.extend([found] if found and kind in WORKLOADS else ())
            return found.document() if found else None

        kind, document, referents = manifest.kind, manifest.document(), list[Manifest]()
        assert isinstance(kind, WorkloadKind)
        running = stored.document() if stored else document
        document["status"] = running.get("status")
        missing = resolve(kind, document, find)
        try:
            sets, unmodelled = _read_sets(kind, document, running)
        except ValueError as error:
            if not (missing or manifest.dumped):
                raise
            return {}, [f"{missing or error}, so its pods are not counted"]
        for referent in referents:
            sets = {k: (doc, rest._replace(referent=referent)) for k, (doc, rest) in sets.items()}
        unknown = [f"{field} is not modelled, so its pods may not fit" for field in unmodelled]
        if missing or not sets:
            why = missing or "no pod template is where this kind keeps them"
            unknown.append(f"{why}, so its pods are not counted{' in full' * bool(sets)}")
        return sets, unknown


def _manifest_of(parent: Manifest, name: str, document: Doc, layout: SetLayout) -> Manifest:
    json, trimmed = msgspec.json.encode(document), (layout.referent or parent).is_trimmed
    return msgspec.structs.replace(parent, name=name, json=json, running=None, is_trimmed=trimmed)


def template_hashes(kind: WorkloadKind, document: Doc) -> Doc:
    """For a snapshot: by the name of each set, what tells whether its template has changed."""
    if not (dig(document, "metadata", "uid") and type(dig(document, "metadata", "name")) is str):
        return {}  # With no uid there is no salt.
    try:
        sets, _ = _read_sets(kind, without_nulls(document), document)
    except ValueError:  # Its template is another object's, or cannot be read later either.
        return {}
    return {name: accepted_hashes(kind, each) for name, (each, _) in sets.items()}


def _read_sets(kind: WorkloadKind, document: Doc, running: Doc) -> tuple[_Sets, list[str]]:
    """The object's pod sets, and the fields that it uses whose effect is not modelled."""
    declared, top, sets = kind.spec, Location(document).at(kind.spec.under), _Sets()
    unmodelled = [str(top.at(each)) for each in declared.unmodelled if top.holds(each)]
    strategy = next((s for s in declared.strategies if not s.when or top.holds(s.when)), None)
    is_blue_green = bool(strategy and strategy.type == "BlueGreen")
    # A Rollout is Completed after each update, and runs on.
    is_over = any(map(top.holds, declared.finished)) or (
        not strategy
        and any(
            each.get(".type") in _ENDS and each.get(".status") == "True"
            for each in top.items("$.status.conditions")
        )
    )
    update: Doc = {"type": "Recreate"}
    if strategy and strategy.type != "Recreate":
        limits = ("100%", 0) if is_blue_green else (strategy.max_surge, strategy.max_unavailable)
        surge, unavailable = map(top.get, limits)
        update = {"rollingUpdate": {"maxSurge": surge, "maxUnavailable": unavailable}}
    for spec, item in ((each, at) for each in declared.pod_sets for at in top.items(each.each)):
        if any(map(item.holds, spec.unless)) or not (size := _pods_per_replica(spec, item)):
            continue
        unmodelled += (str(item.at(each)) for each in spec.unmodelled if item.holds(each))
        part = item.get(spec.name)
        part = str(item.steps[-1]).lower() if spec.each and part is None else str(part or "")
        name = "-".join(filter(None, (document["metadata"]["name"], part.lower())))
        if name in sets:
            raise ValueError(f"two sets of its pods are named {name!r}")
        labels = {key: item.get(value) for key, value in (declared.labels | spec.labels).items()}
        labels |= {spec.name_label: part} if spec.name_label else {}
        template, path = _template(spec, item, labels)
        replicas, field = _replicas(spec, item, running)
        if (count := None if replicas is None else replicas * size) and count > MAX_MADE_PODS:
            raise ValueError(f"{field or item}: more than the limit of {MAX_MADE_PODS:,} pods")
        suspend = bool(declared.suspend and top.holds(declared.suspend))
        deployment = {
            "metadata": document["metadata"] | {"name": name},
            "spec": {
                "template": template,
                "replicas": count,
                "strategy": update,
                "suspend": suspend,
            },
        }
        if hashes := dig(document, HASHES, name):
            deployment[HASHES] = hashes
        parent = document["metadata"]["name"]
        sets[name] = (
            deployment,
            SetLayout(parent, labels, size, field, path, is_blue_green, is_over),
        )
    return sets, unmodelled


def _template(spec: PodSetSpec, item: Location, labels: Doc) -> tuple[Doc, str]:
    """With what the operator adds to it, and where it is in the object."""
    template, field = item.find(spec.template)
    if not isinstance(dig(template, "spec"), dict):
        raise ValueError(f"{field}: must be given, as a pod template with a spec")
    defaults = {key: item.get(value) for key, value in spec.defaults.items()}
    template = merge_patch(merge_patch({}, {"spec": defaults}), template)
    containers = template["spec"].get("containers")
    if (sidecar := spec.sidecar) and item.holds(sidecar.when) and isinstance(containers, list):
        added = {"name": sidecar.name, "resources": item.get(sidecar.resources) or {}}
        template["spec"]["containers"] = [*containers, added]
    known = {key: value for key, value in labels.items() if value is not None}
    return merge_patch(template, {"metadata": {"labels": known}}), str(field)


def _replicas(spec: PodSetSpec, item: Location, running: Doc) -> tuple[int | None, str]:
    """The count, and the field that holds it. None stands for as many as run, or else 1."""
    replicas, field = _count(item, spec.replicas), item.find(spec.replicas)[1]
    # An apply keeps a count that it leaves out, unless that is inside a list.
    if field and field.value is None and not spec.each:
        replicas = _count(Location(running, item.steps), spec.replicas)
        if replicas == 1 and spec.min_replicas is None and not Location(running, field.steps).value:
            return None, str(field)
    if replicas is None:
        raise ValueError(f"{field}: must be given")
    replicas = max(replicas, _count(item, spec.min_replicas) or 0)
    most = _count(item, spec.max_replicas)
    return replicas if most is None else min(replicas, most), str(field or "")


def _pods_per_replica(spec: PodSetSpec, item: Location) -> int:
    size, most = _count(item, spec.pods_per_replica), _count(item, spec.max_pods_per_replica)
    size = max((1 if size is None else size) - spec.pods_per_replica_less, 0)
    return size if most is None else min(size, most)


def _count(item: Location, value: Value) -> int | None:
    count, field = item.find(value)
    if count is None or (type(count) is int and count >= 0):
        return count
    raise ValueError(f"{field or 'its WorkloadKind'}: {count!r:.60} is not a count")
