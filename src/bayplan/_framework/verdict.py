"""What the filters made of some nodes, as a plugin sees it."""

from collections import Counter
from typing import Protocol

from bayplan._cluster import Mask, Nodes


class Verdict(Protocol):
    """A node counts only under the first plugin that rejected it."""

    @property
    def nodes(self) -> Nodes:
        """Those that were filtered. Each mask has an entry for each of them."""

    @property
    def feasible(self) -> Mask: ...

    @property
    def resolvable(self) -> Mask:
        """The rejected nodes where evicting pods could help."""

    def rejected_by(self, plugin: str, reason: str | None = None) -> Mask:
        """The nodes that this plugin rejected, for that reason or for any."""

    def reasons(self) -> Counter[str]:
        """How many nodes each reason holds for."""
