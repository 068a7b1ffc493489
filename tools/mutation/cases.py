"""A case is a number. It picks a sample, breaks it, and gives it to a command in this process."""

import io
import json
import logging
import signal
import traceback
import warnings
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from functools import cache
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

from bayplan import InputError
from bayplan._cli import _app, options
from bayplan._documents import read_documents
from bayplan._kube.client import Client
from bayplan._kube.credentials import Credentials
from bayplan._kube.kubeconfig import find_target

from .mutations import mutate_bytes, mutate_documents, mutate_table

HERE = Path(__file__).with_name("samples")
ROOT = HERE.parents[2]
HANG_SECONDS = 10
"""Of CPU time. A case takes a few hundredths of a second."""


class Sample(NamedTuple):
    path: Path
    commands: list[str]
    """`{}` is the broken file, and a word that starts with `@` is a whole one."""


def _asked(questions: str, flags: str = "-f {}") -> list[str]:
    return [f"{question.strip()} {flags}" for question in questions.split(";")]


_STORED = ROOT / "tests/surface/stored"
_ANY = "simulate; explain --simulate; outage --each zone"
_PLAN = "consolidate --time-limit 1"
_GANGS = "--plugin Coscheduling --plugin CapacityScheduling"
_TYPES = _asked("simulate", "--autoscale -f @karpenter.yaml --instance-types {}")
SAMPLES = {
    "manifests": Sample(
        HERE / "manifests.yaml",
        _asked(f"{_ANY}; check; capacity deploy/web; capacity --pool p; snapshot; drain p-0"),
    ),
    "dump": Sample(
        HERE / "dump.yaml",
        _asked(f"{_ANY}; check; explain; drain a; drain a b --batch 1; {_PLAN}; capacity web-1"),
    ),
    "snapshot": Sample(_STORED / "snapshot-1.json", _asked(f"{_ANY}; {_PLAN}; snapshot")),
    "node-pool": Sample(_STORED / "nodepool-1.yaml", _asked(f"{_ANY}; capacity --pool gpu")),
    "replay": Sample(_STORED / "replay-1.yaml", _asked("replay")),
    "batch": Sample(HERE / "batch.yaml", _asked(f"{_ANY}; replay", f"{_GANGS} -f {{}}")),
    "karpenter": Sample(
        HERE / "karpenter.yaml",
        _asked("simulate; explain --simulate", "--autoscale --instance-types @types.csv -f {}"),
    ),
    "types-csv": Sample(HERE / "types.csv", _TYPES),
    "types-aws": Sample(HERE / "aws.json", _TYPES),
    "types-kwok": Sample(HERE / "kwok.json", _TYPES),
    "tasks": Sample(HERE / "tasks.csv", _asked("replay", f"{_GANGS} -f @pool.yaml -f {{}}")),
    "configuration": Sample(
        HERE / "configuration.yaml",
        ["config {}", "simulate --config {} -f @dump.yaml", "compare default {} -f @dump.yaml"],
    ),
    "kubeconfig": Sample(HERE / "kubeconfig.yaml", ["kubeconfig {}"]),
}


class Outcome(NamedTuple):
    command: str
    status: int
    """As the command's: 2 for a refusal, and 3 for a fault."""
    cause: str = ""


class _Hang(BaseException):
    pass


def play(case: int, folder: Path) -> Outcome:
    """The broken file is left in `folder`."""
    random, sample = Random(case), list(SAMPLES.values())[case % len(SAMPLES)]
    (path := folder / sample.path.name).write_bytes(_broken(sample.path, random))
    return run(random.choice(sample.commands), path, random.choice(["json"] * 7 + _REPORTS))


_REPORTS = ["text", "markdown", "html"]


def _broken(path: Path, random: Random) -> bytes:
    if random.random() < 0.12:
        return mutate_bytes(path.read_bytes(), random)
    if path.suffix == ".csv":
        return mutate_table(path.read_text(), random).encode()
    return "\n".join(map(json.dumps, mutate_documents(_documents(path), random))).encode()


_documents = cache(read_documents)


def run(command: str, path: Path, output: str = "json") -> Outcome:
    words = [str(HERE / w[1:]) if w[0] == "@" else w.format(path) for w in command.split()]
    output = "json" if words[0] in ("config", "snapshot") else output
    argv = *words, "-o", output
    out, err = io.TextIOWrapper(io.BytesIO(), "utf-8", "backslashreplace"), io.StringIO()
    logging.getLogger("bayplan").addHandler(handler := logging.StreamHandler(err))
    options.printed_warnings.clear()
    options.choices.clear()
    before = signal.signal(signal.SIGVTALRM, _interrupt)
    try:
        with redirect_stdout(out), redirect_stderr(err), warnings.catch_warnings():
            warnings.simplefilter("error", RuntimeWarning)  # NumPy's, of an overflow or a NaN
            signal.setitimer(signal.ITIMER_VIRTUAL, HANG_SECONDS)
            status = _parsed(argv)()
        out.seek(0)
        if output == "json":
            json.loads(out.read(), parse_constant=_refuse)
        if "Traceback" in err.getvalue():
            return Outcome(" ".join(argv), 3, err.getvalue())
    except InputError as error:
        if "Traceback" not in err.getvalue():
            return Outcome(" ".join(argv), 2, str(error))
        return Outcome(" ".join(argv), 3, err.getvalue())
    except (Exception, _Hang):
        return Outcome(" ".join(argv), 3, traceback.format_exc())
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)
        logging.getLogger("bayplan").removeHandler(handler)
    return Outcome(" ".join(argv), status)


@cache
def _parsed(argv: tuple[str, ...]) -> Callable[[], int]:
    """Parsing the flags takes longer than most cases."""
    if argv[0] == "kubeconfig":
        return lambda: _prepare_client(argv[1])
    command, given, _ = _app().parse_args(argv, exit_on_error=False)
    return lambda: command(*given.args, **given.kwargs)


def _prepare_client(kubeconfig: str) -> int:
    """All that comes before a request. None is sent, as a broken address could be anyone's."""
    target = find_target(kubeconfig)
    if target.user.exec is None:  # Nor is a broken command run.
        Client(Credentials(target))
    print(json.dumps(target.url))
    return 0


def _interrupt(*_: Any) -> None:
    raise _Hang(f"no answer after {HANG_SECONDS} s of CPU")


def _refuse(constant: str) -> None:
    raise ValueError(f"{constant} is not JSON")
