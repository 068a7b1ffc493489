"""A pod with scheduling gates waits outside the queue until they are removed."""

from collections.abc import Iterator

from bayplan import Cycle, Node, Plugin, Pod, Reject, Suggestion


class SchedulingGates(Plugin):
    wakes_on = {}

    def pre_enqueue(self, pod: Pod) -> Reject | None:
        if gates := pod.spec.scheduling_gates:
            return Reject(
                f"waiting for scheduling gates: [{' '.join(g.name for g in gates)}]",
                code="SchedulingGated",
            )
        return None

    def describe(self, cycle: Cycle, node: Node, reason: str) -> str:
        gates = ", ".join(gate.name for gate in cycle.pod.spec.scheduling_gates)
        return f"it is held by the scheduling gate {gates}"

    def suggest_fixes(self, cycle: Cycle, node: Node, reason: str) -> Iterator[Suggestion]:
        gates = ", ".join(gate.name for gate in cycle.pod.spec.scheduling_gates)
        text = f"remove the scheduling gate {gates}"
        yield Suggestion(text, lambda pod: pod["spec"].pop("schedulingGates"))
