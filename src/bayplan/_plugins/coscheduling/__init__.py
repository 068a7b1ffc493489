"""The two PodGroup APIs. Their plugins declare gangs, and the scheduler places those."""
