"""The flags that every offline command takes. Heavy modules are imported only past `--help`."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, Protocol

from cyclopts import Group, Parameter

from bayplan._errors import InputError
from bayplan._release import Choice, Emulation
from bayplan._world.progress import Progress, no_progress

if TYPE_CHECKING:
    from bayplan._config import Configuration, Configure
    from bayplan._questions.bay_plan import BayPlan
    from bayplan._questions.cost import Cost
    from bayplan._questions.setup import ClusterReader
    from bayplan._questions.steps import Step
    from bayplan._report.blocks import Blocks
    from bayplan._world.world import World

    PathText = str
else:
    # Parsed as `str`, which comes first. `Path` makes the shells complete file names.
    PathText = str | Path

printed_warnings: set[str] = set()
choices: list[Choice] = []
"""The releases that this command decides as, which its answer states."""
costs: "list[Cost | None]" = []
"""What the nodes that its what-ifs add and remove cost, which its answer states too."""

_INPUT = Group("Input", sort_key=1)
WHAT_IF = Group("What if", sort_key=2)
_SCHEDULER = Group("Scheduler", sort_key=3)


class _Answer(Protocol):
    @property
    def warnings(self) -> Sequence[str]: ...


@Parameter(name="*", negative="", show_default=False)
@dataclass(frozen=True, kw_only=True)
class Inputs:
    filename: Annotated[
        tuple[PathText, ...],
        Parameter(alias="-f", metavar="PATH", allow_leading_hyphen=True, group=_INPUT),
    ] = ()
    """A YAML or JSON file, a folder, or - for standard input. May be repeated."""
    cluster: Annotated[bool, Parameter(group=_INPUT)] = False
    """Read the live cluster, and lay the files over it. It is the default without -f."""
    kubeconfig: Annotated[PathText | None, Parameter(metavar="FILE", group=_INPUT)] = None
    """Instead of $KUBECONFIG or ~/.kube/config. Implies --cluster."""
    context: Annotated[str | None, Parameter(metavar="NAME", group=_INPUT)] = None
    """Instead of the kubeconfig's current context. Implies --cluster."""
    config: Annotated[PathText | None, Parameter(metavar="FILE", group=_SCHEDULER)] = None
    """A KubeSchedulerConfiguration."""
    plugin: Annotated[tuple[PathText, ...], Parameter(metavar="FILE", group=_SCHEDULER)] = ()
    """A Python file or module whose plugins to enable, or FILE:Class for one. May be repeated."""
    emulated_version: Annotated[str | None, Parameter(metavar="1.NN", group=_SCHEDULER)] = None
    """The release of Kubernetes to decide as. By default, the one that the input shows."""
    feature_gates: Annotated[tuple[str, ...], Parameter(metavar="NAME=BOOL", group=_SCHEDULER)] = ()
    """Those that the cluster sets otherwise than by default. May be repeated."""

    def configuration(self) -> "Configure":
        from bayplan._config import read_configuration

        return read_configuration(self.config, plugins=self.plugin)

    def emulation(self) -> Emulation:
        return Emulation.of_flags(self.emulated_version, self.feature_gates)

    def connect(self) -> tuple["ClusterReader | None", str]:
        """What reads the cluster, if one is wanted, and the namespace of its context."""
        if self.filename and not self.cluster and self.kubeconfig is self.context is None:
            return None, "default"
        if "" in (self.kubeconfig, self.context):  # An unset variable must not pick a cluster.
            raise InputError("--kubeconfig and --context cannot be empty")
        from bayplan._kube.kubeconfig import find_target

        try:
            target = find_target(self.kubeconfig or "", self.context or "")
        except InputError as error:
            if self.filename or self.cluster or self.kubeconfig or self.context:
                raise
            raise InputError(f"{error}; to work on files instead, name them with -f") from None
        from bayplan._kube.read_cluster import read_cluster

        return partial(read_cluster, target), target.namespace


