"""--plugin, entry points, and the args of users' plugins."""

import enum
import re
import subprocess
import sys
import textwrap
from dataclasses import dataclass, field

import msgspec
import pytest

from bayplan._config import load_configuration
from bayplan._errors import InputError
from bayplan._framework import Plugin
from tests.config.helpers import file, off, on, printed_args, profile

SCORER = """
class Cheap(Plugin):
    def score(self, cycle, nodes):
        return 1
"""


class Pack(Plugin):
    weight = 4

    def filter_node(self, cycle, node):
        return None

    def score(self, cycle, nodes):
        return 1


class Oldest(Plugin):
    def sort_key(self, pod, since):
        return (since,)


class Binder(Plugin):
    async def bind(self, cycle, node_name):
        return None


class Mode(enum.Enum):
    PACK = "pack"
    SPREAD = "spread"


class Tier(msgspec.Struct):
    label_value: str
    hourly_cost: float = 1.0


class Load(Plugin):
    @dataclass
    class Args:
        max_load: int = 80
        mode: Mode = Mode.PACK
        tiers: list[Tier] = field(default_factory=list)
        by_zone: dict[str, Tier | None] = field(default_factory=dict)

        def __post_init__(self):
            if self.max_load > 100:
                raise ValueError("maxLoad is a percentage")

    def score(self, cycle, nodes):
        return 1


def spec_of(document=None, *plugins):
    (spec,) = load_configuration(document, plugins=plugins).profiles
    return spec


