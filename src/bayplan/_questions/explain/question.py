"""`explain`: the pods that were asked about, each judged alone."""

from collections.abc import Iterator, Sequence

from ..scene import Scene
from .records import Explanation


class Explanations:
    """Each is worked out as it is read, because those of 150,000 pods would fill the memory.

    With `simulate`, all the pods that fit are placed first. `node` and `brief` are `Explainer`'s.
    """

    def __init__(
        self,
        scene: Scene,
        pods: Sequence[str],
        *,
        node: str | None,
        simulate: bool,
        brief: int | None,
    ) -> None:
        self.warnings = scene.run().warnings if simulate else tuple(scene.warnings)
        self.fits = True
        """Whether all that have been read so far fit."""
        self._answers = scene.explanations(pods, node=node, brief=brief)
        self._simulated, self._progress = simulate, scene.progress

    def __iter__(self) -> Iterator[Explanation]:
        with self._progress("Explaining", None):
            for answer in self._answers:
                # A pod that the simulation left Pending has failed, even if it passes the filters.
                self.fits &= answer.fits and (answer.running_on is not None or not self._simulated)
                yield answer
