"""A pod that uses a new feature of the kubelet needs a node that declares it."""

from collections.abc import Hashable

import numpy as np

import bayplan as bp

from .helpers import Mask


class NodeDeclaredFeatures(bp.Plugin):
    wakes_on = {bp.NODE: bp.Change.ADDED | bp.Change.UPDATED}
    cheap_filter = True

    def could_help(self, pod: bp.Pod, event: bp.Event[bp.NodeObject]) -> bool:
        needed = _needed(pod)
        had_them = event.old is not None and needed <= event.old.declared_features
        return not had_them and needed <= event.object.declared_features

    def wake_key(self, pod: bp.Pod) -> Hashable:
        return _needed(pod)

    def filter(self, cycle: bp.Cycle, nodes: bp.Nodes) -> bp.Reject | None:
        if not (needed := _needed(cycle.pod)):
            return None
        return bp.Reject(
            "node(s) didn't match Pod's required features",
            where=nodes.remember(_lacks, needed),
            resolvable=False,
            code="FeatureNotDeclared",
        )

    def describe(self, cycle: bp.Cycle, node: bp.Node, reason: str) -> str:
        missing = _needed(cycle.pod) - node.object.declared_features
        return f"does not list {', '.join(sorted(missing))} in status.declaredFeatures"


def _needed(pod: bp.Pod) -> frozenset[str]:
    spec, needed = pod.spec, []
    if spec.host_network and not spec.host_users:
        needed.append("UserNamespacesHostNetworkSupport")
    for container in (*spec.init_containers, *spec.containers):
        for rule in container.restart_policy_rules:
            if rule.action == "RestartAllContainers":
                needed.append("RestartAllContainersOnContainerExits")
    return frozenset(needed)


def _lacks(nodes: bp.Nodes, needed: frozenset[str]) -> Mask:
    return np.array([not needed <= node.object.declared_features for node in nodes], np.bool_)
