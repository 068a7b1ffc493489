"""Lists the public surface: Python names and parameters, flags, JSON keys, and their fixed values.

`python -m tests.surface.surface` rewrites released.txt. Its diff may only ever add lines.
"""

from pathlib import Path

import msgspec

import bayplan
from bayplan._cli import _COMMANDS, _app
from bayplan._questions.capacity.copies import Copies
from bayplan._questions.capacity.pool import PoolSize
from bayplan._questions.check import REASONS, Check
from bayplan._questions.compare import Comparison
from bayplan._questions.consolidate.records import Consolidation, Room
from bayplan._questions.cost import Cost
from bayplan._questions.drain import Drain, RollingDrain
from bayplan._questions.outage import Outage
from bayplan._questions.packing import Packing
from bayplan._questions.replay.results import ReplayResult
from bayplan._questions.upgrade import Upgrade
from bayplan._report.data import EXPLAIN_KEYS, Kubernetes
from tests.surface.python_names import python_names

RELEASED = Path(__file__).with_name("released.txt")
OUTPUTS = {
    "simulate": bayplan.Result,
    "explain pods[]": bayplan.Explanation,
    "check": Check,
    "drain": Drain,
    "consolidate": Consolidation,
    "consolidate --for": Room,
    "drain --batch": RollingDrain,
    "outage": Outage,
    "capacity": Copies,
    "capacity --pool": PoolSize,
    "compare": Comparison[Packing],
    "compare --replay": Comparison[object],  # Its results are those of replay.
    "compare --versions": Upgrade,
    "cost": Cost,
    "kubernetes": Kubernetes,
    "replay": ReplayResult,
}


def surface():
    names = {f"python {name}" for name in python_names()}
    names.update(f"json explain .{key}" for key in ("pods", *EXPLAIN_KEYS))
    names.update(f"json check .findings[].reason = {reason}" for reason in REASONS)
    for command, record in OUTPUTS.items():
        names.update(_json_keys(f"json {command} ", msgspec.inspect.type_info(record)))
    return sorted(names | set(_flags()))


def _flags():
    app = _app()
    for command in _COMMANDS:
        yield f"command {command}"
        for argument in app[command].assemble_argument_collection():
            if argument.parse and not argument.children:
                flags = [f"flag {command} {n}" for n in argument.names if n.startswith("-")]
                yield from flags
                for flag in flags[:1]:
                    yield from (f"{flag} = {each}" for each in argument.get_choices() or ())


def _json_keys(path, kind):
    """With the values of those keys that have a fixed set."""
    if getattr(kind, "tag_field", None):
        yield f"{path}.{kind.tag_field} = {kind.tag}"
    for field in getattr(kind, "fields", ()):
        yield f"{path}.{field.encode_name}"
        yield from _json_keys(f"{path}.{field.encode_name}", field.type)
    yield from (f"{path} = {value}" for value in getattr(kind, "values", ()))
    for inner in getattr(kind, "types", ()):
        yield from _json_keys(path, inner)
    for part in ("item_type", "value_type"):
        if hasattr(kind, part):
            yield from _json_keys(f"{path}[]", getattr(kind, part))


if __name__ == "__main__":
    RELEASED.write_text("\n".join(surface()) + "\n")
