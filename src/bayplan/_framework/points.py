"""The extension points, as a configuration spells them, and which of them a plugin extends."""

from collections.abc import Mapping
from typing import Any

import msgspec

from .plugin import Plugin

HOOKS_AT: Mapping[str, tuple[str, ...]] = {
    "preEnqueue": ("pre_enqueue",),
    "queueSort": ("sort_key",),
    "preFilter": ("pre_filter",),
    "filter": ("filter",),
    "postFilter": ("post_filter",),
    "preScore": ("pre_score",),
    "score": ("score",),
    "reserve": ("reserve", "unreserve"),
    "permit": ("permit",),
    "preBind": ("pre_bind",),
    "bind": ("bind",),
    "postBind": ("post_bind",),
}
POINTS = tuple(HOOKS_AT)


class ProfileSpec(msgspec.Struct, frozen=True):
    """A profile, as the configuration describes it."""

    name: str
    percentage_of_nodes_to_score: int
    points: Mapping[str, tuple[str, ...]]
    weights: Mapping[str, int]
    plugins: Mapping[str, type[Plugin]]
    args: Mapping[str, Any]


def overrides(plugin: type[Plugin], hook: str) -> bool:
    return getattr(plugin, hook) is not getattr(Plugin, hook)


def extends(plugin: type[Plugin], hook: str) -> bool:
    """Whether the plugin has the hook, in either form."""
    return overrides(plugin, hook) or (
        hook in ("filter", "score") and overrides(plugin, f"{hook}_node")
    )


def points_of(plugin: type[Plugin]) -> frozenset[str]:
    return frozenset(
        point for point, hooks in HOOKS_AT.items() if any(extends(plugin, h) for h in hooks)
    )
