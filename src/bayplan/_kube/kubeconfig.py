"""Which server to talk to and as whom, found as kubectl finds it.

Nothing here puts a value from a user's entry in an error or a repr: it may be a secret.
"""

import os
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

import msgspec

from bayplan._documents import Text, parse_documents
from bayplan._errors import InputError
from bayplan._network import proxy_for
from bayplan._objects import without_nulls

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_PATH_FIELDS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")


class _Redacted(msgspec.Struct, kw_only=True):
    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"


class ClusterEntry(_Redacted, rename="kebab"):
    server: str = ""
    certificate_authority: str = ""
    certificate_authority_data: bytes = b""
    insecure_skip_tls_verify: bool = False
    tls_server_name: str = ""
    proxy_url: str = ""
    extensions: list[dict[str, Any]] = []


class Variable(_Redacted):
    name: str
    value: str = ""


class Exec(_Redacted, rename="camel"):
    command: str
    api_version: str
    args: list[str] = []
    env: list[Variable] = []
    install_hint: str = ""
    provide_cluster_info: bool = False
    interactive_mode: str = "IfAvailable"


class AuthProvider(_Redacted):
    name: str
    config: dict[str, str] = {}


class User(_Redacted, rename="kebab"):
    token: str = ""
    token_file: str = msgspec.field(default="", name="tokenFile")
    username: str = ""
    password: str = ""
    client_certificate: str = ""
    client_certificate_data: bytes = b""
    client_key: str = ""
    client_key_data: bytes = b""
    exec: Exec | None = None
    auth_provider: AuthProvider | None = None
    as_user: str = msgspec.field(default="", name="as")
    as_uid: str = ""
    as_groups: list[str] = []
    as_user_extra: dict[str, list[str]] = {}


class _Context(_Redacted):
    cluster: str = ""
    user: str = ""
    namespace: str = ""


class Target(_Redacted):
    """A server, a user on it, and the namespace that commands default to."""

    cluster: ClusterEntry
    user: User
    namespace: str = "default"

    @property
    def url(self) -> str:
        """The server, without any password that its URL holds."""
        server = self.cluster.server.rstrip("/")
        parts = urlsplit(server if "://" in server else f"https://{server}")
        return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()

    @property
    def proxy(self) -> str | None:
        proxy = self.cluster.proxy_url or proxy_for(self.url)
        if proxy.startswith("socks"):
            raise InputError("the API server is behind a SOCKS proxy; only HTTP proxies work")
        if proxy and not _is_usable(proxy := proxy if "://" in proxy else f"http://{proxy}"):
            raise InputError("the proxy's address must be a URL such as http://host:3128")
        return proxy or None


def _is_usable(address: str) -> bool:
    try:
        url = urlsplit(address if "://" in address else f"https://{address}")
        return bool(url.scheme in ("http", "https") and url.hostname and url.port != 0)
    except ValueError:
        return False


def find_target(kubeconfig: str = "", context: str = "", server: str = "") -> Target:
    """From `kubeconfig`, else $KUBECONFIG, else ~/.kube/config, else the pod's service account."""
    # Path.expanduser would raise for a user that has no home, as in some containers.
    search = os.environ.get("KUBECONFIG") or os.path.expanduser("~/.kube/config")  # noqa: PTH111
    paths = [Path(kubeconfig)] if kubeconfig else _existing(search)
    files = {path: _read(path) for path in paths}
    in_pod = "KUBERNETES_SERVICE_HOST" in os.environ
    context = context or next((f.current_context for f in files.values() if f.current_context), "")
    if files and (context or server or not in_pod):  # In a pod, an empty one counts as none.
        target = _from_files(files, context, server)
    elif context:
        raise InputError(f"there is no kubeconfig to find the context {context!r} in")
    elif in_pod:
        target = _in_cluster()
    elif server:
        target = Target(cluster=ClusterEntry(), user=User())
    else:
        raise InputError(
            f"no cluster to talk to: there is no kubeconfig at {search}, and this is not a pod"
        )
    target.cluster.server = server or target.cluster.server
    if not _is_usable(target.cluster.server):
        raise InputError("the API server's address must be a URL such as https://host:6443")
    return target


def _existing(names: str) -> list[Path]:
    return [Path(name) for name in names.split(os.pathsep) if name and os.access(name, os.F_OK)]


def _in_cluster() -> Target:
    host = os.environ["KUBERNETES_SERVICE_HOST"]
    port = os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    namespace = SERVICE_ACCOUNT / "namespace"
    return Target(
        cluster=ClusterEntry(
            server=f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}",
            certificate_authority=str(SERVICE_ACCOUNT / "ca.crt"),
        ),
        user=User(token_file=str(SERVICE_ACCOUNT / "token")),
        namespace=namespace.read_text().strip() if namespace.exists() else "default",
    )


class _Named(_Redacted):
    name: str
    cluster: dict[str, Any] = {}
    user: dict[str, Any] = {}
    context: dict[str, Any] = {}


class _File(_Redacted, rename="kebab"):
    current_context: str = ""
    clusters: list[_Named] = []
    users: list[_Named] = []
    contexts: list[_Named] = []


T = TypeVar("T")


def _from_files(files: dict[Path, _File], name: str, server: str) -> Target:
    """The first file to set a value, or to name an entry, wins."""
    where = os.pathsep.join(map(str, files))

    def entry(section: str, name: str, shape: type[T]) -> T:
        for path, file in files.items():
            for named in getattr(file, f"{section}s"):
                if named.name == name:
                    fields = _with_absolute_paths(getattr(named, section), path.absolute().parent)
                    return _convert(fields, shape, f"{path}: {section} {name!r}")
        raise InputError(f"{where}: there is no {section} named {name!r}")

    if not name and not server:
        raise InputError(f"{where}: no current-context is set")
    context = entry("context", name, _Context) if name else _Context()
    cluster = entry("cluster", context.cluster, ClusterEntry) if context.cluster else ClusterEntry()
    # As with kubectl, a user that is not defined is anonymous.
    is_defined = any(each.name == context.user for file in files.values() for each in file.users)
    user = entry("user", context.user, User) if is_defined else User()
    return Target(cluster=cluster, user=user, namespace=context.namespace or "default")


def _read(path: Path) -> _File:
    try:
        documents = parse_documents(data := path.read_bytes(), str(path))
    except OSError as error:
        raise InputError(f"kubeconfig {path}: {error.strerror}") from None
    except InputError:  # its text may quote the file
        advice = Text(data, str(path)).pasting_advice()
        raise InputError(f"kubeconfig {path}: not valid YAML or JSON{advice}") from None
    return _convert(without_nulls(documents[0]) if documents else {}, _File, str(path))


def _convert(value: Any, shape: type[T], where: str) -> T:
    try:
        return msgspec.convert(value, shape)
    except msgspec.ValidationError as error:  # names types and fields, never values
        raise InputError(f"kubeconfig {where}: {error}") from None


def _with_absolute_paths(fields: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Relative paths start from the file that holds them, and base64 may span lines."""
    fields = dict(fields)
    for key, value in fields.items():
        if key in _PATH_FIELDS and value and isinstance(value, str):
            fields[key] = str(folder / value)
        elif key.endswith("-data") and isinstance(value, str):
            fields[key] = "".join(value.split())
        elif key == "exec" and isinstance(value, dict) and os.sep in str(value.get("command")):
            fields[key] = value | {"command": str(folder / str(value["command"]))}
    return fields
