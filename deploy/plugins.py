"""Every plugin in this file is enabled. Replace this one with your own."""

import bayplan


class NoSpot(bayplan.Plugin):
    """Keeps pods labelled `spot: never` off nodes labelled `capacity: spot`."""

    def filter(self, cycle: bayplan.Cycle, nodes: bayplan.Nodes) -> bayplan.Reject | None:
        if cycle.pod.labels.get("spot") != "never":
            return None
        spot = nodes.has_label("capacity", "spot")
        return bayplan.Reject("node(s) were spot instances", where=spot, resolvable=False)
