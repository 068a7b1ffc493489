"""Several configurations, each played on the same input."""

from collections.abc import Callable, Iterable
from typing import Generic, TypeVar

from bayplan._world.journal import Record
from bayplan._world.world import World

T = TypeVar("T")


class Variant(Record, Generic[T], frozen=True):
    name: str
    result: T


class Comparison(Record, Generic[T], frozen=True):
    variants: tuple[Variant[T], ...]
    warnings: tuple[str, ...]


def play_variants(
    worlds: Iterable[tuple[str, World]], play: Callable[[str, World], T]
) -> Comparison[T]:
    """`play` runs a World to its end and measures it.

    A warning that not every variant has begins with the variant's name.
    """
    variants, warned = list[Variant[T]](), {}
    for name, world in worlds:
        variants.append(Variant(name, play(name, world)))
        warned[name] = dict.fromkeys(world.all_warnings())
    warnings = (
        text if all(text in others for others in warned.values()) else f"{name}: {text}"
        for name, texts in warned.items()
        for text in texts
    )
    return Comparison(tuple(variants), tuple(dict.fromkeys(warnings)))
