"""What Karpenter and Cluster Autoscaler have in common: rounds, and the scheduler's last word.

- An autoscaler only plans. A plan changes nothing, so a question may ask for one at any time.
- With `--autoscale`, a round begins whenever the scheduler has no pod left to try.
- A pod gets a node from the scheduler alone. A plan only says which node to try first.
- Rounds end, since one that helps no pod is the last until a new pod arrives or a node goes.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any, ClassVar, NamedTuple

from bayplan._errors import InputError
from bayplan._objects import NODE, POD, Kind, Labels, Pod
from bayplan._objects.pod_facts import daemon_node, stays_with_node
from bayplan._scheduler import State
from bayplan._wording import counted
from bayplan._world.journal import LaunchedNode
from bayplan._world.world import Controller, World

from .nodes import NewNode, NodeController
from .workloads import WorkloadManager

MAX_LAUNCHED = 20_000


class Launch(NamedTuple):
    new: NewNode
    record: LaunchedNode | None
    """None for a node that is on its way already."""


class Ware(NamedTuple):
    """A kind of node that an autoscaler could launch."""

    pool: str
    labels: Labels
    allocatable: Mapping[str, int]
    price: float | None
    limits: Mapping[str, tuple[int, int]]
    """For each limit of the pool, what one node uses of it and what is left."""
    launch: Callable[[str], Launch]
    """Makes a node of that name."""


@dataclass
class ScaleUp:
    """Pods are given by uid. One that has neither a node nor a refusal is left to the scheduler."""

    launches: list[Launch] = field(default_factory=list)
    nodes: dict[str, str] = field(default_factory=dict)
    """The node, new or not, that is meant for each pod, in the order in which they fit."""
    refusals: dict[str, str] = field(default_factory=dict)
    """Why no node is launched for a pod, as a clause: "pool gpu is at its maximum of 4 nodes"."""
    doubts: list[str] = field(default_factory=list)
    """What the new nodes are assumed to be, though the input does not show it."""
    unknown: str = ""
    """What the input lacks, if there can be no plan at all."""


class Forecast(NamedTuple):
    """What an autoscaler would do for one pod alone."""

    sentence: str
    is_served: bool = False
    launched: tuple[LaunchedNode, ...] = ()


class Autoscaler(Controller):
    name: ClassVar[str]
    watches: ClassVar[tuple[Kind[Any], ...]] = (NODE,)

    def __init__(self, world: World) -> None:
        super().__init__(world)
        self.held: dict[str, None] = {}
        """Pods that are kept from the scheduler, by `hold_passed_over_pods`."""
        self._holds = False
        self._offered: set[str] = set()
        self._refused: set[str] = set()
        self._expected: dict[str, str] = {}
        """The pods that the last round did not refuse, with the nodes that it meant for them."""

    # For each autoscaler to write

    @property
    def is_present(self) -> bool:
        """Whether the input has this autoscaler."""
        raise NotImplementedError

    async def plan(self, pods: Sequence[Pod]) -> ScaleUp:
        """Nodes for pods that have none. It reads `scheduler.cluster`, so a trial may be open."""
        raise NotImplementedError

    def wares(self) -> Iterable[Ware]:
        raise NotImplementedError

    def has_limit(self, pool: str) -> bool:
        """Whether the pool stops growing at some size."""
        return True

    def caveats(self) -> Iterable[str]:
        """What the input does not tell of this autoscaler, or what is not modelled."""
        return ()

    # What questions ask

    async def forecast(self, pod: Pod) -> Forecast:
        """The plan for one pod, or its gang, once the scheduler has tried it."""
        gangs, manager = self.world.scheduler.gangs, self.world.controller(WorkloadManager)
        pods = request.pending if (request := gangs.members.request(pod)) else [pod]
        if why := self._refusals(plan := await self.plan(pods), pods).get(pod.uid):
            return Forecast(why)
        with self.world.scheduler.trial() as trial:
            for node, objects in self.world.controller(NodeController).with_attach_limits(
                [each.new for each in plan.launches]
            ):
                daemons = manager.missing_daemons(node)
                for kind, each in ((NODE, node), *objects):
                    trial.put(kind, each)
                for daemon in daemons.values():
                    await trial.place(daemon)
            if request:
                node_name = (await gangs.place(pod)).get(pod.uid)
            else:
                node_name = await trial.place(pod, plan.nodes.get(pod.uid, ""))
        if node_name is None:
            return Forecast(self._unconfirmed(plan.nodes.get(pod.uid, "")))
        if launched := tuple(each.record for each in plan.launches if each.record):
            doubts = "".join(f"; {each}" for each in plan.doubts)
            more = f", and {len(launched) - 1:,} more for its gang" * bool(request and launched[1:])
            return Forecast(f"{self.name} would launch {launched[0]}{more}{doubts}", True, launched)
        return Forecast(f"{self.name} waits for {node_name}, which is on its way", True)

    def unused_names(self, pool: str) -> Iterator[str]:
        """For the nodes of one plan."""
        nodes, first = self.world.scheduler.cluster, len(self.world.journal.launched) + 1
        names = (f"{pool[:48]}-new-{number}" for number in count(first))
        return (name for name in names if not (nodes.node(name) or self.api.find(NODE, name)))

    # Rounds

    def changed(self, kind: Kind[Any], old: Any, new: Any) -> None:
        if kind is NODE and new is None:  # Its pool may now be under its limit.
            self._refused.clear()
        elif new is None and self.held:
            self.release_held_pods()

    async def run_round(self) -> bool:
        """False if nothing has changed."""
        entries, told = self.world.scheduler.queue.entries, self.world.journal.not_launched
        pods = [] if entries.keys() <= self._refused else unschedulable_pods(self.world)
        fresh = {pod.uid for pod in pods} - self._refused
        expected, self._expected = self._expected, {}
        if expected and expected.keys() <= fresh <= self._offered:
            told |= {uid: self._unconfirmed(node_name) for uid, node_name in expected.items()}
            self._refused |= fresh
            return False
        if not fresh:
            return False
        plan, self._offered = await self.plan(pods), {pod.uid for pod in pods}
        told |= (refusals := self._refusals(plan, pods))
        for caveat in self.caveats():
            self.world.warnings.add(caveat)
        for pod in pods:
            if pod.uid not in refusals:
                told.pop(pod.uid, None)
                self._expected[pod.uid] = plan.nodes.get(pod.uid, "")
        # New nodes change what a limit or a topology allows, so refused pods are offered again.
        self._refused = set() if plan.launches else set(refusals)
        for uid in refusals if plan.launches and self._holds else ():
            self.world.scheduler.queue.suspend(entries[uid])
            self.held[uid] = None
        await self._carry_out(plan, {pod.uid: pod for pod in pods})
        return True

    def hold_passed_over_pods(self) -> None:
        """Until some pod leaves, as in a rollout: the room that it frees is not a round's doing."""
        self._holds = True
        self.api.watch([POD], self.changed)

    def release_held_pods(self, *, for_good: bool = False) -> None:
        queue = self.world.scheduler.queue
        for entry in filter(None, map(queue.entries.get, self.held)):
            self.world.scheduler.inbox.post(queue.resume, entry)
        self.held.clear()
        self._holds &= not for_good

    async def _carry_out(self, plan: ScaleUp, pods: dict[str, Pod]) -> None:
        world, nodes = self.world, self.world.controller(NodeController)
        world.journal.launched += (each.record for each in plan.launches if each.record)
        if len(world.journal.launched) > MAX_LAUNCHED:
            most = counted(MAX_LAUNCHED, "node")
            raise InputError(f"{self.name} would launch more than the limit of {most}")
        if world.timed and plan.launches:
            world.warnings.add("in a replay, a launched node is ready at once and is never removed")
        for doubt in plan.doubts:
            world.doubt("PartialInput", doubt, "the input", None)
        new = [each.new for each in plan.launches]
        starting = [node for node, _ in new if self.api.find(NODE, node.name)]
        nodes.join(new)
        manager, names = world.controller(WorkloadManager), {node.name for node, _ in new}
        for node in starting:
            for workload in manager.missing_daemons(node):
                manager.nodes_joined([node], only=workload)
        world.guard.cluster_changed()
        await world.catch_up()
        waiting = [entry.pod for entry in world.scheduler.queue.entries.values()]
        with world.scheduler.trial() as trial:
            for pod in waiting:  # Daemons are on a node from the moment it joins.
                if stays_with_node(pod) and daemon_node(pod) in names and self._waits(pod):
                    await trial.place(pod)
            # A real scheduler knows nothing of the plan. A run that is left to chance shows that.
            for uid, node_name in () if world.is_left_to_chance else plan.nodes.items():
                if (current := self.api.current(pods[uid])) and self._waits(current):
                    await trial.place(current, node_name)
            trial.commit()

    def _waits(self, pod: Pod) -> bool:
        """A gang gets its nodes from its own cycle, which binds all of it or none."""
        scheduler = self.world.scheduler
        return not (pod.uid in scheduler.cluster.pods or scheduler.gangs.members.gang_of(pod))

    def _refusals(self, plan: ScaleUp, pods: Iterable[Pod]) -> dict[str, str]:
        if plan.unknown:
            why = f"What {self.name} would do is not known, as {plan.unknown}"
            return {pod.uid: why for pod in pods}
        return {
            u: f"{self.name} cannot launch a node for it: {why}" for u, why in plan.refusals.items()
        }

    def _unconfirmed(self, node_name: str) -> str:
        where = f"node {node_name}" if node_name else "its nodes"
        return f"{self.name} expects the pod to fit on {where}, but the scheduler does not agree"


