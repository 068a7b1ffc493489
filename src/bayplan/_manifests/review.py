"""A last look over the assembled input, for what the user should know before trusting an answer."""

from collections import defaultdict

from bayplan._manifests.catalog import RESOURCE_QUOTA
from bayplan._manifests.gaps import Objects, gaps
from bayplan._manifests.inventory import Inventory
from bayplan._manifests.manifest import blame
from bayplan._manifests.quotas import overruns
from bayplan._manifests.slips import SHAPES, slips
from bayplan._objects import POD, VOLUME_CLAIM, Pod


def review(inventory: Inventory, objects: Objects, pods: list[Pod]) -> None:
    warn = inventory.warnings.add
    for kind in SHAPES:
        for manifest in inventory[kind]:
            if not manifest.dumped and kind is not POD:  # A pod's were found as it was admitted.
                for slip in slips(kind, manifest.document()):
                    warn(slip, manifest)
    for workload, dumped in inventory.foreign:
        if not (dumped and inventory.pods):
            warn("this kind cannot be expanded, so its pods are not counted", workload)
    if inventory[RESOURCE_QUOTA]:
        _check_quotas(inventory, objects, pods)
    for gap in gaps(objects, pods, inventory):
        warn(gap)


def _check_quotas(inventory: Inventory, objects: Objects, pods: list[Pod]) -> None:
    dumped = {pod.uid for pod in inventory.pods.values()}
    old: defaultdict[str, list[Pod]] = defaultdict(list)
    new: defaultdict[str, list[Pod]] = defaultdict(list)
    for pod in pods:
        (old if pod.uid in dumped else new)[pod.namespace].append(pod)
    for quota in inventory[RESOURCE_QUOTA]:
        if (namespace := quota.namespace) in new:
            claims = [claim for key, claim in objects[VOLUME_CLAIM].items() if key[0] == namespace]
            with blame(quota):
                for overrun in overruns(quota.document(), old[namespace], new[namespace], claims):
                    inventory.warnings.add(overrun, quota)
