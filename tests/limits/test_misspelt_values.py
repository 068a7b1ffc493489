"""A value that is nearly right must not change an answer in silence."""

import json
import re

import pytest

from tests.manifests.builders import container, obj, pod, pool, workload, y
from tools.controlplane import ApiError
from tools.mutation.cases import HERE


def of_devices(kind, spec):
    return obj(kind, "x", spec=spec) | {"apiVersion": "resource.k8s.io/v1"}


def claim(**fields):
    exactly = {"deviceClassName": "gpu", **fields}
    return {"devices": {"requests": [{"name": "r", "exactly": exactly}]}}


def failing(rule):
    return workload("Job", podFailurePolicy={"rules": [y(rule)]})


def quota(spec):
    return obj("ResourceQuota", "q", spec=y(spec) | {"hard": {"pods": 1}})


# The value in question is between angle brackets.
CLOSED = [
    pod(os={"name": "<linux>"}),
    pod(securityContext={"seccompProfile": {"type": "<RuntimeDefault>"}}),
    pod(securityContext={"appArmorProfile": {"type": "<Unconfined>"}}),
    pod(containers=[container() | {"securityContext": {"procMount": "<Default>"}}]),
    workload(pods=pod(preemptionPolicy="<Never>")["spec"]),
    workload("Job", podReplacementPolicy="<Failed>"),
    failing("{action: <Ignore>, onPodConditions: [{type: DisruptionTarget}]}"),
    failing("{action: Count, onExitCodes: {operator: <NotIn>, values: [1]}}"),
    obj("PodDisruptionBudget", "b", spec={"unhealthyPodEvictionPolicy": "<AlwaysAllow>"}),
    obj("LimitRange", "l", spec={"limits": [{"type": "<Container>"}]}),
    quota("{scopes: [<BestEffort>]}"),
    quota("{scopeSelector: {matchExpressions: [{scopeName: <BestEffort>, operator: Exists}]}}"),
    quota("{scopeSelector: {matchExpressions: [{scopeName: BestEffort, operator: <Exists>}]}}"),
    obj("PriorityClass", "c", value=1, preemptionPolicy="<Never>"),
    obj(
        "RuntimeClass", "r", handler="r", scheduling=y("tolerations: [{key: a, operator: <Equal>}]")
    ),
    obj("Namespace", "n", {"labels": {"pod-security.kubernetes.io/enforce": "<baseline>"}}),
    of_devices("ResourceClaim", claim(allocationMode="<All>")),
    of_devices("ResourceClaimTemplate", {"spec": claim(allocationMode="<All>")}),
]
OPEN = [
    pod(initContainers=[container("side") | {"restartPolicy": "<Always>"}]),
    pod(volumes=[{"name": "v", "emptyDir": {"medium": "<Memory>"}}]),
    pod() | {"status": {"phase": "<Succeeded>"}},
    pod() | {"status": {"conditions": [{"type": "Ready", "status": "<True>"}]}},
    failing("{action: Ignore, onPodConditions: [{type: <DisruptionTarget>}]}"),
]


def spellings(manifest):
    """The manifest as it should be, with the value in the other case, and that value."""
    before, value, after = re.split("[<>]", json.dumps(manifest))
    wrong = value.swapcase()
    return json.loads(before + value + after), json.loads(before + wrong + after), wrong


@pytest.mark.parametrize("manifest", CLOSED + OPEN, ids=lambda each: spellings(each)[2])
def test_it_is_named(ask, manifest):
    right, misspelt, value = spellings(manifest)
    said = [each for each in ask("simulate", pool(), misspelt).json["warnings"] if value in each]
    assert ["API server would refuse" in each for each in said] == [manifest in CLOSED]
    assert value.swapcase() in said[0]
    assert not re.search("must be|no effect", ask("simulate", pool(), right).err)


def test_the_api_server_refuses_those_that_are_said_to_be_refused(plane):
    def is_refused(manifest):
        path = plane.resource(manifest["kind"]).path("default")
        try:
            plane.call("POST", f"{path}?dryRun=All", manifest)
        except ApiError as error:
            assert error.status == 422, error
            return True
        return False

    assert [each for each in CLOSED + OPEN if is_refused(spellings(each)[0])] == []
    assert [each for each in CLOSED if not is_refused(spellings(each)[1])] == []
    assert [each for each in OPEN if is_refused(spellings(each)[1])] == []


NO_BREAK = "\N{NO-BREAK SPACE}"


@pytest.mark.parametrize(
    ("command", "sample"),
    [("config", "configuration.yaml"), ("simulate --kubeconfig", "kubeconfig.yaml")],
)
@pytest.mark.parametrize(
    ("paste", "cause"),
    [
        (
            lambda text: text.replace(": ", f":{NO_BREAK}", 1),
            "no-break space",
        ),
        (lambda text: text.replace("\n- ", f"\n-{NO_BREAK}", 1), "no-break space"),
        (lambda text: f"```yaml\n{text}```\n", "remove the Markdown fence"),
        (lambda text: f"Try this:\n\n```\n{text}```\n", "remove the Markdown fence"),
        (lambda text: text.replace("\n- ", "\n\t- "), "indent with spaces, not tabs"),
    ],
)
def test_what_pasting_does_to_a_configuration_is_named(
    bayplan, tmp_path, command, sample, paste, cause
):
    (path := tmp_path / sample).write_text(paste((HERE / sample).read_text()), "utf-8")
    reply = bayplan(*command.split(), path)
    assert reply.status == 2
    assert cause in reply.err


def test_a_fence_around_a_table_is_named(bayplan, tmp_path):
    (path := tmp_path / "tasks.csv").write_text(f"```csv\n{(HERE / 'tasks.csv').read_text()}```\n")
    assert "remove the Markdown fence" in bayplan("replay", "-f", path).err
