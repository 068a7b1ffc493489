"""A pod that names a node fits only there."""

from bayplan import NODE, Change, Cycle, Nodes, Plugin, Reject

from .helpers import always, spec_alone

NAME_NOT_MATCHED = "node(s) didn't match the requested node name"


class NodeName(Plugin):
    wakes_on = {NODE: Change.ADDED}
    cheap_filter = True
    shape_key = spec_alone
    _is_node_local = always

    def filter(self, cycle: Cycle, nodes: Nodes) -> Reject | None:
        if name := cycle.pod.node_name:
            others = ~nodes.named([name])
            return Reject(NAME_NOT_MATCHED, where=others, resolvable=False, code="NodeNameMismatch")
        return None
