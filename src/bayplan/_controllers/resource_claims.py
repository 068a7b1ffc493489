"""The ResourceClaim controller: it makes claims from templates, and frees those of gone pods.

It also warns of what drivers and the controller for device taints would do, which is not simulated.
"""

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec.structs import replace

from bayplan._manifests.catalog import CLAIM_TEMPLATE
from bayplan._manifests.inventory import Inventory
from bayplan._manifests.manifest import Key, error_context
from bayplan._objects import (
    DEVICE_TAINT_RULE,
    POD,
    RESOURCE_CLAIM,
    RESOURCE_SLICE,
    Fields,
    Kind,
    ObjectMeta,
    Pod,
    as_struct,
    document_of,
    merge_patch,
    resource_claim_names,
)
from bayplan._objects.devices import ClaimSpec, DeviceTaintRule, ResourceClaim, ResourceSlice
from bayplan._objects.meta import OwnerReference
from bayplan._objects.podspec import PodResourceClaimStatus
from bayplan._world.journal import Finding, Objection
from bayplan._world.world import Controller, World

_NO_EVICTION = "a NoExecute taint on a device evicts the pods that use it, which is not simulated"


class _TemplateSpec(Fields, frozen=True):
    spec: ClaimSpec
    metadata: ObjectMeta = ObjectMeta()


class _Template(Fields, frozen=True):
    spec: _TemplateSpec


def claim_templates_in(inventory: Inventory) -> Iterator[tuple[Key, _TemplateSpec]]:
    for manifest in inventory[CLAIM_TEMPLATE]:
        with error_context(manifest):
            yield manifest.key, as_struct(manifest.document(), _Template).spec


class ResourceClaimController(Controller):
    watches = (POD, RESOURCE_CLAIM, RESOURCE_SLICE, DEVICE_TAINT_RULE)

    def __init__(self, world: World) -> None:
        super().__init__(world)
        self.templates: dict[Key, _TemplateSpec] = {}
        self._names_used: set[Key] = set()
        self._refused: dict[str, tuple[Pod, Objection]] = {}
        """By uid: the pods that lack a claim because of a quota."""

    def changed(self, kind: Kind[Any], old: Any, new: Any) -> None:
        if kind is RESOURCE_CLAIM:
            if new is None and self._refused:
                self.world.enqueue(self)
        elif kind is not POD:
            doubts = self._slice_doubts if kind is RESOURCE_SLICE else self._rule_doubts
            for warning in doubts(new) if new else ():
                self.world.warnings.add(warning, f"{kind.kind} {new.metadata.name}")
        elif old is None:
            self.provide(new)
        elif new is None or new.finished:
            self._refused.pop(old.uid, None)
            made = old.status.extended_resource_claim_status
            names = [name for name, _ in resource_claim_names(old)]
            for name in [made.resource_claim_name, *names] if made else names:
                if name and (claim := self.api.find(RESOURCE_CLAIM, name, old.namespace)):
                    self._release(claim, old)

    def reconcile(self) -> None:
        refused, self._refused = self._refused, {}
        for pod, _ in refused.values():
            if current := self.api.current(pod):
                self.provide(current)

    def findings(self) -> Iterator[Finding]:
        found = {self.world.workloads.name_of(pod): why for pod, why in self._refused.values()}
        for name, refusal in found.items():
            message = f"the API server would refuse a ResourceClaim for it: {refusal.message}"
            yield Finding(refusal.reason, "error", name, message)

    def _slice_doubts(self, slice_: ResourceSlice) -> Iterator[str]:
        devices, release = slice_.spec.devices, self.world.configuration.release
        if any(d.binding_conditions for d in devices) and release.has("DRADeviceBindingConditions"):
            yield (
                f"devices of {slice_.spec.driver} have binding conditions, and the answer assumes "
                "that the driver meets them in time"
            )
        if any(taint.effect == "NoExecute" for device in devices for taint in device.taints):
            yield _NO_EVICTION

    def _rule_doubts(self, rule: DeviceTaintRule) -> Iterator[str]:
        if DEVICE_TAINT_RULE not in self.world.scheduler.kinds:
            yield "the feature gate DRADeviceTaintRules is off, so the rule taints no device"
        elif rule.spec.taint.effect == "NoExecute":
            yield _NO_EVICTION

    def create_claim(self, claim: ResourceClaim) -> Objection | None:
        if (refusal := self.world.quotas.refusal(RESOURCE_CLAIM, claim)) is None:
            self.api.put(RESOURCE_CLAIM, claim)
        return refusal

    def provide(self, pod: Pod) -> None:
        """Make the claims that the pod lacks, and name them in its status."""
        is_stored = pod.node_name and pod.metadata.resource_version
        if not pod.spec.resource_claims or pod.finished or is_stored:
            return
        statuses = list(pod.status.resource_claim_statuses)
        for entry in pod.spec.resource_claims:
            name = entry.resource_claim_template_name
            if name is None or any(status.name == entry.name for status in statuses):
                continue
            if (template := self.templates.get((pod.namespace, name))) is None:
                text = f"ResourceClaimTemplate {pod.namespace}/{name} is not in the input"
                self.world.warnings.add(f"{text}, so no claim is made from it", f"Pod {pod.key}")
                continue
            claim = self._claim(pod, entry.name, template)
            if refusal := self.create_claim(claim):
                self._refused[pod.uid] = pod, refusal
                break
            self._names_used.add((pod.namespace, claim.metadata.name))
            statuses.append(PodResourceClaimStatus(entry.name, claim.metadata.name))
        if len(statuses) > len(pod.status.resource_claim_statuses):
            status = replace(pod.status, resource_claim_statuses=tuple(statuses))
            self.api.put(POD, replace(pod, status=status))

    def _claim(self, pod: Pod, entry: str, template: _TemplateSpec) -> ResourceClaim:
        name, uses = f"{pod.name}-{entry}", 1
        given = self.api.objects[RESOURCE_CLAIM]
        while (pod.namespace, name) in self._names_used or (pod.namespace, name) in given:
            uses += 1
            name = f"{pod.name}-{entry}-{uses}"
        metadata = ObjectMeta(
            name=name,
            namespace=pod.namespace,
            uid=f"{pod.namespace}/ResourceClaim/{name}",
            labels=template.metadata.labels,
            annotations=template.metadata.annotations,
            owner_references=(OwnerReference("v1", "Pod", pod.name, pod.uid, controller=True),),
        )
        return ResourceClaim(metadata, template.spec)

    def _release(self, claim: ResourceClaim, pod: Pod) -> None:
        others = [each for each in claim.status.reserved_for if each.uid != pod.uid]
        owner = claim.metadata.controller
        if owner and owner.uid == pod.uid and not others:
            self.api.remove(RESOURCE_CLAIM, claim)
        elif claim.is_reserved_for(pod.uid):
            status = {"reservedFor": [msgspec.to_builtins(c) for c in others]} if others else None
            self.api.write(
                RESOURCE_CLAIM, merge_patch(document_of(RESOURCE_CLAIM, claim), {"status": status})
            )
