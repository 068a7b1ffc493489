"""DynamicResources at each extension point."""

import msgspec

from bayplan.cluster import Node, Nodes
from bayplan.framework import SKIP, Cycle, Plugin, Reject, Rejects, SchedulingError, Skip, Verdict
from bayplan.objects import Pod
from bayplan.objects.duration import Duration


class _NoClaims:
    """Saved in the cycle of a pod that gives this plugin nothing to do."""


_NO_CLAIMS = _NoClaims()


class DynamicResources(Plugin):
    class Args(msgspec.Struct, frozen=True, rename="camel"):
        filter_timeout: Duration = Duration(10)

        def __post_init__(self) -> None:
            if self.filter_timeout < 0:
                raise ValueError("filterTimeout must be zero or positive")

    def pre_enqueue(self, pod: Pod) -> Reject | None:
        return None

    def pre_filter(self, cycle: Cycle, nodes: Nodes) -> Reject | Skip | None:
        if cycle.pod.spec.resource_claims:
            raise SchedulingError("pods with resource claims are not supported")
        cycle.save(_NO_CLAIMS)
        return SKIP

    def filter(self, cycle: Cycle, nodes: Nodes) -> Rejects:
        return None

    async def post_filter(self, cycle: Cycle, verdict: Verdict) -> Reject:
        if cycle.find(_NoClaims) is None:
            return Reject("not found", resolvable=False)
        return Reject("no new claims to deallocate")

    def reserve(self, cycle: Cycle, node: Node) -> Reject | Skip | None:
        return SKIP

    async def pre_bind(self, cycle: Cycle, node_name: str) -> Reject | None:
        return None
