"""The files, commands and tables of the pages on configuration and extenders."""

import json
import os
import re
import shutil
import subprocess
import tomllib
from importlib.metadata import EntryPoint

import msgspec

from bayplan._config import load_configuration
from bayplan._plugins import BUILT_IN
from bayplan.testing import node, pod
from tests import manual
from tests.config.test_policy import policy
from tests.extenders.service import Service, keeping


def run(script, folder):
    env = os.environ | {"PATH": manual.PATH}
    done = subprocess.run(
        ["sh", "-ec", script], cwd=folder, env=env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_commands_on_configuration(tmp_path):
    (tmp_path / "scheduler.yaml").write_text(manual.block("configuration.md", "yaml"))
    (tmp_path / "policy.json").write_text(json.dumps(policy(MostRequestedPriority=1)))
    shutil.copy(manual.ROOT / "examples/pack_gpus.py", tmp_path)
    printed = run(manual.block("configuration.md", "sh"), tmp_path)
    assert "schedulerName: packer" in printed
    assert '"name": "PackGpus"' in printed
    assert "type: MostAllocated" in (tmp_path / "v1.yaml").read_text()


def test_the_entry_point_leads_to_the_plugin_of_its_name(monkeypatch):
    monkeypatch.syspath_prepend(manual.ROOT / "examples")
    project = tomllib.loads(manual.block("configuration.md", "toml"))["project"]
    ((name, target),) = project["entry-points"]["bayplan.plugins"].items()
    assert EntryPoint(name, target, "bayplan.plugins").load().name == name


def test_the_command_on_extenders(tmp_path):
    objects = [node("plain"), node("licensed"), pod("p", resources={"example.com/licence": 1})]
    cluster = {"apiVersion": "v1", "kind": "List", "items": objects}
    (tmp_path / "cluster.json").write_text(json.dumps(cluster))
    # The page's first line forwards a port to the extender. This one listens here already.
    command = manual.block("extenders.md", "sh").splitlines()[-1]
    with Service(filter=lambda request: keeping(request, ["licensed"])) as service:
        config = re.sub(r"http://\S+", service.url, manual.block("extenders.md", "yaml"))
        (tmp_path / "scheduler.yaml").write_text(config)
        assert json.loads(run(f"{command} -o json", tmp_path))["pods"][0]["best"] == ["licensed"]


def test_the_table_of_weights_and_args():
    page = manual.read("configuration.md")
    table = page.partition("| Plugin | Default weight | Args |")[2].partition("\n\n")[0]
    rows = re.findall(r"^\| \[?(\w+)[^|]*\|([^|]*)\|([^|]*)\|$", table, re.MULTILINE)
    (defaults,) = load_configuration().profiles
    listed = {name: int(weight) for name, weight, _ in rows if weight.strip().isdecimal()}
    # VolumeBinding's score and its `shape` are behind a feature gate.
    assert listed == {name: w for name, w in defaults.weights.items() if name != "VolumeBinding"}
    for name, _, args in rows:
        kind = BUILT_IN[name].Args
        fields = msgspec.inspect.type_info(kind).fields if kind else ()
        real = {field.name.replace("_", "") for field in fields} - {"shape"}
        assert set(re.findall(r"`(\w+)`", args.lower())) == real, name
    assert {name for name, each in BUILT_IN.items() if each.Args} <= {name for name, *_ in rows}
