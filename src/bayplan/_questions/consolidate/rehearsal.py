"""Moves in a trial, judged by the real plugins. Controllers do not run in a trial, so a stand-in
plays the part of each pod's replacement."""

from collections.abc import Hashable, Iterable

import numpy as np
from msgspec.structs import replace

from bayplan._controllers.replica_set import Vacancy
from bayplan._controllers.workloads import WorkloadManager
from bayplan._objects import (
    NODE,
    POD,
    RESOURCE_CLAIM,
    Pod,
    all_claims,
    resource_claim_names,
)
from bayplan._objects.devices import ClaimStatus
from bayplan._objects.podspec import PodStatus
from bayplan._scheduler import ScheduleResult
from bayplan._scheduler.trial import Trial
from bayplan._wording import counted
from bayplan._world.admission import Admitted
from bayplan._world.world import World

from ..drain.run import cordoned
from ..explain.dry_run import dry_run
from .records import Hold


def equivalence_key(pod: Pod) -> Hashable:
    """Equal for replicas that fit on the same nodes."""
    if pod.spec.resource_claims or all_claims(pod):
        return pod.uid
    identity = pod.namespace, pod.metadata.controller, frozenset(pod.labels.items())
    return identity, pod.demand, pod.rules, pod.spec.tolerations, pod.spec.scheduler_name


class Rehearsal:
    def __init__(self, world: World) -> None:
        self.world, self.cluster, self.trial = world, world.scheduler.cluster, world.scheduler.trial
        self._replacements: dict[Hashable, Admitted] = {}
        self._stand_ins: dict[str, Pod] = {}

    def replacement(self, pod: Pod) -> Admitted:
        """What the pod's controller would submit, which need not be like the pod."""
        if (found := self._replacements.get(key := equivalence_key(pod))) is None:
            controller = self.world.controller(WorkloadManager).controller_of(pod)
            assert controller
            found = controller.admitted(Vacancy(pod, controller.place_of(pod)))
            self._replacements[key] = found
        return found

    def stand_in(self, pod: Pod) -> Pod:
        """It keeps the pod's name and claims, waits at no gate, and never preempts."""
        if (made := self._stand_ins.get(pod.uid)) is None:
            new = self.world.scheduler.adapt(self.replacement(pod).pod) if pod.node_name else pod
            made = self._stand_ins[pod.uid] = replace(
                pod,
                node_name="",
                demand=new.demand,
                rules=new.rules,
                spec=replace(
                    new.spec,
                    volumes=pod.spec.volumes,
                    preemption_policy="Never",
                    scheduling_gates=(),
                ),
                status=PodStatus(resource_claim_statuses=pod.status.resource_claim_statuses),
            )
        return made

    def take_off(self, trial: Trial, pod: Pod) -> None:
        """The pod leaves its node, and gives back the devices that it alone has."""
        trial.delete(POD, self.cluster.pods.get(pod.uid, pod))
        for name, _ in resource_claim_names(pod) if pod.spec.resource_claims else ():
            claim = self.world.api.find(RESOURCE_CLAIM, name or "", pod.namespace)
            if claim and [each.uid for each in claim.status.reserved_for] == [pod.uid]:
                trial.put(RESOURCE_CLAIM, replace(claim, status=ClaimStatus()))

    def cordon(self, trial: Trial, names: Iterable[str]) -> None:
        for name in names:
            trial.put(NODE, cordoned(self.world.api.find(NODE, name)))

    async def move(self, pod: Pod, node_name: str) -> bool:
        """Nothing changes unless the node takes the pod."""
        with self.trial() as trial:
            self.take_off(trial, pod)
            if moved := await trial.place(self.stand_in(pod), node_name) == node_name:
                trial.commit()
        return moved

    async def disperse(self, trial: Trial, pods: list[Pod]) -> list[tuple[Pod, str]] | Hold:
        """Moves each pod to the fullest node that takes it."""
        moves = []
        for pod in pods:
            self.take_off(trial, pod)
            found = await dry_run(self.world.scheduler, stand_in := self.stand_in(pod))
            if isinstance(found, str) or not len(nodes := found.feasible):
                return no_node_for(pod, found)
            sizes = {"pods": 1, **stand_in.requests}
            left = np.sum([nodes.free(r) / nodes.allocatable(r).clip(1) for r in sizes], axis=0)
            if not await trial.place(stand_in, node := nodes[int(left.argmin())].name):
                return no_node_for(pod, found)
            moves.append((pod, node))
        return moves


def no_node_for(pod: Pod, found: ScheduleResult | str) -> Hold:
    """`found` is a dry run of a stand-in that could not be placed."""
    if isinstance(found, str):
        why = found
    elif len(found.feasible):
        why = "a plugin refuses to reserve what it needs"
    else:
        reasons = found.diagnosis.reasons()
        for each in found.diagnosis.rejections:
            if each.code == "Cordoned":
                reasons.pop(each.reason, None)
        why = "; ".join(
            f"{reason.removeprefix('node(s) ')} ({counted(count, 'node')})"
            for reason, count in reasons.most_common(3)
        )
    message = f"a pod fits nowhere else: {why or 'no other node stays'}"
    return Hold("Unschedulable", message, pod.key)
