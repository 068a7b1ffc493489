"""The TLS side of the HTTPS server: its certificate, given or self-signed, and its limits."""

import ipaddress
import logging
import os
import re
import ssl
from datetime import UTC, datetime, timedelta
from pathlib import Path

from bayplan._errors import InputError
from bayplan._network import load_key_pair, read_credential, trust

from .flags import Flags

log = logging.getLogger(__name__)

_VERSIONS = {"VersionTLS12": ssl.TLSVersion.TLSv1_2, "VersionTLS13": ssl.TLSVersion.TLSv1_3}


class ServerTls:
    def __init__(self, flags: Flags) -> None:
        self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._files = _certificate_files(flags)
        self._loaded: tuple[bytes, ...] = ()
        if flags.tls_min_version in ("VersionTLS10", "VersionTLS11"):
            log.info("--tls-min-version has no effect: nothing below TLS 1.2 is served")
        elif flags.tls_min_version and flags.tls_min_version not in _VERSIONS:
            raise InputError(f"--tls-min-version: {flags.tls_min_version!r} is not a TLS version")
        self.context.minimum_version = _VERSIONS.get(flags.tls_min_version, ssl.TLSVersion.TLSv1_2)
        _allow_only(self.context, flags.tls_cipher_suites)
        if self._files:
            self.reload()
        else:
            load_key_pair(self.context, *self_signed())
        if flags.client_ca_file:
            self.trust_clients(read_credential(flags.client_ca_file), "--client-ca-file")

    def reload(self) -> None:
        """Read the certificate again, in case it was renewed on disk."""
        pair = tuple(map(read_credential, self._files))
        if pair != self._loaded:
            try:
                # A half-written pair must not spoil the context in use.
                load_key_pair(ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), *pair)
            except ssl.SSLError:
                files = " and ".join(map(str, self._files))
                raise InputError(f"{files} are not a certificate and its key, in PEM") from None
            load_key_pair(self.context, *pair)
            self._loaded = pair

    def trust_clients(self, authority: bytes, source: str) -> None:
        trust(self.context, authority, source)
        self.context.verify_mode = ssl.CERT_OPTIONAL


def self_signed() -> tuple[bytes, bytes]:
    """A certificate for localhost, and its key."""
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import rsa

    # RSA, since a hardened list of cipher suites may have none for ECDSA.
    key, now = rsa.generate_private_key(65537, 2048), datetime.now(UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "localhost")])
    hosts = [x509.DNSName("localhost"), x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - timedelta(hours=1))
        .not_valid_after(now + timedelta(days=365))
        .add_extension(x509.SubjectAlternativeName(hosts), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem, unencrypted = serialization.Encoding.PEM, serialization.NoEncryption()
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, unencrypted)
    return certificate.public_bytes(pem), private


def _certificate_files(flags: Flags) -> tuple[Path, ...]:
    if flags.tls_cert_file:
        return Path(flags.tls_cert_file), Path(flags.tls_private_key_file)
    if not flags.cert_dir:
        return ()
    folder = Path(flags.cert_dir)
    files = folder / "kube-scheduler.crt", folder / "kube-scheduler.key"
    try:
        if not any(file.exists() for file in files):
            folder.mkdir(parents=True, exist_ok=True)
            for file, pem, mode in zip(files, self_signed(), (0o644, 0o600), strict=True):
                with os.fdopen(os.open(file, os.O_WRONLY | os.O_CREAT, mode), "wb") as stream:
                    stream.write(pem)
    except OSError as error:
        raise InputError(f"--cert-dir {folder}: {error.strerror}") from None
    return files


def _allow_only(context: ssl.SSLContext, suites: tuple[str, ...]) -> None:
    for suite in suites:
        if not re.fullmatch(r"TLS_\w+", suite):
            raise InputError(f"--tls-cipher-suites: {suite!r} is not a cipher suite")
    # As in Go, TLS 1.3's suites (no "WITH" in their names) are always on.
    names = [_openssl_name(suite) for suite in suites if "_WITH_" in suite]
    if names:
        try:
            context.set_ciphers(":".join(names))
        except ssl.SSLError:
            raise InputError("--tls-cipher-suites: OpenSSL offers none of them") from None
        offered = {cipher["name"] for cipher in context.get_ciphers()}
        if missing := [name for name in names if name not in offered]:
            log.info("--tls-cipher-suites: OpenSSL does not offer %s", ", ".join(missing))
    elif suites:
        context.minimum_version = ssl.TLSVersion.TLSv1_3


def _openssl_name(suite: str) -> str:
    """TLS_ECDHE_RSA_WITH_AES_128_CBC_SHA is ECDHE-RSA-AES128-SHA."""
    name = re.sub(r"^TLS_(RSA_)?|WITH_|CBC_|(?<=AES)_|(?<=POLY1305)_SHA256", "", suite)
    return name.replace("_", "-")