def autoscalers_of(world: World) -> list[Autoscaler]:
    """Those that the input has, whether or not they are on."""
    return [each for each in world.controllers(Autoscaler) if each.is_present]


def unschedulable_pods(world: World) -> list[Pod]:
    """Those that an autoscaler acts on: the scheduler has failed, and is not preempting either."""
    scheduler = world.scheduler
    return [
        entry.pod
        for entry in scheduler.queue.entries.values()
        if entry.state in (State.UNSCHEDULABLE, State.BACKOFF) and entry.rejections
        if not (stays_with_node(entry.pod) or scheduler.nominations.node_of(entry.pod))
    ]


def switch_on(world: World, wanted: bool | None) -> None:
    """None stands for a question that takes the autoscalers if the input has any."""
    present = autoscalers_of(world)
    if wanted and not present:
        world.warnings.add("--autoscale changes nothing, as the input has no autoscaler")
    for each in present:
        if wanted is False:
            world.warnings.add(
                f"the cluster has an autoscaler, {each.name}, and this answer does not count on "
                "new nodes: --autoscale does"
            )
        else:
            world.when_idle.append(each.run_round)


async def forecast(world: World, pod: Pod) -> Forecast | None:
    """That of the first autoscaler that would help the pod, or else why none would."""
    if stays_with_node(pod) or pod.spec.scheduling_gates:
        return None
    found = []
    for each in autoscalers_of(world):
        found.append(await each.forecast(pod))
        if found[-1].is_served:
            return found[-1]
    return Forecast(". ".join(each.sentence for each in found)) if found else None


