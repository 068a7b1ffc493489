"""`bayplan compare`."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from bayplan._errors import InputError

from .options import DEFAULTS, Offline, warn
from .replay import TIME, UNTIMED, Timing

if TYPE_CHECKING:
    from bayplan._config import Configuration
    from bayplan._offline.compare import Comparison
    from bayplan._offline.scene import Scene
    from bayplan._report.page import Markup

_BASE = "default"


def compare(
    *variants: str,
    reschedule: Annotated[bool, Parameter(negative="", show_default=False)] = False,
    replay: Annotated[bool, Parameter(negative="", show_default=False, group=TIME)] = False,
    timing: Timing = UNTIMED,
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
    from bayplan._offline.compare import compare as side_by_side
    from bayplan._offline.packing import simulated

    configurations = _configurations(variants, options)
    if reschedule if replay else timing != UNTIMED:
        raise InputError("--until and --gpu-shares need --replay, and --reschedule excludes it")
    play: Callable[[Scene], Any]
    if replay:
        scene, play = timing.load(options, *configurations.values())
    else:
        scene = options.load(*configurations.values())
        play = partial(simulated, reschedule=reschedule)
    plans: list[Markup] = []
    if options.output == "html" and not replay:
        play = _drawing(play, iter(configurations), plans)
    said = list(scene.warnings)
    answer: Comparison[Any] = side_by_side(scene, configurations, play)
    warn(answer.warnings, said=said)
    if options.output == "json":
        from bayplan._report.as_json import print_json

        print_json(answer)
    elif replay:
        _print_replays(answer, options.output)
    else:
        from bayplan._report import compare as report

        if options.output == "html":
            report.print_html(answer, report.packing_figures, *plans)
        else:
            report.print_text(answer, report.packing_figures)
    return int(not all(variant.result.fits for variant in answer.variants))


def _drawing(
    play: Callable[["Scene"], Any], names: Iterator[str], plans: list["Markup"]
) -> Callable[["Scene"], Any]:
    """Each variant's bay plan is drawn before its scene is let go."""
    from bayplan._report.page.plan import bay_plan

    def play_and_draw(scene: "Scene") -> Any:
        result = play(scene)
        plans.append(bay_plan(scene, f"Bay plan: {next(names)}"))
        return result

    return play_and_draw


def _print_replays(answer: "Comparison[Any]", output: str) -> None:
    from bayplan._report.compare import print_html, print_text
    from bayplan._report.page.replay import rival_charts
    from bayplan._report.replay import replay_figures

    if output == "html":
        charts = rival_charts({variant.name: variant.result for variant in answer.variants})
        print_html(answer, replay_figures, charts)
    else:
        print_text(answer, replay_figures)


def _configurations(variants: Sequence[str], options: Offline) -> dict[str, "Configuration"]:
    from bayplan._config import load_configuration

    names = [_BASE, *variants] if len(variants) == 1 else variants
    if len(set(names)) < max(len(names), 2):
        raise InputError("name different things to compare, as in: bayplan compare default a.yaml")
    configurations = {}
    for name in names:
        parts = [part for part in name.split("+") if part != _BASE]
        files = [part for part in parts if _is_configuration(part)]
        if len(files) > 1:
            raise InputError(f"{name!r} has more than one configuration file")
        plugins = [*options.plugin, *(part for part in parts if part not in files)]
        file = files[0] if files else options.config
        configurations[name] = load_configuration(file, plugins=plugins)
    return configurations


def _is_configuration(part: str) -> bool:
    is_path = "/" in part and not part.endswith(".py")
    return is_path or part.endswith((".yaml", ".yml", ".json"))
