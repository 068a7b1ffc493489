"""The HTTPS port: probes, who may read what, and metrics that dashboards already know."""

import json
import re
import ssl
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from bayplan._live.certificates import self_signed
from tests.live.builders import encoded, node, pod, pods, priority_class, write_kubeconfig
from tests.live.proxy import answer
from tests.live.running import BAYPLAN, Running, configuration, node_of
from tools.controlplane import binary, wait_for


def issue(user, authority=None):
    """A client certificate and its key; without an authority, an authority's own."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, user)])
    issuer, signer = (authority[0].subject, authority[1]) if authority else (name, key)
    certificate = (
        x509.CertificateBuilder(issuer, name, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - timedelta(hours=1))
        .not_valid_after(now + timedelta(hours=1))
        .add_extension(x509.BasicConstraints(ca=not authority, path_length=None), critical=True)
        .sign(signer, hashes.SHA256())
    )
    return certificate, key


def as_pem(certificate, key):
    pem = serialization.Encoding.PEM
    private = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return certificate.public_bytes(pem), private


def may_scrape(user):
    rule = {"nonResourceURLs": ["/metrics"], "verbs": ["get"]}
    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "scrape"}
    return [
        {"kind": "ClusterRole", "metadata": {"name": "scrape"}, "rules": [rule]},
        {"kind": "ClusterRoleBinding", "metadata": {"name": "scrape"}, "roleRef": role,
         "subjects": [{"kind": "User", "name": user}]},
    ]  # fmt: skip


def test_kubeadms_command_line_with_client_certificates(fresh_plane, tmp_path):
    authority = issue("kubernetes")
    (tmp_path / "ca.crt").write_bytes(as_pem(*authority)[0])
    plane = fresh_plane([f"--client-ca-file={tmp_path / 'ca.crt'}"])
    certificate, key = as_pem(*issue("system:kube-scheduler", authority))
    user = {"client-certificate-data": encoded(certificate), "client-key-data": encoded(key)}
    conf = write_kubeconfig(
        tmp_path / "scheduler.conf", plane.url, plane.ca_file.read_bytes(), user
    )
    plane.apply([node("a"), pod("web"), *may_scrape("prometheus")])
    wait_for(lambda: plane.get("ConfigMap", "extension-apiserver-authentication", "kube-system"))
    scheduler = Running(plane, [
        BAYPLAN, "run", f"--authentication-kubeconfig={conf}", f"--authorization-kubeconfig={conf}",
        f"--kubeconfig={conf}", "--leader-elect=true",
    ])  # fmt: skip
    assert node_of(plane, "web") == "a"
    for path in ("/healthz", "/livez", "/readyz"):
        assert scheduler.get(path) == (200, "ok")

    def presenting(name):
        (tmp_path / name).write_bytes(b"".join(as_pem(*issue(name, authority))))
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
        tls.load_cert_chain(tmp_path / name)
        return tls

    wait_for(lambda: scheduler.get("/metrics", tls=presenting("prometheus"))[0] == 200)
    assert scheduler.get("/metrics", tls=presenting("stranger"))[0] == 403
    assert scheduler.stop() == 0


def test_tokens_are_reviewed_and_a_given_certificate_is_served(plane, tmp_path):
    certificate, key = tmp_path / "tls.crt", tmp_path / "tls.key"
    for path, pem in zip((certificate, key), self_signed(), strict=True):
        path.write_bytes(pem)
    plane.apply(may_scrape("observer"))
    flags = [f"--tls-cert-file={certificate}", f"--tls-private-key-file={key}"]
    flags += ["--disabled-metrics=scheduler_preemption_attempts_total"]
    config = configuration(plane.kubeconfig("scheduler"))
    scheduler = Running(plane, [BAYPLAN, "run", *flags], config).wait_for_log("serving HTTPS")
    assert scheduler.get("/healthz", tls=ssl.create_default_context(cafile=certificate))[0] == 200
    callers = [None, "wrong", plane.tokens["scheduler"], plane.tokens["observer"]]
    assert [scheduler.get("/metrics", token)[0] for token in callers] == [403, 401, 403, 200]
    assert [scheduler.get("/configz", token)[0] for token in callers] == [403, 401, 403, 403]
    shown = json.loads(scheduler.get("/configz", plane.tokens["admin"])[1])["componentconfig"]
    assert shown["profiles"][0]["schedulerName"] == "default-scheduler"
    families = scheduler.families(plane.tokens["observer"])
    assert "scheduler_preemption_victims" in families
    assert "scheduler_preemption_attempts" not in families


def test_only_the_first_lookup_of_the_client_authority_must_succeed(proxy, launch):
    strict, lookup = "--authentication-tolerate-lookup-failure=false", "extension-apiserver-auth"
    proxy.on(lookup, answer(200, {}), times=1)
    proxy.on(lookup, answer(200, "<html>"))
    running = launch(strict, scale=0.15, until="cannot look up the authority")
    assert running.stop() == 0
    assert launch(strict, until="cannot look up the authority").process.wait(30) == 2


def test_stable_and_beta_metrics_have_kube_schedulers_labels_and_buckets(plane):
    def after_the_same_work(command, prefix):
        here = {
            "nodeSelector": {"kubernetes.io/hostname": prefix},
            "terminationGracePeriodSeconds": 0,
        }
        plane.apply([node(prefix, cpu=12), *pods(12, prefix, **here)])
        scheduler = Running(plane, command, configuration(plane.kubeconfig("scheduler")))
        node_of(plane, f"{prefix}-11")
        plane.apply(pod(f"{prefix}-urgent", priorityClassName="high", **here))
        node_of(plane, f"{prefix}-urgent")
        families = scheduler.families(plane.tokens["admin"])
        scheduler.stop()
        return families

    def shape(family):
        labels = {frozenset(sample.labels) for sample in family.samples}
        return family.type, labels, {sample.labels.get("le") for sample in family.samples}

    plane.apply(priority_class("high", 1))
    review = [
        f"--{kind}-kubeconfig={plane.kubeconfig('scheduler')}"
        for kind in ("authentication", "authorization")
    ]
    theirs = after_the_same_work([binary("kube-scheduler"), *review], "theirs")
    ours = after_the_same_work([BAYPLAN, "run"], "ours")
    promised = [
        name
        for name, family in theirs.items()
        if name.startswith("scheduler_") and re.match(r"\[(STABLE|BETA)\]", family.documentation)
    ]
    assert len(promised) == 9
    for name in [
        *promised,
        "scheduler_scheduling_algorithm_duration_seconds",
        "scheduler_cache_size",
    ]:
        assert shape(ours[name]) == shape(theirs[name]), name
    timed = {
        s.labels["plugin"] for s in ours["scheduler_plugin_execution_duration_seconds"].samples
    }
    assert "NodeResourcesFit" in timed
