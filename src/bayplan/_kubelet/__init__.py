"""A model of the kubelet: what a node reports, which pods it admits and which it evicts.

It runs no containers and is always told the time. `bayplan replay` and `bayplan nodes` drive it.
"""

from .admission import PRESSURE_TAINTS, Rejection
from .annotations import Curve, NodeScript, PodScript
from .config import KubeletConfig
from .kubelet import Kubelet
from .machine import Machine
from .pod_run import KubeletEvent, PodRun
from .status import REPORT_SECONDS, StatusReporter, machine_status, volumes_in_use
