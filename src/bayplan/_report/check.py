"""The report of `check`, and its JUnit form."""

from collections import defaultdict
from collections.abc import Iterable
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from bayplan._questions.bay_plan import BayPlan
from bayplan._questions.check import Check, CheckedWorkload
from bayplan._questions.explain import Explanation
from bayplan._questions.results import Finding
from bayplan._release import Choice
from bayplan._wording import counted, printable, some

from . import blocks as b
from .cost import counts_on, launched_section
from .explain import article, for_more
from .reasons import in_the_way, of_findings, worth_knowing


def check_report(
    answer: Check, plan: BayPlan | None, explanations: Iterable[tuple[Explanation, int]]
) -> b.Blocks:
    """Only the page reads `explanations`."""
    if errors := of_findings(answer.findings, "error"):
        causes = dict.fromkeys(f"{each.subjects[0]} ({each.name})" for each in errors)
        yield b.Headline("The release fails.", False, f"In the way: {some(list(causes), 1)}.")
    else:
        placed = counted(sum(each.placed for each in answer.workloads), "new pod")
        more = f"{placed} can be placed." if answer.workloads else "It places no new pod."
        yield b.Headline("The release passes.", True, more + counts_on(answer.launched))
    if answer.pending_before:
        count = counted(answer.pending_before, "pod")
        yield b.Paragraph(f"Not judged: {count} Pending in the cluster already.")
    yield from in_the_way(errors)
    if answer.workloads:
        ordered = sorted(answer.workloads, key=lambda each: not each.pending)
        yield b.Section(
            "", b.shortened(ordered, b.table_of(("workload", ">new pods placed"), _row))
        )
    yield from launched_section(answer.launched)
    yield from worth_knowing(of_findings(answer.findings, "warning"))
    if plan:
        yield b.Plan("After the release", plan)
    if stuck := next((each.name for each in answer.workloads if each.pending), None):
        articles = (article(each, waiting=count) for each, count in explanations if not each.fits)
        yield for_more(stuck, articles)


def _row(workload: CheckedWorkload) -> tuple[b.Text, ...]:
    count = f"{workload.placed:,} of {workload.placed + workload.pending:,}"
    return workload.name, b.judged(count, not workload.pending)


def junit(answer: Check, choice: Choice) -> bytes:
    """One test case for each object. CI systems take a suite without cases for a fault."""
    by_object = defaultdict[str, list[Finding]](list, {each.name: [] for each in answer.workloads})
    for finding in answer.findings:
        by_object[finding.object].append(finding)
    root = Element("testsuites")
    suite = SubElement(root, "testsuite", name="bayplan check", tests=str(len(by_object) or 1))
    SubElement(
        SubElement(suite, "properties"), "property", name="kubernetes", value=printable(str(choice))
    )
    for name, findings in (by_object or {"release": []}).items():
        case = SubElement(suite, "testcase", classname="bayplan check", name=printable(name))
        lines = "\n".join(printable(f"{each.reason}: {each.message}") for each in findings)
        if first := next((each for each in findings if each.severity == "error"), None):
            message = printable(first.message)
            SubElement(case, "failure", type=first.reason, message=message).text = lines
        elif lines:
            SubElement(case, "system-out").text = lines
    suite.set("failures", str(len(suite.findall("*/failure"))))
    SubElement(suite, "system-err").text = "\n".join(map(printable, answer.warnings))
    indent(root)
    written: bytes = tostring(root, encoding="utf-8", xml_declaration=True)
    return written + b"\n"
