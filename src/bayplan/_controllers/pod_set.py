"""Stands in for the operator of a custom workload, for one set of its pods."""

from __future__ import annotations

from typing import Any

from bayplan._manifests.workload import PodSet
from bayplan._world.journal import Objection

from .deployment import DeploymentController
from .replica_set import Vacancy


class PodSetController(DeploymentController):
    workload: PodSet

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.siblings = [self]
        """Those of all the sets of one object."""
        self._has_compared = False

    def apply(self) -> None:
        self.doubt_if_idle()
        super().apply()

    def find_outdated(self) -> None:
        """In a blue-green update, a change to any set replaces the pods of all."""
        together = self.siblings if self.workload.layout.is_blue_green else [self]
        if self._has_compared:
            return
        for each in together:
            each._has_compared = True
            DeploymentController.find_outdated(each)
        for each in together if len(together) > 1 and any(e.outdated for e in together) else ():
            each.outdated, each.is_changed = dict(each.pods), True

    def prepare(self, vacancy: Vacancy) -> Objection | None:
        return None

    def roll(self) -> bool:
        if self.withheld or not self.workload.layout.is_blue_green:
            return super().roll()
        if all(each._has_all_new_pods_ready() for each in self.siblings):
            for each in self.siblings:
                each.delete(each.outdated.values())
        return False

    def _has_all_new_pods_ready(self) -> bool:
        new = self.pods.keys() - self.outdated.keys() - self.unready.keys()
        return len(new) >= self.replicas
