import gzip
import json
from pathlib import Path

import pytest

from bayplan.testing import node, pod
from tests.questions.builders import dumped, thing

SAVED = Path(__file__).parents[1] / "surface/stored/snapshot-1.json"
CASES = sorted(Path(__file__).parents[1].glob("parity/cases/*/001.json.gz"))
READS_WIDGETS = """
import bayplan

class Widgets(bayplan.Plugin):
    def __init__(self):
        self.handle.watch(bayplan.Kind("example.com/v1", "Widget", "widgets"))
        self.handle.watch(bayplan.Kind("v1", "Secret", "secrets"))

    def filter_node(self, cycle, node):
        return None
"""


@pytest.mark.parametrize("case", CASES, ids=lambda path: path.parent.name)
def test_trimming_changes_no_verdict_or_score(bayplan, saved, tmp_path, case):
    whole = saved(json.loads(gzip.decompress(case.read_bytes()))["cluster"])
    (trimmed := tmp_path / "trimmed.json").write_text(bayplan("snapshot", "-f", whole).out)
    before, after = (
        bayplan("explain", "-f", f, "-o", "json").json["pods"] for f in (whole, trimmed)
    )
    assert before
    assert after == before


def test_other_annotations_are_kept_only_on_request(ask):
    notes = {"example.com/tier": "gold", "vault/template": "secret", "bayplan/duration": "1m"}

    def kept(flags):
        (item,) = ask(f"snapshot {flags}", pod("p", annotations=notes)).json["items"]
        return set(item["metadata"]["annotations"])

    assert kept("") == {"bayplan/duration"}
    assert kept("--keep-annotation example.com/*") == {"bayplan/duration", "example.com/tier"}


def test_a_plugins_kinds_are_kept_without_env_and_never_secrets(ask, bayplan, tmp_path):
    (plugin := tmp_path / "widgets.py").write_text(READS_WIDGETS)
    widget = dumped(
        thing("example.com/v1", "Widget", "w", spec={"size": 3, "run": [{"env": ["x"]}]})
    )
    secret = dumped(thing("v1", "Secret", "s", data={"key": "eA=="}))
    assert len(ask("snapshot", node("a"), widget, secret).json["items"]) == 1
    _, kept = ask(f"snapshot --plugin {plugin}", node("a"), widget, secret).json["items"]
    assert kept["spec"] == {"size": 3, "run": [{}]}

    warnings = bayplan("simulate", "-f", SAVED, "--plugin", plugin).err
    assert "widgets.example.com" in warnings
    assert "(not in the snapshot)" in warnings
    assert "only the fields and annotations that the stock plugins read" in warnings
