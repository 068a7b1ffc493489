"""The real API server and kubectl are the reference for whether a template has changed."""

import json
from copy import deepcopy

import pytest

from bayplan._manifests.catalog import DAEMON_SET, DEPLOYMENT, JOB
from bayplan._manifests.template_hash import accepted_hashes, is_accepted, normal_form
from tests.manifests.builders import spec, workload, y
from tools.controlplane import ApiError

RICH = y("""
    serviceAccountName: robot
    nodeSelector: {disk: ""}
    imagePullSecrets: [{name: a}]
    hostAliases: [{ip: 192.0.2.1, hostnames: [a]}]
    dnsConfig: {options: [{name: ndots}]}
    securityContext: {seLinuxOptions: {level: s0}, sysctls: [{name: kernel.msgmax, value: "1"}]}
    tolerations: [{key: a, operator: Exists, effect: NoExecute}]
    topologySpreadConstraints: [{maxSkew: 1, topologyKey: a, whenUnsatisfiable: DoNotSchedule}]
    affinity:
      nodeAffinity:
        preferredDuringSchedulingIgnoredDuringExecution:
        - {weight: 1, preference: {matchExpressions: [{key: a, operator: Exists}]}}
      podAntiAffinity:
        requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: a, labelSelector: {}}]
    initContainers:
    - {name: untagged, image: "example.com:5000/app"}
    containers:
    - name: main
      image: app:1
      args: [--mode, ""]
      envFrom: [{configMapRef: {name: a}}, {secretRef: {name: a}}]
      env:
      - {name: PLAIN, value: one}
      - {name: EMPTY}
      - {name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
      - {name: CPU, valueFrom: {resourceFieldRef: {resource: limits.cpu}}}
      - {name: KEY, valueFrom: {secretKeyRef: {name: a, key: a}}}
      ports: [{containerPort: 80}]
      resources: {requests: {cpu: 0.5, memory: 1024Mi}, limits: {cpu: 1000.1m, memory: 1.1Gi}}
      securityContext: {capabilities: {drop: [ALL]}}
      livenessProbe: {httpGet: {port: 80}}
      readinessProbe: {grpc: {port: 80}}
      startupProbe: {tcpSocket: {port: http}}
      lifecycle: {postStart: {exec: {command: [a]}}, preStop: {sleep: {seconds: 1}}}
      volumeMounts: [{name: bare, mountPath: /a}]
    volumes:
    - {name: bare}
    - {name: a, emptyDir: {sizeLimit: 0.5Gi}}
    - {name: b, configMap: {name: a, items: [{key: a, path: a}]}}
    - {name: c, secret: {secretName: a}}
    - {name: d, hostPath: {path: /a}}
    - {name: e, persistentVolumeClaim: {claimName: a}}
    - {name: f, csi: {driver: a.example.com}}
    - {name: g, nfs: {server: a, path: /a}}
    - {name: h, downwardAPI: {items: [{path: a, fieldRef: {fieldPath: metadata.name}}]}}
    - {name: i, projected: {sources: [{serviceAccountToken: {path: a}}, {secret: {name: a}}]}}
    - {name: j, rbd: {monitors: [a], image: a}}
    - {name: k, iscsi: {targetPortal: a, iqn: "iqn.2001-04.com.example:a", lun: 0}}
    - {name: l, azureDisk: {diskName: a, diskURI: "https://a.example.com/a"}}
    - {name: m, awsElasticBlockStore: {volumeID: a}}
    - {name: n, gcePersistentDisk: {pdName: a}}
    - name: o
      ephemeral:
        volumeClaimTemplate:
          spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1024Mi}}}""")
# This server drops them, and one with other feature gates does not.
BEHIND_A_GATE = ("fileKeyRef", "image", "clusterTrustBundle", "podCertificate")
EMPTY = {"string": "", "boolean": False, "integer": 0, "array": [], "object": {}}


def stored_template(plane, manifest):
    path = plane.resource(manifest["kind"]).path("default")
    return plane.call("POST", f"{path}?dryRun=All", manifest)["spec"]["template"]


def empty_fields(value, schema, schemas):
    """Sets in turn each field that the API has to its empty value, and puts it back."""
    schema = resolved(schema, schemas)
    if isinstance(value, list):
        for item in value:
            yield from empty_fields(item, schema["items"], schemas)
    elif isinstance(value, dict):
        for name, field in schema.get("properties", {}).items():
            if name in BEHIND_A_GATE and name not in value:
                continue
            before = dict(value)
            value[name] = deepcopy(EMPTY[resolved(field, schemas).get("type", "integer")])
            yield f"{name} beside {list(before)[:2]}"
            value.clear()
            value.update(before)
            if name in value:
                yield from empty_fields(value[name], field, schemas)


