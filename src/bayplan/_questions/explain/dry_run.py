"""The real cycle, run without effects, on the cluster as it is or as it could be."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from bayplan._cluster import Nodes
from bayplan._framework import SchedulingError
from bayplan._framework.profile import Profile
from bayplan._objects import NODE, POD, Doc, Kind, NodeObject, Pod, document_of
from bayplan._scheduler import Scheduler, ScheduleResult, unsupported

from ..journal import no_profile


class DryRun:
    def __init__(self, scheduler: Scheduler) -> None:
        self.scheduler = scheduler
        self.nodes = Nodes(scheduler.cluster)

    def profile(self, pod: Pod) -> Profile | None:
        return self.scheduler.profiles.get(pod.spec.scheduler_name)

    async def cycle(self, pod: Pod) -> ScheduleResult | str:
        """What a cycle finds or, if none runs to its end, why not."""
        if (profile := self.profile(pod)) is None:
            return no_profile(pod)
        # One answer must not depend on which others were asked for first.
        state = self.scheduler.random.getstate()
        try:
            gate = profile.pre_enqueue(pod)
            if reason := gate.reason if gate else unsupported(pod):
                return reason
            return await self.scheduler.dry_run(profile, pod)
        except SchedulingError as error:
            self.scheduler.trace(pod, error)
            return str(error)
        finally:
            self.scheduler.random.setstate(state)

    async def place(self, pod: Pod) -> tuple[int, str] | None:
        """How many nodes would take the pod without preemption, and the best of them."""
        found = await self.cycle(edited(pod, lambda d: d["spec"].update(preemptionPolicy="Never")))
        if isinstance(found, str) or found.message:
            return None
        return len(found.feasible), found.feasible[found.best.item(0)].name

    @contextmanager
    def without(self, pod: Pod) -> Iterator[None]:
        """Within the block, the pod holds no room."""
        cluster = self.scheduler.cluster
        if (placed := cluster.pods.get(pod.uid)) is None:
            yield
        elif pod.uid in cluster.assumed:  # Deleting it would call off its binding.
            cluster.forget(pod.uid)
            try:
                yield
            finally:
                cluster.assume(placed)
        else:
            with self._swapped(POD, placed, None):
                yield

    @contextmanager
    def with_copy(self, pod: Pod, node_name: str) -> Iterator[None]:
        """Within the block, a pod like this one runs on the node."""

        def rename(document: Doc) -> None:
            document["metadata"] |= {"name": f"{pod.name}.trial", "uid": f"{pod.uid}.trial"}

        with self._swapped(POD, None, edited(pod, rename).on(node_name)):
            yield

    @contextmanager
    def with_edits(self, running: Pod, *edits: Callable[[Doc], object]) -> Iterator[None]:
        """Within the block, an edited copy of a running pod stands in its place."""
        with self.without(running), self.with_copy(edited(running, *edits), running.node_name):
            yield

    @contextmanager
    def with_node(self, new: NodeObject) -> Iterator[None]:
        """Within the block, the node is there, in place of any by that name."""
        old = self.scheduler.cluster.node(new.name)
        with self._swapped(NODE, old.object if old else None, new):
            yield

    @contextmanager
    def _swapped(self, kind: Kind[Any], old: Any, new: Any) -> Iterator[None]:
        """Through the inbox, so that plugins that keep their own state see the change."""

        def swap(before: Any, after: Any) -> None:
            if after is None:
                self.scheduler.delete(kind, before)
            else:
                self.scheduler.put(kind, after)
            self.scheduler.drain()

        swap(old, new)
        try:
            yield
        finally:
            swap(new, old)


def edited(pod: Pod, *edits: Callable[[Doc], object]) -> Pod:
    """A copy with no node, after edits to its document."""
    document = document_of(POD, pod)
    document.setdefault("spec", {}).pop("nodeName", None)
    for edit in edits:
        edit(document)
    changed: Pod = POD.convert(document, pod.raw is not None)
    return changed
