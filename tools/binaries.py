"""Finds the real Kubernetes programs, installing them from conda-forge on first use."""

from __future__ import annotations

import asyncio
import fcntl
import functools
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

VERSION = "1.34.3"
CHANNEL = "conda-forge"
PACKAGES = (f"kubernetes-server={VERSION}", f"kubernetes-client={VERSION}", "etcd")


class BinaryUnavailable(RuntimeError):
    """A Kubernetes program is neither present nor installable."""


def binary(name: str) -> str:
    """The path of etcd, kubectl or a kube-* program."""
    folder = os.environ.get("KUBEBUILDER_ASSETS") or _installed(cache_folder())
    if isinstance(folder, BinaryUnavailable):
        raise folder
    path = shutil.which(name, path=folder)
    if path is None:
        raise BinaryUnavailable(f"{name} is not in {folder}")
    return path


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "bayplan")


@functools.cache
def _installed(cache: Path) -> Path | BinaryUnavailable:
    """A failure is returned so that it is cached too: every live test would wait for it again."""
    prefix = cache / f"kubernetes-{VERSION}"
    complete = prefix / "complete"
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with (cache / "install.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # pytest workers all get here at once
            if not complete.exists():
                print(f"Installing {', '.join(PACKAGES)} into {prefix}", file=sys.stderr)
                shutil.rmtree(prefix, ignore_errors=True)
                with ThreadPoolExecutor(1) as thread:  # the caller may be inside an event loop
                    thread.submit(asyncio.run, _install(prefix, cache)).result()
                complete.touch()
    except Exception as error:  # rattler's errors share no narrower base class
        return BinaryUnavailable(
            f"cannot install {', '.join(PACKAGES)} from {CHANNEL}: {error}. "
            "Set KUBEBUILDER_ASSETS to a folder that holds their programs."
        )
    return prefix / "bin"


async def _install(prefix: Path, cache: Path) -> None:
    import rattler

    records = await rattler.solve(
        [CHANNEL],
        PACKAGES,
        gateway=rattler.Gateway(cache_dir=cache / "repodata"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=cache / "packages", show_progress=False)


if __name__ == "__main__":
    try:
        print(Path(binary("kube-apiserver")).parent)
    except BinaryUnavailable as error:
        raise SystemExit(str(error)) from None
