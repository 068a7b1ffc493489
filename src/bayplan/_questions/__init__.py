"""The world in memory: the scheduler on a virtual clock, and the questions that it can answer."""
