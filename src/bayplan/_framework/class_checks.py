"""Finds the slips in a plugin's class when it is defined.

A misspelt hook or setting would otherwise be ignored, and nobody would know.
"""

from collections.abc import Callable, Mapping
from difflib import get_close_matches
from inspect import iscoroutinefunction, isfunction, signature
from typing import Any

from bayplan._errors import InputError
from bayplan._objects import Kind

from .handle import Change

_OTHER_SPELLINGS = {"less": "sort_key", "queuesort": "sort_key", "normalize": "normalize_score"}
_SETTINGS = ("weight", "wakes_on", "cheap_filter")
_CLOSE = 0.8
# Plugins older than these hooks may have helpers of such names, so the names are not checked.
_LATER_HOOKS = (
    *("describe_score", "suggest_fixes", "shape_key"),
    *("declare_gang", "count_room", "preemptible", "after_failure"),
)


def check_class(cls: type[Any], base: type[Any]) -> None:
    """`base` is `Plugin`, whose methods are the hooks."""
    hooks = {name: each for name, each in vars(base).items() if callable(each) and name[0] != "_"}
    hooks = {name: each for name, each in hooks.items() if name not in _LATER_HOOKS}
    for name, value in vars(cls).items():
        where = f"plugin {cls.name}: {name}"
        if name.startswith("_") or isinstance(value, type):
            continue
        if not callable(value):
            _check_attribute(where, name)
        elif name in hooks:
            _check_hook(where, value, hooks[name])
        else:
            _check_helper(where, name, hooks)
    for pair in (("filter", "filter_node"), ("score", "score_node")):
        if all(getattr(cls, hook) is not hooks[hook] for hook in pair):
            raise InputError(f"plugin {cls.name} has both {' and '.join(pair)}. Keep one.")
    if cls.wakes_on is not None and not (
        isinstance(cls.wakes_on, Mapping)
        and all(isinstance(k, Kind) and isinstance(c, Change) for k, c in cls.wakes_on.items())
    ):
        raise InputError(
            f"plugin {cls.name}: wakes_on must be a dict such as {{NODE: Change.ADDED}}, or None."
        )


def uncover_helpers(cls: type[Any], base: type[Any]) -> None:
    """A later hook of `base` must not hide the helper of a mixin that is listed after `base`."""
    for name in _LATER_HOOKS:
        own = (vars(each)[name] for each in cls.__mro__ if each is not base and name in vars(each))
        if getattr(cls, name) is getattr(base, name) and (helper := next(own, None)) is not None:
            setattr(cls, name, helper)


def is_hook(cls: type[Any], base: type[Any], name: str) -> bool:
    """A method counts as one of the later hooks only if it is declared as that hook is."""
    if name not in _LATER_HOOKS:
        return True
    given, hook = getattr(cls, name), getattr(base, name)
    if given is hook or not isfunction(given):
        return False
    same_names = [*signature(given).parameters] == [*signature(hook).parameters]
    return same_names and iscoroutinefunction(given) == iscoroutinefunction(hook)


def _check_hook(where: str, given: Callable[..., Any], hook: Callable[..., Any]) -> None:
    if iscoroutinefunction(given) != iscoroutinefunction(hook):
        keyword = "async def" if iscoroutinefunction(hook) else "def"
        raise InputError(f"{where} must be declared with `{keyword}`.")
    if not isfunction(given):
        return
    wanted = signature(hook).parameters
    must = f"{where} must take ({', '.join(wanted)})."
    try:
        signature(given).bind(*wanted)
    except TypeError:
        raise InputError(must) from None
    # Names are free, except those that show a habit from kube-scheduler's signatures.
    names = set(zip(wanted, signature(given).parameters, strict=False))
    if ("cycle", "pod") in names:
        raise InputError(f"{must} The pod is cycle.pod.")
    if ("nodes", "node") in names:
        raise InputError(f"{must} For one node at a time, write filter_node or score_node.")


def _check_helper(where: str, name: str, hooks: Mapping[str, Any]) -> None:
    spellings = {hook.replace("_", ""): hook for hook in hooks} | _OTHER_SPELLINGS
    if close := get_close_matches(name.replace("_", "").lower(), spellings, 1, _CLOSE):
        raise InputError(
            f"{where} is not a hook. Rename it to {spellings[close[0]]}, "
            f"or to _{name} if it is a helper."
        )


def _check_attribute(where: str, name: str) -> None:
    # A longer name, such as `weights` or `weight_of`, is likely meant as it stands.
    if not name.startswith(_SETTINGS) and (close := get_close_matches(name, _SETTINGS, 1, _CLOSE)):
        raise InputError(
            f"{where} is not a setting. Rename it to {close[0]}, "
            f"or to _{name} if it is the plugin's own."
        )
