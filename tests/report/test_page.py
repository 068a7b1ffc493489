"""The HTML page, in headless Chromium."""

import json
import os
import re

import pytest
from playwright.sync_api import expect, sync_playwright

from bayplan._report import blocks as b
from bayplan._report.page import page as render
from bayplan._report.replay import replay_report
from bayplan.testing import node, pod, pods, profile
from tests.explain.builders import run, workload
from tests.kubelet.builders import pod as scripted_pod
from tests.kubelet.builders import pool
from tests.kubelet.builders import workload as scripted_workload
from tests.replay.helpers import replay
from tools import browser
from tools.binaries import BinaryUnavailable

HOSTILE = "</script><img src=x onerror=alert(1)><!--'\"&amp;é😀"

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
        yield driver.chromium.launch(executable_path=executable, args=list(browser.OFFLINE))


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
    expect(page.locator(".legend span")).to_have_text(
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
    expect(page.locator(".detail td:first-child")).to_have_text(
        ["requested", "default/old", "default/db-0"]
    )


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


def test_a_pod_can_be_found_among_5000_nodes(report):
    many = [node(f"n{i}", zone=f"zone-{i % 3}") for i in range(5000)]
    page = report([*many, pod("needle", cpu=1, node="n4321")], "explain", "needle")
    expect(page.locator(".node")).to_have_count(5000)
    assert page.evaluate("document.body.scrollWidth <= innerWidth")
    assert page.locator(".plan").bounding_box()["height"] < 1500
    page.get_by_label("Find").fill("needle")
    expect(page.locator("output")).to_have_text("1 of 5,000 nodes")
    page.locator(".node:not(.dimmed)").click()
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
    section = b.Section(HOSTILE, [*b.shortened(range(1000, 1100), 25, table), chart])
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
    page.set_viewport_size({"width": 360, "height": 700})
    ticks = page.locator("figure", has_text="Bound pods").locator(".y")
    expect(ticks).to_have_text(["0", "1", "2"])
    assert ticks.first.bounding_box()["height"] >= 12
    how, count = next(iter(result.stops["default/deploy/bee"].items()))
    expect(page.locator("tr", has_text="default/deploy/bee")).to_contain_text(str(count))
    page.get_by_text(re.compile(r"and \d+ more")).click()
    page.get_by_label("Filter").fill(f"{how} BEE-")
    expect(page.locator(".filtered tbody tr:visible")).to_have_count(count)


def test_a_name_is_not_broken_at_its_hyphen(visit):
    page = visit(render("t", [b.Table(["node", "why"], [("general-11", "word " * 400)])], []))
    lines = """cell => {
        const range = new Range();
        range.selectNodeContents(cell);
        return range.getClientRects().length;
    }"""
    assert page.locator("td").first.evaluate(lines) == 1
