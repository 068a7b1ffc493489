"""A proposal's steps, carried out on a fork of the World: with budgets, admission, controllers and
the queue, none of which a trial has."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from bayplan._controllers.job import JobController
from bayplan._objects import NODE, Pod
from bayplan._objects.pod_facts import is_ready
from bayplan._world.world import World

from ..drain import Concern, Move
from ..drain.concerns import blockers, cautions, input_warnings
from ..drain.run import Before, DrainRun, cordon
from ..steps import Cordon, DrainNodes, SteerPod, Step, has_empty_dir
from .records import Hold
from .scope import Proposal


class PlanRun(DrainRun):
    """A drain whose evictions follow a proposal. Its new nodes have joined `world` already."""

    def __init__(self, world: World, proposal: Proposal, steered: bool) -> None:
        before = Before.of(world, dict.fromkeys(proposal.freed))
        moving = (*(pod for pod, _ in proposal.moves), *before.evicted)
        evicted = list({pod.uid: world.api.current(pod) or pod for pod in moving}.values())
        self._proposal, self._steered = proposal, steered
        self.steps: list[Step] = []
        self._astray: list[Concern] = []
        super().__init__(world, before._replace(evicted=evicted), evicted)

    @property
    def holds(self) -> list[tuple[str, Hold]]:
        """What went wrong. A pod that goes astray upsets later moves, which are not to blame."""
        found = blockers(self)
        if self._astray:
            found = [each for each in found if each.reason not in ("Unschedulable", "PinnedVolume")]
        homes = {pod.key: pod.node_name for pod in (*self.before.evicted, *self.before.staying)}
        return self.blame(found or self._astray[:1], homes)

    def blame(
        self, concerns: Sequence[Concern], homes: Mapping[str, str]
    ) -> list[tuple[str, Hold]]:
        """The nodes of the pods that the concerns name or, if they name none, the last to go."""
        found = [
            (homes[pod], Hold(each.reason, each.message, pod))
            for each in concerns
            for pod in each.pods
            if pod in homes
        ]
        if found or not concerns:
            return found
        last = self._proposal.moves[-1][0] if self._proposal.moves else None
        hold = Hold(concerns[0].reason, concerns[0].message, last.key if last else None)
        return [(last.node_name if last else self._proposal.freed[-1], hold)]

    @property
    def cautions(self) -> list[Concern]:
        found = cautions(self)
        if not self._steered:
            return found
        # Steered pods move one at a time, so only a workload's one ready pod is ever missed.
        name_of = self.world.workloads.name_of
        ready = Counter(name_of(p) for p in self.before.pods if is_ready(p) and not p.terminating)
        alone = tuple(
            pod.key
            for pod, controller in self.controllers.items()
            if is_ready(pod) and ready[name_of(pod)] == 1
            if not isinstance(controller, JobController)
        )
        downtime = [Concern("Downtime", "no other replica is ready meanwhile", alone)] * bool(alone)
        return [each for each in found if each.reason != "Downtime"] + downtime

    @property
    def planned_moves(self) -> tuple[Move, ...]:
        if not self._steered:
            return tuple(self.moves.values())
        steers = (step for step in self.steps if isinstance(step, SteerPod))
        return tuple(Move(each.namespace, each.name, each.from_node, each.node) for each in steers)

    def warnings(self, start: World) -> tuple[str, ...]:
        """`start` is the World before the plan."""
        found = [*self.world.all_warnings(start.findings()), *input_warnings(start, self.before)]
        inventory = start.inventory
        is_recent = inventory.coverage and inventory.coverage.has_disruption_annotations
        if not is_recent and any(manifest.is_trimmed for manifest in inventory[NODE]):
            found.append(
                "this snapshot may have lost the annotations do-not-disrupt and safe-to-evict, so "
                "the plan may move pods that have them: take a new snapshot of the cluster"
            )
        return tuple(found)

    def _evict(self, pods: list[Pod]) -> None:
        moves, left = self._proposal.moves, {pod.uid: pod for pod in pods}
        # A node that is to go may first have to lend its room to a pod that steps aside.
        last_use = {node: number for number, (_, node) in enumerate(moves) if node in self.nodes}
        self._cordon(name for name in self.nodes if name not in last_use)
        originals, latest = dict(left), dict(left)
        with self.world.progress("Confirming moves", len(moves)) as advance:
            for number, (pod, node) in enumerate(moves):
                left.pop(pod.uid, None)
                latest[pod.uid] = self._steer(originals[pod.uid], latest[pod.uid], node)
                self._cordon([node] * (last_use.get(node) == number))
                advance(number)
        on_node: dict[str, list[Pod]] = {name: [] for name in self.nodes}
        for pod in left.values():
            on_node[pod.node_name].append(pod)
        batches = [tuple(on_node)] * bool(on_node) if self._steered else [(n,) for n in on_node]
        for names in batches:
            leaving, refused = [pod for name in names for pod in on_node[name]], self.refused
            self.steps.append(DrainNodes(names, has_empty_dir(leaving)))
            super()._evict(leaving)
            self.refused += refused

    def _cordon(self, names: Iterable[str]) -> None:
        if nodes := tuple(names):
            self.steps.append(Cordon(nodes))
            cordon(self.world, nodes)

    def _steer(self, original: Pod, pod: Pod, node: str) -> Pod:
        """Gives the replacement. A nomination stands in for the taints of the script."""
        world, controller = self.world, self.controllers[original]
        self.steps.append(SteerPod(original.namespace, original.name, pod.node_name, node))
        if not self._try_to_evict(pod):
            self.refused.append((original, world.eviction.guarding_budgets(pod)))
            self._try_to_evict(pod, force=True)
        if (new := controller.successors.get(pod.uid)) is None:
            controller.successors.pop(original.uid, None)
            return pod
        world.wait(self._land(new, node))
        controller.successors[original.uid] = new = world.api.current(new) or new
        if new.node_name != node:
            message = f"the scheduler does not give a pod the node {node} that was meant for it"
            self._astray.append(Concern("Unschedulable", message, (original.key,)))
        return new

    async def _land(self, pod: Pod, node: str) -> None:
        world = self.world
        await world.catch_up()
        world.scheduler.nominations.put(world.api.current(pod) or pod, node)
        await world.run_until()
