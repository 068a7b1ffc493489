"""`bayplan compare`."""

import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Annotated, TypeVar

from cyclopts import Parameter

from bayplan._errors import InputError

from .options import DEFAULTS, Offline, PathText, warn
from .replay import REPLAY_DEFAULTS, REPLAY_GROUP, ReplayOptions

if TYPE_CHECKING:
    from bayplan._config import Configuration
    from bayplan._questions.compare import Comparison
    from bayplan._questions.scene import Scene
    from bayplan._report.compare import Figures
    from bayplan._report.page import Markup

T = TypeVar("T")
Configurations = dict[str, "Configuration"]

_BASE = "default"


def compare(
    *variants: PathText,
    reschedule: Annotated[bool, Parameter(negative="", show_default=False)] = False,
    replay: Annotated[bool, Parameter(negative="", show_default=False, group=REPLAY_GROUP)] = False,
    replay_options: ReplayOptions = REPLAY_DEFAULTS,
    options: Offline = DEFAULTS,
) -> int:
    """Play several configurations or plugins on the same input, side by side.

    Parameters
    ----------
    variants
        Each is a configuration file, a plugin, several of these joined by +, or default for what
        --config and --plugin give. A single one is compared with default.
    reschedule
        Place the running pods afresh too, as if each were replaced.
    replay
        Play the input over time, as `bayplan replay` does.
    """
    if replay and reschedule:
        raise InputError("--reschedule does not work with --replay")
    if not replay and replay_options != REPLAY_DEFAULTS:
        raise InputError("--until and --gpu-shares need --replay")
    configurations = _configurations(variants, options)
    if replay:
        fits = _compare_replays(configurations, options, replay_options)
    else:
        fits = _compare_packing(configurations, options, reschedule)
    return int(not fits)


def _compare_packing(configurations: Configurations, options: Offline, reschedule: bool) -> bool:
    from bayplan._questions.bay_plan import bay_plan as plan_of
    from bayplan._questions.packing import Packing, measure_packing
    from bayplan._questions.replay.traces import is_csv
    from bayplan._report.compare import packing_figures
    from bayplan._report.page.plan import bay_plan

    if table := next(filter(is_csv, options.filename), None):
        raise InputError(f"{table}: a CSV file is read only with --replay")
    plans: list[Markup] = []

    def play(name: str, scene: "Scene") -> Packing:
        packing = measure_packing(scene, reschedule=reschedule)
        if options.output == "html":  # Now, because the scenes are not kept.
            plans.append(bay_plan(plan_of(scene), f"Bay plan: {name}"))
        return packing

    comparison = _play_all(options.load(*configurations.values()), configurations, play)
    _print(comparison, packing_figures, plans, options.output)
    return all(variant.result.fits for variant in comparison.variants)


def _compare_replays(
    configurations: Configurations, options: Offline, replay_options: ReplayOptions
) -> bool:
    from bayplan._report.page.replay import comparison_charts
    from bayplan._report.replay import replay_figures

    first, play = replay_options.load(options, *configurations.values())
    comparison = _play_all(first, configurations, lambda _, scene: play(scene))
    results = {variant.name: variant.result for variant in comparison.variants}
    charts = [comparison_charts(results)] if options.output == "html" else []
    _print(comparison, replay_figures, charts, options.output)
    return all(result.fits for result in results.values())


def _play_all(
    scene: "Scene", configurations: Configurations, play: Callable[[str, "Scene"], T]
) -> "Comparison[T]":
    from bayplan._questions.compare import play_variants

    comparison = play_variants(scene, configurations, play)
    warn(comparison.warnings)
    return comparison


def _print(
    comparison: "Comparison[T]", figures: "Figures[T]", sections: list["Markup"], output: str
) -> None:
    from bayplan._report.as_json import print_json
    from bayplan._report.compare import print_html, print_text

    if output == "json":
        print_json(comparison)
    elif output == "html":
        print_html(comparison, figures, *sections)
    else:
        print_text(comparison, figures)


def _configurations(variants: Sequence[str], options: Offline) -> Configurations:
    from bayplan._config import load_configuration

    names = [_BASE, *variants] if len(variants) == 1 else variants
    if len(set(names)) < max(len(names), 2):
        raise InputError("name different things to compare, as in: bayplan compare default a.yaml")
    configurations = {}
    for name in names:
        given = [name] if os.path.isfile(name) else name.split("+")  # noqa: PTH113
        parts = [part for part in given if part != _BASE]
        files = [part for part in parts if _is_configuration(part)]
        if len(files) > 1:
            raise InputError(f"{name!r} has more than one configuration file")
        plugins = [*options.plugin, *(part for part in parts if part not in files)]
        file = files[0] if files else options.config
        configurations[name] = load_configuration(file, plugins=plugins)
    return configurations


def _is_configuration(part: str) -> bool:
    is_path = "/" in part and not (part.endswith(".py") or ".py:" in part)
    return is_path or part.endswith((".yaml", ".yml", ".json"))
