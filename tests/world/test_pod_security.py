"""The real API server is the reference for every control of the Pod Security Standards."""

import json
import re

import pytest

from bayplan._config import load_configuration
from bayplan._manifests.security_fields import RESTRICTED_VOLUME_TYPES, SecuredSpec
from bayplan._objects import as_struct, merge_patch
from bayplan._questions.setup import Setup
from bayplan._release import Release
from bayplan._world.pod_security import SecurityPolicy
from tests.manifests.builders import obj, y
from tools.controlplane import ApiError

ENFORCE = "pod-security.kubernetes.io/enforce"
# Each version in which a control changed, and the one before it.
VERSIONS = {
    "baseline": ["", *(f"v1.{n}" for n in (18, 19, 26, 27, 28, 29, 30, 31, 32, 33, 99))],
    "restricted": ["latest", *(f"v1.{n}" for n in (7, 8, 18, 19, 21, 22, 23, 24, 25))],
    "privileged": [""],
}
POD = y("securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}")
CONTAINER = y("""
    {name: main, image: app,
     securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}}""")
IN_EITHER_CONTEXT = y("""
    - runAsNonRoot: false
    - runAsUser: 0
    - runAsUser: 7
    - seccompProfile: {type: Unconfined}
    - seccompProfile: {type: Localhost, localhostProfile: mine}
    - appArmorProfile: {type: Unconfined}
    - appArmorProfile: {type: RuntimeDefault}
    - seLinuxOptions: {type: spc_t}
    - seLinuxOptions: {type: container_engine_t}
    - seLinuxOptions: {type: container_kvm_t, level: s0}
    - seLinuxOptions: {user: root}
    - seLinuxOptions: {role: admin}""")
IN_A_CONTAINER = y("""
    - securityContext: null
    - securityContext: {privileged: true, allowPrivilegeEscalation: null}
    - securityContext: {privileged: false, allowPrivilegeEscalation: true}
    - securityContext: {capabilities: {drop: [NET_RAW]}}
    - securityContext: {capabilities: {drop: [all]}}
    - securityContext: {capabilities: {add: [NET_BIND_SERVICE]}}
    - securityContext: {capabilities: {add: [NET_ADMIN]}}
    - securityContext: {capabilities: {add: [AUDIT_WRITE, CHOWN, DAC_OVERRIDE, FOWNER, FSETID,
        KILL, MKNOD, SETFCAP, SETGID, SETPCAP, SETUID, SYS_CHROOT]}}
    - ports: [{containerPort: 80}]
    - ports: [{containerPort: 80, hostPort: 80}]
    - livenessProbe: {httpGet: {port: 80}}
    - livenessProbe: {httpGet: {port: 80, host: example.com}}
    - readinessProbe: {tcpSocket: {port: 80, host: example.com}}
    - startupProbe: {httpGet: {port: 80, host: example.com}}
    - lifecycle: {postStart: {httpGet: {port: 80, host: example.com}}}
    - lifecycle: {preStop: {tcpSocket: {port: 80, host: example.com}}}""")
IN_THE_SPEC = y("""
    - hostPID: true
    - hostIPC: true
    - {hostNetwork: true, containers: [{name: a, image: a, ports: [{containerPort: 80}]}]}
    - securityContext: null
    - securityContext: null
      containers: [{name: a, image: a, securityContext: {runAsNonRoot: true,
                    seccompProfile: {type: RuntimeDefault}}}]
    - hostUsers: false
      containers: [{name: a, image: a, securityContext: {procMount: Unmasked, runAsUser: 0}}]
    - {os: {name: windows}, securityContext: {seccompProfile: null},
       containers: [{name: a, image: a}]}
    - {hostNetwork: true, securityContext: {windowsOptions: {hostProcess: true}}}
    - hostNetwork: true
      containers: [{name: a, image: a, securityContext: {windowsOptions: {hostProcess: true}}}]""")
SYSCTLS = [
    "kernel.shm_rmid_forced",
    "kernel.msgmax",
    "net.ipv4.ip_local_port_range",
    "net.ipv4.tcp_rmem",
    "net.ipv4.ip_unprivileged_port_start",
    "net.ipv4.ping_group_range",
    "net.ipv4.tcp_syncookies",
    "net.ipv4.ip_local_reserved_ports",
    "net.ipv4.tcp_fin_timeout",
    "net.ipv4.tcp_keepalive_intvl",
    "net.ipv4.tcp_keepalive_probes",
    "net.ipv4.tcp_keepalive_time",
    "net.ipv4.tcp_wmem",
]
VOLUMES = y("""
    awsElasticBlockStore: {volumeID: a}
    azureDisk: {diskName: a, diskURI: "https://a.example.com/a"}
    azureFile: {secretName: a, shareName: a}
    cephfs: {monitors: [a]}
    cinder: {volumeID: a}
    fc: {wwids: [a]}
    flexVolume: {driver: a/b}
    flocker: {datasetName: a}
    gcePersistentDisk: {pdName: a}
    gitRepo: {repository: a}
    glusterfs: {endpoints: a, path: a}
    hostPath: {path: /a}
    iscsi: {targetPortal: a, iqn: "iqn.2001-04.com.example:a", lun: 0}
    nfs: {server: a, path: /a}
    photonPersistentDisk: {pdID: a}
    portworxVolume: {volumeID: a}
    quobyte: {registry: "a:1", volume: a}
    rbd: {monitors: [a], image: a}
    scaleIO: {gateway: a, system: a, volumeName: a, secretRef: {name: a}}
    storageos: {volumeName: a}
    vsphereVolume: {volumePath: a}
    configMap: {name: a}
    csi: {driver: a.example.com}
    downwardAPI: {}
    emptyDir: {}
    persistentVolumeClaim: {claimName: a}
    projected: {}
    secret: {secretName: a}""")
