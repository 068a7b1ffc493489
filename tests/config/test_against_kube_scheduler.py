"""The real kube-scheduler and bayplan read the same files, and must agree."""

import random

import pytest

from bayplan._config import Duration, load_configuration
from bayplan._config.defaults import default_plugins
from bayplan._errors import InputError
from bayplan._framework import POINTS
from bayplan._release import DEFAULT_RELEASE
from tests.config.cases import ACCEPTED, REFUSED
from tests.config.helpers import enabled_plugins, kube_scheduler, off, profile

DEFAULT_PLUGINS = default_plugins(DEFAULT_RELEASE)

pytestmark = pytest.mark.usefixtures("kubernetes_binaries")

DURATIONS = ("leaseDuration", "renewDeadline", "retryPeriod", "httpTimeout", "filterTimeout")
# What a spread constraint means when it does not say.
IMPLIED = {"minDomains": 1, "nodeAffinityPolicy": "Honor", "nodeTaintsPolicy": "Ignore"}


def meaning(value, key=""):
    """A printed file without its plugin lists, or the ways to spell the same setting."""
    if isinstance(value, dict):
        fields = {k: meaning(v, k) for k, v in value.items() if k != "plugins"}
        return {k: v for k, v in fields.items() if v and v != IMPLIED.get(k)}
    if isinstance(value, list):
        return [meaning(item) for item in value]
    return Duration.parse(value) if key in DURATIONS else value


def assert_same(document, real):
    ours = load_configuration(document)
    assert enabled_plugins(ours) == real.enabled
    printed = ours.document()
    assert enabled_plugins(load_configuration(printed)) == real.enabled
    again = kube_scheduler(printed)
    assert again.enabled == real.enabled
    return ours, again


@pytest.mark.parametrize("name", ACCEPTED)
def test_both_accept_and_fill_in_the_same_defaults(name):
    real = kube_scheduler(ACCEPTED[name])
    ours, again = assert_same(ACCEPTED[name], real)
    printed = ours.document()
    for spec, entry in zip(ours.profiles, printed["profiles"], strict=True):
        # kube-scheduler prints no args for a plugin that is off.
        entry["pluginConfig"] = [c for c in entry["pluginConfig"] if c["name"] in spec.plugins]
    for entry in real.written["profiles"]:
        # It echoes the args of a plugin that takes none. We warn of them, and leave them out.
        entry["pluginConfig"] = [c for c in entry["pluginConfig"] if c["name"] != "TaintToleration"]
    assert meaning(printed) == meaning(real.written) == meaning(again.written)


@pytest.mark.parametrize(("field", "document"), REFUSED, ids=[field for field, _ in REFUSED])
def test_kube_scheduler_refuses_what_we_refuse(field, document):
    assert kube_scheduler(document) is None


def random_profile(rng):
    def plugin_set(point):
        fitting = [
            name for name, each in DEFAULT_PLUGINS.items() if point in (*each.points, "multiPoint")
        ]
        names = rng.sample(fitting, rng.randint(0, min(len(fitting), 5)))
        if rng.random() < 0.06:
            names.append(rng.choice(list(DEFAULT_PLUGINS)))  # perhaps twice, or at the wrong point
        enabled = [{"name": name, "weight": rng.choice([None, 0, 2, 7])} for name in names]
        disabled = rng.sample(fitting, rng.randint(0, min(len(fitting), 3)))
        if rng.random() < 0.2:
            disabled.append("*")
            if point == "multiPoint":
                missing = (n for n in ("PrioritySort", "DefaultBinder") if n not in names)
                enabled += [{"name": name} for name in missing]
        return {"enabled": enabled} | off(*disabled)

    likely = {"multiPoint": 0.7, "filter": 0.7, "score": 0.7, "queueSort": 0.1, "bind": 0.1}
    points = [p for p in ("multiPoint", *POINTS) if rng.random() < likely.get(p, 0.25)]
    return profile(**{point: plugin_set(point) for point in points})


@pytest.mark.parametrize("seed", range(40))
def test_random_profiles_line_up_alike(seed):
    document = random_profile(random.Random(seed))
    if real := kube_scheduler(document):
        assert_same(document, real)
    else:
        with pytest.raises(InputError):
            load_configuration(document)
