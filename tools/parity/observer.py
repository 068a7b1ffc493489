"""Runs the real kube-scheduler with read-only rights and follows its log.

Every bind, eviction and claim update it tries is refused, so the cluster never changes.
"""

from __future__ import annotations

import copy
import time
from contextlib import ExitStack, closing
from typing import Self

from tools.controlplane import ControlPlane
from tools.parity.casefile import Json
from tools.parity.extender import Extender
from tools.parity.kubescheduler import kube_scheduler

ATTEMPT_STARTS = "Attempting to schedule pod"
# Ends every attempt here, since even a pod that fits fails to bind. Its room is free by then.
ATTEMPT_ENDS = "Updating pod condition"  # From 1.34 it goes on: "and nominated node name".


def grant_read_access(plane: ControlPlane) -> None:
    group = "rbac.authorization.k8s.io"
    named = {"metadata": {"name": "observer"}}
    rule = {"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "watch"]}
    binding = {
        "roleRef": {"apiGroup": group, "kind": "ClusterRole", "name": "observer"},
        "subjects": [{"apiGroup": group, "kind": "User", "name": "observer"}],
    }
    plane.call("POST", f"/apis/{group}/v1/clusterroles", {**named, "rules": [rule]})
    plane.call("POST", f"/apis/{group}/v1/clusterrolebindings", {**named, **binding})


class Observer:
    def __init__(self, plane: ControlPlane, config: Json | None) -> None:
        self._plane = plane
        self._config = config or {}

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self.extender = stack.enter_context(closing(Extender()))
            self.log = stack.enter_context(
                kube_scheduler(self._plane, self._observing_config(), "observer")
            )
            time.sleep(0.2)  # the volume plugin fills its own caches just after the informers'
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def _observing_config(self) -> Json:
        """The case's configuration, with sampling off and the recorder's hooks added."""
        if self._config.get("extenders"):
            raise ValueError("a configuration with extenders cannot be recorded")
        config = copy.deepcopy(self._config) | {
            "podInitialBackoffSeconds": 3600,  # a refused bind is not tried again
            "podMaxBackoffSeconds": 3600,
            "extenders": [self.extender.config()],
        }
        config["profiles"] = config.get("profiles") or [{}]
        for profile in config["profiles"]:
            profile["percentageOfNodesToScore"] = 100
            profile["pluginConfig"] = [
                *(c for c in profile.get("pluginConfig", []) if c["name"] != "DefaultPreemption"),
                {"name": "DefaultPreemption", "args": {"minCandidateNodesPercentage": 100}},
            ]
            point = profile.setdefault("plugins", {}).setdefault("preEnqueue", {})
            if {"name": "SchedulingGates"} not in point.setdefault("enabled", []):
                point["enabled"].append({"name": "SchedulingGates"})
        return config
