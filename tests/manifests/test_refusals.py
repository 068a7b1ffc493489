"""There is a warning if and only if the real API server refuses the pod."""

import pytest

from tests.manifests.builders import (
    PREFERRED,
    REQUIRED,
    claim_spec,
    container,
    load,
    obj,
    pod,
    pool,
    stateful,
)
from tools.controlplane import ApiError, wait_for

TERM = {"labelSelector": {}, "topologyKey": "kubernetes.io/hostname"}
ANYWHERE = {"weight": 1, "podAffinityTerm": TERM | {"namespaceSelector": {}}}
PODS = {
    "plain": pod(),
    "best effort": pod(containers=[container(requests={"ephemeral-storage": "1Gi"})]),
    "deadline": pod(activeDeadlineSeconds=60),
    "affinity": pod(affinity={"podAffinity": {REQUIRED: [TERM]}}),
    "to a namespace": pod(affinity={"podAffinity": {REQUIRED: [TERM | {"namespaces": ["x"]}]}}),
    "to any namespace": pod(affinity={"podAntiAffinity": {PREFERRED: [ANYWHERE]}}),
    "critical": pod(priorityClassName="system-node-critical"),
}
SCOPES = (
    "Terminating NotTerminating BestEffort NotBestEffort CrossNamespacePodAffinity PriorityClass"
)


def no_pods_of(scope):
    selector = {"matchExpressions": [{"scopeName": scope, "operator": "Exists"}]}
    hard = {"hard": {"pods": "0"}}
    status = hard | {"used": {"pods": "0"}}
    return obj("ResourceQuota", "q", spec=hard | {"scopeSelector": selector}, status=status)


def default_limit(cpu):
    return obj("LimitRange", "r", spec={"limits": [{"type": "Container", "default": {"cpu": cpu}}]})


def is_refused(plane, manifest, namespace):
    try:
        plane.call("POST", f"/api/v1/namespaces/{namespace}/pods?dryRun=All", manifest)
    except ApiError as error:
        return "exceeded quota" in str(error) or "less than or equal to cpu limit" in str(error)
    return False


def is_warned_of(*objects):
    return any("would refuse" in each for each in load([pool(), *objects]).warnings)


@pytest.mark.parametrize(
    ("name", "policy"),
    [*((scope, no_pods_of(scope)) for scope in SCOPES.split()), ("limit", default_limit("50m"))],
)
def test_the_same_pods_are_refused(plane, name, policy):
    namespace = name.lower()
    placed = policy | {"metadata": policy["metadata"] | {"namespace": namespace}}
    plane.apply([obj("Namespace", namespace), placed])

    def refused():
        return {name for name, each in PODS.items() if is_refused(plane, each, namespace)}

    wait_for(refused)  # Admission reads the policy from a cache.
    assert {name for name, each in PODS.items() if is_warned_of(policy, each)} == refused()


@pytest.mark.parametrize(("storage_class", "warned"), [("fast", True), ("slow", False)])
def test_a_quota_on_one_storage_class(storage_class, warned):
    hard = {"fast.storageclass.storage.k8s.io/requests.storage": "1Gi"}
    claims = claim_spec(storageClassName=storage_class)
    database = stateful(replicas=2, claims=claims, podManagementPolicy="Parallel")
    assert is_warned_of(obj("ResourceQuota", "q", spec={"hard": hard}), database) == warned
