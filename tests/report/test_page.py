"""The HTML page, in headless Chromium."""

import json
import os
import re
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from bayplan._cli import main
from bayplan._report import blocks as b
from bayplan._report.page import page as render
from bayplan._report.replay import replay_report
from bayplan.testing import node, pod, pods, profile
from tests.explain.builders import near, on_nodes, run, workload
from tests.kubelet.builders import pod as scripted_pod
from tests.kubelet.builders import pool
from tests.kubelet.builders import workload as scripted_workload
from tests.replay.helpers import replay
from tools import browser
from tools.binaries import BinaryUnavailable

HOSTILE = "</script><img src=x onerror=alert(1)><!--'\"&amp;é😀"
EXAMPLES = Path(__file__).parents[2] / "examples"
PACKING = str(EXAMPLES / "overcommit/most-allocated.yaml")
DESKTOP, PHONE = {"width": 1280, "height": 800}, {"width": 360, "height": 700}
at_both_widths = pytest.mark.parametrize("size", [DESKTOP, PHONE], ids=["desktop", "phone"])

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def executable():
    try:
        return browser.chromium()
    except BinaryUnavailable as error:
        if os.environ.get("CI"):
            pytest.fail(f"CI must test the page: {error}", pytrace=False)
        pytest.skip(str(error))


@pytest.fixture(scope="module")
def chromium(executable):
    with sync_playwright() as driver:
        launched = driver.chromium.launch(executable_path=executable, args=list(browser.OFFLINE))
        yield launched.new_context()


@pytest.fixture
def visit(chromium, tmp_path):
    """Opens a page, which must raise nothing and fetch nothing."""
    page, path, trouble = chromium.new_page(), tmp_path / "page.html", []
    page.set_default_timeout(60_000)
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("console", lambda message: trouble.append(message.text))
    page.on("request", lambda sent: sent.url == path.as_uri() or trouble.append(sent.url))

    def open_page(html):
        path.write_text(html, encoding="ascii")
        page.goto(path.as_uri())
        return page

    yield open_page
    page.close()
    assert not trouble


@pytest.fixture
def report(visit, capsys, tmp_path):
    return lambda objects, *argv: visit(run(capsys, tmp_path, objects, *argv, "-o", "html")[1])


def find(page, text):
    """The matches that the first plan lists. Enter does not wait for a pause in the typing."""
    page.get_by_label("Find").first.fill(text)
    page.keyboard.press("Enter")
    return page.locator(".matches").first.locator("button").all_text_contents()


def unfold(page):
    page.evaluate("document.querySelectorAll('details').forEach((each) => each.open = true)")


def resize(page, size):
    """A page is told of its new size just before its next frame."""
    page.set_viewport_size(size)
    page.wait_for_function("width => innerWidth == width", arg=size["width"])
    page.evaluate("new Promise(requestAnimationFrame)")


def marks(page):
    """For each plan, what its tiles say after a node's name."""
    return page.evaluate("""() => [...document.querySelectorAll(".plan")].map((plan) =>
        Object.fromEntries([...plan.querySelectorAll(".node b")].map((mark) =>
            [mark.parentNode.firstChild.data, mark.textContent])))""")


def cut_off(page):
    """The text of each element that is wider than the screen, or that hides part of its content."""
    return page.evaluate("""() => [...document.querySelectorAll("body *:not(svg *, select, input)")]
        .filter((each) => each.checkVisibility() && (
            each.getBoundingClientRect().right > innerWidth ||
            getComputedStyle(each).overflowX != "visible" && each.scrollWidth > each.clientWidth))
        .map((each) => each.textContent.slice(0, 80))""")


def line_count(locator):
    return locator.evaluate("""(element) => {
        const range = new Range();
        range.selectNodeContents(element);
        return range.getClientRects().length;
    }""")


def on(name, replicas, host):
    """A StatefulSet whose pods all go to the nodes labelled with `host`."""
    like = pod(name, cpu="100m")
    like["spec"]["nodeSelector"] = {"host": host}
    return workload("StatefulSet", like, replicas)


