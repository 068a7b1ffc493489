"""What both PodGroup APIs need: who is in each group, and when to try it again."""

import logging
from collections import Counter
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from functools import partial
from math import inf
from typing import Any, ClassVar

import bayplan as bp
from bayplan.objects import FINISHED_POD, FinishedPod

log = logging.getLogger("bayplan")

Key = tuple[str, str]
_STATUS_SECONDS = 1


@dataclass(eq=False)
class Roster:
    """The pods that name one PodGroup, by uid."""

    members: dict[str, bp.Pod] = field(default_factory=dict)
    finished: dict[str, FinishedPod] = field(default_factory=dict)
    is_retry_due: bool = False
    written: Mapping[str, Any] | None = None
    """The status that was last written."""

    def least(self, min_count: int) -> int:
        """How many must run together. Members that have succeeded are not waited for, unless they
        are of an earlier run: another controller's, and done before these pods were made."""
        if not 0 < len(self.members) < min_count <= len(self.members) + len(self.finished):
            return min_count
        metas = [pod.metadata for pod in self.members.values()]
        owners = {meta.controller.uid for meta in metas if meta.controller}
        began = min(m.creation_timestamp.timestamp() if m.creation_timestamp else 0 for m in metas)
        peers = sum(
            _finished_at(pod) >= began or bool(owner and owner.uid in owners)
            for pod in self.finished.values()
            for owner in [pod.metadata.controller]
            if pod.status.phase == "Succeeded"
        )
        return len(metas) if len(metas) + peers >= min_count else min_count


def _finished_at(pod: FinishedPod) -> float:
    times = (each.state.terminated.finished_at for each in pod.status.container_statuses)
    return max((time.timestamp() for time in times if time), default=-inf)


class PodGroupPlugin(bp.Plugin):
    _kind: ClassVar[bp.Kind[Any]]

    def __init__(self) -> None:
        self._rosters: dict[Key, Roster] = {}
        self._unwritten: dict[Key, None] = {}
        self._is_warned = False
        self._groups = self.handle.watch(self._kind, self._on_group)
        self.handle.watch(bp.POD, self._on_pod)
        self.handle.watch(FINISHED_POD, self._on_finished)
        if not self.handle.offline:
            self.handle.every(_STATUS_SECONDS, self._write_statuses)

    # For each API to write

    def _group_name(self, pod: bp.Pod | FinishedPod) -> str:
        raise NotImplementedError

    def _status(self, group: Any, roster: Roster) -> Mapping[str, Any]:
        """A merge patch, or nothing."""
        raise NotImplementedError

    # Hooks

    def pre_filter(self, cycle: bp.Cycle, nodes: bp.Nodes) -> bp.Reject | None:
        """Unresolvable, which keeps the pod from preempting."""
        pod = cycle.pod
        if (name := self._group_name(pod)) and not self._groups.get(name, pod.namespace):
            why = f"PodGroup {pod.namespace}/{name} not found"
            return bp.Reject(why, resolvable=False, code="PodGroupNotFound")
        return None

    def wake_key(self, pod: bp.Pod) -> Hashable:
        return self._key(pod)

    def shape_key(self, pod: bp.Pod) -> Hashable:
        if not self._group_name(pod):
            return ()
        if (gang := self.declare_gang(pod)) is None:
            return None
        members = Counter(map(self._needs, gang.members))
        return gang.min_count, *gang.min_resources.items(), frozenset(members.items())

    def _needs(self, member: bp.Pod) -> Hashable:
        gang, spec = self.declare_gang(member), member.spec
        topology = gang and (gang.required_topology, gang.preferred_topology)
        rules = member.rules, spec.tolerations, spec.preemption_policy, spec.scheduling_gates
        return *member.requests.items(), member.demand.host_ports, member.priority, topology, rules

    def could_help(self, pod: bp.Pod, event: bp.Event[Any]) -> bool:
        """Whatever frees room. Other causes are for the plugins that rejected a member to hear."""
        if self._find(pod) is None:
            return False
        return event.kind is bp.NODE or (
            event.kind is bp.POD and bool(event.change & (bp.Change.DELETED | bp.Change.RESOURCES))
        )

    # Keeping track

    def _key(self, pod: bp.Pod | FinishedPod) -> Key | None:
        name = self._group_name(pod)
        return (pod.metadata.namespace or "default", name) if name else None

    def _find(self, pod: bp.Pod) -> tuple[Any, Roster] | None:
        if (key := self._key(pod)) is None or (group := self._groups.get(key[1], key[0])) is None:
            return None
        return group, self._rosters.get(key) or Roster()

    def _on_pod(self, event: bp.Event[bp.Pod]) -> None:
        old, new = event.old, event.new
        key = None if new is None or new.finished or new.terminating else self._key(new)
        if old and (was := self._key(old)) and was != key and was in self._rosters:
            self._rosters[was].members.pop(old.uid, None)
            self._changed(was, retry=True)
        if new and key:
            self._rosters.setdefault(key, Roster()).members[new.uid] = new
            self._changed(key, retry=bool(new.node_name) and old is None)

    def _on_finished(self, event: bp.Event[FinishedPod]) -> None:
        if key := self._key(event.object):
            finished, meta = self._rosters.setdefault(key, Roster()).finished, event.object.metadata
            if event.new:
                finished[meta.uid or meta.name] = event.new
            else:
                finished.pop(meta.uid or meta.name, None)
            self._changed(key, retry=True)

    def _on_group(self, event: bp.Event[Any]) -> None:
        old, new, meta = event.old, event.new, event.object.metadata
        if not (old and new and old.spec == new.spec):
            self._rosters.setdefault(key := (meta.namespace, meta.name), Roster()).written = None
            self._changed(key, retry=True)

    def _changed(self, key: Key, retry: bool) -> None:
        if self.handle.dry_run:
            return
        roster = self._rosters[key]
        if not self.handle.offline:
            self._unwritten[key] = None
        if not roster.members:
            self._forget(key)
        elif retry and not roster.is_retry_due:  # Once for all the changes that come together
            roster.is_retry_due = True
            self.handle.after(0, partial(self._retry, roster))

    def _forget(self, key: Key) -> None:
        """The group has no members any more."""
        if not self._rosters[key].finished:
            del self._rosters[key]

    def _retry(self, roster: Roster) -> None:
        roster.is_retry_due = False
        self.handle.activate(pod for pod in roster.members.values() if not pod.node_name)

    async def _write_statuses(self) -> None:
        """Only when the members change, so it does not fight with another writer."""
        keys, self._unwritten = self._unwritten, {}
        for key in keys:
            (namespace, name), roster = key, self._rosters.get(key) or Roster()
            group = self._groups.get(name, namespace)
            if group is None or (status := self._status(group, roster)) in ({}, roster.written):
                continue
            patch = {"metadata": {"uid": group.metadata.uid}, "status": status}
            try:
                await self.handle.api.patch(
                    self._kind, name, namespace, patch, subresource="status"
                )
                roster.written = status
            except bp.ApiError as error:
                if error.status not in (403, 404, 409, 422):
                    self._unwritten[key] = None
                elif error.status == 403 and not self._is_warned:
                    self._is_warned = True
                    log.warning("%s cannot write the status of PodGroups: %s", self.name, error)
