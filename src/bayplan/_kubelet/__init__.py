"""A model of the kubelet: what a node reports, which pods it admits and which it evicts.

It runs no containers and is always told the time. `bayplan replay` and `bayplan nodes` drive it.
"""

from .admission import PRESSURE_TAINTS, Rejection
from .annotations import NodeScript, PodScript
from .config import KubeletConfig
from .curve import Curve
from .events import KubeletEvent
from .kubelet import Kubelet
from .machine import Machine
from .pod_run import PodRun
from .status import REPORT_SECONDS, StatusReporter, machine_status, stamp, volumes_in_use

__all__ = [
    "PRESSURE_TAINTS",
    "REPORT_SECONDS",
    "Curve",
    "Kubelet",
    "KubeletConfig",
    "KubeletEvent",
    "Machine",
    "NodeScript",
    "PodRun",
    "PodScript",
    "Rejection",
    "StatusReporter",
    "machine_status",
    "stamp",
    "volumes_in_use",
]