def test_nodes_stand_by_pool_and_zone_and_show_their_pods(report):
    page = report(
        [
            node("a", zone="east", labels={"karpenter.sh/nodepool": "spot"}),
            node("b", zone="west", labels={"karpenter.sh/nodepool": "spot"}, unschedulable=True),
            pod("old", cpu=1, node="a"),
            workload("StatefulSet", pod("db", cpu=2, memory="4Gi"), 2),
        ],
        "simulate",
    )
    expect(page.locator(".pool h3")).to_have_text(["spot"])
    expect(page.locator(".cell")).to_have_text(["east 1 node, cpu 75%a", "west 1 node, cpu 0%b"])
    expect(page.locator(".legend .key")).to_have_text(
        ["default/sts/db", "already running", "cordoned"]
    )
    fill = page.locator(".node i").first.evaluate("fill => fill.style.backgroundImage")
    assert re.findall(r"transparent 0 ([\d.]+)%", fill) == ["25.00", "75.00"]
    page.get_by_text("All the reasons and fixes").click()
    expect(page.locator("article").get_by_text("needs 2 cpu, 1 free of 4")).to_be_visible()
    expect(page.locator("article ol li").first).to_have_text("Uncordon b: fits on b")

    page.get_by_label("Filled by").select_option("memory")
    expect(page.locator(".cell").first).to_contain_text("memory 25%")
    page.locator(".node").first.click()
    expect(page.locator(".detail .key")).to_have_text(["default/old", "default/db-0"])


@pytest.mark.parametrize("command", ["simulate", "explain"])
def test_names_stay_text(report, command):
    hostile = node(HOSTILE, zone=HOSTILE, labels={"bayplan/pool": HOSTILE + "\u202e"})
    hostile["spec"]["taints"] = [{"key": HOSTILE, "effect": "NoSchedule"}]
    page = report([hostile, pod("p")], command)
    page.locator(".node").click()
    expect(page.locator(".pool h3")).to_have_text(HOSTILE + r"\u202e")
    expect(page.locator(".detail h3")).to_have_text(HOSTILE)
    expect(page.locator("article")).to_contain_text(f"has the taint {HOSTILE}:NoSchedule")
    expect(page.locator("img")).to_have_count(0)


def test_a_node_with_control_characters_keeps_its_mark(report):
    page = report([node(HOSTILE + "\u202e")], "drain", HOSTILE + "\u202e")
    assert marks(page) == [{HOSTILE + r"\u202e": "drained"}]


def test_a_pod_can_be_found_among_5000_nodes(report):
    many = [node(f"n{i}", zone=f"zone-{i % 3}") for i in range(5000)]
    page = report([*many, pod("needle", cpu=1, node="n4321")], "explain", "needle")
    expect(page.locator(".node")).to_have_count(5000)
    assert page.evaluate("document.body.scrollWidth <= innerWidth")
    assert page.locator(".plan").bounding_box()["height"] < 1500
    page.get_by_label("Find").fill("needle")
    expect(page.locator("output")).to_contain_text("1 pod on 1 of 5,000 nodes")
    expect(page.locator(".node.match i")).to_have_css("outline-style", "solid")
    expect(page.locator(".node.dimmed i").first).to_have_css("outline-style", "none")
    page.keyboard.press("Tab")
    expect(page.locator(":focus")).to_have_text("n4321 1 pod")
    page.keyboard.press("Tab")
    expect(page.locator(".node.match")).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.locator(".detail h3")).to_have_text("n4321")


def test_a_comparison_has_a_plan_for_each_variant(report, tmp_path):
    packing = tmp_path / "packing.json"
    strategy = {"scoringStrategy": {"type": "MostAllocated"}}
    packing.write_text(json.dumps(profile({"NodeResourcesFit": strategy})))
    objects = [node("a", zone="x"), node("b", zone="y"), *pods(2, cpu=1, memory="4Gi")]
    captions = report(objects, "compare", str(packing)).locator(".cell > .faint")
    expect(captions).to_have_count(4)
    shares = [text.split()[-1] for text in captions.all_inner_texts()]
    assert (shares[:2], sorted(shares[2:])) == (["25%", "25%"], ["0%", "50%"])


def test_tables_fold_and_charts_draw(visit):
    table = b.table_of(["name", ">n"], lambda number: (HOSTILE, f"{number:,}"))
    chart = b.Chart(HOSTILE, {HOSTILE: [(0, 0), (60, 7)], "none": []})
    section = b.Section(HOSTILE, [*b.shortened(range(1000, 1100), table), chart])
    page = visit(render("test", [section], [HOSTILE]))
    expect(page.locator("tbody tr:visible")).to_have_count(25)
    page.get_by_text("75 more").click()
    expect(page.locator("tbody tr:visible").last).to_have_text(f"{HOSTILE}1,099")
    expect(page.locator("svg")).to_have_attribute("aria-label", HOSTILE)
    assert page.locator("polyline").first.bounding_box()["width"] > 400


