"""The real API server is the reference for which manifests are invalid."""

import json

import pytest

from bayplan._cli import main
from bayplan._manifests.catalog import Catalog
from bayplan._manifests.inventory import Inventory
from bayplan._manifests.manifest import Warnings
from bayplan._manifests.validation import name_faults, validation_faults
from bayplan._objects import merge_patch
from tests.manifests.builders import claim_spec, obj, pod, spec, stateful, workload, y
from tools.controlplane import ApiError

# Each is laid over a valid container or pod. A line that ends in "valid" is a near miss.
CONTAINERS = """
    {name: Main}
    {name: a.b}
    {image: null}
    {image: "app "}
    {imagePullPolicy: always}
    {restartPolicy: Never} valid
    {args: [--port, 80]}
    {env: [{name: PORT, value: 80}]}
    {env: [{name: "A=B"}]}
    {env: [{name: 1st.name, value: a}, {name: 1st.name}]} valid
    {env: [{name: A, value: a, valueFrom: {fieldRef: {fieldPath: metadata.name}}}]}
    {env: [{name: A, value: "", valueFrom: {fieldRef: {fieldPath: metadata.name}}}]} valid
    {env: [{name: A, valueFrom: {}}]}
    {ports: [{containerPort: 70000}]}
    {ports: [{name: http}]}
    {ports: [{containerPort: 80, protocol: tcp}]}
    {ports: [{containerPort: 80, name: http-metrics-port}]}
    {ports: [{containerPort: 80, name: "80"}]}
    {ports: [{containerPort: 80, name: a}, {containerPort: 81, name: a}]}
    {ports: [{containerPort: 80, name: 9p-fs}, {containerPort: 80}]} valid
    {ports: [{containerPort: 80, hostPort: 80}, {containerPort: 81, hostPort: 80}]}
    {ports: [{containerPort: 8, hostPort: 8}, {containerPort: 8, hostPort: 8, protocol: UDP}]} valid
    {volumeMounts: [{name: other, mountPath: /a}]}
    {volumeMounts: [{name: v}]}
    {volumeMounts: [{name: v, mountPath: /a}, {name: v, mountPath: /a}]}
    {volumeMounts: [{name: v, mountPath: /a, subPath: /b}]}
    {volumeMounts: [{name: v, mountPath: /a, subPath: b..c}]} valid
    {livenessProbe: {periodSeconds: 1}}
    {readinessProbe: {grpc: {port: 1}, tcpSocket: {port: 1}}}
    {livenessProbe: {grpc: {port: 1}, successThreshold: 2}}
    {securityContext: {privileged: true, allowPrivilegeEscalation: false}}
    {securityContext: {runAsUser: "1000"}}
    {securityContext: {runAsNonRoot: "true"}}
    {securityContext: {capabilities: {drop: ALL}}}
    {resources: {requests: {a.example.com/gpu: 1}}}
    {resources: {requests: {a.example.com/gpu: 1}, limits: {a.example.com/gpu: 2}}}
    {resources: {limits: {a.example.com/gpu: 1}}} valid
    {resources: {requests: {hugepages-2Mi: 2Mi}}}
    {resources: {limits: {hugepages-2Mi: 2Mi}}} valid
    {resources: {requests: null, limits: {hugepages-2Mi: 2Mi}}}"""
SPECS = """
    {restartPolicy: always}
    {dnsPolicy: Cluster}
    {serviceAccountName: Robot}
    {containers: [{name: a, image: a}, {name: a, image: b}]}
    {initContainers: [{name: main, image: a}]}
    {initContainers: [{name: a, image: a, readinessProbe: {grpc: {port: 1}}}]}
    {initContainers: [{name: a, image: a, restartPolicy: Always, lifecycle: {}}]} valid
    {initContainers: [{name: a, image: a, restartPolicy: Never}]} valid
    {containers: [{name: a, image: a, ports: [&p {containerPort: 1, hostPort: 1}]},
     {name: b, image: a, ports: [*p]}]}
    {containers: [{name: a, image: a, ports: [&p {containerPort: 1, hostPort: 1}]}],
     initContainers: [{name: b, image: a, ports: [*p]}]} valid
    {hostNetwork: true, containers: [{name: a, image: a, ports: [{containerPort: 1, hostPort: 2}]}]}
    {hostNetwork: true, containers: [{name: a, image: a, ports: [&p {containerPort: 1}]},
     {name: b, image: a, ports: [*p]}]}
    {volumes: [{name: a}, {name: a}]}
    {volumes: [{name: a.b}]}
    {volumes: [{name: a, emptyDir: {}, hostPath: {path: /a}}]}
    {resources: {requests: {cpu: 50m}}}
    {resources: {requests: {cpu: 100m}}} valid
    {resources: {limits: {cpu: 50m}}}
    {resources: {requests: {ephemeral-storage: 1Gi}}}
    {resources: {limits: {cpu: 1}},
     containers: [{name: a, image: a, resources: {requests: {cpu: 1}, limits: {cpu: 2}}}]}
    {resources: {requests: {cpu: 1}},
     containers: [{name: a, image: a, resources: {limits: {cpu: 2}}}]}
    {nodeSelector: {disk: very fast}}
    {nodeName: a, schedulingGates: [{name: a}]}
    {tolerations: [{key: a, effect: noSchedule}]}
    {tolerations: [{key: a, value: "*"}]}
    {tolerations: [{key: a, tolerationSeconds: 5}]}
    {topologySpreadConstraints: [&c {maxSkew: 1, topologyKey: a, whenUnsatisfiable: DoNotSchedule},
     *c]}
    {topologySpreadConstraints: [{maxSkew: 1, topologyKey: a, whenUnsatisfiable: ScheduleAnyway,
     minDomains: 2}]}
    {topologySpreadConstraints: [{maxSkew: 1, topologyKey: a, whenUnsatisfiable: DoNotSchedule,
     matchLabelKeys: [a]}]}
    {affinity: {podAffinity: {requiredDuringSchedulingIgnoredDuringExecution:
     [{topologyKey: a, labelSelector: {matchLabels: {a: b c}}}]}}}
    {affinity: {podAffinity: {requiredDuringSchedulingIgnoredDuringExecution:
     [{topologyKey: a b}]}}}"""
