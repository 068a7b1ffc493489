"""The report of `outage`."""

from collections.abc import Sequence

from bayplan._questions.bay_plan import BayPlan
from bayplan._questions.outage import Outage, Scenario, Survival
from bayplan._wording import counted, some

from . import blocks as b

_RANKED, _DETAILED, _WORKLOADS = 15, 3, 10


def outage_report(answer: Outage, plan: BayPlan | None) -> b.Blocks:
    scenarios, noun = answer.scenarios, answer.each
    if noun not in ("node", "zone"):
        noun = f"{noun} group"
    harmful = [each for each in scenarios if each.missing or each.interrupted]
    lasting = [each.name for each in scenarios if each.missing]
    if lasting:
        share = f"{len(lasting):,} of {counted(len(scenarios), noun)}"
        verdict = f"{share} cannot be lost without losing replicas: {some(lasting)}."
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
        launches = any(each.launched_nodes for each in harmful)
        headings = (noun, ">nodes", ">workloads down", ">interrupted", ">replicas missing")

        def row(each: Scenario) -> Sequence[b.Text]:
            counts = len(each.nodes), each.down, each.interrupted, each.missing
            shown = (*counts, each.launched_nodes) if launches else counts
            return b.judged(each.name, not each.missing), *(f"{count:,}" for count in shown)

        table = b.table_of((*headings, ">new nodes") if launches else headings, row)
        yield b.Section("Single points of failure", b.shortened(harmful, _RANKED, table))
    if plan:
        loses, interrupts = b.Span("loses replicas", "bad"), b.Span("interrupts", "caution")
        marks = [(name, loses if s.missing else interrupts) for s in harmful for name in s.nodes]
        yield b.Plan(f"What the loss of each {noun} does", plan, marks)
    # If nothing is harmed, the first shows what an outage would look like.
    shown = harmful or [each for each in scenarios if each.workloads][:1]
    yield from map(_details, shown[:_DETAILED])
    if rest := shown[_DETAILED:]:
        summary = b.Span(f"and {len(rest):,} more", "faint")
        yield b.Folded(summary, map(_details, rest), advice=": see -o json or -o html")


def _details(scenario: Scenario) -> b.Section:
    def row(each: Survival) -> Sequence[b.Text]:
        # The scheduler's first sentence says the most. JSON and the page have the rest.
        few = "; ".join(f"{c.reason}: {c.message.partition('. ')[0]}" for c in each.causes[:2])
        causes = [f"{c.reason}: {c.message}" for c in each.causes]
        return (
            each.name,
            f"{each.replicas:,}",
            b.Span(f"{each.at_once:,}", "" if each.at_once else "caution"),
            b.judged(f"{each.after_rescheduling:,}", not each.missing),
            few if few == "; ".join(causes) else b.Folded(few, map(b.Paragraph, causes)),
        )

    table = b.table_of(("workload", ">ready", ">at once", ">rescheduled", "why not all"), row)
    wait = f"pods are replaced after up to {scenario.wait_seconds:,} s" * bool(
        scenario.wait_seconds
    )
    return b.Section(
        f"Without {scenario.name}", b.shortened(scenario.workloads, _WORKLOADS, table), wait
    )
