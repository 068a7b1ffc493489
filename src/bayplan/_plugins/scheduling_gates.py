"""A pod with scheduling gates waits outside the queue until they are removed."""

from bayplan._framework import Plugin, Reject
from bayplan._objects import Pod


class SchedulingGates(Plugin):
    wakes_on = {}

    def pre_enqueue(self, pod: Pod) -> Reject | None:
        if gates := pod.spec.scheduling_gates:
            return Reject(f"waiting for scheduling gates: [{' '.join(g.name for g in gates)}]")
        return None
