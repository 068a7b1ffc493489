"""Keys and certificates from memory into `ssl`, which reads them only from paths."""

import os
import ssl
import sys
import tempfile


def load_key_pair(context: ssl.SSLContext, certificate: bytes, key: bytes) -> None:
    """Where the system allows, the key touches no disk, so the root filesystem can be read-only."""
    pem = certificate + b"\n" + key
    # The empty password stops OpenSSL from prompting for one.
    if sys.platform == "linux" and hasattr(os, "memfd_create"):
        with os.fdopen(os.memfd_create("pem"), "wb", buffering=0) as memory:
            memory.write(pem)
            context.load_cert_chain(f"/proc/self/fd/{memory.fileno()}", password="")
    else:
        with tempfile.TemporaryDirectory() as folder:
            with tempfile.NamedTemporaryFile(dir=folder, delete=False) as file:
                file.write(pem)
            context.load_cert_chain(file.name, password="")
