"""The Dockerfile's steps, carried out in bubblewrap, which needs no container engine.

This machine's own files and Python stand in for the base image.
"""

import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.install import main_job
from tests.live.builders import node, pod
from tests.live.running import Running, node_of
from tests.manual import ROOT
from tools.binaries import bubblewrap

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="bubblewrap needs Linux")
PYTHON = Path(sys.executable).resolve()


class Stage:
    """`root` holds what the stage adds to the base image."""

    def __init__(self, root, earlier):
        self.root, self.earlier = root, earlier
        self.workdir, self.user, self.path = "/", "0:0", f"/base:{os.defpath}"
        self.entrypoint, self.command = [], []
        for name in ("base", "opt/bayplan"):
            (root / name).mkdir(parents=True)
        (root / "base/python").symlink_to(PYTHON)

    def file(self, path):
        return self.root / Path(self.workdir, path).relative_to("/")

    def apply(self, instruction, text):
        match instruction, shlex.split(text):
            case "WORKDIR", [folder]:
                self.workdir = folder
                self.file(".").mkdir()
            case "COPY", [flag, source, target] if flag.startswith("--from="):
                stage = self.earlier[flag.removeprefix("--from=")]
                _copy(stage.file(source), self.file(target))
            case "COPY", [*sources, target]:
                for source in sources:
                    _copy(ROOT / source, self.file(target))
            case "RUN", _:
                scratch = ["--bind", tempfile.mkdtemp(dir=self.root.parent), "/scratch"]
                flags = [*scratch, "--setenv", "TMPDIR", "/scratch", "--chdir", self.workdir]
                subprocess.run([*self._sandbox("--bind", *flags), "sh", "-c", text], check=True)
            case "ENV", [setting] if setting.startswith("PATH="):
                self.path = setting.removeprefix("PATH=").replace("$PATH", self.path)
            case "USER", [user]:
                self.user = user
            case "ENTRYPOINT", _:
                self.entrypoint = json.loads(text)
            case "CMD", _:
                self.command = json.loads(text)
            case _ if instruction != "EXPOSE":
                pytest.fail(f"cannot carry out {instruction} {text}")

    def container(self, folder):
        """The entry point's command line, with no home and nowhere to write."""
        flags = ["--remount-ro", "/", "--remount-ro", "/dev", "--chdir", folder]
        return [*self._sandbox("--ro-bind", *flags, "--setenv", "HOME", "/"), *self.entrypoint]

    def _sandbox(self, mount, *flags):
        uid, gid = self.user.split(":")
        argv = [bubblewrap(), "--die-with-parent", "--unshare-user", "--uid", uid, "--gid", gid]
        for each in [*Path("/").iterdir(), *Path("/opt").glob("*")]:
            if each.name not in ("opt", "dev"):
                argv += ["--ro-bind-try", each, each]
        for each in [*self.root.iterdir(), *self.root.glob("opt/*")]:
            if each.name != "opt":
                argv += [mount, each, f"/{each.relative_to(self.root)}"]
        return [*map(str, [*argv, "--dev", "/dev", "--setenv", "PATH", self.path, *flags])]


def _copy(source, target):
    if source.is_dir():
        shutil.copytree(source, target, symlinks=True, dirs_exist_ok=True)
    else:
        shutil.copy(source, target)


@pytest.fixture(scope="session")
def image(tmp_path_factory):
    stages = {}
    for line in filter(None, (ROOT / "Dockerfile").read_text().replace("\\\n", "").splitlines()):
        instruction, text = line.split(" ", 1)
        if instruction == "FROM":
            stage = stages[text.split()[-1]] = Stage(tmp_path_factory.mktemp("stage"), stages)
        elif instruction != "#":
            stage.apply(instruction, text)
    return stage


def test_it_answers_and_schedules_with_no_home_and_a_read_only_root(image, plane, tmp_path):
    def run(*args):
        return subprocess.run([*image.container(tmp_path), *args], capture_output=True, text=True)

    assert image.user == "65532:65532"
    main_job.write_input(tmp_path)
    main_job.answers_about_the_demo(run)
    main_job.selects_devices(run)

    plane.apply([node("a"), pod("web")])
    flags = [f"--kubeconfig={plane.kubeconfig('scheduler')}", "--leader-elect=false"]
    scheduler = Running(plane, [*image.container("/"), *image.command, *flags])
    assert node_of(plane, "web") == "a"
    assert scheduler.get("/livez")[0] == 200
