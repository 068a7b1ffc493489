"""The flags that commands share, and the Worlds that they describe.

Heavy modules are imported only past `--help`.
"""

import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Group, Parameter, Token

from bayplan._errors import InputError
from bayplan._release import DEFAULT_RELEASE, Choice, Emulation
from bayplan._world.progress import Progress, no_progress

if TYPE_CHECKING:
    from bayplan._config import Configuration, Configure
    from bayplan._kube.kubeconfig import Target
    from bayplan._questions.bay_plan import BayPlan
    from bayplan._questions.cost import Cost
    from bayplan._questions.setup import ClusterReader
    from bayplan._world.journal import Finding
    from bayplan._world.world import World

    PathText = str
else:
    # Parsed as `str`, which comes first. `Path` makes the shells complete file names.
    PathText = str | Path

printed_warnings: set[str] = set()
input_warnings: list[str] = []
"""They are printed from here only if there is no answer, which would repeat them."""
choices: list[Choice] = []
"""The releases that this command decides as, which its answer states."""
costs: "list[Cost | None]" = []
"""What the nodes that its what-ifs add and remove cost, which its answer states too."""
findings: "list[Iterable[Finding]]" = []
"""Those of its World, which grow as it runs. Any verdict says if one of them is a doubt."""

# The panels of `--help`. A command's own flags come before them.
_OUTPUT, _INPUT, _WHAT_IF, AUTOSCALING, _SCHEDULER = (
    Group(title, sort_key=place)
    for place, title in enumerate(["Output", "Input", "What if", "Autoscaling", "Scheduler"], 1)
)


def _comma_separated(_: object, tokens: Sequence[Token]) -> tuple[str, ...]:
    return tuple(part.strip() for token in tokens for part in token.value.split(","))


