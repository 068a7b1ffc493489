"""The real cycle, run without effects, on the cluster as it is or as a trial has made it."""

from collections.abc import Callable

from bayplan._framework import SchedulingError
from bayplan._objects import POD, Doc, Pod, document_of
from bayplan._scheduler import Scheduler, ScheduleResult


async def dry_run(scheduler: Scheduler, pod: Pod) -> ScheduleResult | str:
    """What a cycle finds or, if none runs to its end, why not."""
    try:
        with scheduler.trial() as trial:
            return await trial.schedule(pod)
    except SchedulingError as error:
        return str(error)


async def best_node(scheduler: Scheduler, pod: Pod) -> tuple[int, str] | None:
    """How many nodes would take the pod without preemption, and the best of them."""
    pod = edited(pod, lambda document: document["spec"].update(preemptionPolicy="Never"))
    if isinstance(found := await dry_run(scheduler, pod), str) or found.message:
        return None
    return len(found.feasible), found.feasible[found.best.item(0)].name


def copy_on(node_name: str, pod: Pod, *edits: Callable[[Doc], object]) -> Pod:
    """A pod like this one, but with a name of its own, that runs on the node."""
    identity = {"name": f"{pod.name}.trial", "uid": f"{pod.uid}.trial"}
    return edited(pod, *edits, lambda document: document["metadata"].update(identity)).on(node_name)


def edited(pod: Pod, *edits: Callable[[Doc], object]) -> Pod:
    """A copy with no node, after edits to its document."""
    document = document_of(POD, pod)
    document.setdefault("spec", {}).pop("nodeName", None)
    for edit in edits:
        edit(document)
    changed: Pod = POD.convert(document, pod.raw is not None)
    return changed
