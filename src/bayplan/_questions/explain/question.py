"""`explain`: the pods that were asked about, each judged alone."""

from collections.abc import Iterator, Sequence

from bayplan._world.world import World

from ..lookup import pods_named
from ..results import result_of
from .explainer import Explainer
from .records import Explanation


def explain_pods(
    world: World, names: Sequence[str] = (), *, node: str | None = None, brief: int | None = None
) -> Iterator[Explanation]:
    """By default, every pending pod. A wrong name raises at once."""
    world.wait(world.catch_up())
    explainer = Explainer(world.scheduler, node, brief)
    named = [pods_named(world, name) for name in names]
    pods = {pod.uid: pod for each in named or [world.pending_pods()] for pod in each}
    in_full = set(pods) if len(pods) == 1 else {each[0].uid for each in named}
    return (world.wait(explainer.explain(p, alone=uid in in_full)) for uid, p in pods.items())


class Explanations:
    """Each is worked out as it is read, because those of 150,000 pods would fill the memory.

    With `simulate`, all the pods that fit are placed first. `node` and `brief` are `Explainer`'s.
    """

    def __init__(
        self,
        world: World,
        pods: Sequence[str],
        *,
        node: str | None,
        simulate: bool,
        brief: int | None,
    ) -> None:
        if simulate:
            world.settle()
        self._answers = explain_pods(world, pods, node=node, brief=brief)
        self.warnings = result_of(world).warnings if simulate else world.all_warnings()
        self.fits = True
        """Whether all that have been read so far fit."""
        self._simulated, self._progress = simulate, world.progress

    def __iter__(self) -> Iterator[Explanation]:
        with self._progress("Explaining", None):
            for answer in self._answers:
                # A pod that the simulation left Pending has failed, even if it passes the filters.
                self.fits &= answer.fits and (answer.running_on is not None or not self._simulated)
                yield answer
