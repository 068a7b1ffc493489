"""`bayplan compare`."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from bayplan._errors import InputError
from bayplan._release import VERSIONS, Choice

from .options import DEFAULTS, Names, Offline, PathText, choices
from .output import show
from .replay import REPLAY_DEFAULTS, REPLAY_GROUP, ReplayOptions

if TYPE_CHECKING:
    from bayplan._config import Configure
    from bayplan._world.world import World

_BASE = "default"


def compare(
    *variants: Annotated[PathText, Parameter(name="VARIANT")],
    versions: Annotated[Names, Parameter(metavar="1.NN,1.NN")] = (),
    reschedule: bool = False,
    replay: Annotated[bool, Parameter(group=REPLAY_GROUP)] = False,
    replay_options: ReplayOptions = REPLAY_DEFAULTS,
    options: Offline = DEFAULTS,
) -> int:
    """Play several variants on the same input. A single one is compared with the default.

    For example:
      bayplan compare packed.yaml --reschedule
      bayplan compare --versions 1.34,1.36

    The exit status is 1 unless everything fits with every variant.

    Parameters
    ----------
    variants
        A configuration file, a plugin, several joined by +, or default for --config and --plugin.
    versions
        Instead, compare releases of Kubernetes: what would an upgrade change?
    reschedule
        Place the running pods afresh too, as if each were replaced.
    replay
        Play the input over time, as replay does.
    """
    if replay and reschedule:
        raise InputError("--reschedule does not work with --replay")
    if not replay and replay_options != REPLAY_DEFAULTS:
        raise InputError("--until and --gpu-shares need --replay")
    if versions and (variants or replay or options.emulated_version is not None):
        raise InputError("--versions does not work with variants, --replay or --emulated-version")
    configurations = {} if versions else _configurations(variants, options)
    from bayplan._documents.csv_table import is_csv
    from bayplan._questions.compare import play_variants
    from bayplan._questions.packing import Packing, measure_packing
    from bayplan._report.compare import packing_report
    from bayplan._report.replay import replays_report

    if replay:
        worlds, play = replay_options.load(options, configurations.values())
        named = zip(configurations, worlds, strict=True)
        replays = play_variants(named, lambda _, world: play(world))
        show(options, "compare", replays, lambda: replays_report(replays))
        return int(not all(each.result.fits for each in replays.variants))
    if table := next(filter(is_csv, options.filename), None):
        raise InputError(f"{table}: a CSV file is read only with --replay")
    plans = {}

    def pack(name: str, world: "World") -> Packing:
        packing = measure_packing(world, reschedule=reschedule)
        if plan := options.bay_plan(world):  # Now, because the worlds are not kept.
            plans[name] = plan
        return packing

    if versions:
        from bayplan._questions.upgrade import compare_releases
        from bayplan._report.upgrade import upgrade_report

        choices.extend(_choices(versions, options))
        releases = [each.release for each in choices]
        upgrade = compare_releases(releases, options.configuration(), options.load_each, pack)
        show(options, "compare", upgrade, lambda: upgrade_report(upgrade, plans))
        return int(not upgrade.fits)
    worlds = options.load_each(configurations.values())
    packings = play_variants(zip(configurations, worlds, strict=True), pack)
    show(options, "compare", packings, lambda: packing_report(packings, plans))
    return int(not all(each.result.fits for each in packings.variants))


def _choices(versions: Sequence[str], options: Offline) -> list[Choice]:
    found = [replace(options.emulation(), version=each).choose() for each in versions]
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
