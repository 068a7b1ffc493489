"""A model of the kubelet: what a node reports, which pods it admits and which it evicts.

It runs no containers and is always told the time. `bayplan replay` and `bayplan nodes` drive it.
"""

from .config import KubeletConfig
from .kubelet import Kubelet
from .machine import Machine
from .news import News
from .script import NodeScript, PodScript

__all__ = ["Kubelet", "KubeletConfig", "Machine", "News", "NodeScript", "PodScript"]
