"""What is left of each workload when a node, or all those with some label, fail without warning?"""

from .records import Outage, Scenario, Survival
from .scenarios import lose_each

__all__ = ["Outage", "Scenario", "Survival", "lose_each"]
