"""Runs the checks, and adds what they find to the inventory's warnings."""

from bayplan._manifests.admission.quotas import quota_overruns
from bayplan._manifests.checks.fields import SHAPES, field_warnings
from bayplan._manifests.checks.missing_objects import missing_object_warnings
from bayplan._manifests.reading.catalog import RESOURCE_QUOTA
from bayplan._manifests.reading.inventory import Inventory
from bayplan._manifests.reading.manifest import Objects
from bayplan._objects import POD, VOLUME_CLAIM, Pod, null_labels


def check_manifests(inventory: Inventory) -> None:
    """What can be told from each object alone."""
    warn = inventory.warnings.add
    for kind in SHAPES:
        for manifest in inventory[kind]:
            if manifest.dumped:
                continue
            if kind is not POD:  # Pods are checked as they are admitted.
                for warning in field_warnings(kind, manifest.document()):
                    warn(warning, manifest)
            if b"null" in bytes(manifest.json):
                for path in null_labels(manifest.as_written()):
                    warn(
                        f'{path} has no value, and is ignored: write "" for an empty one', manifest
                    )
    for workload, dumped in inventory.custom_workloads:
        if not (dumped and inventory.pods):
            warn("this kind cannot be expanded, so its pods are not counted", workload)


def check_cluster(inventory: Inventory, objects: Objects, pods: list[Pod]) -> None:
    """What can be told only once all objects are made."""
    if inventory[RESOURCE_QUOTA]:
        dumped = {pod.uid for pod in inventory.pods.values()}
        old = [pod for pod in pods if pod.uid in dumped]
        new = [pod for pod in pods if pod.uid not in dumped]
        for quota, why in quota_overruns(inventory, old, new, objects[VOLUME_CLAIM].values()):
            inventory.warnings.add(why, quota)
    for warning in missing_object_warnings(objects, pods, inventory):
        inventory.warnings.add(warning)
