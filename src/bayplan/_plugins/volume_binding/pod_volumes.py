"""How a pod's claims would be met on every node. No other pod has a say, so one plan serves a
whole cycle, hypothetical nodes included."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bayplan._cluster import Ints, Mask, Node, Nodes
from bayplan._framework import Handle
from bayplan._objects import CSI_DRIVER, CSI_NODE, STORAGE_CAPACITY, STORAGE_CLASS, VOLUME
from bayplan._objects.quantity import spelt
from bayplan._objects.storage import PersistentVolume, PersistentVolumeClaim, StorageClass

from .node_affinity import BoundReach, class_reach, volume_node_affinity
from .storage_index import NONE, Supply

WRONG_NODE = "node(s) didn't match PersistentVolume's node affinity"
NO_VOLUME = "node(s) didn't find available persistent volumes to bind"
NO_ROOM = "node(s) did not have enough free storage"
VOLUME_MISSING = "node(s) unavailable due to one or more pvc(s) bound to non-existent pv(s)"


class Obstacle(NamedTuple):
    reason: str
    where: Mask
    claim: PersistentVolumeClaim


class Match(NamedTuple):
    """An unbound claim's volume on each node: an index into `volumes`, or NONE to provision."""

    claim: PersistentVolumeClaim
    volumes: Sequence[PersistentVolume]
    choice: Ints


class Plan:
    """Its columns are for all nodes."""

    def __init__(self) -> None:
        self.obstacles: list[Obstacle] = []
        self.matches: list[Match] = []

    def at(self, index: int) -> Iterator[tuple[PersistentVolumeClaim, PersistentVolume | None]]:
        """Each unbound claim once, though a pod may mount it twice."""
        seen = set()
        for claim, volumes, choice in self.matches:
            if claim.metadata.name not in seen:
                seen.add(claim.metadata.name)
                yield claim, None if choice[index] == NONE else volumes[choice[index]]

    def block(self, reason: str, where: Mask, claim: PersistentVolumeClaim, among: Mask) -> Mask:
        """Note an obstacle on those of `among` that have it, and return the others."""
        if (where := where & among).any():
            self.obstacles.append(Obstacle(reason, where, claim))
            return among & ~where
        return among


class Matcher:
    def __init__(self, handle: Handle) -> None:
        self.volumes = handle.watch(VOLUME)
        self.classes = handle.watch(STORAGE_CLASS)
        self.reach = BoundReach(handle.watch(CSI_NODE))
        self._drivers = handle.watch(CSI_DRIVER)
        self._supply = Supply(self.volumes, handle.watch(STORAGE_CAPACITY))

    def plan(self, claims: Sequence[PersistentVolumeClaim], nodes: Nodes) -> Plan:
        """Each claim is bound, or of a class that waits. A node counts under the first obstacle
        among the bound claims, and under the first among the others."""
        plan, everywhere = Plan(), np.ones(len(nodes), np.bool_)
        left = everywhere
        for claim in claims:
            if not claim.bound:
                continue
            if (volume := self.volumes.get(claim.spec.volume_name)) is None:
                left = plan.block(VOLUME_MISSING, everywhere, claim, left)
            else:
                left = plan.block(WRONG_NODE, ~self.reach.nodes(volume, nodes), claim, left)

        left, fresh = everywhere, []
        for claim in claims:
            if claim.bound:
                continue
            if claim.selected_node is None:
                fresh.append(claim)
            else:
                left = plan.block(NO_VOLUME, ~nodes.named([claim.selected_node]), claim, left)
                plan.matches.append(Match(claim, (), np.full(len(nodes), NONE)))
        plan.matches += self._match(sorted(fresh, key=lambda claim: claim.size), nodes)
        for claim, _, choice in plan.matches:
            unmatched, storage_class = choice == NONE, self._class_of(claim)
            if storage_class.provisions:
                outside = ~nodes.matches(class_reach(storage_class))
                left = plan.block(NO_VOLUME, unmatched & outside, claim, left)
                if (largest := self._largest_volume(claim, nodes)) is not None:
                    left = plan.block(NO_ROOM, unmatched & (largest < claim.size), claim, left)
            else:
                left = plan.block(NO_VOLUME, unmatched, claim, left)
        return plan

    def describe(self, obstacle: Obstacle, node: Node, nodes: Nodes, index: int) -> str:
        claim, reason = obstacle.claim, obstacle.reason
        who, size = f"claim {claim.metadata.name}", spelt("storage", claim.size)
        if claim.bound:
            name = claim.spec.volume_name
            if (volume := self.volumes.get(name)) is None:
                return f"{who} is bound to volume {name}, which does not exist"
            return (
                f"{who} is bound to volume {name}, which needs {self.reach.selector(volume, node)}"
            )
        storage_class, of_class = self._class_of(claim), f"class {claim.class_name}"
        if reason == NO_ROOM and (largest := self._largest_volume(claim, nodes)) is not None:
            room = "none" if largest[index] < 0 else spelt("storage", int(largest[index]))
            return f"{who} needs {size}, and {of_class} has room for {room} here"
        if claim.selected_node not in (None, node.name):
            return f"{who} is already being provisioned for node {claim.selected_node}"
        for volume in self._supply.set_aside(claim):
            if not (reach := volume_node_affinity(volume)).matches(node.name, node.labels):
                return f"volume {volume.metadata.name} is set aside for {who}, and needs {reach}"
        no_match = f"no free volume of {of_class} here suits {who} ({size})"
        if storage_class.provisions:
            return f"{no_match}, and the class provisions only where {class_reach(storage_class)}"
        return f"{no_match}, and the class provisions none"

    def _match(self, claims: Sequence[PersistentVolumeClaim], nodes: Nodes) -> list[Match]:
        """A volume that is set aside for a claim is its only choice."""
        matches = [Match(claim, (), np.full(len(nodes), NONE)) for claim in claims]
        open_to_all: dict[str, list[int]] = {}
        used: set[str] = set()
        for position, claim in enumerate(claims):
            aside = [v for v in self._supply.set_aside(claim) if v.metadata.name not in used]
            if aside:
                used.add(aside[0].metadata.name)
                choice = np.where(nodes.matches(volume_node_affinity(aside[0])), 0, NONE)
                matches[position] = Match(claim, aside, choice)
            else:
                open_to_all.setdefault(claim.class_name, []).append(position)
        for class_name, positions in open_to_all.items():
            if free := self._supply.free.get(class_name):
                choices = free.smallest([claims[position] for position in positions], nodes)
                for position, slots in zip(positions, choices, strict=True):
                    matches[position] = Match(claims[position], free.slots, slots)
        return matches

    def _largest_volume(self, claim: PersistentVolumeClaim, nodes: Nodes) -> Ints | None:
        """None if room is not a concern."""
        driver = self._drivers.get(self._class_of(claim).provisioner)
        if not (driver and driver.spec.storage_capacity):
            return None
        if "storage" not in claim.spec.resources.requests:
            return None
        room = self._supply.room.get(claim.class_name)
        return room.largest_volume(nodes) if room else np.full(len(nodes), -1)

    def _class_of(self, claim: PersistentVolumeClaim) -> StorageClass:
        storage_class = self.classes.get(claim.class_name)
        assert storage_class is not None
        return storage_class
