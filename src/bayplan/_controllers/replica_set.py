"""The ReplicaSet controller, on which the controllers of all other workloads build.

A dump is taken as it is, so a controller does not compare its count with its pods. It keeps a
`Vacancy` for each pod that it wants and lacks: one that has ended, or that an update calls for.
"""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property, partial
from itertools import repeat
from typing import Any, NamedTuple

from msgspec.structs import replace

from bayplan._manifests.snapshot import template_changed
from bayplan._manifests.workload import TEMPLATE_HASH, Workload
from bayplan._objects import POD, REPLICA_SET, Doc, Kind, Pod, dig
from bayplan._objects.pod_facts import is_ready
from bayplan._wording import counted
from bayplan._world.admission import Admitted
from bayplan._world.api import created_at
from bayplan._world.journal import Finding, Objection
from bayplan._world.world import NOT_TRIED, Controller, EndedPod, World

from .templates import REVISION_HASH, Template, could_have_made, follow_template, pod_like

_FIRST_BACKOFF, _LONGEST_BACKOFF = 1, 900
_REVISION = "deployment.kubernetes.io/revision"
_NO_ROLLOUT = "it is taken as unchanged, though a new env value or argument would start a rollout"
_OLD_SNAPSHOT = f"this snapshot has no hash of its template, so {_NO_ROLLOUT}: take a new snapshot"
_ONLY_PODS = f"the input has its pods but not its running template, so {_NO_ROLLOUT}: dump that too"


class Vacancy(NamedTuple):
    predecessor: Pod | None = None
    """The pod that the new one is to be like. Without one, it is made from the template."""
    place: Any = None
    """A StatefulSet's ordinal, an Indexed Job's index or a DaemonSet's node."""
    failures: int = 0
    """How many pods have failed in this place."""
    is_outdated: bool = False
    annotations: Mapping[str, str] = {}
    """Those in which the new pod differs from its predecessor."""