def test_a_replay_counts_in_whole_numbers_and_filters_all_its_incidents(visit):
    hogs = [
        scripted_workload("Deployment", scripted_pod(n, "0s=0, 1m=9Gi")) for n in ("ant", "bee")
    ]
    result = replay(pool(), *hogs, until=2400)
    page = visit(render("replay", replay_report(result), []))
    resize(page, PHONE)
    ticks = page.locator("figure", has_text="Bound pods").locator(".y")
    expect(ticks).to_have_text(["0", "1", "2"])
    assert ticks.first.bounding_box()["height"] >= 12
    how, count = next(iter(result.stops["default/deploy/bee"].items()))
    expect(page.locator("tr", has_text="default/deploy/bee")).to_contain_text(str(count))
    page.get_by_text(re.compile(r"and \d+ more")).click()
    page.get_by_label("Filter").fill(f"{how} BEE-")
    expect(page.locator(".filtered tbody tr:visible")).to_have_count(count)
    resize(page, PHONE)
    assert not cut_off(page)


def test_a_name_is_not_broken_at_its_hyphen(visit):
    page = visit(render("t", [b.Table(["node", "why"], [("general-11", "word " * 400)])], []))
    assert line_count(page.locator("td").first) == 1


@pytest.fixture
def shop(report):
    nodes = [
        node("n1", labels={"host": "one"}),
        node("n10", labels={"host": "one-more"}),
        node("spare", unschedulable=True, taints="node.kubernetes.io/unschedulable:NoSchedule"),
        node("both", unschedulable=True, taints="gpu:NoSchedule"),
        node("gpu", taints="gpu:NoSchedule"),
    ]
    apps = on("web", 2, "one"), on("web-api", 11, "one-more"), on("web-a", 1, "nowhere")
    return report([*nodes, *apps], "simulate")


def test_find_prefers_a_whole_name_to_a_part_of_one(shop):
    expected = {
        "default/sts/web": ["n1 2 pods"],
        " STS/Web ": ["n1 2 pods"],
        "sts/web*": ["n1 2 pods", "n10 11 pods"],
        "sts/we": ["n1 2 pods", "n10 11 pods"],
        "default/sts/web-a": [],  # It is Pending.
        "default/web-api-1": ["n10 1 pod"],
        "web-api-1": ["n10 1 pod"],
        "n1": ["n1"],
        "host=one": ["n1"],
        "cordoned": ["both", "spare"],
        "tainted": ["both", "gpu"],
        "absent": [],
    }
    assert {query: find(shop, query) for query in expected} == expected


@at_both_widths
def test_a_click_on_a_key_or_a_workload_finds_it(shop, size):
    resize(shop, size)
    matches, key = shop.locator(".matches button"), shop.locator(".legend").get_by_text("cordoned")
    key.click()
    expect(matches).to_have_text(["both", "spare"])
    expect(key).to_have_attribute("aria-pressed", "true")
    key.click()
    expect(shop.locator(".dimmed")).to_have_count(0)
    shop.locator("td").get_by_role("button", name="default/sts/web", exact=True).click()
    expect(matches).to_have_text(["n1 2 pods"])
    expect(matches).to_be_in_viewport()
    shop.locator(".node", has_text="n10").click()
    shop.get_by_role("dialog").get_by_role("button", name="default/sts/web-api").first.click()
    expect(matches).to_have_text(["n10 11 pods"])


@at_both_widths
def test_the_keyboard_reaches_every_node_and_leaves_the_panel(report, size):
    nodes = [node(f"n{i}") for i in range(130)]
    page = report([*nodes, pod("p", cpu=1, node="n77")], "simulate")
    resize(page, size)
    page.get_by_label("Find").focus()
    for key, name in ("Tab", "n77"), ("ArrowRight", "n0"), ("End", "n129"), ("ArrowLeft", "n128"):
        page.keyboard.press(key)
        expect(page.locator(":focus")).to_have_attribute("title", re.compile(f"^{name}:"))
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog", name="n128")).to_be_focused()
    page.keyboard.press("Escape")
    expect(page.get_by_role("dialog")).to_be_hidden()
    expect(page.get_by_title("n128:")).to_be_focused()
    page.keyboard.press("Shift+Tab")
    expect(page.get_by_label("Find")).to_be_focused()

    assert find(page, "n1*")[-1] == "and 21 more"
    expect(page.get_by_role("dialog", name="n1", exact=True)).to_be_focused()
    page.keyboard.press("Escape")
    page.get_by_text("and 21 more").press("Enter")
    expect(page.locator(".matches button")).to_have_count(41)
    expect(page.locator(":focus")).to_have_text("n109")


