"""Prints an offline command's answer in the format that `-o` names."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Protocol

from .options import Offline, Planning, choices, costs, findings, input_warnings, warn

if TYPE_CHECKING:
    from bayplan._questions.steps import Step
    from bayplan._report.blocks import Blocks


class _Answer(Protocol):
    @property
    def warnings(self) -> Sequence[str]: ...


def show(options: Offline, command: str, answer: _Answer, report: Callable[[], "Blocks"]) -> None:
    """JSON needs no report, so none is made."""
    from bayplan._report import blocks as b
    from bayplan._report import data
    from bayplan._report.cost import cost_section

    input_warnings.clear()  # The answer has them, some as its findings.
    what_ifs = next(iter(costs), None)
    cost = what_ifs and what_ifs.with_launched(getattr(answer, "launched", ()))

    def blocks() -> "Blocks":
        is_partial = any(each.reason == "PartialInput" for found in findings for each in found)
        yield from b.in_doubt(report()) if is_partial else report()
        # The report has priced the nodes that are launched, where it lists them.
        if cost and what_ifs and (what_ifs.added or what_ifs.removed):
            yield cost_section(cost)
        if options.output == "text":
            warn(answer.warnings, set_apart=True)
        elif options.output == "markdown" and answer.warnings:
            yield b.Section("Warnings", [b.List(map(b.Item, answer.warnings))])
        yield b.Footnote(f"Decided as {'; '.join(map(str, choices))}.")

    try:
        if options.output == "json":
            data.print_json(answer, choices[0], cost)
        elif options.output == "markdown":
            from bayplan._report.markdown import markdown

            data.write_utf8(markdown(blocks()).encode())
        elif options.output == "html":
            from bayplan._report.page import page

            print(page(command, blocks(), answer.warnings))
        else:
            from bayplan._report.text import print_text

            print_text(blocks())
    finally:  # A reader that stops early, as `head` does, must not lose the warnings.
        warn(answer.warnings)


def show_plan(
    options: Planning,
    command: str,
    answer: _Answer,
    report: Callable[[], "Blocks"],
    steps: "Sequence[Step] | None",
) -> None:
    """As `show`, or as a script. `steps` is None if there is no safe plan."""
    if options.output != "script":
        show(options, command, answer, report)
        return
    from bayplan._report import data, script

    warn(answer.warnings)
    if steps is None:
        warn([why := f"there is no safe plan: bayplan {command} says why, without -o script"])
        data.write_utf8(script.refusal(why).encode())
    else:
        given = {"kubeconfig": options.kubeconfig, "context": options.context}
        flags = [f"--{flag}={value}" for flag, value in given.items() if value]
        data.write_utf8(script.script(steps, flags).encode())
