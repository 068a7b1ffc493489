"""`python -m tools.mutation --help`."""

import gc
import shutil
import sys
import tempfile
from collections import Counter
from pathlib import Path

from cyclopts import App

from .cases import SAMPLES, play

app = App(name="python -m tools.mutation", version_flags=())


@app.default
def main(
    *, cases: int = 20_000, first: int = 0, only: str = "", keep: Path = Path("build/mutation")
) -> int:
    """Look for tracebacks, hangs and invalid JSON. Each distinct fault is printed once.

    Parameters
    ----------
    first
        The number of the first case. A number always gives the same case.
    only
        Leave out the cases of other samples than these, as in dump,tasks.
    keep
        Where the file of each fault goes.
    """
    gc.set_threshold(50_000, 20, 20)
    statuses, faults, names = Counter[int](), set[str](), list(SAMPLES)
    with tempfile.TemporaryDirectory() as folder:
        for case in range(first, first + cases):
            name = names[case % len(names)]
            if only and name not in only.split(","):
                continue
            command, status, cause = play(case, Path(folder))
            statuses[status] += 1
            if not statuses.total() % 1000:
                print(f"{statuses.total():,} cases so far", file=sys.stderr)
            frames = [line for line in cause.splitlines() if line.startswith("  File")]
            if status == 3 and (where := "".join(frames[-2:])) not in faults:
                faults.add(where)
                keep.mkdir(parents=True, exist_ok=True)
                broken = Path(folder, SAMPLES[name].path.name)
                kept = shutil.copy(broken, keep / f"{case}-{broken.name}")
                command = command.replace(str(broken), str(kept))
                print(f"case {case}: bayplan {command}\n{cause}", flush=True)
    answers = statuses[0] + statuses[1]
    print(f"{answers:,} answers, {statuses[2]:,} refusals and {statuses[3]:,} faults")
    return int(bool(faults))


if __name__ == "__main__":
    sys.exit(app())
