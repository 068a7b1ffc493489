import asyncio
import ssl
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from bayplan._config.schema import ExtenderSpec, ExtenderTls
from bayplan._errors import InputError
from bayplan._extender_http import ExtenderCaller
from bayplan._framework import SchedulingError
from bayplan._network import load_key_pair
from tools.controlplane import free_port


def self_signed(name):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    certificate = (
        x509.CertificateBuilder(subject, subject, key.public_key(), 1)
        .not_valid_before(now - timedelta(1))
        .not_valid_after(now + timedelta(1))
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(name)]), False)
        .sign(key, hashes.SHA256())
    )
    secret = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    return certificate.public_bytes(Encoding.PEM), secret


SERVER, CLIENT = self_signed("extender.test"), self_signed("scheduler.test")
TRUSTED = {"ca_data": SERVER[0], "server_name": "extender.test"}


def server_tls(clients=None):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    load_key_pair(context, *SERVER)
    if clients:
        context.verify_mode = ssl.CERT_REQUIRED
        context.load_verify_locations(cadata=clients.decode())
    return context


def call(service, enable_https=False, **tls):
    spec = ExtenderSpec(service.url, enable_https=enable_https, tls_config=ExtenderTls(**tls))
    return asyncio.run(ExtenderCaller([spec], keep_open=False).call(spec, "filter", b"{}"))


@pytest.mark.parametrize("settings", [TRUSTED, {"insecure": True}, {"enable_https": True}])
def test_https(serve, settings):
    assert call(serve(tls=server_tls(), filter=b"ok"), **settings) == b"ok"


@pytest.mark.parametrize(
    "settings",
    [{}, {"ca_data": SERVER[0]}, TRUSTED | {"ca_data": CLIENT[0], "enable_https": True}],
    ids=["unknown authority", "another name", "another authority"],
)
def test_nothing_is_sent_to_a_server_that_fails_verification(serve, settings):
    service = serve(tls=server_tls(), filter=b"ok")
    with pytest.raises(SchedulingError, match="certificate verify failed"):
        call(service, **settings)
    assert not service.calls


def test_a_client_certificate(serve, tmp_path):
    service = serve(tls=server_tls(clients=CLIENT[0]), filter=b"ok")
    with pytest.raises(SchedulingError):
        call(service, **TRUSTED)
    (key := tmp_path / "key").write_bytes(CLIENT[1])
    assert call(service, cert_data=CLIENT[0], key_file=str(key), **TRUSTED) == b"ok"


@pytest.mark.parametrize("tls", [{"ca_file": "no-such.pem"}, {"ca_data": b"not PEM"}])
def test_a_bad_certificate_is_refused_at_the_start(tls):
    with pytest.raises(InputError, match="extender https://localhost: cannot use tlsConfig"):
        ExtenderCaller([ExtenderSpec("https://localhost", tls_config=ExtenderTls(**tls))])


def test_a_sidecar_is_not_called_through_the_proxy(serve, monkeypatch):
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv("no_proxy", "")
    assert call(serve(filter=b"ok")) == b"ok"
