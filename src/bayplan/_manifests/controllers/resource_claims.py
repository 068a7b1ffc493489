"""The ResourceClaims that Kubernetes' controller makes for a pod from ResourceClaimTemplates."""

from typing import Any

from msgspec.structs import replace

from bayplan._manifests.catalog import CLAIM_TEMPLATE
from bayplan._manifests.inventory import Inventory
from bayplan._manifests.manifest import Key, Manifest, error_context
from bayplan._objects import POD, RESOURCE_CLAIM, Fields, Kind, Labels, ObjectMeta, Pod, as_struct
from bayplan._objects.devices import ClaimSpec, ResourceClaim
from bayplan._objects.meta import OwnerReference
from bayplan._objects.podspec import PodResourceClaimStatus


class _Metadata(Fields, frozen=True):
    labels: Labels = {}
    annotations: Labels = {}


class _TemplateSpec(Fields, frozen=True):
    spec: ClaimSpec
    metadata: _Metadata = _Metadata()


class _Template(Fields, frozen=True):
    spec: _TemplateSpec


class ResourceClaims:
    def __init__(self, inventory: Inventory) -> None:
        self._inventory = inventory
        self._made: set[Key] = set()
        self._templates: dict[Manifest, _TemplateSpec] = {}
        for manifest in inventory[CLAIM_TEMPLATE]:
            self._template(manifest)  # A bad template is an error even if no pod uses it.

    def provide(self, pod: Pod, about: object) -> list[tuple[Kind[Any], Any]]:
        """The claims that the pod still lacks, and then the pod with their names in its status."""
        made: list[tuple[Kind[Any], Any]] = []
        statuses = {status.name: status for status in pod.status.resource_claim_statuses}
        for entry in pod.spec.resource_claims:
            if (template := entry.resource_claim_template_name) is None or entry.name in statuses:
                continue
            manifest = self._inventory.manifests[CLAIM_TEMPLATE].get((pod.namespace, template))
            if manifest is None:
                text = f"ResourceClaimTemplate {pod.namespace}/{template} is not in the input"
                self._inventory.warnings.add(f"{text}, so no claim is made from it", about)
                continue
            claim = self._claim(pod, entry.name, self._template(manifest))
            made.append((RESOURCE_CLAIM, claim))
            statuses[entry.name] = PodResourceClaimStatus(entry.name, claim.metadata.name)
        if made:
            status = replace(pod.status, resource_claim_statuses=tuple(statuses.values()))
            pod = replace(pod, status=status)
        return [*made, (POD, pod)]

    def _template(self, manifest: Manifest) -> _TemplateSpec:
        if manifest not in self._templates:
            with error_context(manifest):
                self._templates[manifest] = as_struct(manifest.document(), _Template).spec
        return self._templates[manifest]

    def _claim(self, pod: Pod, entry: str, template: _TemplateSpec) -> ResourceClaim:
        name, uses = f"{pod.name}-{entry}", 1
        given = self._inventory.manifests[RESOURCE_CLAIM]
        while (pod.namespace, name) in self._made or (pod.namespace, name) in given:
            uses += 1
            name = f"{pod.name}-{entry}-{uses}"
        self._made.add((pod.namespace, name))
        metadata = ObjectMeta(
            name=name,
            namespace=pod.namespace,
            uid=f"{pod.namespace}/ResourceClaim/{name}",
            labels=template.metadata.labels,
            annotations=template.metadata.annotations,
            owner_references=(OwnerReference("v1", "Pod", pod.name, pod.uid, controller=True),),
        )
        return ResourceClaim(metadata, template.spec)
