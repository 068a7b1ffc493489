"""examples/research: the Gymnasium environment and the study."""

import runpy

import pytest
from gymnasium.utils.env_checker import check_env

from tests import manual

FOLDER = manual.ROOT / "examples" / "research"


@pytest.mark.filterwarnings("ignore:.*alternative render modes")
def test_the_environment_keeps_the_api_and_its_rewards_add_up_to_the_waits():
    names = runpy.run_path(str(FOLDER / "gym_env.py"))
    check_env(names["QueueEnv"](jobs=5))
    env, hours = names["QueueEnv"](), {}
    for policy in ("first", "shortest_that_fits"):
        hours[policy] = names["play"](env, names[policy])
        assert hours[policy] == pytest.approx(sum(env.sim.jobs()["wait"]) / 3600)
    assert 0 < hours["shortest_that_fits"] < hours["first"]


def test_the_study_finds_that_checkpoints_save_work():
    names = runpy.run_path(str(FOLDER / "study.py"))
    assert set(names["jobs"]["state"]) == {"finished"}
    lost = names["table"]["gpu_hours_lost"]["default"]
    assert lost["never"] > lost["30m"] > lost["5m"] > 0
