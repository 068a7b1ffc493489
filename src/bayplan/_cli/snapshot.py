"""`bayplan snapshot`."""

import sys
from typing import Annotated, Literal

from cyclopts import Parameter

from bayplan._world.progress import no_progress

from .options import FORMAT, Inputs, Names, progress, warn

_DEFAULTS = Inputs()


def snapshot(
    *,
    keep_annotation: Annotated[Names, Parameter(metavar="KEY")] = (),
    output: Annotated[Literal["json"], FORMAT] = "json",
    inputs: Inputs = _DEFAULTS,
) -> int:
    """Print what scheduling reads of a cluster, with no env values, commands or Secrets.

    For example:
      bayplan snapshot --context prod > prod.json
      bayplan snapshot -f dump.yaml > clean.json

    Parameters
    ----------
    keep_annotation
        An annotation that your plugins read, as in example.com/*. May be repeated.
    """
    from bayplan._config import provisional
    from bayplan._questions.snapshot import snapshot_lines

    configuration = provisional(inputs.configuration(), inputs.emulation())
    cluster, _ = inputs.connect()
    warnings: list[str] = []
    lines = snapshot_lines(
        configuration, cluster, inputs.filename, keep_annotation, warnings.append
    )
    with (no_progress if sys.stdout.isatty() else progress())("Taking a snapshot", None):
        sys.stdout.buffer.writelines(lines)
    warn(warnings)
    return 0