def resolved(schema, schemas):
    reference = schema.get("allOf", [schema])[0].get("$ref")
    return schemas[reference.rpartition("/")[2]] if reference else schema


def test_templates_are_equal_exactly_if_the_server_stores_them_alike(plane):
    schemas = plane.call("GET", "/openapi/v3/apis/apps/v1")["components"]["schemas"]
    manifest = workload("DaemonSet", pods=deepcopy(RICH))
    template = manifest["spec"]["template"]
    first, form = stored_template(plane, manifest), deepcopy(normal_form(DAEMON_SET, template))
    assert normal_form(DAEMON_SET, first) == form
    outcomes, wrong = [], []
    for field in empty_fields(template, schemas["io.k8s.api.core.v1.PodTemplateSpec"], schemas):
        try:
            stored = stored_template(plane, manifest)
        except ApiError:
            continue
        ours = normal_form(DAEMON_SET, template)
        outcomes.append(stored == first)
        if ours != normal_form(DAEMON_SET, stored) or (ours == form) != (stored == first):
            wrong.append((field, stored == first, ours == form))
    assert not wrong, "\n".join(map(str, wrong))
    assert min(outcomes.count(True), outcomes.count(False)) > 80


@pytest.mark.parametrize(
    "image", ["app", "app:latest", "a.example.com:1/app:2", f"app@sha256:{'a' * 64}"]
)
def test_the_pull_policy_and_a_jobs_labels_are_defaults(plane, image):
    manifest = workload("Job", pods={"containers": [{"name": "a", "image": image}]})
    stored = stored_template(plane, manifest)
    assert normal_form(JOB, stored) == normal_form(JOB, manifest["spec"]["template"])


def release(env="A=1", metadata=(), **pod_fields):
    variables = [dict(zip(("name", "value"), v.split("="), strict=True)) for v in env.split()]
    manifest = workload(pods=spec(**pod_fields))
    manifest["spec"]["template"]["spec"]["containers"][0]["env"] = variables
    manifest["spec"]["template"]["metadata"].update(metadata)
    return manifest


RESTARTED = {"annotations": {"kubectl.kubernetes.io/restartedAt": "2026-01-01T00:00:00Z"}}
RESTART = "rollout restart deploy/web"
STORIES = {
    "the same": ("apply", release(), "", release(), False),
    "a value": ("apply", release(), "", release("A=2"), True),
    "the order": ("apply", release("A=1 B=2"), "", release("B=2 A=1"), True),
    "one less": ("apply", release("A=1 B=2"), "", release(), True),
    "a checksum": ("apply", release(), "", release(metadata={"annotations": {"a": ""}}), True),
    "the alias": ("apply", release(serviceAccount="a"), "", release(serviceAccountName="a"), False),
    "restarted": ("apply", release(), RESTART, release("A=1", {"creationTimestamp": None}), False),
    "an empty map": ("apply", release(), RESTART, release("A=1", {"annotations": {}}), False),
    "a null": ("apply", release(), RESTART, release("A=1", {"annotations": None}), True),
    "no record": ("create", release(), RESTART, release(), False),
    "own restart": ("apply", release(), RESTART, release("A=1", RESTARTED), True),
    "added by hand": ("apply", release(), "set env deploy/web B=2", release(), False),
    "then adopted": ("apply", release(), "set env deploy/web B=2", release("A=1 B=2"), False),
    "changed by hand": ("apply", release(), "set env deploy/web A=2", release(), True),
    "removed by hand": ("apply", release(), "set env deploy/web A-", release(), True),
}  # fmt: skip


@pytest.mark.parametrize("story", STORIES)
def test_a_manifest_is_accepted_exactly_if_kubectl_apply_leaves_the_template(plane, story):
    verb, first, by_hand, second, changes = STORIES[story]
    plane.kubectl(verb, "-f", "-", stdin=json.dumps(first))
    if by_hand:
        plane.kubectl(*by_hand.split())
    before = plane.get("Deployment", "web")
    plane.kubectl("apply", "-f", "-", stdin=json.dumps(second))
    assert (plane.get("Deployment", "web")["spec"] != before["spec"]) == changes
    uid, hashes = before["metadata"]["uid"], accepted_hashes(DEPLOYMENT, before)
    assert is_accepted(DEPLOYMENT, second["spec"]["template"], uid, hashes) != changes


def test_only_a_deployment_takes_equal_sizes_in_other_units_as_equal():
    binary, decimal = ({"spec": {"overhead": {"memory": size}}} for size in ("1Ki", "1024"))
    assert normal_form(DEPLOYMENT, binary) == normal_form(DEPLOYMENT, decimal)
    assert normal_form(DAEMON_SET, binary) != normal_form(DAEMON_SET, decimal)


def test_the_hash_is_salted():
    a, b = (accepted_hashes(DEPLOYMENT, release() | {"metadata": {"uid": uid}}) for uid in "ab")
    assert a != b
