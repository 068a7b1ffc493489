"""Text, Markdown and HTML say the same, and users' text stays text in Markdown."""

import json
import re
from html.parser import HTMLParser
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from bayplan._questions.explain import Explainer
from bayplan._report import blocks as b
from bayplan._report.markdown import markdown
from bayplan._wording import printable
from bayplan.testing import node, pod, pods
from tests.explain.builders import budget, run, workload
from tests.kubelet import builders as kubelet

GFM = MarkdownIt("commonmark").enable(["table", "strikethrough"])
PACKING = str(Path(__file__).parents[2] / "examples/overcommit/most-allocated.yaml")
HOSTILE = "a|b `c` <img src=x> [d](e) *f* _g_ ~~h~~ &amp; \\ @team #1 :x: $y$\n# end"

CLUSTER = [
    *(node(f"n{i}", cpu=2, zone=f"z{i % 2}", labels={"bayplan/pool": HOSTILE}) for i in range(8)),
    *(node(f"t{i}", taints=f"<b>|@{i}:NoSchedule") for i in range(7)),
    *(pod(f"old-{i}", cpu="60m", node="n0", labels={"app": "old"}) for i in range(30)),
    *(pod(f"low-{i}", cpu=1, node=f"n{i}", labels={"app": "old"}) for i in range(1, 8)),
    *pods(35, cpu="10m"),
    budget("old"),
    pod("urgent", cpu=2, priority=10),
    workload("Deployment", pod("web", cpu="100m"), 3),
    workload("Deployment", pod("huge", cpu=3), 2),
    kubelet.pool("spare", count=0),
    pod("typo") | {"spec": pod("typo")["spec"] | {"nodeSelecter": {}}},
]
OVER_TIME = [kubelet.pool(), *(kubelet.pod(f"hog-{i}", "9Gi") for i in range(15)), pod("p", cpu=99)]
COMMANDS = [
    (CLUSTER, ["simulate"]),
    (CLUSTER, ["explain"]),
    (CLUSTER, ["explain", "deploy/web", "--node", "n3"]),
    (CLUSTER, ["drain", "n0", "n1"]),
    (CLUSTER, ["drain", "n0", "n1", "--batch", "1"]),
    (CLUSTER, ["outage"]),
    (CLUSTER, ["check", "--emulated-version", "1.30"]),
    (CLUSTER, ["capacity", "deploy/web"]),
    (CLUSTER, ["capacity", "--pool", "spare"]),
    (CLUSTER, ["compare", PACKING]),
    (OVER_TIME, ["replay"]),
    (OVER_TIME, ["compare", "--replay", PACKING]),
]


class Reading(HTMLParser):
    """The text of some HTML in pieces, each with the elements that it is in."""

    def __init__(self, html):
        super().__init__()
        self.inside, self.pieces, self.tags = [], [], []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        if tag != "meta":
            self.inside.append(tag)

    def handle_endtag(self, tag):
        self.inside.pop()

    def handle_data(self, data):
        self.pieces.append((data, tuple(self.inside)))


def words(text):
    return re.findall(r"[\w/]+", text)


def before_any_click(page):
    """Without the pictures and the page's own title."""
    page = re.sub(r'<section><h2>[^<]*</h2><div class="plan">.*?</section>', "", page)
    return " ".join(
        text
        for text, inside in Reading(page).pieces
        if not {"head", "script", "h1", "figure"} & set(inside)
        and inside.count("details") == inside.count("summary")
    )


@pytest.mark.parametrize(("objects", "argv"), COMMANDS, ids=[a[0] for _, a in COMMANDS])
def test_the_three_formats_say_the_same(capsys, tmp_path, objects, argv):
    replies = [run(capsys, tmp_path, objects, *argv, "-o", f) for f in ("text", "markdown", "html")]
    ((status, err),) = {(status, err) for status, _, err in replies}
    text, written, page = (out for _, out, _ in replies)
    assert status in (0, 1), err
    assert len(text.splitlines()) > 3
    assert err or objects is OVER_TIME
    warnings = words("Warnings " * bool(err) + re.sub(r"(?m)^warning: ", "", err))
    text = re.sub(r"(?m)^ +(x|\d+\.) ", "", text)  # The marks of a list

    parsed = " ".join(piece for piece, _ in Reading(GFM.render(written)).pieces)
    report, decided, release = text.rpartition("Decided as")
    assert words(parsed) == words(report) + warnings + words(decided + release)

    # Where text says how to get what it has cut, the page has it folded.
    text = re.sub(r"(; see -o html|; --events FILE).*", "", text)
    text = re.sub("For more, .*\n.*", "All the reasons and fixes", text)
    aside = "".join(re.findall("<aside.*?</aside>", page))
    assert words(before_any_click(aside)) == warnings
    assert words(before_any_click(page.replace(aside, ""))) == words(text)


@pytest.mark.parametrize("output", ["text", "markdown"])
def test_a_list_that_is_cut_says_so_and_the_page_has_the_rest(capsys, tmp_path, output):
    def moves(output):
        out = run(capsys, tmp_path, CLUSTER, "drain", "n0", "-o", output)[1]
        out = out.partition("Moves")[2].partition("Worth knowing")[0]
        return len(re.findall("default/", out)), int(re.search(r"and (\d+) more", out)[1])

    (listed, cut), (on_the_page, folded) = moves(output), moves("html")
    assert (listed, cut) == (25, folded)
    assert listed + cut == on_the_page >= 30


def test_explain_writes_each_pod_as_json_before_it_judges_the_next(capsys, tmp_path, monkeypatch):
    written, explain = [], Explainer.explain

    def note_the_output(*args, **kwargs):
        written.append(capsys.readouterr().out)
        return explain(*args, **kwargs)

    monkeypatch.setattr(Explainer, "explain", note_the_output)
    written.append(run(capsys, tmp_path, [node("a"), *pods(3)], "explain", "-o", "json")[1])
    assert [part.count('"outcome"') for part in written] == [0, 1, 1, 1]
    assert len(json.loads("".join(written))["pods"]) == 3


MARKUP = [*"|`<>[]()*_~&;\\#-+=.!:@$1a \n", "<b>", "&lt;", "```", "---", "1. ", "    ", "**"]


@given(st.lists(st.sampled_from(MARKUP), min_size=1).map("".join).filter(lambda s: s.strip(" ")))
@example(HOSTILE)
def test_users_text_stays_text_in_markdown(text):
    item = b.Item(text, under=[b.List([b.Item(text)])])
    blocks = [
        b.Paragraph(text),
        b.Headline(text, good=True),
        b.Section(text, [b.List([item], numbered=True), b.Table([f">{text}"], [[text]])]),
    ]
    reading = Reading(GFM.render(markdown(blocks)))
    assert [tag for tag in reading.tags if tag not in ("code", "p")] == [
        *("strong", "h3", "ol", "li", "ul", "li"),
        *("table", "thead", "tr", "th", "tbody", "tr", "td"),
    ]
    lines = "".join(piece for piece, _ in reading.pieces).split("\n")
    assert list(filter(None, lines)) == [printable(text).strip()] * 7


def test_what_github_would_act_on_is_code_or_no_link():
    live = ["@team", "(org/repo#12)", "gh-3", ":tada:", "$x$"]
    written = markdown([b.Paragraph(" and ".join([*live, "https://a.test www.a.test"]))])
    code = [text for text, inside in Reading(GFM.render(written)).pieces if "code" in inside]
    assert code == ["@", "team", *live[1:]]
    assert written.endswith("https\\://a.test www\\.a.test\n")