@Parameter(name="*", negative="", show_default=False)
@dataclass(frozen=True, kw_only=True)
class Offline(Inputs):
    namespace: Annotated[str | None, Parameter(alias="-n", metavar="NAME", group=_INPUT)] = None
    """For objects and names that give none; by default the context's. It filters nothing."""
    instance_types: Annotated[tuple[PathText, ...], Parameter(metavar="FILE", group=_INPUT)] = ()
    """Instance types and prices: AWS's or kwok's JSON, or CSV. May be repeated."""
    scale: Annotated[tuple[str, ...], Parameter(metavar="KIND/NAME=N", group=WHAT_IF)] = ()
    """Another replica count, as in deploy/web=50. May be repeated."""
    hpa: Annotated[Literal["max"] | None, Parameter(metavar="max", group=WHAT_IF)] = None
    """Give every workload with a HorizontalPodAutoscaler its most replicas."""
    add_nodes: Annotated[tuple[str, ...], Parameter(metavar="POOL=N", group=WHAT_IF)] = ()
    """More nodes of a pool, as in general=3, or of another type: general/m6i.large=3."""
    node_group: Annotated[tuple[str, ...], Parameter(metavar="POOL=MIN:MAX", group=_INPUT)] = ()
    """A pool that Cluster Autoscaler sizes; a third number is its priority. May be repeated."""
    expander: Annotated[str | None, Parameter(metavar="NAMES", group=_INPUT)] = None
    """How Cluster Autoscaler picks among pools. By default, priority,least-waste."""
    remove_nodes: Annotated[tuple[str, ...], Parameter(metavar="NODES", group=WHAT_IF)] = ()
    """Delete nodes, by names (a,b) or by a selector (zone=a). May be repeated."""
    autoscale: Annotated[bool, Parameter(group=WHAT_IF)] = False
    """Let the cluster's Karpenter or Cluster Autoscaler launch nodes for Pending pods."""
    seed: Annotated[int, Parameter(metavar="N", group=_SCHEDULER, show_default=True)] = 0
    """Decides among nodes that tie."""
    call_extenders: Annotated[bool, Parameter(group=_SCHEDULER)] = False
    """Send pods and nodes to the configuration's extenders. They are never asked to bind."""
    enable_admission_plugins: Annotated[
        tuple[str, ...], Parameter(metavar="NAME", group=_SCHEDULER)
    ] = ()
    """Optional ones that the API server runs, such as ExtendedResourceToleration."""
    output: Annotated[
        Literal["text", "json", "markdown", "html"],
        Parameter(alias="-o", metavar="FORMAT", show_default=True),
    ] = "text"
    """The format to print."""

    def load(self, configuration: "Configure | None" = None) -> "World":
        return next(self.load_each([configuration or self.configuration()]))

    def load_each(
        self,
        configurations: Iterable["Configuration | Configure"],
        *,
        timed: bool = False,
        shuffled: bool = False,
    ) -> Iterator["World"]:
        """A World for each configuration, all of the same input."""
        from bayplan._manifests.nodepool import node_groups
        from bayplan._questions.cost import cost_of_what_ifs
        from bayplan._questions.setup import Setup

        scale = _counts("--scale", self.scale, "deploy/web=50")
        add_nodes = _counts("--add-nodes", self.add_nodes, "general=3")
        cluster, namespace = self.connect()
        worlds = Setup(
            sources=self.filename,
            cluster=cluster,
            instance_types=self.instance_types,
            namespace=self.namespace or namespace,
            seed=self.seed,
            call_extenders=self.call_extenders,
            admission_plugins=tuple(
                name for given in self.enable_admission_plugins for name in given.split(",")
            ),
            timed=timed,
            shuffled=shuffled,
            progress=progress(),
            scale=scale,
            hpas_at_maximum=self.hpa == "max",
            add_nodes=add_nodes,
            node_groups=node_groups(self.node_group),
            expander=self.expander,
            remove_nodes=self.remove_nodes,
            autoscale=self.autoscale,
            emulation=self.emulation(),
            on_choice=choices.append,
        ).worlds(configurations)
        first = [next(worlds)]
        costs[:] = [cost_of_what_ifs(first[0])]
        warn(first[0].warnings.lines())
        if not self.filename and _is_piped_into():
            warn(["standard input was not read: to lay it over the cluster, add --cluster -f -"])
        yield first.pop()
        yield from worlds

    @property
    def explained(self) -> int:
        """How many Pending pods get their reasons and fixes in a report."""
        return 20 if self.output == "html" else 5

    def plan(self, world: "World") -> "BayPlan | None":
        """The bay plan, if the format can draw it."""
        from bayplan._questions.bay_plan import bay_plan

        return bay_plan(world) if self.output == "html" else None

    def show(self, command: str, answer: _Answer, report: Callable[[], "Blocks"]) -> None:
        """Prints the answer in the chosen format. JSON needs no report, so none is made."""
        from bayplan._report import data

        warn(answer.warnings)
        what_ifs = next(iter(costs), None)
        cost = what_ifs and what_ifs.with_launched(getattr(answer, "launched", ()))
        # A report prices the nodes that are launched where it lists them.
        told = cost if what_ifs and (what_ifs.added or what_ifs.removed) else None
        if self.output == "json":
            data.print_json(answer, choices[0], cost)
        elif self.output == "markdown":
            from bayplan._report.markdown import markdown

            data.write_utf8(markdown(_with_footnotes(report(), told), answer.warnings).encode())
        elif self.output == "html":
            from bayplan._report.page import page

            print(page(command, _with_footnotes(report(), told), answer.warnings))
        else:
            from bayplan._report.text import print_text

            print_text(_with_footnotes(report(), told))


