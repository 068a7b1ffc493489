import pytest

from bayplan._kubelet import PodScript
from bayplan._kubelet.annotations import parse_curve
from bayplan._objects import POD
from bayplan._objects.times import parse_seconds
from tests.kubelet.builders import GI, pod


@pytest.mark.parametrize(
    ("text", "expected"),
    [("90", 90), ("0.5", 0.5), ("1m30s", 90), ("2d", 172800), ("1d1h", 90000), (" 1.5h ", 5400)],
)
def test_times(text, expected):
    assert parse_seconds(text) == expected


def test_a_curve_is_straight_between_points_and_level_outside_them():
    curve = parse_curve("1m = 1Gi, 3m=3Gi 4m=0")
    assert [curve.at(age) / GI for age in (0, 60, 120, 210, 999)] == [1, 1, 2, 1.5, 0]


def test_annotations_of_plugins_are_left_alone():
    assert PodScript.of(POD.convert(pod("p", script={"gang": "a", "duration": "9"}))).duration == 9


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ({"arrival": "soon"}, "bayplan/arrival: 'soon' is not a time"),
        ({"duration": "-1s"}, "bayplan/duration: '-1s' is not between"),
        ({"arival": "1s"}, "bayplan/arival: this pod takes only bayplan/arrival"),
        ({"failure": "1s"}, "this pod takes only"),
        ({"usage.cpu": "1"}, "this pod takes only"),
        ({"usage.volume.absent": "1Gi"}, "this pod takes only"),
        ({"usage.memory": "1m=1Gi, 1m=2Gi"}, "must be later"),
        ({"usage.memory": "0s=1Gi, 2Gi"}, "'2Gi' is not a point"),
        ({"usage.memory": "512m"}, "means thousandths"),
        ({"usage.memory": ""}, "is not a quantity"),
    ],
)
def test_mistakes_are_named(script, message):
    with pytest.raises(ValueError, match=message):
        PodScript.of(POD.convert(pod("p", script=script)))
