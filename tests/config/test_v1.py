import dataclasses
import re

import pytest
from msgspec import structs

from bayplan._config import Duration, load_configuration
from bayplan._errors import InputError
from tests.config.cases import ACCEPTED, FIT, REFUSED
from tests.config.helpers import file, off, on, printed_args, profile


@pytest.mark.parametrize(("field", "document"), REFUSED, ids=[field for field, _ in REFUSED])
def test_a_refusal_names_the_field(field, document):
    with pytest.raises(InputError, match=re.escape(field)):
        load_configuration(document)


@pytest.mark.parametrize("name", ACCEPTED)
def test_the_printed_file_means_the_same(name):
    first = load_configuration(ACCEPTED[name])
    second = load_configuration(first.document())
    assert second.profiles == first.profiles
    assert second.document() == first.document()


def test_no_file_gives_the_default_scheduler():
    configuration = load_configuration()
    (spec,) = configuration.profiles
    assert spec.name == "default-scheduler"
    assert spec.points["filter"][:3] == ("NodeUnschedulable", "NodeName", "TaintToleration")
    assert spec.weights["TaintToleration"] == 3
    assert configuration.leader_election.lease_duration == 15
    assert configuration.client_connection.qps == 50
    assert configuration.warnings == ()


def test_a_profile_inherits_the_percentage_unless_it_sets_one():
    profiles = load_configuration(ACCEPTED["a profile's own percentage"]).profiles
    assert [spec.percentage_of_nodes_to_score for spec in profiles] == [0, 40]


def test_ignorable_extenders_are_called_last():
    configuration = load_configuration(ACCEPTED["extenders"])
    calls = [(e.ignorable, e.http_timeout) for e in configuration.extenders]
    assert calls == [(False, 5), (False, 5), (True, 30)]
    assert printed_args(configuration.document(), FIT)["ignoredResources"] == ["example.com/gpu"]


def test_a_private_key_stays_out_of_the_repr():
    configuration = load_configuration(file(extenders=[{"tlsConfig": {"keyData": "c2VjcmV0"}}]))
    assert configuration.extenders[0].tls_config.key_data == b"secret"
    assert "secret" not in repr(configuration)


def test_flags_applied_afterwards_are_printed():
    configuration = load_configuration()
    election = structs.replace(configuration.leader_election, lease_duration=60.0)
    printed = dataclasses.replace(configuration, leader_election=election).document()
    assert printed["leaderElection"]["leaseDuration"] == "60s"


def test_a_renew_deadline_with_no_room_for_a_retry_is_refused():
    with pytest.raises(InputError, match=r"renewDeadline must be over 1\.2 times retryPeriod"):
        load_configuration(file(leaderElection={"retryPeriod": "9s"}))


@pytest.mark.parametrize(
    ("document", "warning"),
    [
        (profile(score=off("ImageLocalty")), "did you mean ImageLocality?"),
        (profile(args={"NodeResourceFit": {}}), "did you mean NodeResourcesFit?"),
        (profile(args={"NodeName": {"x": 1}}), "NodeName takes no args"),
        (profile(multiPoint=off(FIT), args={FIT: {}}), "is not enabled"),
    ],
)
def test_a_setting_without_effect_gets_a_warning(document, warning):
    (given,) = load_configuration(document).warnings
    assert warning in given


def test_node_prefer_avoid_pods_is_off_unless_named():
    assert "NodePreferAvoidPods" not in load_configuration().profiles[0].plugins
    (spec,) = load_configuration(profile(score=on(NodePreferAvoidPods=10000))).profiles
    assert spec.weights["NodePreferAvoidPods"] == 10000


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "expected one document, found 0"),
        ("kind: A\n---\nkind: B", "expected one document, found 2"),
        ("- 1", "expected an object"),
        ("parallelism: 1\nparallelism: 2", "given twice"),
        ('{"parallelism": 1, "parallelism": 2}', "given twice"),
        ("kind: Deployment", "kind: must be KubeSchedulerConfiguration"),
        ("kind: Policy", "bayplan config"),
    ],
)
def test_a_wrong_file_is_named(tmp_path, text, cause):
    path = tmp_path / "scheduler.yaml"
    path.write_text(text)
    with pytest.raises(InputError, match=rf"scheduler\.yaml.*{cause}"):
        load_configuration(path)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("0", 0), ("1h2m3s", 3723), (".5s", 0.5), ("-1.5m", -90), ("1ms", 0.001), ("3ns", 3e-9)],
)
def test_durations(text, seconds):
    assert Duration.parse(text) == seconds
    assert Duration.parse(Duration(seconds).text()) == seconds