class ReplicaSetController(Controller):
    """One instance serves one workload. It also stands in for owners that are not in the input,
    such as an operator, by replacing each pod with a like one."""

    withheld = 0
    """How many pods of the new template a rollout has yet to allow."""

    def __init__(
        self,
        world: World,
        name: str,
        workload: Workload | None,
        pods: dict[str, Pod],
        replicas: int,
    ) -> None:
        super().__init__(world)
        self.name, self.workload, self.replicas = name, workload, replicas
        self.terminating = {uid: pod for uid, pod in pods.items() if pod.terminating}
        self.pods = {uid: pod for uid, pod in pods.items() if not pod.terminating}
        self.unready = {uid: pod for uid, pod in self.pods.items() if not is_ready(pod)}
        self.outdated: dict[str, Pod] = {}
        """The pods of earlier templates. A rollout deletes them from the end."""
        self.vacancies: deque[Vacancy] = deque()
        self.refusal: Objection | None = None
        """Why the first vacancy stays one."""
        self.successors: dict[str, Pod] = {}
        """By the uid of an evicted pod, the pod that was made in its place."""
        self.failures_before: dict[str, int] = {}
        """By uid, how many pods had failed in that pod's place."""
        self.is_changed: bool | None = None
        """Whether a manifest or what-if asks anything new of it. None if none bears on it."""
        self._evicted: dict[Any, str] = {}
        self._owners_templates: dict[Workload, Template] = {}
        self._timer_is_set = False
        self._lets_others_go_first = False

    @cached_property
    def template(self) -> Template:
        assert self.workload
        template = self.template_of(self.workload)
        if self.pods and not self.workload.is_applied:
            template.take_revision_of(model := self.newest(self.pods.values()))
            self._copy_injected(template, model, template)
        return template

    def apply(self) -> None:
        """Work out what a new manifest or count calls for."""
        self.find_outdated()
        self.outdated.clear()  # Only a rollout replaces pods for their template.
        self.resize(Vacancy())

    def changed(self, kind: Kind[Any], old: Any, new: Any) -> None:
        """Hears only of the workload's own pods."""
        uid, is_active = (old or new).uid, new is not None and not (new.terminating or new.finished)
        if is_active:
            self.pods[uid] = new
        else:
            for pods in (self.pods, self.outdated, self.terminating, self.failures_before):
                pods.pop(uid, None)
        if is_active and not is_ready(new):
            self.unready[uid] = new
        elif self.unready.pop(uid, None) and self.has_work and not self._timer_is_set:
            self._timer_is_set = True
            self.world.after(0, self._pods_started)

    def pod_ended(self, ended: EndedPod) -> None:
        pod = ended.pod
        if ended.how != "finished" and not pod.terminating:
            # A ReplicaSet has no backoff, but a loop of instant failures must take some time.
            self.replace(ended, self.backoff(pod) if ended.how in ("rejected", "oom-killed") else 0)

    def reconcile(self) -> None:
        self._fill_vacancies()
        while (self.outdated or self.withheld) and self.roll():
            self._fill_vacancies()

    def findings(self) -> Iterator[Finding]:
        if self.outdated:
            yield from self.stall(p for uid, p in self.unready.items() if uid not in self.outdated)
        elif self.refusal and self.vacancies:
            yield refusal_finding(self.refusal, self.name, len(self.vacancies))

    # For each kind to change

    @property
    def has_work(self) -> bool:
        """Whether a pod that becomes ready could let the controller go on."""
        return bool(self.outdated or self.vacancies)

    def roll(self) -> bool:
        """Take one step of a rollout, if its limits allow one."""
        return False

    def is_rolling_out(self) -> bool:
        """Whether the cluster was dumped before its last rollout had finished."""
        return False

    def template_of(self, workload: Workload) -> Template:
        return Template(workload)

    def place_of(self, pod: Pod) -> Any:
        return None

    def further_vacancies(self) -> Iterator[Vacancy]:
        """Those that scaling up would open, without end."""
        return repeat(Vacancy())

    def pod_from_template(self, place: Any) -> Doc:
        return self.template.pod()

    def name_for(self, pod: Pod, place: Any) -> str:
        owner = pod.metadata.controller
        assert owner
        index = f"{place}-" if isinstance(place, int) else ""
        return self.world.admission.unused_name(pod.namespace, f"{owner.name}-{index}")

    def prepare(self, vacancy: Vacancy) -> Objection | None:
        """Create what the pod needs first, or say why that is refused."""
        return None

    # Making and deleting pods

    def replace(self, ended: EndedPod, delay: float) -> None:
        pod = ended.pod
        failures, place = self.failures_before.get(pod.uid, 0) + 1, self.place_of(pod)
        if ended.how == "lost":
            self.is_changed = True
        elif ended.how == "drained":
            self._evicted[pod.uid if place is None else place] = pod.uid
        self.open(Vacancy(pod, place, failures, pod.uid in self.outdated), delay)

    def open(self, vacancy: Vacancy, delay: float = 0) -> None:
        if self.world.timed and not self.api.holds_pending_pods:
            self.world.after(delay, partial(self._open_and_reconcile, vacancy))
        else:
            self.add_vacancy(vacancy)
            self.world.enqueue(self)

    def add_vacancy(self, vacancy: Vacancy) -> None:
        self.vacancies.append(vacancy)

    def backoff(self, pod: Pod) -> float:
        doublings = min(self.failures_before.get(pod.uid, 0), 32)
        return min(_FIRST_BACKOFF << doublings, _LONGEST_BACKOFF)

    def resize(self, vacancy: Vacancy) -> None:
        """Delete pods, or open vacancies like this one, to come to `replicas`."""
        if (surplus := len(self.pods) - self.replicas) > 0:
            self.delete(self.most_needed_first(self.pods.values())[-surplus:])
        self.vacancies += repeat(vacancy, -surplus)

    def _fill_vacancies(self) -> None:
        last, admitted = None, None
        while self.vacancies:
            if (vacancy := self.vacancies[0]) is not last or admitted is None:
                last, admitted = vacancy, self.admitted(vacancy)
            if not self.try_to_create(vacancy, admitted) and not vacancy.is_outdated:
                return
            self.vacancies.popleft()  # A rollout would soon give up a place of the old template.

    def try_to_create(self, vacancy: Vacancy, admitted: Admitted) -> bool:
        if self._lets_others_go_first:
            return False
        self.refusal = self.prepare(vacancy) or self.world.refusal(admitted)
        if self.refusal is None:
            self.create(vacancy, admitted)
        return self.refusal is None

    def create(self, vacancy: Vacancy, admitted: Admitted) -> Pod:
        name = self.name_for(admitted.pod, vacancy.place)
        pod = self.world.create_pod(admitted, name, self.about)
        if vacancy.is_outdated:
            self.outdated[pod.uid] = pod
        if vacancy.failures:
            self.failures_before[pod.uid] = vacancy.failures
        if self._evicted:
            model = vacancy.predecessor
            key = model.uid if model and vacancy.place is None else vacancy.place
            if evicted := self._evicted.pop(key, None):
                self.successors[evicted] = pod
        return pod

    def admitted(self, vacancy: Vacancy) -> Admitted:
        admission = self.world.admission
        if (model := vacancy.predecessor) is None:
            return admission.admit(self.pod_from_template(vacancy.place))
        # Only a pod that a cluster stored can be behind its template: ours come from today's.
        owner = self.owner_to_follow(model) if model.metadata.resource_version else None
        node = self.workload and dig(self.workload.spec.template, "spec", "nodeName")

        def admit() -> Admitted:
            document = pod_like(model, admission)
            if vacancy.annotations:
                document["metadata"]["annotations"] |= vacancy.annotations
            if node:
                document["spec"]["nodeName"] = node
            if owner:
                if owner not in self._owners_templates:
                    self._owners_templates[owner] = self.template_of(owner)
                follow_template(document, model, self._owners_templates[owner], admission)
            return admission.admit(document, is_copy=True)

        if not model.metadata.resource_version:
            return admit()
        # Every fork that plays a drain in another order replaces the same pods of the dump.
        return admission.remembered((model, owner, node, *vacancy.annotations.items()), admit)

    def owner_to_follow(self, pod: Pod) -> Workload | None:
        """The workload whose template the pod's replacement is made from."""
        return self.direct_owner(pod)

    def delete(self, pods: Iterable[Pod]) -> None:
        for pod in list(pods):
            self.world.journal.decided.pop(pod.uid, None)
            self.api.remove(POD, pod)

    def delete_before_replacing(self, pods: Iterable[Pod]) -> None:
        """The new pods are created only once these are gone. The controller then races the
        scheduler, which may give their room to a Pending pod of any priority."""
        self.delete(going := list(pods))
        if going and self.world.is_left_to_chance and not self._lets_others_go_first:
            self._lets_others_go_first = True
            self.world.after(0, self._go_on)

    @property
    def about(self) -> object:
        return self.workload.manifest if self.workload else self.name

    def direct_owner(self, pod: Pod) -> Workload | None:
        """The pod's own ReplicaSet, Job or StatefulSet, if the input has it."""
        return self.world.workloads.direct_owner(pod.namespace, pod.metadata.controller)

    def doubt(self, reason: str, why: str) -> None:
        self.world.doubt(reason, why, self.name, self.about)

    def doubt_if_idle(self) -> None:
        if self.workload and (why := self.workload.why_idle):
            self.doubt("Suspended", f"{why}, so its pods are not counted")

    # Updates

    def find_outdated(self) -> None:
        """Tell which pods a change leaves current, and let new ones follow those."""
        workload, pods = self.workload, list(self.pods.values())
        if not (workload and pods):
            return
        # Even a new count can free a stuck rollout, as by deleting the pod that it waits for.
        resumes = self.is_changed and self.is_rolling_out()
        if not (workload.is_applied or resumes):
            return
        before = template = self.template = self.template_of(workload)
        if running := workload.running if workload.is_applied else workload:
            before = self.template_of(running)
            current = pods if running is workload or self._is_like(running) else []
            if resumes or _holds_back(workload) != _holds_back(running):
                current = list(filter(self._is_of_latest_revision, current))
        elif current := list(filter(self._matches_template, pods)):
            self._doubt_template(_ONLY_PODS)
        if current:
            template.take_revision_of(self.newest(current))
        if current or running:
            self._copy_injected(template, self.newest(current or pods), before)
        staying = {pod.uid for pod in current}
        self.outdated = {p.uid: p for p in self.most_needed_first(pods) if p.uid not in staying}

    def restates_the_cluster(self) -> bool:
        """Whether the manifest has the template and the strategy that run already."""
        running = self.workload.running if self.workload else None
        if not (self.workload and running) or _holds_back(self.workload) != _holds_back(running):
            return False
        return self._is_like(running)

    def newest(self, pods: Iterable[Pod]) -> Pod:
        """The youngest pod of the latest revision."""
        return max(pods, key=lambda pod: (revision_of(self.direct_owner(pod)), created_at(pod)))

    def most_needed_first(self, pods: Iterable[Pod]) -> list[Pod]:
        """Scaling down takes from the end: the unbound, the unready, those of a low deletion
        cost, those on a node with many replicas, and then the newest. The real controller
        compares ages only roughly, so which is the newest is left to chance."""
        neighbours = Counter(pod.node_name for pod in self.pods.values())

        def need(pod: Pod) -> tuple[Any, ...]:
            cost = pod.metadata.annotations.get("controller.kubernetes.io/pod-deletion-cost", "")
            return (
                bool(pod.node_name),
                pod.status.phase == "Running",
                is_ready(pod),
                int(cost) if cost.removeprefix("-").isdecimal() and len(cost) < 12 else 0,
                -neighbours[pod.node_name],
            )

        newest_first = sorted(pods, key=created_at, reverse=True)
        return sorted(self.world.in_any_order(newest_first), key=need)[::-1]

    def obstacle(self, pods: Iterable[Pod]) -> str:
        """What keeps the first of these unready pods from being ready, unless that is only time."""
        for pod in pods:
            if pod.node_name:
                ready = pod.status.condition("Ready")
                detail = f": {ready.message}" if ready and ready.message else ""
                return f"{pod.name} is not ready{detail}"
            if (why := self.world.why_pending(pod)) != NOT_TRIED:
                return f"{pod.name} stays Pending: {why}"
        return ""

    def stall(self, waits_for: Iterable[Pod]) -> Iterator[Finding]:
        """For a rollout that has outdated pods left."""
        if cause := self.refusal.message if self.refusal else self.obstacle(waits_for):
            new = sum(uid not in self.outdated and uid not in self.unready for uid in self.pods)
            message = (
                f"the rollout stalls with {new:,} of {counted(self.replicas, 'new pod')} ready and "
                f"{counted(len(self.outdated), 'old pod')} left, as {cause}"
            )
            unmade = self.withheld + len(self.vacancies)
            yield Finding("RolloutStalled", "error", self.name, message, unmade)

    def _copy_injected(self, template: Template, pod: Pod, made_from: Template) -> None:
        """Webhooks are taken to do to new pods what they did to this one."""
        template.copy_injected_containers(pod, made_from, self.world.admission)
        owner = self.direct_owner(pod)
        # Only a Deployment's ReplicaSet is sure to have the template that the pod was made from.
        is_exact = owner and owner.kind is REPLICA_SET and TEMPLATE_HASH in pod.labels
        if owner and is_exact and (secured := self.world.admission.security_of(pod)):
            template.copy_injected_security(secured, owner.spec.template.get("spec", {}))

    def _is_like(self, other: Workload) -> bool:
        """Whether the workload's template is the same as the other's."""
        is_changed = template_changed(*self.template.workload.template_holders(other))
        if is_changed is None:
            self._doubt_template(_OLD_SNAPSHOT)
        return not is_changed

    def _doubt_template(self, why: str) -> None:
        if self.template.workload.rolls_out:
            self.doubt("PartialInput", why)

    def _is_of_latest_revision(self, pod: Pod) -> bool:
        """A rollout that was held back may have left pods of earlier ones."""
        workload = self.template.workload
        if latest := workload.status("updateRevision"):
            return bool(pod.labels.get(REVISION_HASH) == latest)
        # The status counts the pods that are up to date, but does not name them.
        updated = workload.status("updatedReplicas") or workload.status("updatedNumberScheduled")
        return bool(updated) and self._matches_template(pod)

    def _matches_template(self, pod: Pod) -> bool:
        """For a workload whose running version is not in the input."""
        assert self.workload
        document = self.pod_from_template(self.place_of(pod))
        given, labels = self.workload.template_labels, document["metadata"]["labels"]
        labels |= {key: pod.labels[key] for key in labels.keys() - given if key in pod.labels}
        wanted = self.world.admission.admit(document).pod
        return could_have_made(replace(wanted, labels=given), pod)

    def _open_and_reconcile(self, vacancy: Vacancy) -> None:
        self.add_vacancy(vacancy)
        self.reconcile()

    def _go_on(self) -> None:
        self._lets_others_go_first = False
        self.world.enqueue(self)

    def _pods_started(self) -> None:
        self._timer_is_set = False
        self.world.enqueue(self)


def _holds_back(workload: Workload) -> tuple[object, ...]:
    """The settings that keep a controller from acting on its template."""
    spec, update = workload.spec, workload.spec.update_strategy
    return (
        spec.paused,
        workload.why_idle,
        update.type == "OnDelete",
        update.rolling_update.partition,
    )


def revision_of(workload: Workload | None) -> int:
    """The number that a Deployment or its ReplicaSet has in the rollout history, or else 0."""
    return whole_number(workload.metadata.annotations.get(_REVISION, "") if workload else "") or 0


def refusal_finding(refusal: Objection, subject: str, pods: int) -> Finding:
    count = counted(pods, "pod")
    is_kubelet = refusal.reason == "KubeletRejection"
    outcome = f"{count} cannot run" if is_kubelet else f"the API server would refuse {count}"
    return Finding(refusal.reason, "error", subject, f"{outcome}: {refusal.message}", pods)


def whole_number(annotation: str) -> int | None:
    return int(annotation) if annotation.isdecimal() and len(annotation) < 20 else None
