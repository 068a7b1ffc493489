"""The report of `outage`."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from operator import attrgetter

from bayplan._questions.bay_plan import BayPlan
from bayplan._questions.outage import Outage, Scenario, Survival
from bayplan._wording import counted, some, some_names

from . import blocks as b
from .reasons import Reason, reason_list

_RANKED, _DETAILED, _WORKLOADS = 15, 3, 10


def outage_report(answer: Outage, plan: BayPlan | None) -> b.Blocks:
    scenarios, noun = answer.scenarios, answer.each
    if noun not in ("node", "zone"):
        noun = f"{noun} group"
    harmful = [each for each in scenarios if each.missing or each.interrupted]
    lasting = [each.name for each in scenarios if each.missing]
    if lasting:
        share = f"{len(lasting):,} of {counted(len(scenarios), noun)}"
        verdict = f"For {share}, an outage leaves replicas missing: {some_names(lasting)}."
    elif answer.short:
        verdict = "Some replicas have no room even without an outage."
    else:
        verdict = f"Whichever {noun} is lost, every replica comes back."
    stopped = {w.name for each in harmful for w in each.workloads if not w.at_once}
    more = f"{counted(len(stopped), 'workload')} would have no replica left at first."
    yield b.Headline(verdict, answer.ok, more if stopped else "No workload loses all its replicas.")
    if answer.short:
        yield b.Paragraph(b.Span(f"Short before any outage: {some(answer.short, 10)}", "bad"))
    if harmful:
        yield b.Section("Single points of failure", _ranking(harmful, noun))
    if plan:
        loses, interrupts = b.Span("loses replicas", "bad"), b.Span("interrupts", "caution")
        marks = [(name, loses if s.missing else interrupts) for s in harmful for name in s.nodes]
        yield b.Plan(f"What the loss of each {noun} does", plan, marks)
    # If nothing is harmed, the first shows what an outage would look like.
    shown = harmful or [each for each in scenarios if each.workloads][:1]
    alike = defaultdict(list)
    for each in shown:
        alike[each.workloads, each.wait_seconds].append(each)
    yield from b.shortened(list(alike.values()), lambda few: map(_details, few), _DETAILED)


def _ranking(harmful: Sequence[Scenario], noun: str) -> b.Blocks:
    columns: dict[str, Callable[[Scenario], int]] = {
        ">nodes": lambda each: len(each.nodes),
        ">workloads down": attrgetter("down"),
        ">interrupted": attrgetter("interrupted"),
        ">replicas missing": attrgetter("missing"),
        ">nodes launched": attrgetter("launched_nodes"),
    }
    if noun == "node":
        del columns[">nodes"]
    if not any(each.launched_nodes for each in harmful):
        del columns[">nodes launched"]

    def row(each: Scenario) -> Sequence[b.Text]:
        counts = (f"{count(each):,}" for count in columns.values())
        return b.judged(each.name, not each.missing), *counts

    return b.shortened(harmful, b.table_of((noun, *columns), row), _RANKED)


def _details(alike: Sequence[Scenario]) -> b.Section:
    """Of outages that do the same to every workload."""

    def row(each: Survival) -> Sequence[b.Text]:
        return (
            each.name,
            f"{each.replicas:,}",
            b.Span(f"{each.at_once:,}", "" if each.at_once else "caution"),
            b.judged(f"{each.after_rescheduling:,}", not each.missing),
        )

    scenario, names = alike[0], [each.name for each in alike]
    table = b.table_of(("workload", ">ready before", ">right after", ">once rescheduled"), row)
    blocks = list(b.shortened(scenario.workloads, table, _WORKLOADS))
    causes = [Reason(c.reason, c.message, [w.name]) for w in scenario.workloads for c in w.causes]
    if causes:
        blocks.append(reason_list(causes, "x"))
    wait = f"pods are replaced after up to {scenario.wait_seconds:,} s"
    title = f"Without {'any one of ' * bool(names[1:])}{some(names, _RANKED)}"
    return b.Section(title, blocks, wait * bool(scenario.wait_seconds))
