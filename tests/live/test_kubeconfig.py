import json
import os

import pytest

from bayplan._errors import InputError
from bayplan._kube import kubeconfig
from bayplan._kube.credentials import Credentials
from bayplan._kube.kubeconfig import ClusterEntry, Target, User, find_target

SECRET = "s3cr3t-t0ken"


@pytest.fixture(autouse=True)
def bare_environment(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in list(os.environ):
        if name.startswith("KUBE") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)


def write(path, current=None, server="https://one", user=None, **more):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps({
        "current-context": current,
        "clusters": [{"name": "c", "cluster": {"server": server}}],
        "users": [{"name": "u", "user": user}],
        "contexts": [{"name": current or "x", "context": {"cluster": "c", "user": "u"} | more}],
    }))  # fmt: skip
    return str(path)


def test_the_first_file_to_set_a_thing_wins(tmp_path, monkeypatch):
    files = [
        str(tmp_path / "missing"),
        write(tmp_path / "a" / "config", None, "https://first", {"tokenFile": "token"}),
        write(tmp_path / "b" / "config", "second", "https://second", namespace="shop"),
        write(tmp_path / "c" / "config", "third", "https://third"),
    ]
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(files))
    target = find_target()
    assert (target.url, target.namespace) == ("https://first", "shop")
    assert target.user.token_file == str(tmp_path / "a" / "token")
    assert find_target(context="third").namespace == "default"
    assert find_target(files[3]).url == "https://third"
    assert find_target(server="other:6443/").url == "https://other:6443"


def test_a_pod_uses_its_service_account_unless_it_has_a_kubeconfig(tmp_path, monkeypatch):
    monkeypatch.setattr(kubeconfig, "SERVICE_ACCOUNT", tmp_path)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "fd00::1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", "443")
    (tmp_path / "namespace").write_text("ops\n")
    assert (find_target().url, find_target().namespace) == ("https://[fd00::1]:443", "ops")
    (tmp_path / ".kube").mkdir()
    for empty in ("", "apiVersion: v1\nkind: Config\nclusters: null\ncurrent-context: ''\n"):
        (tmp_path / ".kube" / "config").write_text(empty)
        assert find_target().url == "https://[fd00::1]:443"
    write(tmp_path / ".kube" / "config", "home", "https://home")
    assert find_target().url == "https://home"


@pytest.mark.parametrize(
    ("server", "no_proxy", "proxy"),
    [
        ("https://api.example", "", "http://proxy.example:3128"),
        ("https://api.example", "other, .example", None),
        ("https://api.example", "pi.example", "http://proxy.example:3128"),
        ("https://api.example", ".api.example, *.api.example", "http://proxy.example:3128"),
        ("https://api.example", "*.EXAMPLE:443", None),
        ("https://api.example:6443", "api.example:443", "http://proxy.example:3128"),
        ("https://10.96.0.1", "10.96.0.1:443", None),
        ("https://[fd00::1]:6443", "[fd00::1]:6443", None),
        ("https://[fd00::1]:6443", "[fd00::1]:443,,:6443", "http://proxy.example:3128"),
        ("https://[fd00::1]:6443", "fd00::1", None),
        ("https://10.96.0.1", "10.96.0.0/12", None),
        ("https://127.0.0.1:6443", "", None),
        ("http://api.example", "", None),
    ],
)
def test_proxy_settings(monkeypatch, server, no_proxy, proxy):
    monkeypatch.setenv("HTTPS_PROXY", "proxy.example:3128")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    assert Target(cluster=ClusterEntry(server=server), user=User()).proxy == proxy


def plugin(*command):
    return {"exec": {"apiVersion": "v", "command": command[0], "args": command[1:]}}


@pytest.mark.parametrize(
    ("user", "cause"),
    [
        ({"token": [SECRET]}, "Expected `str`, got `array`"),
        ({"token": f"{SECRET}\nmore"}, "control character"),
        ({"client-key-data": f"{SECRET}!"}, "base64"),
        ({"client-key-data": "c2VjcmV0"}, "not a PEM pair"),
        ({"tokenFile": "nowhere"}, "nowhere: No such file"),
        ({"auth-provider": {"name": "gcp", "config": {"key": SECRET}}}, "'gcp' is not supported"),
        (plugin("no-such-plugin", SECRET), "no-such-plugin: No such file"),
        (plugin("false", SECRET), "exited with status 1"),
        (plugin("echo", SECRET), "printed no ExecCredential"),
        (plugin("echo", '{"apiVersion": "v", "status": {}}'), "neither a token nor"),
    ],
)
def test_bad_credentials_name_the_cause_and_not_the_secret(tmp_path, user, cause):
    with pytest.raises(InputError, match=cause) as raised:
        Credentials(find_target(write(tmp_path / "config", "x", user=user)))
    assert SECRET not in str(raised.value)


def test_no_secret_is_in_a_syntax_error_a_repr_or_a_request_in_the_clear(tmp_path):
    (tmp_path / "broken").write_text(f"users: [{{token: {SECRET} ]")
    with pytest.raises(InputError, match="broken: not valid") as raised:
        find_target(str(tmp_path / "broken"))
    target = find_target(write(tmp_path / "a", "x", f"https://me:{SECRET}@a", {"token": SECRET}))
    assert SECRET not in f"{raised.value} {target} {target.url} {Credentials(target).current}"
    plain = find_target(write(tmp_path / "b", "x", "http://b", {"token": SECRET}))
    assert Credentials(plain).current.headers == ()


def test_a_user_without_a_home_gets_the_service_account(monkeypatch):
    monkeypatch.delenv("HOME", raising=False)
    monkeypatch.setattr("os.getuid", lambda: 2**31 - 2)  # not in /etc/passwd
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    assert find_target().url == "https://127.0.0.1:443"


def test_nothing_to_connect_to_is_a_clear_error(tmp_path):
    with pytest.raises(InputError, match=r"no kubeconfig at \S+, and this is not a pod"):
        find_target()
    with pytest.raises(InputError, match="no context named 'prod'"):
        find_target(write(tmp_path / "config", "x"), context="prod")
    with pytest.raises(InputError, match="must be a URL"):
        find_target(server="https://host:port")
