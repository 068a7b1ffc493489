"""A real etcd and kube-apiserver on loopback, with no kubelet and, unless asked, no controllers.

`python -m tools.controlplane [RELEASE]` gives a cluster and its kubeconfig until Ctrl-C. In code,
use `ControlPlane` in a `with`; it is also an `ApiClient` with an admin's rights.
"""

from __future__ import annotations

import contextlib
import http.client
import json
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Self

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tools.apiclient import ApiClient, ApiError, Json
from tools.binaries import RELEASE, BinaryUnavailable, binary
from tools.waiting import wait_for

__all__ = ["ApiError", "BinaryUnavailable", "ControlPlane", "binary", "free_port", "wait_for"]

# "scheduler" has exactly the stock kube-scheduler's rights; the others have none until granted.
USERS = {
    "admin": ("admin", "system:masters"),
    "scheduler": ("system:kube-scheduler", "system:authenticated"),
    "ci": ("ci", "system:authenticated"),
    "observer": ("observer", "system:authenticated"),
}
# These admission plugins rely on controllers to make service accounts, lift taints and clear
# finalizers.
NEED_CONTROLLERS = ("ServiceAccount", "TaintNodesByCondition", "StorageObjectInUseProtection")
# Below the ephemeral range, so no outgoing connection takes a port while its server restarts.
PORTS = range(10_500, 32_000)
START_SECONDS = 180


def free_port() -> int:
    while True:
        port = secrets.choice(PORTS)
        with socket.socket() as sock, contextlib.suppress(OSError):
            sock.bind(("127.0.0.1", port))
            return port


