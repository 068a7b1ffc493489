"""Lists the public surface: Python names and parameters, flags, and JSON keys.

`python -m tests.surface.surface` rewrites released.txt. Its diff may only ever add lines.
"""

import inspect
import re
from pathlib import Path

import msgspec

import bayplan
import bayplan.testing
from bayplan._cli import _COMMANDS, _app
from bayplan._cluster import Domains, Pods
from bayplan._framework import Api
from bayplan._offline.capacity import Copies, PoolSize
from bayplan._offline.compare import Comparison
from bayplan._offline.drain.answer import Drain
from bayplan._offline.packing import Packing
from bayplan._offline.replay import Outcome

RELEASED = Path(__file__).with_name("released.txt")
DOCS = Path(__file__).parents[2] / "docs"
OUTPUTS = {
    "simulate": bayplan.Result,
    "explain pods[]": bayplan.Explanation,
    "drain": Drain,
    "capacity": Copies,
    "capacity --pool": PoolSize,
    "compare": Comparison[Packing],
    "replay": Outcome,
}


def surface():
    return sorted({*_python(), *_flags(), *_json_keys()})


def _python():
    """A member is public if the manual names it."""
    manual = "".join((DOCS / page).read_text() for page in ("plugins.md", "library.md"))
    documented = set(re.findall(r"\w+", " ".join(re.findall(r"`+([^`]+)`+", manual))))
    named = {
        f"{module.__name__}.{name}": getattr(module, name)
        for module in (bayplan, bayplan.testing)
        for name in module.__all__
    }
    for path, value in (named | {c.__name__: c for c in (Api, Domains, Pods)}).items():
        yield f"python {path}"
        if inspect.isfunction(value):
            yield from _parameters(path, value)
        elif inspect.isclass(value):
            fields = getattr(value, "__struct_fields__", ())
            members = {*vars(value), *getattr(value, "__annotations__", ()), *fields}
            for member in documented & members - {"__init__"}:
                yield f"python {path}.{member}"
                if inspect.isfunction(method := getattr(value, member, None)):
                    yield from _parameters(f"{path}.{member}", method)
            if value.__name__ in ("Simulation", "Sandbox", "Kind"):
                yield from _parameters(path, value.__init__)
            yield from (f"python {path}({place}: {name})" for place, name in enumerate(fields))


def _parameters(path, function):
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        position = "" if each.kind is each.KEYWORD_ONLY else f"{place}: "
        if each.name != "self":
            yield f"python {path}({position}{each.name})"


def _flags():
    app = _app()
    for command in _COMMANDS:
        yield f"command {command}"
        for argument in app[command].assemble_argument_collection():
            if argument.parse and not argument.children:
                yield from (f"flag {command} {n}" for n in argument.names if n.startswith("-"))


def _json_keys():
    def keys(kind, path):
        if isinstance(kind, msgspec.inspect.StructType):
            for field in kind.fields:
                yield f"{path}.{field.encode_name}"
                yield from keys(field.type, f"{path}.{field.encode_name}")
        for inner in getattr(kind, "types", ()):
            yield from keys(inner, path)
        for part in ("item_type", "value_type"):
            if hasattr(kind, part):
                yield from keys(getattr(kind, part), f"{path}[]")

    for command, record in OUTPUTS.items():
        yield from keys(msgspec.inspect.type_info(record), f"json {command} ")


if __name__ == "__main__":
    RELEASED.write_text("\n".join(surface()) + "\n")
