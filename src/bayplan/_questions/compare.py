"""Several configurations, each played on the same input."""

from collections.abc import Callable, Mapping
from typing import Generic, TypeVar

from bayplan._config import Configuration

from .results import Record
from .scene import Scene

T = TypeVar("T")


class Variant(Record, Generic[T], frozen=True):
    name: str
    result: T


class Comparison(Record, Generic[T], frozen=True):
    variants: tuple[Variant[T], ...]
    warnings: tuple[str, ...]


def play_variants(
    scene: Scene, configurations: Mapping[str, Configuration], play: Callable[[str, Scene], T]
) -> Comparison[T]:
    """`scene` is of the first configuration, and was loaded with the others as rivals.

    `play` runs a scene to its end and measures it. It may add to the scene's warnings.
    A warning that not every variant has begins with the variant's name.
    """
    variants: list[Variant[T]] = []
    warned = {}
    for name, configuration in configurations.items():
        scene = scene.again(configuration) if variants else scene
        variants.append(Variant(name, play(name, scene)))
        warned[name] = dict.fromkeys(scene.warnings)
    warnings = (
        text if all(text in others for others in warned.values()) else f"{name}: {text}"
        for name, texts in warned.items()
        for text in texts
    )
    return Comparison(tuple(variants), tuple(dict.fromkeys(warnings)))