Names = Annotated[tuple[str, ...], Parameter(converter=_comma_separated)]
"""Of a flag that takes `a,b`, and may be repeated as well."""
FILES = Parameter(alias="-f", metavar="PATH", allow_leading_hyphen=True, group=_INPUT)
FORMAT = Parameter(
    alias="-o", metavar="FORMAT", help="The format to print.", show_default=True, group=_OUTPUT
)
Selector = Annotated[str | None, Parameter(alias="-l", metavar="SELECTOR")]
Kubeconfig = Annotated[
    PathText | None,
    Parameter(metavar="FILE", help="Instead of $KUBECONFIG or ~/.kube/config.", group=_INPUT),
]
Context = Annotated[
    str | None,
    Parameter(metavar="NAME", help="Instead of the kubeconfig's current context.", group=_INPUT),
]
Plugins = Annotated[
    tuple[PathText, ...],
    Parameter(
        metavar="FILE",
        help="A Python file or module whose plugins to enable, or FILE:Class for one. "
        "May be repeated.",
        group=_SCHEDULER,
    ),
]
EmulatedVersion = Annotated[
    str | None,
    Parameter(
        metavar="1.NN",
        help="The release of Kubernetes to act as. By default, that of the cluster or the input, "
        f"or else {DEFAULT_RELEASE.version}.",
        group=_SCHEDULER,
    ),
]
FeatureGates = Annotated[
    tuple[str, ...],
    Parameter(
        metavar="NAME=BOOL",
        help="The gates that the cluster sets otherwise than by default. May be repeated.",
        group=_SCHEDULER,
    ),
]


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Inputs:
    filename: Annotated[tuple[PathText, ...], FILES] = ()
    """A YAML or JSON file, a folder, or - for standard input. May be repeated."""
    cluster: Annotated[bool, Parameter(group=_INPUT)] = False
    """Lay the files over the live cluster. Implied by --kubeconfig, --context or no -f."""
    kubeconfig: Kubeconfig = None
    context: Context = None
    config: Annotated[PathText | None, Parameter(metavar="FILE", group=_SCHEDULER)] = None
    """A KubeSchedulerConfiguration. That of a live cluster cannot be read."""
    plugin: Plugins = ()
    emulated_version: EmulatedVersion = None
    feature_gates: FeatureGates = ()

    def configuration(self) -> "Configure":
        from bayplan._config import read_configuration

        return read_configuration(self.config, plugins=self.plugin)

    def emulation(self) -> Emulation:
        return Emulation.of_flags(self.emulated_version, self.feature_gates)

    def connect(self) -> tuple["ClusterReader | None", str]:
        """What reads the cluster, if one is wanted, and the namespace of its context."""
        is_asked_for = self.cluster or (self.kubeconfig, self.context) != (None, None)
        if self.filename and not is_asked_for:
            return None, "default"
        try:
            target = target_of(self.kubeconfig, self.context)
        except InputError as error:
            if is_asked_for:
                raise
            raise InputError(f"{error}; to work on files instead, name them with -f") from None
        from bayplan._kube.read_cluster import read_cluster

        return partial(read_cluster, target), target.namespace


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Offline(Inputs):
    namespace: Annotated[str | None, Parameter(alias="-n", metavar="NAME", group=_INPUT)] = None
    """For objects and names that give none; by default the context's. It filters nothing."""
    scale: Annotated[Names, Parameter(metavar="KIND/NAME=N", group=_WHAT_IF)] = ()
    """Another replica count, as in deploy/web=50. May be repeated."""
    hpa: Annotated[
        Literal["max"] | None, Parameter(metavar="max", show_choices=False, group=_WHAT_IF)
    ] = None
    """Give every workload with a HorizontalPodAutoscaler its most replicas."""
    add_nodes: Annotated[Names, Parameter(metavar="POOL=N", group=_WHAT_IF)] = ()
    """More nodes of a pool, as in general=3 or general/m6i.large=3. May be repeated."""
    remove_nodes: Annotated[tuple[str, ...], Parameter(metavar="NODES", group=_WHAT_IF)] = ()
    """Delete nodes, by names (a,b) or by a selector (LABEL=VALUE). May be repeated."""
    autoscale: Annotated[bool, Parameter(group=AUTOSCALING)] = False
    """Count on the nodes that the cluster's Karpenter or Cluster Autoscaler would launch."""
    instance_types: Annotated[
        tuple[PathText, ...], Parameter(metavar="FILE", group=AUTOSCALING)
    ] = ()
    """Instance types and prices: AWS's or kwok's JSON, or CSV. May be repeated."""
    node_group: Annotated[Names, Parameter(metavar="POOL=MIN:MAX", group=AUTOSCALING)] = ()
    """A pool that Cluster Autoscaler sizes; a third number is its priority. May be repeated."""
    expander: Annotated[str | None, Parameter(metavar="NAMES", group=AUTOSCALING)] = None
    """How Cluster Autoscaler picks among pools. By default, priority,least-waste."""
    seed: Annotated[int, Parameter(metavar="N", group=_SCHEDULER, show_default=True)] = 0
    """Decides among nodes that tie."""
    call_extenders: Annotated[bool, Parameter(group=_SCHEDULER)] = False
    """Send pods and nodes to the configuration's extenders. They are never asked to bind."""
    enable_admission_plugins: Annotated[Names, Parameter(metavar="NAME", group=_SCHEDULER)] = ()
    """Optional ones that the API server runs, as in PodNodeSelector. May be repeated."""
    output: Annotated[Literal["text", "json", "markdown", "html"], FORMAT] = "text"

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
            admission_plugins=self.enable_admission_plugins,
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
        costs[:], findings[:] = [cost_of_what_ifs(first[0])], [first[0].journal.findings]
        if not self.filename and _is_piped_into():
            warn(["standard input was not read: to lay it over the cluster, add --cluster -f -"])
        input_warnings[:] = first[0].warnings.lines()
        yield first.pop()
        yield from worlds

    @property
    def explained(self) -> int:
        """How many Pending pods get their reasons and fixes in a report."""
        return 20 if self.output == "html" else 5

    def bay_plan(self, world: "World") -> "BayPlan | None":
        """Only the page can draw one."""
        from bayplan._questions.bay_plan import bay_plan

        return bay_plan(world) if self.output == "html" else None


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Planning(Offline):
    """For the commands whose answer is a plan."""

    output: Annotated[Literal["text", "json", "markdown", "html", "script"], FORMAT] = "text"  # type: ignore[assignment]


DEFAULTS, PLANNING_DEFAULTS = Offline(), Planning()


def target_of(kubeconfig: str | None, context: str | None) -> "Target":
    from bayplan._kube.kubeconfig import find_target

    if "" in (kubeconfig, context):  # An unset variable must not pick a cluster.
        raise InputError("--kubeconfig and --context cannot be empty")
    return find_target(kubeconfig or "", context or "")


def at_least(least: int, flag: str, given: int | None) -> None:
    if given is not None and given < least:
        raise InputError(f"{flag} cannot be below {least}")


def progress() -> Progress:
    if sys.stderr.isatty():
        from bayplan._report import terminal

        return terminal.progress
    return no_progress


def warn(warnings: Iterable[str] = (), *, set_apart: bool = False) -> None:
    """Prints the input's warnings and then these, each only once in a command."""
    every = dict.fromkeys([*input_warnings, *warnings])
    input_warnings.clear()
    if fresh := [each for each in every if each not in printed_warnings]:
        printed_warnings.update(fresh)
        from bayplan._report import terminal

        terminal.warn(fresh, set_apart=set_apart)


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
