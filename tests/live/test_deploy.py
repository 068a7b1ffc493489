"""deploy/ on the real API server. With no kubelet, the test runs the container's command itself."""

from pathlib import Path

from tests.live.builders import node, pod, priority_class, write_kubeconfig
from tests.live.running import BAYPLAN, Running, events, node_of, refused
from tools.waiting import wait_for

DEPLOY = Path(__file__).parents[2] / "deploy"
REVIEWS = "/apis/authorization.k8s.io/v1/subjectaccessreviews"


def test_the_base_runs_two_replicas_with_its_own_rights_and_plugins(plane, tmp_path):
    plane.kubectl("apply", "--kustomize", str(DEPLOY), "--warnings-as-errors")
    deployment = plane.get("Deployment", "bayplan", "bayplan")["spec"]
    template = deployment["template"]
    # The namespace enforces the restricted Pod Security Standard on it.
    replica = template | {"metadata": {"name": "replica"}}
    plane.call("POST", "/api/v1/namespaces/bayplan/pods?dryRun=All", replica)

    (container,), (volume,) = template["spec"]["containers"], template["spec"]["volumes"]
    for name, text in plane.get("ConfigMap", volume["configMap"]["name"], "bayplan")[
        "data"
    ].items():
        (tmp_path / name).write_text(text)
    mount = container["volumeMounts"][0]["mountPath"]
    argv = [BAYPLAN, *(word.replace(mount, str(tmp_path)) for word in container["args"])]
    account = template["spec"]["serviceAccountName"]
    token = plane.kubectl("create", "token", account, "--namespace=bayplan").strip()
    authority = plane.ca_file.read_bytes()
    kubeconfig = write_kubeconfig(tmp_path / "kubeconfig", plane.url, authority, {"token": token})

    # What 1.36 and 1.37 ask for. RBAC answers for resources that this server lacks, too.
    for verb, resource, subresource in [
        ("patch", "resourceclaims", "binding"),
        ("create", "resourceclaims", ""),
        ("delete", "resourceclaims", ""),
        ("watch", "devicetaintrules", ""),
    ]:
        asked = {"verb": verb, "group": "resource.k8s.io", "resource": resource}
        spec = {
            "user": f"system:serviceaccount:bayplan:{account}",
            "resourceAttributes": asked | {"subresource": subresource},
        }
        review = plane.call("POST", REVIEWS, {"spec": spec})
        assert review["status"]["allowed"], asked

    ours = {"schedulerName": "bayplan"}
    plane.apply([
        node("spot", labels={"capacity": "spot"}), priority_class("high", 1),
        pod("web", cpu=4, **ours), pod("db", cpu=0, labels={"spot": "never"}, **ours),
    ])  # fmt: skip
    env = {"KUBECONFIG": str(kubeconfig)}
    assert deployment["replicas"] == 2
    leader = Running(plane, argv, env=env).wait_for_log("scheduling for")
    standby = Running(plane, argv, env=env).wait_for_log("waiting for the lease")
    assert node_of(plane, "web") == "spot"
    assert "1 node(s) were spot instances" in refused(plane, "db")["message"]
    for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
        path = container[probe]["httpGet"]["path"]
        assert leader.get(path) == standby.get(path) == (200, "ok")
    assert standby.get("/metrics", plane.tokens["observer"])[0] == 403

    assert leader.stop() == 0
    plane.apply(pod("urgent", cpu=4, priorityClassName="high", **ours))
    wait_for(lambda: events(plane, "Preempted"))
    errors = [line for line in (leader.log + standby.log).splitlines() if line.startswith("E")]
    assert not errors
