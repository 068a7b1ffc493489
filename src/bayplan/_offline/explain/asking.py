"""`explain`, asked of a scene by name."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from ..journal import pending_pods
from .explainer import Explainer
from .records import Explanation
from .subjects import pods_named

if TYPE_CHECKING:
    from ..scene import Scene


def explanations(
    scene: "Scene", names: Sequence[str] = (), *, node: str | None = None, brief: int | None = None
) -> Iterator[Explanation]:
    """For pods and workloads or, by default, for every pending pod. A wrong name raises at once.

    `node` is compared with the winner. For `brief`, see `Explainer`.
    """
    explainer = Explainer(scene.engine.scheduler, node, brief)
    named = [pods_named(name, scene.namespace, scene.engine.api, scene.input) for name in names]
    pods = {pod.uid: pod for each in named or [pending_pods(scene.engine)] for pod in each}
    in_full = set(pods) if len(pods) == 1 else {each[0].uid for each in named}
    return (scene.wait(explainer.explain(pod, alone=uid in in_full)) for uid, pod in pods.items())
