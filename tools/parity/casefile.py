"""Reads and writes recorded cases. docs/parity.md describes the format."""

from __future__ import annotations

import gzip
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

Json = dict[str, Any]

RECORDED = Path(__file__).resolve().parents[2] / "tests" / "parity" / "cases"


def read(path: Path) -> Json:
    data = path.read_bytes()
    return json.loads(gzip.decompress(data) if path.suffix == ".gz" else data)


def write(path: Path, case: Json) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".gz":
        path.write_bytes(gzip.compress(json.dumps(case, separators=(",", ":")).encode(), mtime=0))
    else:
        path.write_text(json.dumps(case, indent=1) + "\n")


def find(paths: Iterable[Path]) -> list[Path]:
    """The given files, and every case below the given folders."""
    found: list[Path] = []
    for path in paths:
        if not path.exists():
            raise FileNotFoundError(f"{path}: no such file or folder")
        found += sorted(path.rglob("*.json.gz")) if path.is_dir() else [path]
    return found


def pod_key(named: Json) -> str:
    """`namespace/name` of a decision, a log reference or an object's metadata."""
    return f"{named['namespace']}/{named['name']}"
