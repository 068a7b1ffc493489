"""A release may fit once it is rolled out, and yet never get there: old and new pods overlap."""

from collections.abc import Iterator

from bayplan._manifests import Rollout
from bayplan._objects import NODE, POD, RESOURCE_CLAIM, Pod

from .journal import placement
from .scene import Scene


def stalled_rollouts(given: Scene) -> Iterator[str]:
    """Plays each rolling update step by step, on a scene of its own, and warns of any that stop."""
    if not (updates := list(given.input.rollouts())):
        return
    scene = given.again()
    api = scene.engine.api
    claims = list(api.objects[RESOURCE_CLAIM].values())
    for update in updates:
        for pod in update.new:
            api.remove(POD, pod)
        update.old[:] = [pod for pod in update.old if api.find(NODE, pod.node_name)]
        scene.put((POD, pod) for pod in update.old)
    scene.put((RESOURCE_CLAIM, claim) for claim in claims)  # Removing pods freed some.
    for update in updates:
        if (stuck := _roll(scene, update)) is not None and update.old:
            yield (
                f"the rolling update of {update.workload} may stall with {len(update.old):,} old "
                f"pods left, as maxUnavailable is {update.unavailable:,} and the next new one has "
                f"no place beside them: {placement(scene.engine, stuck).message}"
            )


def _roll(scene: Scene, update: Rollout) -> Pod | None:
    """A new pod that stays Pending, if there is one. `update.old` shrinks as the pods go."""
    api, (_, old, new, surge, unavailable) = scene.engine.api, update
    started, waiting = 0, list[Pod]()
    while True:
        batch = new[started : max(0, len(new) + surge - len(old))]
        started += len(batch)
        scene.put((POD, pod) for pod in batch)
        scene.settle("Rolling out")
        current = (api.find(POD, pod.name, pod.namespace) for pod in (*waiting, *batch))
        waiting = [pod for pod in current if pod and not pod.node_name]
        spare = len(old) + started - len(waiting) - (len(new) - unavailable)
        if spare <= 0 or not old:
            return waiting[0] if waiting else None
        for _ in range(min(spare, len(old))):
            api.remove(POD, old.pop())
