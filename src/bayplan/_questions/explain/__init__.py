"""Why a pod goes where it goes, or nowhere, and what would change that."""

from bayplan._world.journal import Finding

from .blockers import distinct_blockers
from .dry_run import DryRun
from .explainer import Explainer
from .records import (
    Blocker,
    Difference,
    Explanation,
    Fix,
    GroupBlocker,
    NodeGroup,
    NodeVerdict,
    Preemption,
    ScoreComparison,
)