def settle_to_first_decision(world: World) -> None:
    """As `world.settle`, but a pod that a round passes over stays Pending beside that round's
    nodes. This is what the autoscaler's log would show. A warning tells how the story ends."""
    if len(world.when_idle) != 1:  # A second autoscaler must get its turn.
        return world.settle()
    (autoscaler,) = autoscalers_of(world)
    autoscaler.hold_passed_over_pods()
    world.settle()
    if not autoscaler.held:
        return None
    later = world.fork()
    later.controller(type(autoscaler)).release_held_pods(for_good=True)
    later.settle()
    later.wait.close()
    if served := len(autoscaler.held.keys() - {pod.uid for pod in later.pending_pods()}):
        more = len(later.journal.launched) - len(world.journal.launched)
        world.warnings.add(
            f"this is {autoscaler.name}'s first decision. Once its nodes are there, "
            f"{counted(served, 'pod')} shown as Pending would be placed after all"
            + f", and {counted(more, 'more node')} launched"
            * bool(more)
        )
    return None


def is_placeholder(world: World, victim: Pod) -> bool:
    """Whether a preempted pod only kept room free for an autoscaler's sake.

    A negative priority alone may mean real work, so that must have found another node.
    """
    controller = world.controller(WorkloadManager).controller_of(victim)
    if not (world.when_idle and controller and victim.priority < 0):
        return False
    images = (image.rpartition("/")[2] for image in victim.demand.images)
    is_replaced = not controller.vacancies and all(p.node_name for p in controller.pods.values())
    return is_replaced or all(image.startswith("pause") for image in images)
