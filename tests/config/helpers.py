"""Terse configuration files, and what the real kube-scheduler makes of one."""

import json
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

from bayplan._documents import read_documents
from bayplan._framework import POINTS
from tools.controlplane import binary

GROUP = "kubescheduler.config.k8s.io"


def file(version="v1", **fields):
    return {"apiVersion": f"{GROUP}/{version}", "kind": "KubeSchedulerConfiguration", **fields}


def profile(version="v1", args=None, **plugins):
    """A file of one profile: `profile(score=on(ImageLocality=5), args={"Name": {...}})`."""
    configs = [{"name": name, "args": value} for name, value in (args or {}).items()]
    return file(version, profiles=[{"plugins": plugins, "pluginConfig": configs}])


def on(*names, **weights):
    weighted = [{"name": name, "weight": weight} for name, weight in weights.items()]
    return {"enabled": [{"name": name} for name in names] + weighted}


def off(*names):
    return {"disabled": [{"name": name} for name in names]}


def printed_args(document, name, index=0):
    configs = document["profiles"][index]["pluginConfig"]
    (args,) = (entry["args"] for entry in configs if entry["name"] == name)
    return {key: value for key, value in args.items() if key not in ("apiVersion", "kind")}


class Verdict(NamedTuple):
    enabled: list  # for each profile: the names at each point, and the scorers' weights
    written: dict  # from --write-config-to


def enabled_plugins(configuration):
    return [(dict(spec.points), dict(spec.weights)) for spec in configuration.profiles]


def kube_scheduler(document):
    """Its verdict on a document or its text, or None if it refuses. It exits before connecting."""
    with tempfile.TemporaryDirectory() as folder:
        given, written = Path(folder, "given"), Path(folder, "written.yaml")
        given.write_text(document if isinstance(document, str) else json.dumps(document))
        flags = ["--master=http://127.0.0.1:1", "--secure-port=0", "-v=2", "--logging-format=json"]
        done = subprocess.run(
            [binary("kube-scheduler"), f"--config={given}", f"--write-config-to={written}", *flags],
            capture_output=True,
            text=True,
            timeout=60,
        )
        if done.returncode:
            return None
        logged = [json.loads(line) for line in done.stderr.splitlines() if '"PreEnqueue"' in line]
        return Verdict(
            [_logged_plugins(line["Plugins"]) for line in logged], read_documents(written)[0]
        )


def _logged_plugins(logged):
    enabled = {point: logged[point[0].upper() + point[1:]]["Enabled"] or [] for point in POINTS}
    points = {point: tuple(entry["Name"] for entry in enabled[point]) for point in POINTS}
    return points, {entry["Name"]: entry["Weight"] for entry in enabled["score"]}
