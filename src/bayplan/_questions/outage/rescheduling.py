"""Which replacements start after a failure.

A fork of the World gives the answer, but costs as much as the cluster is large. So where only the
scheduler has a say, a trial gives the same one, and where room is ample not even that is needed.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from contextlib import ExitStack
from typing import NamedTuple

from bayplan._config import DEFAULT_PLUGINS
from bayplan._controllers.attachments import AttachDetachController
from bayplan._controllers.autoscaler import is_placeholder
from bayplan._controllers.job import JobController
from bayplan._controllers.node_lifecycle import NO_SCHEDULE
from bayplan._controllers.nodes import NodeController
from bayplan._controllers.replica_set import ReplicaSetController, Vacancy
from bayplan._controllers.workloads import WorkloadManager
from bayplan._kubelet.admission import OS_LABEL, names_os
from bayplan._objects import (
    HOSTNAME,
    NODE,
    POD,
    RESOURCE_SLICE,
    AffinityTerm,
    Pod,
    Spread,
    named_claims,
)
from bayplan._objects.pod_facts import is_ready
from bayplan._objects.taints import untolerated
from bayplan._world.admission import Admitted
from bayplan._world.progress import no_progress
from bayplan._world.world import EndedPod, World

from ..arrival_order import MOST_PODS_IN_EVERY_ORDER, distinct, pod_size
from ..explain.dry_run import dry_run
from .failure import LostPod, NodeFailure, held_disk, terminating
from .records import Cause, Reason

_COMES_BACK = Cause("Tolerates", "the replacement tolerates the dead nodes, and lands on one")


class Outcome(NamedTuple):
    missing: list[tuple[str, Cause]]
    """A workload for each replica that does not come back, though its controller tries."""
    launched_nodes: int = 0


class _Template:
    """What the replacements of like pods share."""

    def __init__(self, admitted: Admitted, pod: Pod, size: float, names_differ: bool) -> None:
        self.admitted, self.pod, self.size = admitted, pod, size
        rules: tuple[AffinityTerm | Spread, ...] = (*pod.rules.terms, *pod.rules.spread)
        self.far_rules = [
            rule
            for rule in rules
            if rule.required and not (names_differ and _keeps_off_one_node(rule))
        ]
        """Those through which a pod on one node can bar it from others."""
        self.room: dict[Hashable, int] = {}
        """How many nodes would take it, by the domains that its predecessor is in."""


class _Replacement(NamedTuple):
    lost: LostPod
    template: _Template
    room: int


class Rescheduling:
    """The World must be settled, and is left as it is."""

    def __init__(self, world: World) -> None:
        self._world, self._size = world, pod_size(world)
        profiles, nodes = world.scheduler.profiles.values(), world.api.objects[NODE].values()
        self._is_stock = not world.scheduler.extended and all(
            name in DEFAULT_PLUGINS for profile in profiles for name in profile.plugins
        )
        self._permits = any(profile.has("permit") or profile.has_gangs for profile in profiles)
        self._mixes_systems = len({node.labels.get(OS_LABEL) for node in nodes}) > 1
        hostnames = Counter(node.labels[HOSTNAME] for node in nodes if HOSTNAME in node.labels)
        self._names_differ = max(hostnames.values(), default=1) == 1
        self._templates: dict[Hashable, _Template] = {}

    def after(self, failure: NodeFailure) -> Outcome:
        """Evictions race, so this is the outcome of the first order of arrival that goes badly."""
        world = self._world
        replacements = self._replacements(failure)
        is_plain = self._only_the_scheduler_decides(replacements)
        disks = [
            (each.lost.workload, cause)
            for each in replacements
            if (cause := held_disk(world, each.lost.pod))
        ]
        if not replacements or (is_plain and self._has_ample_room(failure, replacements)):
            return Outcome(disks)
        for order in _orders(replacements):
            tried = world.wait(self._try(failure, order)) if is_plain else None
            outcome = tried or self._play(failure, order)
            if len(outcome.missing) > len(disks):
                break
        return outcome

    def _replacements(self, failure: NodeFailure) -> list[_Replacement]:
        found = []
        for lost in failure.lost:
            if lost.controller and not lost.not_replaced:
                pod, labels = lost.pod, failure.nodes[lost.pod.node_name].labels
                template = self._template(pod, lost.controller)
                domains = tuple(labels.get(rule.topology_key) for rule in template.far_rules)
                if domains and (required := template.pod.rules.required_nodes):
                    domains += (str(required.matches(pod.node_name, labels)),)
                if domains not in template.room:
                    template.room[domains] = self._room(pod, template.pod)
                found.append(_Replacement(lost, template, template.room[domains]))
        return found

    def _template(self, pod: Pod, controller: ReplicaSetController) -> _Template:
        key: Hashable = pod.uid  # A plugin of the user's may read anything.
        if self._is_stock:
            spec, claims = pod.spec, tuple(named_claims(pod))
            alike = pod.demand, pod.rules, pod.priority, spec.tolerations, spec.scheduler_name
            key = controller, pod.metadata.controller, *alike, claims, *pod.labels.items()
        if (template := self._templates.get(key)) is None:
            admitted = controller.admitted(Vacancy(pod, controller.place_of(pod)))
            new = self._named(admitted, pod)
            template = self._templates[key] = _Template(
                admitted, new, self._size(new), self._names_differ
            )
        return template

    def _named(self, admitted: Admitted, predecessor: Pod) -> Pod:
        return self._world.admission.named(admitted, f"{predecessor.name}.new")

    def _room(self, old: Pod, new: Pod) -> int:
        with self._world.scheduler.trial() as trial:
            trial.put(POD, terminating(old))
            return trial.count_nodes(new)

    def _only_the_scheduler_decides(self, replacements: list[_Replacement]) -> bool:
        """False if admission, a controller, a gang or a Permit plugin may have a say."""
        world, quotas = self._world, self._world.quotas
        has_devices, failures = bool(world.api.objects[RESOURCE_SLICE]), Counter[Hashable]()
        with ExitStack() as undo:
            for (old, controller, _), template, _ in replacements:
                new = template.pod
                if (
                    self._permits
                    or world.scheduler.gangs.members.declared(old)
                    or new.node_name
                    or (self._mixes_systems and names_os(new))
                    or new.spec.resource_claims
                    or (has_devices and any("/" in resource for resource in new.requests))
                    or any(volume.ephemeral for volume in new.spec.volumes)
                ):
                    return False
                if isinstance(controller, JobController):
                    failures[controller] += 1
                    if failures[controller] > controller.failures_left(old):
                        return False
                if is_limited := quotas.apply_to(old.namespace):
                    quotas.charge(POD, old, -1)
                    undo.callback(quotas.charge, POD, old)
                    quotas.charge_stuck(old)
                    undo.callback(quotas.charge_stuck, old, -1)
                if world.refusal(template.admitted):
                    return False
                if is_limited:
                    quotas.charge(POD, new)
                    undo.callback(quotas.charge, POD, new, -1)
        return True

    def _has_ample_room(self, failure: NodeFailure, replacements: list[_Replacement]) -> bool:
        """If no lost pod bears on another's far rules, each that is placed spoils at most one node
        for the rest. So a pod with more nodes than rivals is placed, in whatever order."""
        needed = len(failure.nodes) + len(replacements)
        if not self._is_stock or any(each.room < needed for each in replacements):
            return False
        for lost, template, _ in replacements:
            if not untolerated([NO_SCHEDULE], template.pod.spec.tolerations):
                return False
            if self._world.controller(AttachDetachController).may_miss_a_driver(template.pod):
                return False
            for rule in template.far_rules:
                if isinstance(rule, Spread) and rule.honors_taints:
                    return False
                others = (each.pod for each in failure.lost if each is not lost)
                if any(rule.labels.matches(other.labels) for other in others):
                    return False
        return True

    async def _try(self, failure: NodeFailure, order: list[_Replacement]) -> Outcome | None:
        """None if a pod that gets no node may preempt, or an autoscaler may help it."""
        world, missing = self._world, []
        waiting = [
            (each.lost, self._named(each.template.admitted, each.lost.pod)) for each in order
        ]
        waiting.sort(key=lambda each: -each[1].priority)
        with world.scheduler.trial() as trial:
            for kind, written in failure.writes():
                trial.put(kind, written)
            while True:  # A pod may be waiting for one that comes after it.
                tried, waiting = waiting, []
                for lost, new in tried:
                    if (node := await trial.place(new)) is None:
                        waiting.append((lost, new))
                    elif cause := _cannot_start(world, failure, new.on(node)):
                        missing.append((lost.workload, cause))
                if len(waiting) in (0, len(tried)):
                    break
            if waiting and world.when_idle:
                return None
            for lost, new in waiting:
                found = await dry_run(world.scheduler, new)
                if not isinstance(found, str):
                    if not found.message or (found.nomination and found.nomination.node):
                        return None
                    found = found.message
                missing.append((lost.workload, Cause("Unschedulable", found)))
        return Outcome(missing)

    def _play(self, failure: NodeFailure, order: list[_Replacement]) -> Outcome:
        world = self._world.fork()
        manager, nodes = world.controller(WorkloadManager), world.controller(NodeController)
        journal, was_removed, world.progress = world.journal, nodes.is_removed, no_progress
        nodes.is_removed = lambda node: was_removed(node) or failure.is_of_the_outage(node)
        victims, launched = len(journal.victims), len(journal.launched)
        for each in order:
            manager.pod_ended(EndedPod(each.lost.pod, "lost"))
        for kind, written in failure.writes():
            world.api.put(kind, written)
            if kind is POD:
                world.quotas.charge_stuck(written)
        world.settle()
        missing, hit = [], defaultdict[ReplicaSetController, list[Pod]](list)
        harmed = [pod for pod in journal.victims[victims:] if not is_placeholder(world, pod)]
        for pod in (*(each.lost.pod for each in order), *harmed):
            if controller := manager.controller_of(pod):
                hit[controller].append(pod)
            else:
                missing.append((pod.key, Cause("Preempted", "nothing would replace the pod")))
        for controller, pods in hit.items():
            missing += ((controller.name, c) for c in self._short(failure, controller, pods[0]))
        return Outcome(missing, len(journal.launched) - launched)

    def _short(self, failure: NodeFailure, now: ReplicaSetController, one: Pod) -> list[Cause]:
        """For each replica that a controller of the fork has lost for good, the cause."""
        world, before = now.world, self._world.controller(WorkloadManager).controller_of(one)
        assert before
        held = {each.pod.uid for each in failure.lost if each.not_replaced}
        had = {uid for uid, pod in before.pods.items() if pod.node_name and uid not in held}
        serving, causes = len(had & now.pods.keys()), []
        prefix = "" if one.node_name in failure.nodes else "preempted by a replacement, and then "
        for pod in (pod for uid, pod in now.pods.items() if uid not in had and uid not in held):
            if not pod.node_name:
                reason: Reason = "Preempted" if prefix else "Unschedulable"
                causes.append(Cause(reason, prefix + world.why_pending(pod)))
            elif cause := _cannot_start(world, failure, pod):
                causes.append(cause)
            elif not is_ready(pod):
                causes.append(Cause("MultiAttach", now.obstacle([pod])))
            else:
                serving += 1
        finding, count = next(now.findings(), None), len(had) - serving
        refusal = Cause(
            "Job" if finding and finding.reason == "JobFailed" else "Refused",
            finding.message if finding else f"{now.name} makes no replacement",
        )
        return [*causes, *[refusal] * count][: max(count, 0)]


def _cannot_start(world: World, failure: NodeFailure, pod: Pod) -> Cause | None:
    if pod.node_name in failure.nodes:
        return _COMES_BACK
    if why := world.controller(AttachDetachController).missing_driver(pod, pod.node_name):
        return Cause("MissingDriver", why)
    claims = set(named_claims(pod))
    holders = (each.pod for each in failure.lost if claims and each.pod.namespace == pod.namespace)
    shared = (held_disk(world, old) for old in holders if claims.intersection(named_claims(old)))
    return next(filter(None, shared), None)


def _orders(replacements: list[_Replacement]) -> Iterator[list[_Replacement]]:
    """First the unlucky one, in which small pods that can go anywhere take their room first."""
    unlucky = sorted(replacements, key=lambda each: each.template.size / (each.room + 1))
    by_size = sorted(replacements, key=lambda each: each.template.size)
    orders = unlucky, by_size, by_size[::-1], replacements, replacements[::-1]
    is_large = len(replacements) > MOST_PODS_IN_EVERY_ORDER
    return distinct([unlucky] if is_large else orders, lambda each: each.template)


def _keeps_off_one_node(rule: AffinityTerm | Spread) -> bool:
    return isinstance(rule, AffinityTerm) and not rule.attracts and rule.topology_key == HOSTNAME
