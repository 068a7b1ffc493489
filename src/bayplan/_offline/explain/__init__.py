"""Why a pod goes where it goes, or nowhere, and what would change that."""

from .asking import explanations
from .explainer import Explainer
from .records import (
    Blocker,
    Comparison,
    Difference,
    Explanation,
    Fix,
    NodeGroup,
    NodeVerdict,
    Obstacle,
    Preemption,
)

__all__ = [
    "Blocker",
    "Comparison",
    "Difference",
    "Explainer",
    "Explanation",
    "Fix",
    "NodeGroup",
    "NodeVerdict",
    "Obstacle",
    "Preemption",
    "explanations",
]
