"""Reads the README and the pages in docs/, for the tests that run what they show."""

import os
import re
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
# Where a reader's shell finds bayplan and python.
PATH = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])

_BLOCK = re.compile(r"([^\n]*)\n+```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)


def read(page, section=None):
    """The page of that file name, or what is under one of its second-level headings."""
    (path,) = [each for each in PAGES if each.name == page]
    text = path.read_text()
    return text.split(f"\n## {section}\n")[1].split("\n## ")[0] if section else text


def blocks(page, language, section=None):
    """The text of each fenced block in that language. There must be one."""
    found = [text for _, each, text in _BLOCK.findall(read(page, section)) if each == language]
    assert found, f"{page} has no {language} block"
    return found


def block(page, language, section=None):
    (only,) = blocks(page, language, section)
    return only


def files(page, section=None):
    """By name, the blocks whose introduction ends in a file name, as in "Create `a.py`:"."""
    return {
        name[1]: text
        for before, _, text in _BLOCK.findall(read(page, section))
        if (name := re.search(r"`(\S+\.\w+)`:$", before))
    }


def transcript(page, section=None):
    """Each `$` command of the console blocks, with the output that is shown under it."""
    text = "".join(blocks(page, "console", section))
    return re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", text, re.MULTILINE)
