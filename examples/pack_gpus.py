"""A first plugin: `bayplan simulate -f FILE --plugin examples/pack_gpus.py`."""

import numpy as np

import bayplan

GPU = "nvidia.com/gpu"


class PackGpus(bayplan.Plugin):
    weight = 10

    def score(self, cycle: bayplan.Cycle, nodes: bayplan.Nodes) -> bayplan.Scores:
        after = nodes.requested(GPU) + cycle.pod.request(GPU)
        return np.minimum(100 * after / np.maximum(nodes.allocatable(GPU), 1), 100)
