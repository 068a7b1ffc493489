"""The StatefulSet controller: pods with fixed names and claims, made and updated in order."""

from bisect import insort
from collections.abc import Iterator
from itertools import count
from operator import attrgetter
from typing import Any

from bayplan._manifests.workload import Workload
from bayplan._objects import VOLUME_CLAIM, Doc, Pod
from bayplan._objects.meta import is_label_value
from bayplan._objects.pod_facts import ordinal_of
from bayplan._wording import counted
from bayplan._world.journal import Finding, Objection
from bayplan._world.world import EndedPod

from .replica_set import ReplicaSetController, Vacancy
from .templates import REVISION_HASH
from .volumes import VolumeController, claim_from

_place = attrgetter("place")
_NAME_TOO_LONG = (
    f"the label {REVISION_HASH} holds the StatefulSet's name and a hash, which leaves 52 "
    "characters for the name"
)


class StatefulSetController(ReplicaSetController):
    """Its vacancies are kept in the order of their ordinals."""

    _surplus: tuple[Pod, ...] = ()
    """The pods that scaling down has yet to delete, the highest ordinal last."""
    _has_new_template = False
    _has_looked_for_gaps = False

    def apply(self) -> None:
        assert self.workload
        self.find_outdated()
        pods = sorted(self.pods.values(), key=ordinal_of)
        self._surplus = tuple(pod for pod in pods if ordinal_of(pod) not in self._ordinals)
        self._has_new_template = bool(self.outdated)
        rolls = self.workload.spec.update_strategy.type != "OnDelete"
        self.outdated = {
            pod.uid: pod
            for pod in (pods if rolls else ())
            if pod.uid in self.outdated and not self._is_held_back(ordinal_of(pod))
        }
        self._open_missing(self._ordinals)

    def pod_ended(self, ended: EndedPod) -> None:
        """A terminating pod is replaced too, as its successor could not be made before."""
        ordinal = ordinal_of(ended.pod)
        if ended.how == "finished" or (self.workload and ordinal not in self._ordinals):
            return
        if self.workload and self._is_ordered and not self._has_looked_for_gaps:
            # A pod that the cluster could not create holds up all those after it.
            self._has_looked_for_gaps = True
            if self.workload.status("replicas") == len(self.pods) + len(self.terminating):
                self._open_missing(range(self._ordinals.start, max(self._taken_ordinals())))
        backoff = self.backoff(ended.pod) if ended.how in ("rejected", "oom-killed") else 0
        self.replace(ended, max(backoff, ended.stops_at - self.world.time))

    def add_vacancy(self, vacancy: Vacancy) -> None:
        if (pod := vacancy.predecessor) and self._returns_updated(pod):
            vacancy = vacancy._replace(predecessor=None, is_outdated=False)
        insort(self.vacancies, vacancy, key=_place)

    def reconcile(self) -> None:
        while True:
            while self.vacancies and not self._waits_for(self.vacancies[0].place):
                if not self.try_to_create(self.vacancies[0], self.admitted(self.vacancies[0])):
                    return
                self.vacancies.popleft()
            if self.vacancies or not self._delete_next():
                return

    def findings(self) -> Iterator[Finding]:
        unready = sorted(self.unready.values(), key=ordinal_of)
        if self.outdated:
            yield from self.stall(filter(self._holds_up_the_update, unready))
        elif self.refusal:
            yield from super().findings()
        elif (self.vacancies or self._surplus) and (cause := self.obstacle(unready)):
            count = counted(len(self.vacancies or self._surplus), "pod")
            action = "created" if self.vacancies else "deleted"
            message = f"{count} cannot be {action} under OrderedReady while {cause}"
            yield Finding("OrderedReady", "error", self.name, message, len(self.vacancies))

    @property
    def has_work(self) -> bool:
        return super().has_work or bool(self._surplus)

    def is_rolling_out(self) -> bool:
        assert self.workload
        latest, pods = self.workload.status("updateRevision"), self.pods.values()
        return bool(latest) and any(pod.labels.get(REVISION_HASH, latest) != latest for pod in pods)

    def place_of(self, pod: Pod) -> int:
        return ordinal_of(pod)

    def further_vacancies(self) -> Iterator[Vacancy]:
        taken = self._taken_ordinals()
        return (Vacancy(place=n) for n in count(self._ordinals.start) if n not in taken)

    def pod_from_template(self, place: Any) -> Doc:
        name = f"{self.template.workload.name}-{place}"
        own = {
            "statefulset.kubernetes.io/pod-name": name,
            "apps.kubernetes.io/pod-index": str(place),
        }
        pod = self.template.pod(own)
        claims = {
            volume: {"name": volume, "persistentVolumeClaim": {"claimName": claim}}
            for volume, claim, _ in self._claims(place)
        }
        others = [each for each in pod["spec"].get("volumes", ()) if each["name"] not in claims]
        pod["spec"]["volumes"] = [*claims.values(), *others]
        return pod

    def owner_to_follow(self, pod: Pod) -> Workload | None:
        return None if self._is_held_back(ordinal_of(pod)) else super().owner_to_follow(pod)

    def name_for(self, pod: Pod, place: Any) -> str:
        owner = pod.metadata.controller
        assert owner
        return f"{owner.name}-{place}" if place >= 0 else super().name_for(pod, None)

    def prepare(self, vacancy: Vacancy) -> Objection | None:
        if not vacancy.predecessor and not is_label_value(self.template.revision):
            return Objection("Invalid", _NAME_TOO_LONG)
        volumes = self.world.controller(VolumeController)
        for _, name, template in () if vacancy.predecessor else self._claims(vacancy.place):
            namespace = self.template.workload.namespace
            if self.api.find(VOLUME_CLAIM, name, namespace) is None and (
                refusal := volumes.create_claim(claim_from(template, namespace, name), self.about)
            ):
                return refusal
        return None

    def _claims(self, ordinal: int) -> Iterator[tuple[str, str, Doc]]:
        """For each volumeClaimTemplate: the volume's name, the claim's name and the template."""
        workload = self.template.workload
        for template in workload.spec.volume_claim_templates:
            volume = template["metadata"]["name"]
            yield volume, f"{volume}-{workload.name}-{ordinal}", template

    def _delete_next(self) -> bool:
        """Scale down, or else take one step of the rolling update. False if it has to wait."""
        if self._surplus:
            last = self._surplus[-1]
            # An unready pod goes only if it is the lowest such one.
            if self._waits_for(ordinal_of(last)):
                return False
            going = self._surplus if not (self._is_ordered and self.unready) else (last,)
            self._surplus = self._surplus[: -len(going)]
            self.delete(going)
            return True
        if not self.outdated or any(map(self._holds_up_the_update, self.unready.values())):
            return False
        pod = next(reversed(self.outdated.values()))
        self.delete_before_replacing([pod])
        self.add_vacancy(Vacancy(place=ordinal_of(pod)))
        return True

    def _holds_up_the_update(self, unready: Pod) -> bool:
        next_to_go = next(reversed(self.outdated.values()))
        return self._is_ordered or ordinal_of(unready) > ordinal_of(next_to_go)

    def _waits_for(self, ordinal: int) -> bool:
        return self._is_ordered and any(ordinal_of(pod) < ordinal for pod in self.unready.values())

    def _open_missing(self, ordinals: range) -> None:
        taken = self._taken_ordinals()
        for ordinal in ordinals:
            if ordinal not in taken:
                self.add_vacancy(Vacancy(place=ordinal))

    def _taken_ordinals(self) -> set[int]:
        pods = (*self.pods.values(), *self.terminating.values())
        return {*map(ordinal_of, pods), *map(_place, self.vacancies)}

    def _returns_updated(self, pod: Pod) -> bool:
        """Whether the pod comes back in another revision than it has."""
        if self.workload is None or self._is_held_back(ordinal_of(pod)):
            return False
        if not pod.metadata.resource_version:
            return (
                self._has_new_template and pod.labels.get(REVISION_HASH) != self.template.revision
            )
        latest = self.workload.status("updateRevision")
        return self._has_new_template or (bool(latest) and pod.labels.get(REVISION_HASH) != latest)

    def _is_held_back(self, ordinal: int) -> bool:
        spec = self.workload and self.workload.spec
        partition = spec.update_strategy.rolling_update.partition if spec else 0
        return bool(partition) and ordinal < self._ordinals.start + partition

    @property
    def _ordinals(self) -> range:
        start = self.workload.spec.ordinals.start if self.workload else 0
        return range(start, start + self.replicas)

    @property
    def _is_ordered(self) -> bool:
        """That is the default, so it is assumed of a StatefulSet that is not in the input."""
        return self.workload is None or self.workload.spec.pod_management_policy != "Parallel"