def points(spec, name):
    return {point for point, names in spec.points.items() if name in names}


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes Python files into a folder that is forgotten afterwards."""
    monkeypatch.setattr(sys, "path", list(sys.path))

    def write(name, code=SCORER):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_text("from bayplan._framework import Plugin\n" + textwrap.dedent(code))
        return path

    yield write
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]


@pytest.fixture
def install(write, tmp_path, monkeypatch):
    def install(package, entry_points, code=SCORER):
        write(f"{package}.py", code)
        info = tmp_path / f"{package}-1.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: 1\n")
        (info / "entry_points.txt").write_text(f"[bayplan.plugins]\n{entry_points}\n")
        monkeypatch.syspath_prepend(tmp_path)

    return install


def test_a_plugin_joins_every_profile_last_with_its_own_weight():
    document = file(profiles=[{"schedulerName": "a"}, {"schedulerName": "b"}])
    first, second = load_configuration(document, plugins=[Pack]).profiles
    for spec in (first, second):
        assert spec.points["filter"][-1] == spec.points["score"][-1] == "Pack"
        assert (spec.weights["Pack"], spec.plugins["Pack"]) == (4, Pack)


def test_a_sorter_replaces_priority_sort_and_a_binder_goes_first():
    spec = spec_of(None, Oldest, Binder)
    assert spec.points["queueSort"] == ("Oldest",)
    assert spec.points["bind"] == ("Binder", "DefaultBinder")


def test_one_class_of_a_file_can_be_picked_and_the_file_runs_once(write):
    path = write("two.py", SCORER + SCORER.replace("Cheap", "Dear"))
    assert {"Cheap", "Dear"} & set(spec_of(None, f"{path}:Dear").plugins) == {"Dear"}
    both = spec_of(None, f"{path}:Dear", path)
    assert both.points["score"][-2:] == ("Dear", "Cheap")
    with pytest.raises(InputError, match="has no plugin class Free; it has Cheap, Dear"):
        spec_of(None, f"{path}:Free")


def test_args_under_a_misspelt_name_are_refused_rather_than_left_at_their_defaults():
    with pytest.raises(InputError, match=r"no plugin 'load'; did you mean Load"):
        spec_of(profile(args={"load": {"maxLoad": 5}}), Load)
    unrelated = load_configuration(profile(args={"Other": {}}), plugins=[Load])
    assert "'Other' is not enabled" in unrelated.warnings[0]


def test_two_sorters_are_named():
    with pytest.raises(InputError, match="there are Oldest and Other"):
        spec_of(None, Oldest, type("Other", (Oldest,), {}))


@pytest.mark.parametrize(
    ("document", "expected", "weight"),
    [
        (profile(score=on(Pack=9)), {"score"}, 9),
        (profile(multiPoint=on("Pack")), {"filter", "score"}, 1),
        (profile(multiPoint=off("Pack")), set(), None),
        (profile(score=off("Pack")), {"filter"}, None),
        (profile(score=off("*")), {"filter", "score"}, 4),
        (
            profile(multiPoint=off("*") | on("PrioritySort", "DefaultBinder")),
            {"filter", "score"},
            4,
        ),
    ],
)
def test_a_profile_has_its_say_by_name(document, expected, weight):
    spec = spec_of(document, Pack)
    assert (points(spec, "Pack"), spec.weights.get("Pack")) == (expected, weight)


def test_the_printed_file_means_the_same_with_the_same_plugins():
    plugins = [Pack, Oldest, Binder, Load]
    first = load_configuration(profile(args={"Load": {"maxLoad": 5}}), plugins=plugins)
    assert printed_args(first.document(), "Load") == {"maxLoad": 5}
    assert load_configuration(first.document(), plugins=plugins).profiles == first.profiles


def test_an_off_by_default_plugin_is_enabled_by_name():
    assert spec_of(None, "NodePreferAvoidPods").weights["NodePreferAvoidPods"] == 10000


def test_a_file_gives_only_its_own_public_plugins(write):
    write("neighbour.py")
    path = write(
        "queue.py",
        """
        import queue
        from neighbour import Cheap
        assert queue.Queue
        class Base(Plugin): ...
        class _Private(Cheap): ...
        class Mine(Base, Cheap):
            name = "example.com/mine"
        """,
    )
    spec = spec_of(None, path, str(path))
    assert spec.plugins.keys() - spec_of().plugins.keys() == {"example.com/mine"}


def test_a_file_is_read_afresh_and_may_postpone_annotations(write, monkeypatch, tmp_path):
    code = """
        from __future__ import annotations
        import dataclasses, bayplan._framework
        Count = int
        class Cheap(bayplan._framework.Plugin):
            @dataclasses.dataclass
            class Args:
                count: Count = {}
            def score(self, cycle, nodes): return 1
        """
    monkeypatch.chdir(tmp_path)
    for count in (1, 2):
        (tmp_path / "cheap.py").write_text(textwrap.dedent(code.format(count)))
        assert spec_of(None, "cheap.py").args["Cheap"].count == count


def test_a_package_may_re_export_its_plugins(write, monkeypatch, tmp_path):
    write("costs/rules.py")
    write("costs/__init__.py", "from costs.rules import Cheap")
    monkeypatch.syspath_prepend(tmp_path)
    assert "Cheap" in spec_of(None, "costs", "costs.rules").points["score"]


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("x = (", r"SyntaxError.*broken\.py, line 2"),
        ("\nimport absent_library", r"broken\.py, line 3: ModuleNotFoundError.*absent_library"),
        ("raise SystemExit(0)", r"line 2: SystemExit"),
        ("x = 1", "defines no plugin"),
        ("class Idle(Plugin): ...", "class Idle in .*broken.py has no hook"),
        (SCORER.replace("score", "scores"), "Rename it to score"),
        (SCORER.replace("Cheap", "NodeName"), "a built-in plugin are both named 'NodeName'"),
        (SCORER + "    weight = 0.5", "weight must be a positive integer"),
    ],
)
@pytest.mark.parametrize("as_module", [False, True])
def test_a_broken_source_says_what_to_change(write, monkeypatch, code, cause, as_module):
    path = write("broken.py", code)
    monkeypatch.syspath_prepend(path.parent)
    with pytest.raises(InputError, match=cause):
        spec_of(None, "broken" if as_module else path)


def test_a_clash_names_both_files(write):
    with pytest.raises(InputError, match=r"two\.py and class Cheap in .*one\.py are both named"):
        spec_of(None, write("one.py"), write("two.py"))


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("absent.py", "absent.py: No such file"),
        ("absent.module", "no module or installed plugin 'absent.module'"),
        (dict, "is not a plugin"),
    ],
)
def test_a_missing_source_is_named(source, cause):
    with pytest.raises(InputError, match=cause):
        spec_of(None, source)


def test_an_installed_plugin_is_off_until_named(install):
    install("thrift", "Cheap = thrift:Cheap\nBroken = absent:Broken")
    assert "Cheap" not in spec_of().plugins
    assert spec_of(profile(score=on(Cheap=3))).weights["Cheap"] == 3
    assert spec_of(None, "Cheap").weights["Cheap"] == 1
    with pytest.raises(InputError, match="did you mean Cheap"):
        spec_of(profile(score=on("Cheep")))


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ("Mine = absent:Mine", "cannot load entry point `Mine = absent:Mine`"),
        ("Mine = thrift", "must point to a Plugin subclass"),
        ("Mine = thrift:Cheap", "give both the same name"),
    ],
)
def test_a_bad_entry_point_is_named(install, entry, cause):
    install("thrift", entry)
    with pytest.raises(InputError, match=cause):
        spec_of(profile(score=on("Mine")))


def test_two_packages_may_not_register_one_name(install):
    install("alpha", "Cheap = alpha:Cheap")
    install("beta", "Cheap = beta:Cheap")
    with pytest.raises(InputError, match="alpha and beta both register"):
        spec_of(profile(score=on("Cheap")))


def test_known_names_do_not_scan_installed_packages(write):
    code = (
        "import importlib.metadata, bayplan._config;"
        "del importlib.metadata.entry_points;"
        f"bayplan._config.load_configuration({profile(score=on('Cheap') | off('ImageLocality'))},"
        f" plugins=[{str(write('cheap.py'))!r}])"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_args_are_typed_in_either_spelling():
    given = {
        "apiVersion": "anything",
        "kind": "LoadArgs",
        "maxLoad": 50,
        "mode": "spread",
        "tiers": [{"labelValue": "spot", "hourly_cost": None}],
        "by_zone": {"zone_a": {"labelValue": "x", "hourlyCost": 2}},
    }
    expected = Load.Args(50, Mode.SPREAD, [Tier("spot")], {"zone_a": Tier("x", 2.0)})
    assert spec_of(profile(args={"Load": given}), Load).args["Load"] == expected
    assert spec_of(None, Load).args["Load"] == Load.Args()


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"maxLaod": 1}, "pluginConfig[0].args.maxLaod: unknown field; did you mean maxLoad?"),
        ({"x": 1}, "unknown field (known: maxLoad, mode, tiers, byZone) (plugin Load)"),
        ({"maxLoad": "high"}, "args.maxLoad: Expected `int`, got `str`"),
        ({"maxLoad": 101}, "args: maxLoad is a percentage"),
        ({"maxLoad": 1, "max_load": 2}, "given twice"),
        ({"mode": "fold"}, "args.mode: Invalid enum value 'fold'"),
        ({"tiers": [{}]}, "args.tiers[0]: Object missing required field `labelValue`"),
        ({"byZone": {"a": {"cost": 1}}}, "args.byZone.a.cost: unknown field"),
    ],
)
def test_a_bad_arg_is_named(given, cause):
    with pytest.raises(InputError, match=re.escape(cause)):
        spec_of(profile(args={"Load": given}), Load)


def test_args_must_match_what_the_plugin_declares():
    with pytest.raises(InputError, match="Pack takes no args"):
        spec_of(profile(args={"Pack": {"x": 1}}), Pack)
    with pytest.raises(InputError, match=r"pluginConfig\[Needy\].*missing required field"):
        spec_of(None, type("Needy", (Pack,), {"Args": Tier}))
    with pytest.raises(InputError, match=r"Plain\.Args must be a dataclass"):
        spec_of(None, type("Plain", (Pack,), {"Args": type("Args", (), {})}))
