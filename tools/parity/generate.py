"""Generates seeded random cases and records kube-scheduler's decisions in FOLDER/SUITE/NNN.json.gz.

Each case is recorded twice, the second time from the stored cluster alone, and only the decisions
that come out the same are kept.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from tools.controlplane import ControlPlane
from tools.parity import casefile
from tools.parity.casefile import Json, pod_key
from tools.parity.record import is_nominated, is_pending, record, recording_plane
from tools.parity.suites import build


def generate(plane: ControlPlane, suite: str, seed: int, twice: bool) -> Json:
    def warn(text: str) -> None:
        print(f"{suite}/{seed:03}: {text}", file=sys.stderr)

    world = build(suite, seed)
    case = {"suite": suite, "seed": seed} | record(plane, world.objects, world.config, warn)
    if twice:
        again = record(plane, case["cluster"]["items"], case["config"], lambda _: None)["decisions"]
        for decision in case["decisions"]:
            if decision not in again:
                warn(f"{pod_key(decision)}: decided differently the second time")
        case["decisions"] = [decision for decision in case["decisions"] if decision in again]
    # A probe with no decision is left out, unless its nomination bears on the others.
    decided = {pod_key(decision) for decision in case["decisions"]}
    case["cluster"]["items"] = [
        obj
        for obj in case["cluster"]["items"]
        if not is_pending(obj) or is_nominated(obj) or pod_key(obj["metadata"]) in decided
    ]
    return case


def generate_all(
    folder: Path, suites: Iterable[str], seeds: range, twice: bool, release: str
) -> Iterator[Json]:
    with recording_plane(release) as plane:
        for suite in suites:
            for seed in seeds:
                try:
                    case = generate(plane, suite, seed, twice)
                except Exception as error:
                    error.add_note(f"while recording {suite}/{seed:03}")
                    raise
                casefile.write(folder / suite / f"{seed:03}.json.gz", case)
                yield case