WORKLOADS = """
    [Deployment, {metadata: {name: Web}}]
    [Deployment, {metadata: {name: a.b}}] valid
    [StatefulSet, {metadata: {name: a.b}}]
    [Job, {metadata: {name: LONG_64}}]
    [CronJob, {metadata: {name: LONG_53}}]
    [Job, {metadata: {name: LONG_53}}] valid
    [Deployment, {metadata: {labels: {version: 1.0+build}}}]
    [Deployment, {metadata: {annotations: {a b: c}}}]
    [Deployment, {metadata: {annotations: {Example.com/a: b c}}}] valid
    [Deployment, {spec: {template: {metadata: {labels: {a/b/c: d}}}}}]
    [Deployment, {spec: {template: {spec: {restartPolicy: Never}}}}]
    [DaemonSet, {spec: {template: {spec: {activeDeadlineSeconds: 5}}}}]
    [Job, {spec: {template: {spec: {activeDeadlineSeconds: 5}}}}] valid
    [Job, {spec: {template: {spec: {restartPolicy: null}}}}]
    [CronJob, {spec: {jobTemplate: {spec: {template: {spec: {restartPolicy: Always}}}}}}]
    [CronJob, {spec: {schedule: null}}]
    [Job, {spec: {completionMode: Indexed, parallelism: 2}}]
    [Job, {spec: {completionMode: Indexed}}] valid
    [Job, {spec: {backoffLimitPerIndex: 1}}]
    [Job, {spec: {template: {spec: {restartPolicy: OnFailure}}, podFailurePolicy: {rules: []}}}]
    [Deployment, {spec: {selector: {matchLabels: {app: null}}}}]
    [Deployment, {spec: {strategy: {type: Rolling}}}]
    [Deployment, {spec: {strategy: {type: Recreate, rollingUpdate: {}}}}]
    [Deployment, {spec: {strategy: {rollingUpdate: {maxSurge: 0%, maxUnavailable: 0}}}}]
    [Deployment, {spec: {strategy: {rollingUpdate: {maxUnavailable: 0}}}}] valid
    [DaemonSet, {spec: {updateStrategy: {rollingUpdate: {maxUnavailable: 0}}}}]
    [DaemonSet, {spec: {updateStrategy: {rollingUpdate: {maxSurge: 1}}}}]
    [DaemonSet, {spec: {updateStrategy: {rollingUpdate: {maxSurge: 1, maxUnavailable: 0}}}}] valid
    [DaemonSet, {spec: {updateStrategy: {type: OnDelete, rollingUpdate: {}}}}] valid
    [StatefulSet, {spec: {updateStrategy: {type: OnDelete, rollingUpdate: {}}}}]
    [StatefulSet, {spec: {template: {spec: {containers:
     [{name: a, image: a, volumeMounts: [{name: data, mountPath: /a}]}]}}}}] valid
    [PodDisruptionBudget, {spec: {maxUnavailable: 1}}]"""
