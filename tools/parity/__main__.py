"""The command line: `python -m tools.parity --help`."""

from __future__ import annotations

import signal
import sys
from collections import Counter
from pathlib import Path
from typing import Annotated

import yaml
from cyclopts import App, Parameter

from tools.binaries import RELEASE
from tools.controlplane import ApiError
from tools.parity import casefile
from tools.parity.casefile import Json, pod_key
from tools.parity.check import ExplainFailed, check, describe
from tools.parity.generate import generate_all
from tools.parity.record import record, recording_plane, summary
from tools.parity.suites import SUITES
from tools.parity.tally import report

app = App(
    name="python -m tools.parity",
    help="Record kube-scheduler's decisions, and hold bayplan to them.",
    default_parameter=Parameter(negative=()),
    version_flags=(),
)


@app.command(name="check")
def check_cases(*cases: Path, verbose: Annotated[bool, Parameter(alias="-v")] = False) -> int:
    """Compare `bayplan explain` with recorded cases.

    Args:
        cases: Files or folders. The default is the project's own cases.
        verbose: Show every mismatch of a pod, not just the first few.
    """
    matched, total = Counter[str](), Counter[str]()
    for path in casefile.find(cases or [casefile.RECORDED]):
        case = casefile.read(path)
        total[case["suite"]] += len(case["decisions"])
        try:
            wrong = check(case)
        except ExplainFailed as error:
            print(f"{path}: {error}")
            continue
        matched[case["suite"]] += len(case["decisions"]) - len(wrong)
        if wrong:
            print(f"{path}:\n{describe(wrong, None) if verbose else describe(wrong)}")
    for suite in total:
        print(f"{suite}: {matched[suite]} of {total[suite]}")
    print(f"{matched.total()} of {total.total()} decisions match")
    return 0 if 0 < total.total() == matched.total() else 1


@app.command(name="record")
def record_cluster(
    cluster: Path,
    /,
    *,
    config: Path | None = None,
    output: Annotated[Path | None, Parameter(alias="-o")] = None,
    release: str = RELEASE,
) -> None:
    """Ask the real kube-scheduler about each pending pod of a cluster.

    Args:
        cluster: A v1 List as JSON, or a recorded case.
        config: A KubeSchedulerConfiguration.
        output: The case to write, as .json.gz or .json.
        release: The release of Kubernetes to ask, from 1.31 to 1.34.
    """
    source = casefile.read(cluster)
    settings: Json | None = yaml.safe_load(config.read_text()) if config else source.get("config")
    objects = source.get("cluster", source).get("items", [source])
    with recording_plane(release) as plane:
        case = record(plane, objects, settings, lambda text: print(text, file=sys.stderr))
    for decision in case["decisions"]:
        print(f"{pod_key(decision)}: {summary(decision)}")
    if output:
        casefile.write(output, {"suite": source.get("suite", "manual"), **case})


@app.command
def generate(
    folder: Path,
    /,
    *,
    suite: list[str] | None = None,
    first_seed: int = 1,
    count: int = 15,
    once: bool = False,
    release: str = RELEASE,
) -> None:
    """Record seeded random cases as FOLDER/SUITE/SEED.json.gz.

    Args:
        folder: Where the cases go.
        suite: May be repeated. The default is every suite.
        first_seed: The seed of each suite's first case.
        count: Cases per suite.
        once: Skip the second recording, which weeds out decisions that do not repeat.
        release: The release of Kubernetes to ask, from 1.31 to 1.34.
    """
    if unknown := set(suite or ()) - SUITES.keys():
        raise ValueError(f"no suite {', '.join(sorted(unknown))}; there are {', '.join(SUITES)}")
    seeds = range(first_seed, first_seed + count)
    report(generate_all(folder, suite or SUITES, seeds, not once, release))


@app.command
def tally(*cases: Path) -> None:
    """Count what cases exercise: outcomes, scores that vary, rejection reasons.

    Args:
        cases: Files or folders. The default is the project's own cases.
    """
    report(map(casefile.read, casefile.find(cases or [casefile.RECORDED])))


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that servers are stopped
    try:
        app()
    except (ApiError, OSError, RuntimeError, ValueError, yaml.YAMLError) as error:
        raise SystemExit("\n".join([str(error), *getattr(error, "__notes__", [])])) from None
