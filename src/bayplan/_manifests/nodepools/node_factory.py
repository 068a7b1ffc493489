"""The input's pools, and nodes made from them under names not used before."""

from collections import Counter

from bayplan._errors import InputError
from bayplan._manifests.limits import MAX_POOL_NODES
from bayplan._manifests.nodepools.nodepool import NodePool
from bayplan._manifests.reading.catalog import NODE_POOL
from bayplan._manifests.reading.inventory import Inventory
from bayplan._manifests.reading.manifest import Made, error_context
from bayplan._objects import NODE, null_labels


class NodeFactory:
    def __init__(self, inventory: Inventory) -> None:
        self._inventory = inventory
        self.pools: dict[str, NodePool] = {}
        self._next_index: Counter[str] = Counter()

    def read(self, batch: Inventory) -> dict[str, NodePool]:
        """The pools in `batch`, checked. The caller adds them to `pools`."""
        pools, total = {}, 0
        for manifest in batch[NODE_POOL]:
            with error_context(manifest):
                if manifest.name in self.pools:
                    raise ValueError("is there already; give the new pool another name")
                if path := next(null_labels(manifest.as_written().get("spec"), "spec."), None):
                    raise ValueError(f'{path}: has no value: write "" for an empty one')
                pool = pools[manifest.name] = NodePool.of(manifest.document(), manifest.folder)
                if (total := total + pool.spec.count) > MAX_POOL_NODES:
                    raise ValueError(f"spec.count: pools may have {MAX_POOL_NODES:,} nodes in all")
            self._next_index[pool.name] = 0
        return pools

    def create(self, pool: NodePool, count: int) -> Made:
        """The pool's next `count` nodes, each followed by its ResourceSlices."""
        if not 0 <= count <= MAX_POOL_NODES:
            raise InputError(f"the number of nodes must be from 0 to {MAX_POOL_NODES:,}")
        inventory, made = self._inventory, []
        for _ in range(count):
            while ("", pool.node_name(self._next_index[pool.name])) in inventory.manifests[NODE]:
                self._next_index[pool.name] += 1
            with error_context(f"NodePool {pool.name}"):
                for document in pool.documents(self._next_index[pool.name]):
                    kind = inventory.catalog.find(document["apiVersion"], document["kind"])
                    assert kind
                    made.append((kind, kind.convert(document, kind in inventory.whole)))
            self._next_index[pool.name] += 1
        return made
