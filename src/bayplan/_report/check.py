"""The report of `check`, and its JUnit form."""

import shlex
from collections import defaultdict
from collections.abc import Iterable
from itertools import chain
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from bayplan._questions.bay_plan import BayPlan
from bayplan._questions.check import Check, CheckedWorkload
from bayplan._questions.explain import Explanation
from bayplan._questions.results import Finding
from bayplan._release import Choice
from bayplan._wording import counted, printable, some

from . import blocks as b
from .explain import article
from .launched import launched_section

_ROWS = 25


def check_report(
    answer: Check, plan: BayPlan | None, reasons: Iterable[tuple[Explanation, int]]
) -> b.Blocks:
    """Only the page reads `reasons`."""
    errors = [each for each in answer.findings if each.severity == "error"]
    if errors:
        causes = some([f"{each.object} ({each.reason})" for each in errors], 2)
        yield b.Headline("The release fails.", False, f"In the way: {causes}.")
        yield b.Section("Errors", b.shortened(errors, _ROWS, lambda fs: b.List(map(_item, fs))))
    else:
        placed = counted(sum(each.placed for each in answer.workloads), "new pod")
        more = f"{placed} can be placed." if answer.workloads else "It places no new pod."
        if answer.launched:
            more += f" That counts on {counted(len(answer.launched), 'node')} yet to be launched."
        yield b.Headline("The release passes.", True, more)
    if rest := answer.findings[len(errors) :]:
        yield b.Section("Worth knowing", b.shortened(rest, _ROWS, lambda f: b.List(map(_item, f))))
    if answer.workloads:
        ordered = sorted(answer.workloads, key=lambda each: not each.pending)
        table = b.table_of(("workload", ">new pods placed"), _row)
        yield b.Section("", b.shortened(ordered, _ROWS, table))
    yield from launched_section(answer.launched)
    if answer.pending_before:
        count = counted(answer.pending_before, "pod")
        yield b.Section("", [b.Paragraph(f"Not judged: {count} Pending in the cluster already.")])
    if stuck := next((each.name for each in answer.workloads if each.pending), None):
        command = f"bayplan explain --simulate {shlex.quote(stuck)}"
        articles = (article(each, waiting=count) for each, count in reasons if not each.fits)
        further = b.Paragraph(f"For more, with the same input: {command}")
        yield b.Folded("Reasons and fixes", chain(articles, [further]), command=command)
    if plan:
        yield b.Plan("After the release", plan)


def _item(finding: Finding) -> b.Item:
    text = b.strong(f"{finding.reason}:"), f" {finding.object}: {finding.message}"
    return b.Item(text, "x" if finding.severity == "error" else "!")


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