UPDATES = """
    [Deployment, {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}}}]
    [Deployment, {selector: {matchExpressions: []}, replicas: 2}] valid
    [DaemonSet, {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}}}]
    [StatefulSet, {serviceName: other}]
    [StatefulSet, {podManagementPolicy: Parallel}]
    [StatefulSet, {updateStrategy: {type: OnDelete}}]
    [DaemonSet, {updateStrategy: {type: OnDelete}}] valid
    [Deployment, {strategy: {type: Recreate}}] valid
    [StatefulSet, {podManagementPolicy: OrderedReady, minReadySeconds: 5}] valid
    [StatefulSet, {volumeClaimTemplates: [{metadata: {name: data},
     spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 2Gi}}}}]}]
    [StatefulSet, {volumeClaimTemplates: [{metadata: {name: data},
     spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1024Mi}}}}]}] valid
    [Job, {template: {spec: {containers: [{name: main, image: "main:1", args: [a]}]}}}]
    [Job, {completions: 2}]
    [Job, {completionMode: Indexed}]
    [Job, {parallelism: 2, completions: 1}] valid
    [CronJob, {jobTemplate: {spec: {template: {spec: {hostPID: true}}}}}] valid
    [PersistentVolumeClaim, {storageClassName: fast}]
    [PersistentVolumeClaim, {accessModes: [ReadWriteMany]}]
    [PersistentVolumeClaim, {resources: {requests: {storage: 500Mi}}}]
    [PersistentVolumeClaim, {resources: {requests: {storage: 1024Mi}}}] valid"""


def rows(table):
    table = table.replace("LONG_64", "a" * 64).replace("LONG_53", "a" * 53)
    for line in table.replace("\n     ", " ").split("\n")[1:]:
        yield y(line.removesuffix(" valid")), line.endswith(" valid")


def plain(kind):
    if kind == "PodDisruptionBudget":
        return obj(kind, "web", spec={"minAvailable": 1})
    if kind == "PersistentVolumeClaim":
        bound = {"phase": "Bound", "capacity": {"storage": "1Gi"}}
        return obj(kind, "web", spec=claim_spec(storageClassName="slow"), status=bound)
    return stateful() if kind == "StatefulSet" else workload(kind)


def faults(*objects):
    inventory = Inventory(Catalog([]), "default", (), Warnings())
    inventory.read(objects)
    (manifest,) = (each for found in inventory.manifests.values() for each in found.values())
    return [*name_faults(manifest), *validation_faults(manifest, manifest.document())]


def server_accepts(plane, manifest):
    path = plane.resource(manifest["kind"]).path("default")
    try:
        plane.call("POST", f"{path}?dryRun=All", manifest)
    except ApiError as error:
        if error.status not in (400, 422):
            raise
        return False
    return True


def test_pods_and_templates_are_valid_as_on_the_api_server(plane):
    base = spec(volumes=[{"name": "v"}])
    changes = [
        ({"containers": [merge_patch(base["containers"][0], change)]}, valid)
        for change, valid in rows(CONTAINERS)
    ]
    wrong = []
    for change, valid in (*changes, *rows(SPECS)):
        # A template may pass where its pods do not, so it is valid only if they are.
        bare = pod(**base | change)
        ours = faults(bare), faults(workload(pods=base | change))
        if (server_accepts(plane, bare), not ours[0], not ours[1]) != (valid,) * 3:
            wrong.append((change, valid, ours))
    assert wrong == []


def test_workloads_are_valid_as_on_the_api_server(plane):
    wrong = []
    for (kind, change), valid in rows(WORKLOADS):
        manifest = merge_patch(plain(kind), change)
        if (server_accepts(plane, manifest), not faults(manifest)) != (valid, valid):
            wrong.append((change, valid, faults(manifest)))
    assert wrong == []


@pytest.mark.parametrize("source", ["dump", "snapshot"])
def test_updates_are_refused_as_kubectl_apply_refuses_them(plane, source, tmp_path, capsys):
    running, wrong = {}, []
    for (kind, change), valid in rows(UPDATES):
        if kind not in running:
            running[kind] = tmp_path / kind
            running[kind].write_text(json.dumps(plane.apply(plain(kind))[0]))
            if source == "snapshot":
                main(["snapshot", "-f", str(running[kind])])
                running[kind].write_text(capsys.readouterr().out)
        manifest = merge_patch(plain(kind), {"spec": change, "status": None})
        if bool(ours := faults(running[kind], manifest)) == valid:
            wrong.append((change, valid, ours))
        if source == "dump":
            try:
                plane.kubectl("apply", "--dry-run=server", "-f", "-", stdin=json.dumps(manifest))
            except RuntimeError as error:
                assert not valid, error
            else:
                assert valid, change
    assert wrong == []


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({}, {"rollingUpdate": None}),
        ({"type": "RollingUpdate"}, {}),
        ({"rollingUpdate": {"partition": 0}}, {}),
    ],
)
def test_a_stateful_set_can_go_to_on_delete_if_the_apply_leaves_no_rolling_update(
    plane, before, after
):
    old, new = stateful(), stateful()
    old["spec"]["updateStrategy"] = before
    new["spec"]["updateStrategy"] = {"type": "OnDelete"} | after
    stored = plane.kubectl("apply", "-o", "json", "-f", "-", stdin=json.dumps(old))
    assert "configured" in plane.kubectl("apply", "-f", "-", stdin=json.dumps(new))
    assert faults(json.loads(stored), new) == []
