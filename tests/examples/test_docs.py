"""The code in the plugin and library docs runs, and prints what they say."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

import bayplan
from bayplan.testing import Sandbox, node, pod
from tools.controlplane import binary

ROOT = Path(__file__).parents[2]


def blocks(page, language):
    """Each block with the paragraph before it."""
    text = (ROOT / "docs" / page).read_text()
    return re.findall(rf"([^\n]*)\n\n```{language}\n(.*?)```", text, re.DOTALL)


def run_python(page):
    names = {}
    for _, code in blocks(page, "python"):
        exec(code, names)
    return names


def test_the_library_page():
    assert len(run_python("library.md")["sim"].pending) == 0


def test_the_plugins_page():
    assert blocks("plugins.md", "python")[0][1] in (ROOT / "examples/pack_gpus.py").read_text()
    freeze = {"apiVersion": "example.com/v1", "kind": "Freeze", "spec": {"reason": "audit"}}
    objects = node("n"), pod("web"), freeze | {"metadata": {"name": "winter"}}
    sim = Sandbox(objects, plugins=[run_python("plugins.md")["Freezes"]])
    assert sim.run().pods[0].message == "frozen: audit"
    sim.remove("Freeze", "winter")
    assert sim.step().node == "n"


def test_every_public_name_is_in_the_manual():
    text = "".join((ROOT / "docs" / page).read_text() for page in ("plugins.md", "library.md"))
    assert set(bayplan.__all__) - set(re.findall(r"\w+", text)) == set()


@pytest.mark.parametrize("name", ["Coscheduling", "ResourceStrategy"])
def test_the_profiles_on_the_batch_page_are_the_defaults(name):
    (text,) = [text for _, text in blocks("batch.md", "yaml") if name in text]
    plugin = bayplan._plugins.BUILT_IN[name]
    assert Sandbox(config=yaml.safe_load(text)).plugin(plugin).args == plugin.Args()


def test_the_tutorial(plane, tmp_path):
    folder, site = tmp_path / "spot", tmp_path / "site"
    folder.mkdir()
    programs = [Path(sys.executable).parent, Path(binary("kubectl")).parent, os.environ["PATH"]]
    env = os.environ | {
        "PATH": os.pathsep.join(map(str, programs)),
        "KUBECONFIG": str(plane.kubeconfig()),
        "KUBECACHEDIR": str(plane.dir / "kubectl"),
        # pip installs beside this environment, not into it, and builds with what is here.
        **dict.fromkeys(["PIP_TARGET", "PYTHONPATH"], str(site)),
        "PIP_NO_INDEX": "1",
        "PIP_NO_BUILD_ISOLATION": "0",  # pip reads this as `build_isolation = 0`
    }
    ran = []
    for before, text in blocks("tutorial.md", r"\w+"):
        if name := re.search(r"`(\S+)`:$", before):
            (folder / name[1]).write_text(text)
            continue
        for command, expected in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", text, re.MULTILINE):
            argv = shlex.split(command)
            if argv[-1] == "&":
                in_folder = ["sh", "-c", 'cd "$0" && exec "$@"', str(folder), *argv[:-1]]
                plane.spawn("tutorial", in_folder, env)
                continue
            done = subprocess.run(argv, cwd=folder, env=env, capture_output=True, text=True)
            assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"
            for line in expected.splitlines():
                assert line in done.stdout, command
            ran.append(argv[0])
    assert set(ran) == {"python", "bayplan", "kubectl"}
    assert plane.get("Pod", "web")["spec"]["nodeName"] == "cheap"
    assert (site / "spot.py").exists()
