"""What a built-in plugin is called, and what it says, is the business of that plugin alone."""

import ast
import re
from pathlib import Path

import bayplan
from bayplan._plugins import BUILT_IN
from tests import manual

SOURCE = Path(bayplan.__file__).parent
PLUGINS = sorted(SOURCE.glob("_plugins/**/*.py"))
# The configuration names plugins. A kubelet has reasons and messages of its own in the same words,
# and a feature gate has the name of its plugin.
OTHERS = [
    path
    for path in sorted(SOURCE.rglob("*.py"))
    if path.relative_to(SOURCE).parts[0] not in ("_plugins", "_config", "_kubelet", "_release")
]
REJECT = ("Reject", "bp.Reject", "reject")
SEARCHES = {"startswith", "endswith", "partition", "rpartition", "removeprefix", "split", "find"}


def walk(*paths):
    return [each for path in paths for each in ast.walk(ast.parse(path.read_text()))]


def strings(nodes):
    return {n.value for n in nodes if isinstance(n, ast.Constant) and isinstance(n.value, str)}


def looked_for(path):
    """The strings that the file compares, or searches a text for."""
    for each in walk(path):
        if isinstance(each, ast.Compare):
            yield from strings([each.left, *each.comparators])
        elif isinstance(each, ast.Call) and getattr(each.func, "attr", "") in SEARCHES:
            yield from strings(each.args)


def test_no_other_code_has_the_name_of_a_plugin():
    found = {(path.name, name) for path in OTHERS for name in strings(walk(path)) & set(BUILT_IN)}
    assert found == {("flags.py", "GangScheduling")}  # There it is the feature gate.


def test_no_other_code_looks_for_words_of_a_plugins_message():
    docstrings = strings(each.value for each in walk(*PLUGINS) if isinstance(each, ast.Expr))
    messages = strings(walk(*PLUGINS)) - docstrings
    assert "Too many pods" in messages
    found = {
        (path.name, text)
        for path in OTHERS
        for text in looked_for(path)
        # Reports drop "node(s) " from any reason, whichever plugin gave it.
        if " " in text and len(text) > len("node(s) ") and any(text in each for each in messages)
    }
    assert found == set()


def test_every_rejection_has_a_code_and_the_manual_lists_just_those():
    nodes = walk(*PLUGINS)
    calls = [n for n in nodes if isinstance(n, ast.Call) and ast.unparse(n.func) in REJECT]
    assert len(calls) > 30
    assert [ast.unparse(c) for c in calls if "code" not in (k.arg for k in c.keywords)] == []
    given = [k.value for call in calls for k in call.keywords if k.arg == "code"]
    for each in nodes:
        if isinstance(each, ast.Assign) and re.search(
            r"\bcode\b|CODES", ast.unparse(each.targets[0])
        ):
            given.append(each.value)
    codes = {text for value in given for text in strings(ast.walk(value)) if text[0].isupper()}
    table = manual.read("plugins.md", "Explaining").split("| From | Codes |")[1]
    listed = set(re.findall(r"`(\w+)`", table.split("| The scheduler")[0]))
    assert codes == listed
