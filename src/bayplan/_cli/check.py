"""`bayplan check`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from bayplan._errors import InputError
from bayplan._wording import did_you_mean

from .options import AUTOSCALING, FORMAT, Names, Offline, choices, warn
from .output import show


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class _Options(Offline):
    output: Annotated[Literal["text", "json", "markdown", "html", "junit"], FORMAT] = "text"  # type: ignore[assignment]
    autoscale: Annotated[bool | None, Parameter(negative="--no-autoscale", group=AUTOSCALING)] = (
        None  # type: ignore[assignment]
    )
    """Count on the nodes that the cluster's autoscaler would launch. Here it is the default."""


_DEFAULTS = _Options()


def check(
    *,
    allow: Annotated[Names, Parameter(metavar="REASON")] = (),
    options: _Options = _DEFAULTS,
) -> int:
    """Pass or fail a release. Only what the manifests and what-ifs change is judged.

    For example:
      bayplan check --cluster -f release.yaml
      bayplan check -f snapshot.json -f release.yaml -o markdown

    The exit status is 1 if a finding is an error.

    Parameters
    ----------
    allow
        Accept the findings of this reason, as in Uncounted. May be repeated.
    """
    if not (options.filename or options.scale or options.remove_nodes or options.add_nodes):
        raise InputError("there is nothing to check: name the release with -f, or give --scale")
    for path in map(Path, options.filename):
        if path.is_file() and not path.stat().st_size:  # It would pass for a harmless release.
            raise InputError(f"{path} is empty: did the command that wrote it fail?")
    from bayplan._controllers.apply import InvalidManifestError
    from bayplan._questions.check import MOST_RUNS, REASONS, Check, check_release, explain_release
    from bayplan._report.check import check_report, junit
    from bayplan._report.data import write_utf8

    for reason in allow:
        if reason not in REASONS:
            hint = did_you_mean(reason, REASONS) or f"; they are {', '.join(REASONS)}"
            raise InputError(f"--allow: {reason!r} is not a reason{hint}")
    try:
        worlds = options.load_each([options.configuration()] * MOST_RUNS, shuffled=True)
        answer, world = check_release(worlds, allow)
        plan, why = options.bay_plan(world), explain_release(world, answer, options.explained)
    except InvalidManifestError as error:
        if "Invalid" in allow:  # Nothing has been checked, so the release cannot pass.
            raise
        answer, plan = Check(False, (error.finding,), (), 0, ("nothing else was checked",)), None
        why = iter(())
    if options.output == "junit":
        warn(answer.warnings)
        write_utf8(junit(answer, choices[0]))
    else:
        show(options, "check", answer, lambda: check_report(answer, plan, why))
    return int(not answer.ok)
