"""Why a pod goes where it goes, or nowhere, and what would change that."""

from bayplan._world.journal import Finding

from .blockers import distinct_blockers
from .explainer import Explainer, explain_pending
from .records import (
    Blocker,
    Explanation,
    Fix,
    GroupBlocker,
    NodeGroup,
    Preemption,
    ScoreComparison,
)
