"""The report of `compare --versions`."""

from collections.abc import Mapping

from bayplan._questions.bay_plan import BayPlan
from bayplan._questions.compare import Comparison
from bayplan._questions.upgrade import Step, Upgrade, WorkloadChange
from bayplan._wording import counted

from . import blocks as b
from .compare import packing_report


def upgrade_report(upgrade: Upgrade, plans: Mapping[str, BayPlan]) -> b.Blocks:
    refused = {each.version: each.message for each in upgrade.refusals}
    for step in upgrade.steps:
        yield from _step(step, refused)
        yield b.Section("")
    if upgrade.variants:
        yield from packing_report(Comparison(upgrade.variants, upgrade.warnings), plans)


def _step(step: Step, refused: Mapping[str, str]) -> b.Blocks:
    title = f"From {step.before} to {step.after}"
    gaps = [each.unplaced_after - each.unplaced_before for each in step.workloads]
    stop, start = sum(gap for gap in gaps if gap > 0), -sum(gap for gap in gaps if gap < 0)
    if version := next((each for each in (step.after, step.before) if each in refused), None):
        yield b.Headline(f"{title}: {version} refuses the configuration.", False, refused[version])
    else:
        outcome = f"{counted(stop, 'pod')} would stop fitting, and {start:,} would start"
        same = "no pod would stop or start fitting"
        yield b.Headline(f"{title}: {outcome if gaps else same}.", not stop)
    if step.workloads:
        yield b.Section("Pods", b.shortened(step.workloads, b.list_of(_workload)))
    if step.plugins:
        rows = ((each.profile, each.plugin, each.change, each.detail) for each in step.plugins)
        yield b.Section("Plugins", [b.Table(["profile", "plugin", "change", "at"], rows)])
    items = (
        b.Item(f"{'now' if each.on else 'no longer'}: {each.effect}", "-", each.name)
        for each in step.behaviours
    )
    yield b.Section("Behaviours", [b.List(items)])


def _workload(change: WorkloadChange) -> b.Item:
    return b.Item(
        f"{change.name}: {counted(change.unplaced_after, 'pod')} without a node, "
        f"instead of {change.unplaced_before:,}",
        "x" if change.unplaced_after > change.unplaced_before else "-",
        under=[b.Paragraph(b.Span(change.message, "faint"))],
    )