ANNOTATIONS = y("""
    - container.apparmor.security.beta.kubernetes.io/main: unconfined
    - container.apparmor.security.beta.kubernetes.io/main: localhost/mine
    - container.seccomp.security.alpha.kubernetes.io/main: unconfined
    - container.seccomp.security.alpha.kubernetes.io/main: docker/default
    - seccomp.security.alpha.kubernetes.io/pod: unconfined""")


def specs():
    """A pod that the restricted level allows, with one thing changed."""
    contexts = [{"securityContext": each} for each in IN_EITHER_CONTEXT]
    changes = [{}, *IN_THE_SPEC, *contexts]
    for change in (*contexts, *IN_A_CONTAINER):
        changed = merge_patch(CONTAINER, change)
        sidecar = changed | {"name": "side", "restartPolicy": "Always"}
        changes += [{"containers": [changed]}, {"initContainers": [sidecar]}]
    changes += [{"securityContext": {"sysctls": [{"name": s, "value": "1"}]}} for s in SYSCTLS]
    changes += [{"volumes": [{"name": "v", type_: source}]} for type_, source in VOLUMES.items()]
    for change in changes:
        yield merge_patch(POD | {"containers": [CONTAINER]}, change), {}
    for annotations in ANNOTATIONS:
        yield {"containers": [CONTAINER]}, annotations


def controls_in(message):
    """The names in `violates PodSecurity "LEVEL": NAME (details), NAME (details)`."""
    return {
        name.replace("profiles", "profile") for name in re.findall(r'(?:":|\),) (.+?) \(', message)
    }


@pytest.mark.parametrize("level", VERSIONS)
def test_the_same_controls_are_broken_as_on_the_api_server(plane, level):
    seen, wrong = set(), []
    for number, version in enumerate(VERSIONS[level]):
        labels = {ENFORCE: level} | ({f"{ENFORCE}-version": version} if version else {})
        plane.apply(obj("Namespace", f"{level}-{number}", {"labels": labels}))
        path, policy = (
            f"/api/v1/namespaces/{level}-{number}/pods?dryRun=All",
            SecurityPolicy.of(labels),
        )
        for spec, annotations in specs():
            try:
                plane.call("POST", path, obj("Pod", "p", {"annotations": annotations}, spec=spec))
                theirs = ""
            except ApiError as error:
                assert error.status == 403, error
                theirs = json.loads(str(error).partition(": ")[2])["message"]
            ours = policy.refusal(as_struct(spec, SecuredSpec), annotations) if policy else ""
            seen |= controls_in(theirs)
            if (
                controls_in(ours) != controls_in(theirs)
                or ours.partition('": ')[0][3:] not in theirs
            ):
                wrong.append((spec, annotations, ours, theirs))
    assert wrong == []
    assert len(seen) == {"baseline": 12, "restricted": 16, "privileged": 0}[level]
    assert VOLUMES.keys() >= {*RESTRICTED_VOLUME_TYPES}


@pytest.mark.parametrize("version", ["latest", "v1.34"])
def test_an_older_server_has_only_the_standards_of_its_own_release(fresh_plane, version):
    plane = fresh_plane(release="1.31")
    labels = {ENFORCE: "baseline", f"{ENFORCE}-version": version}
    plane.apply(namespace := obj("Namespace", "old", {"labels": labels}))
    sysctl = {"securityContext": {"sysctls": [{"name": "net.ipv4.tcp_rmem", "value": "1"}]}}
    probe = {"readinessProbe": {"tcpSocket": {"host": "example.com", "port": 80}}}
    pods = [
        obj("Pod", "tuned", {"namespace": "old"}, spec=sysctl | {"containers": [CONTAINER]}),
        obj("Pod", "probed", {"namespace": "old"}, spec={"containers": [CONTAINER | probe]}),
    ]
    with pytest.raises(ApiError, match="forbidden sysctls"):
        plane.apply(pods[0])
    plane.apply(pods[1])
    world = Setup(sources=[namespace, *pods]).world(load_configuration(release=Release("1.31")))
    assert [(each.reason, each.object) for each in world.findings()] == [
        ("PodSecurity", "old/tuned")
    ]


def test_labels_that_make_no_sense_count_as_the_strictest():
    assert (
        str(SecurityPolicy.of({ENFORCE: "Baseline", f"{ENFORCE}-version": "1.20"}))
        == "restricted:latest"
    )
    assert SecurityPolicy.of({"pod-security.kubernetes.io/warn": "restricted"}) is None
