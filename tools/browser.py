"""Finds Chromium for the tests of the HTML page. In CI, it installs the system's package."""

from __future__ import annotations

import fcntl
import os
import shutil
import subprocess

from tools.binaries import BinaryUnavailable, cache_folder

NAMES = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable")
OFFLINE = (
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
)


def chromium() -> str:
    if not _found() and os.environ.get("CI") and shutil.which("apt-get") and os.geteuid() == 0:
        _install()
    if (path := _found()) is None:
        raise BinaryUnavailable("Chromium is not on PATH; install it, or name it with CHROMIUM=")
    return path


def _found() -> str | None:
    names = [os.environ["CHROMIUM"]] if os.environ.get("CHROMIUM") else NAMES
    return next(filter(None, map(shutil.which, names)), None)


def _install() -> None:
    cache_folder().mkdir(parents=True, exist_ok=True)
    with (cache_folder() / "chromium.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # pytest workers may get here at once
        install = ["install", "--yes", "--no-install-recommends", "chromium", "fonts-dejavu-core"]
        for step in () if _found() else (["update"], install):
            env = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
            run = subprocess.run(["apt-get", *step], env=env, capture_output=True, text=True)
            if run.returncode:
                raise BinaryUnavailable(f"apt-get {step[0]} failed: {run.stderr[-500:]}")
