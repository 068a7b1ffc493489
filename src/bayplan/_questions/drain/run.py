"""One drain, played through on a scene: settle, cordon, evict, and let the scheduler go on."""

from collections.abc import Callable, Collection
from itertools import islice

from msgspec.structs import replace

from bayplan._manifests import Made
from bayplan._objects import NODE, POD, NodeObject, Pod, Taint
from bayplan._questions.explain import DryRun
from bayplan._questions.journal import pending_pods, placement
from bayplan._questions.layout import stays_with_node
from bayplan._questions.scene import Scene
from bayplan._questions.whatif import is_leaving, pods_of

from .records import Move

Order = Callable[[list[Pod]], list[Pod]]

_CORDONED = Taint("node.kubernetes.io/unschedulable", "NoSchedule")
_NODE_ONLY_PLUGINS = {"NodeUnschedulable", "NodeName", "TaintToleration", "NodeAffinity"}
_STUCK_PODS_CHECKED = 100


class DrainRun:
    def __init__(
        self, scene: Scene, nodes: Collection[str], order: Order, first: "DrainRun | None" = None
    ) -> None:
        """`first` is a run in another order. Its replacement pods are used again."""
        self.scene, self.nodes = scene, nodes
        engine, journal, api = scene.engine, scene.journal, scene.engine.api
        # Pending pods are placed before the cordon. Otherwise one that fits only on these nodes
        # would look as if it were Pending with or without the drain.
        scene.settle("Placing pending pods")
        self.before: list[Pod] = list(api.objects[POD].values())
        self.placed_first = [pod for pod in journal.decided.values() if pod.node_name]
        self.preempted_first = list(journal.preemptions)
        self.already_pending = pending_pods(engine)

        present = [pod for pod in pods_of(engine, nodes) if pod.node_name]
        self.staying = [pod for pod in present if stays_with_node(pod)]
        going = [pod for pod in present if not stays_with_node(pod)]
        self.evicted = [pod for pod in going if not is_leaving(pod, scene.input)]
        scene.put((NODE, _cordoned(api.find(NODE, name))) for name in nodes)
        for pod in going:
            api.remove(POD, pod)
        # Dumped pods are the same objects in every run. Those that a run has placed are not.
        known = first._made if first else {}
        made = {pod: known.get(pod) or scene.input.replacement(pod) for pod in order(self.evicted)}
        self._made: dict[Pod, Made] = made
        self.successors: dict[Pod, Pod] = {pod: new[-1][1] for pod, new in made.items() if new}
        scene.put(each for new in made.values() for each in new)
        scene.settle("Placing evicted pods in another order" if first else "Placing evicted pods")

        self.moves = {pod: self._move(pod) for pod in self.evicted}
        names = {new.key: old.key for old, new in self.successors.items()}
        self.preemptions = [
            replace(
                each,
                victim=names.get(each.victim, each.victim),
                preemptor=names.get(each.preemptor, each.preemptor),
            )
            for each in journal.preemptions[len(self.preempted_first) :]
        ]

    @property
    def fits(self) -> bool:
        return not self.preemptions and all(map(self.has_moved, self.successors))

    def fails_in_any_order(self) -> bool:
        """Whether some replacement is kept off every node by a rule that ignores other pods."""
        scheduler = self.scene.engine.scheduler
        stuck = {
            pod.metadata.controller: pod
            for old, pod in self.successors.items()
            if self.moves[old].node is None
        }
        dry_run = DryRun(scheduler)
        for pod in islice(stuck.values(), _STUCK_PODS_CHECKED):
            found = self.scene.wait(dry_run.cycle(pod))
            if not isinstance(found, str) and found.message:
                plugins = found.diagnosis.plugins()
                if plugins and plugins <= _NODE_ONLY_PLUGINS:
                    return True
        return False

    def has_moved(self, pod: Pod) -> bool:
        return (node := self.moves[pod].node) is not None and node not in self.nodes

    def now(self, pod: Pod) -> Pod | None:
        found: Pod | None = self.scene.engine.api.find(POD, pod.name, pod.namespace)
        return found if found and found.uid == pod.uid else None

    def _move(self, pod: Pod) -> Move:
        node, message = None, "no controller would replace it"
        if successor := self.successors.get(pod):
            message = "its replacement was preempted"
            if current := self.now(successor):
                place = placement(self.scene.engine, current)
                node, message = place.node, place.message
        return Move(pod.namespace, pod.name, pod.node_name, node, message)


def _cordoned(node: NodeObject) -> NodeObject:
    """The node controller adds the taint, which topology spread may honour."""
    taints = node.taints if _CORDONED in node.taints else (*node.taints, _CORDONED)
    return replace(node, unschedulable=True, taints=taints)
