"""The extra plugins and the examples prove the public API, so they may use nothing else."""

import ast
import inspect
from pathlib import Path

import bayplan
import bayplan.testing
from tests.surface.python_names import CONSTRUCTED, MEMBERS, OBJECTS, PARTS, python_names

PLUGINS = Path(bayplan.__file__).with_name("_plugins")
FILES = [
    *PLUGINS.glob("coscheduling/*.py"),
    PLUGINS / "backfill.py",
    PLUGINS / "capacity_scheduling.py",
    PLUGINS / "resource_strategy.py",
    *(Path(__file__).parents[2] / "examples").rglob("*.py"),
]
NODES = [node for file in FILES for node in ast.walk(ast.parse(file.read_text()))]
CLASSES = dict(inspect.getmembers(bayplan, inspect.isclass))


def of_type(kind):
    return [node for node in NODES if isinstance(node, kind)]


def test_they_import_only_public_names():
    ours = [line for line in of_type(ast.ImportFrom) if (line.module or "").startswith("bayplan")]
    imported = {alias.name for line in ours for alias in line.names}
    assert "Reject" in imported
    assert imported <= {*bayplan.__all__, "testing", *bayplan.testing.__all__, *OBJECTS}


def test_they_use_only_public_members():
    """By name alone, so it misses a private member that is named like a public one."""
    members = {name for cls in (*CLASSES.values(), *PARTS.values()) for name in vars(cls)}
    public = {name.rpartition(".")[2] for name in python_names()}
    own = {each.name for each in of_type(ast.FunctionDef | ast.AsyncFunctionDef)}
    own |= {each.attr for each in of_type(ast.Attribute) if isinstance(each.ctx, ast.Store)}
    used = {a.attr for a in of_type(ast.Attribute) if not ast.unparse(a).startswith("msgspec.")}
    assert "_requested" in members - public
    assert used & members - public - own == set()


def test_they_call_only_public_constructors():
    called = {getattr(call.func, "id", None) for call in of_type(ast.Call)}
    assert "Reject" in called
    assert called & MEMBERS.keys() - CONSTRUCTED == set()