@at_both_widths
def test_long_names_and_many_resources_stay_readable(report, size):
    name = "gke-production-europe-west4-a100-pool-5f3c9a1e-x7k2"
    host, trainer = node(name), pod("trainer-worker-0", cpu=1, memory="1Gi", node=name)
    devices = dict.fromkeys(["nvidia.com/gpu", "vpc.amazonaws.com/efa", "example.com/rdma"], "8")
    host["status"]["allocatable"] |= devices
    trainer["spec"]["containers"][0]["resources"]["limits"] = devices
    page = report([host, trainer], "simulate")
    resize(page, size)
    page.locator(".node", has_text=name).click()
    assert line_count(page.locator(".detail .key")) == 1
    expect(page.locator(".detail li")).to_contain_text("8 nvidia.com/gpu")
    assert not cut_off(page)


def test_compared_plans_share_one_panel_and_their_colours(report):
    wide = workload("StatefulSet", pod("wide", cpu=1, memory="1Gi"), 2)
    tall = workload("StatefulSet", pod("tall", cpu="100m", memory="6Gi"), 1)
    page = report([node("a"), node("b"), node("c"), wide, tall], "compare", PACKING)
    colours = """keys => keys.filter((key) => key.style.cssText)
        .map((key) => [key.textContent, key.style.cssText])"""
    before = page.locator(".legend .key").evaluate_all(colours)
    assert before[:2] == before[2:] and before[0][1] != before[1][1]
    page.get_by_label("Filled by").first.select_option("memory")
    expect(page.get_by_label("Filled by").last).to_have_value("memory")
    assert page.locator(".legend .key").evaluate_all(colours) == before

    page.locator(".plan").last.get_by_title("3 pods").press("Enter")
    expect(page.locator(".detail li")).to_have_count(3)
    page.locator(".node").first.press("Enter")
    expect(page.get_by_role("dialog")).to_contain_text("Bay plan: default")
    expect(page.locator(".detail li")).to_have_count(1)

    assert marks(page) == [{}, dict.fromkeys("abc", "differs from the first")]
    expect(page.locator("body")).to_contain_text("better: nodes used; cpu requested")
    expect(page.locator("body")).to_contain_text("worse: replicas in the fullest node")
    expect(page.get_by_text("Stranded is what is free on a used node")).to_be_visible()


CROWDED = [
    node("a", cpu=6, zone="x"),
    node("b", cpu=6, zone="y", unschedulable=True),
    *(pod(f"low-{i}", cpu=1, node="a") for i in range(6)),
    pod("urgent", cpu=6, priority=10),
    workload("Deployment", pod("web", cpu=1), 125),
]


@pytest.mark.parametrize("command", ["simulate", "explain", "check"])
def test_a_fix_says_how_far_it_goes(report, command):
    page = report(CROWDED, command)
    unfold(page)
    fixes = page.locator("article", has_text="default/web-").get_by_role("heading", level=4)
    expect(fixes.filter(has_text="any one")).to_contain_text("for 1 pod of 125")


@pytest.mark.parametrize("command", ["simulate", "explain"])
def test_every_victim_is_named(report, command):
    page = report(CROWDED, command)
    victims = page.locator("details", has_text="evict").first
    victims.locator("summary").click()
    assert set(re.findall(r"low-\d", victims.inner_text())) == {f"low-{i}" for i in range(6)}


def test_the_page_has_every_word_of_the_text(report, capsys, tmp_path):
    hopeless = pod("hopeless", cpu=99)
    hopeless["spec"]["affinity"] = near("absent") | on_nodes(matchExpressions=[])
    objects = [*CROWDED, hopeless]
    text = run(capsys, tmp_path, objects, "explain")[1]
    for phrase in "any one", "Preemption would make room", "None of the changes":
        assert phrase in text
    shown = iter(report(objects, "explain").locator("body").inner_text().split())
    words = (word for word in text.split() if not re.fullmatch(r"x|\d+\.", word))  # Lists' marks.
    assert [word for word in words if word not in shown] == []


DEMO = ["-f", str(EXAMPLES / "demo")]
KARPENTER = ["-f", str(EXAMPLES / "karpenter/cluster.yaml")]
KARPENTER += ["--instance-types", str(EXAMPLES / "karpenter/types.csv")]
RANKING = ["capacity", "--pool", "general/*", *DEMO]
RANKING += ["--instance-types", str(EXAMPLES / "instance-types.csv")]
BATCHES = ["drain", "-l", "bayplan/pool=general", "--batch", "2", *DEMO]


