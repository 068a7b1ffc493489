"""The scheduler, kubelets and controllers together, on a clock that jumps to the next event.

traces.py       CSV files to manifests, through csv_table.py
annotations.py  what each pod and node is to do, and when
loop.py         runs the timers that are due, lets the scheduler run, and jumps the clock
pods.py         a pod's life from arrival to replacement; controllers.py says what replaces it
node.py         a node's kubelet, taints and failure
recorder.py     events and gauges, from which it makes the records of results.py
"""

from .loop import Replay
from .results import ReplayResult
from .traces import Traces

__all__ = ["Replay", "ReplayResult", "Traces"]
