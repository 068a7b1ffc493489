"""From files, a live cluster and what-ifs to the World that a question is asked of."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from bayplan._config import Configuration, Configure, provisional
from bayplan._config.defaults import default_plugins
from bayplan._controllers.apply import CONTROLLERS, Application
from bayplan._controllers.autoscaler import switch_on
from bayplan._controllers.cluster_autoscaler import ClusterAutoscaler
from bayplan._controllers.nodes import NodeController
from bayplan._documents import Source
from bayplan._manifests.catalog import CLUSTER_KINDS, KARPENTER_KINDS, Catalog
from bayplan._manifests.field_checks import amount_warnings, check_manifests
from bayplan._manifests.inventory import Inventory, no_garbage_collection
from bayplan._manifests.manifest import Warnings
from bayplan._manifests.missing_objects import (
    GUARDS,
    coverage_warnings,
    missing_object_warnings,
    partial_input_warnings,
    unread_workload_warnings,
)
from bayplan._manifests.nodepool import Bounds
from bayplan._manifests.workload_kind import built_in_kinds
from bayplan._objects import KINDS, NODE, POD, Kind
from bayplan._release import Choice, Emulation
from bayplan._world.optional_admission import check_plugin_names
from bayplan._world.progress import Progress, no_progress
from bayplan._world.world import World

from .node_selection import NodeSelection

ClusterReader = Callable[[Sequence[Kind[Any]]], Iterable[tuple[str, str, bytes]]]
"""Reads a live cluster: the version, kind and JSON of each object of the kinds asked for."""


@dataclass(frozen=True, kw_only=True)
class Setup:
    sources: Sequence[Source] = ()
    cluster: ClusterReader | None = None
    """The sources are laid over what this reads."""
    instance_types: Sequence[str] = ()
    """Files of instance types and prices."""
    namespace: str = "default"
    seed: int = 0
    call_extenders: bool = False
    admission_plugins: tuple[str, ...] = ()
    """Those that the API server runs besides its default ones and those that a dump shows."""
    timed: bool = False
    shuffled: bool = False
    """Whether each World after the first is another run of what a cluster leaves to chance."""
    progress: Progress = no_progress
    scale: Mapping[str, int] = field(default_factory=dict)
    """Replicas by workload, as in `{"deploy/web": 50}`."""
    hpas_at_maximum: bool = False
    add_nodes: Mapping[str, int] = field(default_factory=dict)
    """How many more nodes each pool has."""
    node_groups: Mapping[str, Bounds] = field(default_factory=dict)
    """The pools that Cluster Autoscaler sizes, besides the NodePools that say so."""
    expander: str | None = None
    remove_nodes: tuple[str, ...] = ()
    """Names or selectors. They pick among the added nodes too: a lost zone gets no new ones."""
    autoscale: bool | None = False
    """Whether autoscalers launch nodes. With None they do, but the input need not have any."""
    emulation: Emulation = field(default_factory=Emulation)
    on_choice: Callable[[Choice], None] | None = None
    """Hears which release is used, once the input has been read."""

    def world(self, configuration: Configuration | Configure) -> World:
        """It has not started, so no pending pod is in its queue yet. Bad input is an InputError."""
        return next(self.worlds([configuration]))

    def worlds(self, configurations: Iterable[Configuration | Configure]) -> Iterator[World]:
        """One for each configuration. The input is read once, and each is filled in its turn.

        A Configuration has its release. The others get the one that `emulation` chooses.
        """
        check_plugin_names(self.admission_plugins)
        given = list(configurations)
        # The plugins say what to read, and what is read says which release they are to follow.
        worlds = [
            self._empty_world(provisional(each, self.emulation) if callable(each) else each)
            for each in given
        ]
        read = [kind for world in worlds for kind in world.scheduler.kinds]
        listed = list(dict.fromkeys([*CLUSTER_KINDS, *KINDS, *read]))  # For any release
        whole = frozenset(kind for world in worlds for kind in world.scheduler.whole)
        inventory = Inventory(Catalog([*KINDS, *read]), self.namespace, whole, Warnings())
        task = "Reading the cluster" if self.cluster else "Reading"
        with self.progress(task, None), no_garbage_collection():
            inventory.read_cluster(
                self.cluster([*listed, *KARPENTER_KINDS, *built_in_kinds()]) if self.cluster else ()
            )
            inventory.read(self.sources)
            inventory.read_instance_types(self.instance_types)
            choice = self._choose(inventory) if any(map(callable, given)) else None
            check_manifests(inventory)
        for index, each in enumerate(given):
            if choice and callable(each) and worlds[index].configuration.release != choice.release:
                worlds[index] = self._empty_world(each(choice.release))
        for run, world in enumerate(worlds[1:] if self.shuffled else (), 1):
            world.leave_to_chance(self.seed + run)
        while worlds:
            with self.progress("Setting up", None), no_garbage_collection():
                self._fill(world := worlds.pop(0), inventory)
            yield world

    def _empty_world(self, configuration: Configuration) -> World:
        usable = configuration if self.call_extenders else _without_extenders(configuration)
        return World(usable, self.seed, timed=self.timed)

    def _choose(self, inventory: Inventory) -> Choice:
        choice = self.emulation.choose(
            inventory.server_version, inventory.snapshot_version, inventory.kubelet_versions()
        )
        for warning in choice.warnings:
            inventory.warnings.add(warning)
        if self.on_choice:
            self.on_choice(choice)
        return choice

    def _fill(self, world: World, inventory: Inventory) -> None:
        world.progress = self.progress
        world.connect(inventory, CONTROLLERS, self.admission_plugins)
        for warning in (*world.configuration.warnings, *self._gaps(world)):
            world.warnings.add(warning)
        world.warnings.extend(inventory.warnings)
        unread = coverage_warnings(inventory.coverage, GUARDS, ()) if inventory.coverage else ()
        for gap in (*unread, *partial_input_warnings(inventory)):
            world.doubt("PartialInput", gap, "the input", None)
        nodes, removal = world.controller(NodeController), NodeSelection.of(self.remove_nodes)
        nodes.is_removed = removal.__contains__
        Application(world, inventory, self.scale, hpas_at_maximum=self.hpas_at_maximum).apply()
        nodes.note_start()
        objects = world.api.objects
        for warning in missing_object_warnings(objects, list(objects[POD].values()), inventory):
            world.warnings.add(warning)
        for warning, about in amount_warnings(objects):
            world.warnings.add(warning, about)
        for pool, bounds in self.node_groups.items():
            nodes.pools.set_bounds(pool, bounds)
        if self.expander is not None:
            world.controller(ClusterAutoscaler).use_expanders(self.expander)
        nodes.check_growth(self.add_nodes)
        for pool, count in self.add_nodes.items():
            nodes.join(added := nodes.new_nodes(pool, count), added=True)
            if added and all(nodes.is_lost(node) for node, _ in added):
                world.warnings.add(
                    f"--remove-nodes also removes all the nodes added to pool {pool}"
                )
        removal.check([*objects[NODE].values(), *nodes.left_out])
        nodes.remove([node for node in objects[NODE].values() if nodes.is_lost(node)])
        world.reconcile()
        world.scheduler.drain()
        switch_on(world, self.autoscale)

    def _gaps(self, world: World) -> Iterator[str]:
        """What a live cluster or a snapshot has not told."""
        inventory, configuration = world.inventory, world.configuration
        if inventory.coverage is None:
            return
        wanted = (*CLUSTER_KINDS, *world.scheduler.kinds)
        others = (kind for kind in wanted if kind not in GUARDS)
        yield from coverage_warnings(inventory.coverage, others, inventory.pods.values())
        yield from unread_workload_warnings(inventory.coverage, inventory.pods.values())
        names = {name for profile in configuration.profiles for name in profile.plugins}
        if not self.cluster and (
            names - default_plugins(configuration.release).keys() or configuration.extenders
        ):
            yield (
                "a snapshot keeps only the fields and annotations that the stock plugins read, so "
                "a plugin or extender that reads others may decide otherwise on the cluster"
            )


def _without_extenders(configuration: Configuration) -> Configuration:
    if not configuration.extenders:
        return configuration
    warnings = list(configuration.warnings)
    for spec in configuration.extenders:
        if spec.filter_verb or spec.prioritize_verb or spec.preempt_verb:
            theirs = ", ".join(r.name for r in spec.managed_resources if r.ignored_by_scheduler)
            effect = f"nothing checks {theirs}" if theirs else "the scheduler may decide otherwise"
            warnings.append(
                f"extender {spec.url_prefix} is left out, so {effect}; --call-extenders asks it"
            )
    return replace(configuration, extenders=(), warnings=tuple(warnings))
