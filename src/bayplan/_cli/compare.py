"""`bayplan compare`."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from bayplan._errors import InputError
from bayplan._release import VERSIONS, Choice

from .options import DEFAULTS, Offline, PathText, choices
from .replay import REPLAY_DEFAULTS, REPLAY_GROUP, ReplayOptions

if TYPE_CHECKING:
    from bayplan._config import Configure
    from bayplan._world.world import World

_BASE = "default"


def compare(
    *variants: PathText,
    versions: Annotated[str | None, Parameter(metavar="1.NN,1.NN")] = None,
    reschedule: Annotated[bool, Parameter(negative="", show_default=False)] = False,
    replay: Annotated[bool, Parameter(negative="", show_default=False, group=REPLAY_GROUP)] = False,
    replay_options: ReplayOptions = REPLAY_DEFAULTS,
    options: Offline = DEFAULTS,
) -> int:
    """Play several configurations, plugins or releases on the same input, side by side.

    Parameters
    ----------
    variants
        Each is a configuration file, a plugin, several of these joined by +, or default for what
        --config and --plugin give. A single one is compared with default.
    versions
        Compare releases of Kubernetes instead, as in 1.34,1.36: what an upgrade would change.
    reschedule
        Place the running pods afresh too, as if each were replaced.
    replay
        Play the input over time, as `bayplan replay` does.
    """
    if replay and reschedule:
        raise InputError("--reschedule does not work with --replay")
    if not replay and replay_options != REPLAY_DEFAULTS:
        raise InputError("--until and --gpu-shares need --replay")
    if versions is not None and (variants or replay or options.emulated_version is not None):
        raise InputError("--versions does not work with variants, --replay or --emulated-version")
    configurations = {} if versions is not None else _configurations(variants, options)
    from bayplan._documents.csv_table import is_csv
    from bayplan._questions.compare import play_variants
    from bayplan._questions.packing import Packing, measure_packing
    from bayplan._report.compare import packing_report
    from bayplan._report.replay import replays_report

    if replay:
        worlds, play = replay_options.load(options, configurations.values())
        named = zip(configurations, worlds, strict=True)
        replays = play_variants(named, lambda _, world: play(world))
        options.show("compare", replays, lambda: replays_report(replays))
        return int(not all(each.result.fits for each in replays.variants))
    if table := next(filter(is_csv, options.filename), None):
        raise InputError(f"{table}: a CSV file is read only with --replay")
    plans = {}

    def pack(name: str, world: "World") -> Packing:
        packing = measure_packing(world, reschedule=reschedule)
        if plan := options.plan(world):  # Now, because the worlds are not kept.
            plans[name] = plan
        return packing

    if versions is not None:
        from bayplan._questions.upgrade import compare_releases
        from bayplan._report.upgrade import upgrade_report

        choices.extend(_choices(versions, options))
        releases = [each.release for each in choices]
        upgrade = compare_releases(releases, options.configuration(), options.load_each, pack)
        options.show("compare", upgrade, lambda: upgrade_report(upgrade, plans))
        return int(not upgrade.fits)
    worlds = options.load_each(configurations.values())
    packings = play_variants(zip(configurations, worlds, strict=True), pack)
    options.show("compare", packings, lambda: packing_report(packings, plans))
    return int(not all(each.result.fits for each in packings.variants))


def _choices(versions: str, options: Offline) -> list[Choice]:
    found = [replace(options.emulation(), version=each).choose() for each in versions.split(",")]
    for each in found:
        if each.warnings:  # The nearest release would show an upgrade as changing too little.
            raise InputError(
                f"--versions: bayplan knows only Kubernetes {VERSIONS[0]} to {VERSIONS[-1]}"
            )
    if len({each.release for each in found}) < max(len(found), 2):
        raise InputError("--versions: name two or more different releases, as in 1.34,1.36")
    return found


def _configurations(variants: Sequence[str], options: Offline) -> dict[str, "Configure"]:
    from bayplan._config import read_configuration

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
        configurations[name] = read_configuration(file, plugins=plugins)
    return configurations


def _is_configuration(part: str) -> bool:
    is_path = "/" in part and not (part.endswith(".py") or ".py:" in part)
    return is_path or part.endswith((".yaml", ".yml", ".json"))
