"""What is left of each workload when a node, or all those with some label, fail without warning?"""

from .failure import failures
from .records import Outage, Scenario, Survival
from .scenarios import lose_each

__all__ = ["Outage", "Scenario", "Survival", "failures", "lose_each"]
