"""The machines that a cloud sells, and their prices: from files, and from the cluster's nodes."""

from .instance_type import CAPACITY_TYPE, ON_DEMAND, SPOT, InstanceType, Offering, capacity_type_of
from .known import InstanceTypes
from .sizing import NodeClass, Size

__all__ = [
    "CAPACITY_TYPE",
    "ON_DEMAND",
    "SPOT",
    "InstanceType",
    "InstanceTypes",
    "NodeClass",
    "Offering",
    "Size",
    "capacity_type_of",
]
