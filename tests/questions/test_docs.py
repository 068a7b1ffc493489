import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("page", ["explain", "drain", "capacity"])
def test_the_examples_print_what_the_page_shows(bayplan, monkeypatch, page):
    monkeypatch.chdir(ROOT)
    text = Path("docs", f"{page}.md").read_text()
    examples = re.findall(r"```console\n\$ bayplan (.*?)\n(.*?)```", text, re.DOTALL)
    assert examples
    for command, shown in examples:
        assert bayplan(*command.split()).out.split() == shown.split()
