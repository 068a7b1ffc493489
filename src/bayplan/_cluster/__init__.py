"""What is where now: node columns, pod indexes, nominations and stores of other objects."""

from .columns import Floats, Ints, Mask
from .domains import Domains
from .node import Node
from .nodes import CLUSTER, Nodes
from .nominations import Nominations
from .pods import Pods
from .selector_index import SelectorIndex
from .state import Cluster
from .store import Store