@Parameter(name="*", negative="", show_default=False)
@dataclass(frozen=True, kw_only=True)
class Planning(Offline):
    """For the commands whose answer is a plan."""

    output: Annotated[
        Literal["text", "json", "markdown", "html", "script"],
        Parameter(alias="-o", metavar="FORMAT", show_default=True),
    ] = "text"  # type: ignore[assignment]
    """The format to print. A script holds the kubectl commands that carry the plan out."""

    def show_plan(
        self,
        command: str,
        answer: _Answer,
        report: Callable[[], "Blocks"],
        steps: "Sequence[Step] | None",
    ) -> None:
        """`steps` is None if there is no safe plan."""
        if self.output != "script":
            self.show(command, answer, report)
            return
        from bayplan._report import data, script

        warn(answer.warnings)
        if steps is None:
            warn([why := f"there is no safe plan: bayplan {command} says why, without -o script"])
            data.write_utf8(script.refusal(why).encode())
        else:
            given = {"kubeconfig": self.kubeconfig, "context": self.context}
            flags = [f"--{flag}={value}" for flag, value in given.items() if value]
            data.write_utf8(script.script(steps, flags).encode())


DEFAULTS, PLANNING_DEFAULTS = Offline(), Planning()


def _with_footnotes(report: "Blocks", cost: "Cost | None") -> "Blocks":
    from bayplan._report.blocks import Footnote
    from bayplan._report.cost import cost_section

    yield from report
    yield from cost_section(cost)
    yield Footnote(f"Decided as {'; '.join(map(str, choices))}.")


def progress() -> Progress:
    if sys.stderr.isatty():
        from bayplan._report import terminal

        return terminal.progress
    return no_progress


def warn(warnings: Iterable[str]) -> None:
    """Prints those that this command has not printed yet."""
    if fresh := [each for each in dict.fromkeys(warnings) if each not in printed_warnings]:
        printed_warnings.update(fresh)
        from bayplan._report import terminal

        terminal.warn(fresh)


def _counts(flag: str, given: Iterable[str], example: str) -> dict[str, int]:
    counts = {}
    for text in given:
        name, _, count = text.rpartition("=")
        if not (name and count.isdecimal()):
            raise InputError(f"{flag} {text!r}: give a name and a count, as in {example}")
        if name in counts:
            raise InputError(f"{flag} names {name} twice")
        counts[name] = int(count.lstrip("0")[:20] or 0)  # Twenty digits are beyond every limit.
    return counts


def _is_piped_into() -> bool:
    """Whether bytes wait on standard input. An idle pipe, as in many CI jobs, does not count."""
    try:
        import fcntl
        import termios

        waiting = fcntl.ioctl(sys.stdin.fileno(), termios.FIONREAD, bytes(4))
    except (ImportError, OSError, ValueError, AttributeError):
        return False
    return any(waiting) and not sys.stdin.isatty()
