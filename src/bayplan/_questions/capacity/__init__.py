"""How much more fits, and how few nodes would do. Neither answer counts on evicting anything."""

from .copies import Copies, count_copies
from .pool import PoolSize, size_pool

__all__ = ["Copies", "PoolSize", "count_copies", "size_pool"]