class ControlPlane(ApiClient):
    def __init__(
        self,
        apiserver_flags: Sequence[str] = (),
        *,
        keep_admission: bool | Sequence[str] = False,
        release: str = RELEASE,
    ) -> None:
        """`keep_admission` leaves on all of NEED_CONTROLLERS, or those that it names."""
        self.release = release
        self.dir = Path(tempfile.mkdtemp(prefix="controlplane-"))
        self.tokens = {user: secrets.token_hex(16) for user in USERS}
        super().__init__(free_port(), self.dir / "certs" / "apiserver.crt", self.tokens["admin"])
        self.url = f"https://127.0.0.1:{self.port}"
        kept = NEED_CONTROLLERS if keep_admission is True else keep_admission or ()
        disabled = ",".join(name for name in NEED_CONTROLLERS if name not in kept)
        self._flags = [f"--disable-admission-plugins={disabled}", *apiserver_flags]
        self._etcd_url = f"http://127.0.0.1:{free_port()}"
        self._signing_key = self.dir / "sa.key"
        self._servers: dict[str, subprocess.Popen[bytes]] = {}
        self._spawned: list[subprocess.Popen[bytes]] = []
        self._built_in: set[str] = set()

    def __enter__(self) -> Self:
        try:
            self._write_credentials()
            self._start_etcd()
            self.start_apiserver()
            self._built_in = {obj["metadata"]["uid"] for obj in self._everything()}
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.disconnect()
        _end([*self._servers.values(), *self._spawned])
        shutil.rmtree(self.dir, ignore_errors=True)

    def spawn(
        self, name: str, argv: Sequence[str], env: Mapping[str, str] | None = None
    ) -> subprocess.Popen[bytes]:
        """Start a process that ends with the control plane, or at `reset`.

        Its output goes to `dir/NAME.log`. `env` is added to this process's environment.
        """
        self._spawned.append(self._popen(name, argv, env))
        return self._spawned[-1]

    def log(self, name: str) -> str:
        return (self.dir / f"{name}.log").read_text(errors="replace")

    def kubeconfig(self, user: str = "admin") -> Path:
        path = self.dir / f"{user}.kubeconfig"
        cluster = {"server": self.url, "certificate-authority": str(self.ca_file)}
        config = json.dumps({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "local",
            "clusters": [{"name": "local", "cluster": cluster}],
            "users": [{"name": user, "user": {"token": self.tokens[user]}}],
            "contexts": [{"name": "local", "context": {"cluster": "local", "user": user}}],
        })  # fmt: skip
        if not path.exists() or path.read_text() != config:  # a process may be reading it
            path.write_text(config)
        return path

    def kubectl(self, *args: str, stdin: str = "", user: str = "admin") -> str:
        """Run kubectl and return its output. A failure raises with what it printed."""
        own = [f"--kubeconfig={self.kubeconfig(user)}", f"--cache-dir={self.dir / 'kubectl'}"]
        run = subprocess.run(
            [binary("kubectl", self.release), *own, *args],
            input=stdin,
            capture_output=True,
            text=True,
        )
        if run.returncode:
            raise RuntimeError(f"kubectl {' '.join(args)}: {run.stderr.strip()}")
        return run.stdout

    def start_controller_manager(
        self, controllers: Sequence[str], flags: Sequence[str] = ()
    ) -> subprocess.Popen[bytes]:
        """Run the named controllers (`deployment`, `replicaset`, ...). It listens on no port."""
        return self.spawn("controller-manager", [
            binary("kube-controller-manager", self.release), f"--kubeconfig={self.kubeconfig()}",
            f"--controllers={','.join(controllers)}", "--leader-elect=false",
            "--bind-address=127.0.0.1", "--secure-port=0",
            "--kube-api-qps=1000", "--kube-api-burst=1000",
            f"--service-account-private-key-file={self._signing_key}",
            f"--root-ca-file={self.ca_file}",
            f"--flex-volume-plugin-dir={self.dir / 'flex-volumes'}", *flags,
        ])  # fmt: skip

    def start_apiserver(self) -> None:
        """Start the API server, on the same port and data each time, and wait until it is ready."""
        key = self._signing_key
        self._servers["apiserver"] = self._popen("apiserver", [
            binary("kube-apiserver", self.release), f"--etcd-servers={self._etcd_url}",
            f"--cert-dir={self.ca_file.parent}",
            "--bind-address=127.0.0.1", "--advertise-address=127.0.0.1",
            f"--secure-port={self.port}", "--endpoint-reconciler-type=none",
            f"--token-auth-file={self.dir / 'tokens.csv'}", "--authorization-mode=RBAC",
            "--service-account-issuer=local", f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}", "--service-cluster-ip-range=10.96.0.0/16",
            "--allow-privileged", *self._flags,
        ])  # fmt: skip
        wait_for(self._ready, START_SECONDS, "the API server to be ready")

    def stop_apiserver(self) -> None:
        """Kill the API server, as a crash would. etcd keeps the data."""
        _end([self._servers.pop("apiserver")])
        self.disconnect()

    def restart_apiserver(self) -> None:
        self.stop_apiserver()
        self.start_apiserver()

    def reset(self) -> None:
        """End spawned processes and delete every object made since the start.

        Changes to the server's own objects, such as its stock roles, are not undone.
        """
        _end(self._spawned)
        self._spawned.clear()
        if "apiserver" not in self._servers:
            self.start_apiserver()
        # Again until none is left: a killed client's last writes may land late.
        wait_for(lambda: not self._delete_made(), what="the control plane to be empty")

    def _delete_made(self) -> int:
        made = [obj for obj in self._everything() if not self._is_built_in(obj)]
        for obj in sorted(made, key=lambda obj: obj["kind"] == "Namespace"):
            self.delete(obj)
        return len(made)

    def _everything(self) -> Iterator[Json]:
        for resource in self.resources():
            # Events are served by two groups.
            if {"list", "delete"} <= {*resource.verbs} and "events." not in resource.api_version:
                yield from self.items(resource.kind, api_version=resource.api_version)

    def _is_built_in(self, obj: Json) -> bool:
        """The server makes some of its own objects only after it reports ready."""
        managers = {entry["manager"] for entry in obj["metadata"].get("managedFields", [])}
        return obj["metadata"]["uid"] in self._built_in or managers == {"kube-apiserver"}

    def _popen(
        self, name: str, argv: Sequence[str], env: Mapping[str, str] | None = None
    ) -> subprocess.Popen[bytes]:
        with (self.dir / f"{name}.log").open("wb") as log:
            return subprocess.Popen(
                argv,
                stdout=log,
                stderr=log,
                stdin=subprocess.DEVNULL,
                env={**os.environ, **(env or {})},
            )

    def _write_credentials(self) -> None:
        self._signing_key.write_bytes(
            ec.generate_private_key(ec.SECP256R1()).private_bytes(
                serialization.Encoding.PEM,
                serialization.PrivateFormat.TraditionalOpenSSL,
                serialization.NoEncryption(),
            )
        )
        (self.dir / "tokens.csv").write_text(
            "".join(f"{self.tokens[u]},{name},{u},{group}\n" for u, (name, group) in USERS.items())
        )

    def _start_etcd(self) -> None:
        client, peer = self._etcd_url, f"http://127.0.0.1:{free_port()}"
        self._servers["etcd"] = self._popen("etcd", [
            binary("etcd", self.release), f"--data-dir={self.dir / 'etcd'}", "--unsafe-no-fsync",
            f"--listen-client-urls={client}", f"--advertise-client-urls={client}",
            f"--listen-peer-urls={peer}", f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
        ])  # fmt: skip

    def _ready(self) -> bool:
        for name, process in self._servers.items():
            if process.poll() is not None:
                raise RuntimeError(f"{name} exited:\n{self.log(name)[-2000:]}")
        try:
            self.call("GET", "/readyz")
            self.call("GET", "/api/v1/namespaces/default")
        except (OSError, ApiError, http.client.HTTPException):
            return False
        return True


def _end(processes: Sequence[subprocess.Popen[bytes]]) -> None:
    for process in reversed(processes):
        process.kill()
        process.wait()


def main(release: str = RELEASE) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt), ControlPlane(release=release) as plane:
        print(f"export KUBECONFIG={plane.kubeconfig()}")
        print(f"# with the stock scheduler's rights: {plane.kubeconfig('scheduler')}")
        print(f"# kubectl: {binary('kubectl', release)}", flush=True)
        signal.pause()


if __name__ == "__main__":
    main(*sys.argv[1:])