@pytest.fixture
def answer(visit, capsys):
    """The page of a command, and its JSON."""

    def both(*argv):
        main([*argv, "-o", "json"])
        record = json.loads(capsys.readouterr().out)
        main([*argv, "-o", "html"])
        return visit(capsys.readouterr().out), record

    return both


@pytest.mark.parametrize(
    "argv",
    [
        ["simulate", "--autoscale", *KARPENTER],
        ["explain", *DEMO],
        ["check", *DEMO],
        ["outage", "--each", "zone", *DEMO],
        ["consolidate", "--steer", *DEMO],
        ["compare", PACKING, *DEMO],
        BATCHES,
        RANKING,
    ],
    ids=lambda argv: argv[0],
)
def test_nothing_is_cut_off_or_tiny(visit, capsys, argv):
    main([*argv, "-o", "html"])
    page = visit(capsys.readouterr().out)
    unfold(page)
    sizes = "all => all.map((each) => parseFloat(getComputedStyle(each).fontSize))"
    for size in DESKTOP, PHONE:
        resize(page, size)
        assert not cut_off(page)
        assert min(page.locator("body *:visible").evaluate_all(sizes)) >= 12


def test_a_table_becomes_cards_only_while_it_does_not_fit(visit):
    rows = [("ip-10-0-88-89.eu-central-1.compute.internal", "7", "no room " * 9)]
    folded = b.Folded("more", [b.Table(["node", ">pods", "why"], rows)])
    page = visit(render("t", [folded], []))
    resize(page, PHONE)
    page.get_by_text("more").press("Enter")
    expect(page.locator(".cards td.number")).to_be_visible()
    heading = "cell => getComputedStyle(cell, '::before').content"
    assert "pods" in page.locator("td.number").evaluate(heading)
    assert not cut_off(page)
    resize(page, DESKTOP)
    expect(page.locator("thead")).to_be_visible()


def test_launched_nodes_are_marked_and_warnings_follow_the_verdict(answer):
    page, record = answer("simulate", "--autoscale", *KARPENTER)
    names = [each["name"] for each in record["launched"]]
    assert names and marks(page) == [dict.fromkeys(names, "launched")]
    expect(page.locator(".headline + aside li")).to_have_text(record["warnings"])


def test_an_outage_marks_the_nodes_that_cannot_be_lost(report):
    nodes = [node(name, labels={"host": name}) for name in ("alone", "idle")]
    pair = [node(name, labels={"host": "pair"}) for name in ("left", "right")]
    web = on("web", 1, "pair") | {"kind": "Deployment"}
    (found,) = marks(report([*nodes, *pair, on("db", 1, "alone"), web], "outage"))
    assert found.pop("alone") == "loses replicas"
    assert found in ({"left": "interrupts"}, {"right": "interrupts"})


def test_a_consolidation_marks_what_goes_and_what_is_held(answer):
    page, record = answer("consolidate", *DEMO)
    assert record["removable"] and find(page, "can go") == sorted(record["removable"])
    assert find(page, "held:") == sorted(each["name"] for each in record["staying"])
    assert marks(page)[1] == dict.fromkeys(record["removable"], "can go")


def test_a_rolling_drain_marks_its_batches_and_the_new_nodes(answer):
    page, record = answer(*BATCHES)
    before, after = marks(page)
    batches = enumerate(record["batches"], 1)
    assert before == {name: f"batch {n}" for n, batch in batches for name in batch["nodes"]}
    assert list(after.values()) == ["added"] * len(before)


def test_a_rolling_drain_marks_where_it_sticks(report):
    nodes = [node(name, labels={"bayplan/pool": "old"}) for name in "ab"]
    page = report([*nodes, pod("bare", node="b")], "drain", "a", "b", "--batch", "1")
    assert [name for name, text in marks(page)[1].items() if text == "sticks"] == ["b"]


def test_a_ranking_draws_costs_to_scale(answer):
    page, record = answer(*RANKING)
    costs = [each["monthly"] for each in record["ranking"]]
    widths = [bar.bounding_box()["width"] for bar in page.locator(".bars i").all()]
    assert [w / max(widths) for w in widths] == pytest.approx([c / max(costs) for c in costs], 0.01)
    expect(page.locator(".bars")).to_contain_text("with 1 pod left over")
