from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest

from cathgym import UserError
from cathgym.scenarios import Cohort, View, load_scenario, scenario_toml

PHANTOM = "CathTrack-Phantom-v0"
FLAT = load_scenario("phantom")
WIDE = replace(FLAT, name="wide", view=View(box_mm=(-150, -100, 150, 100)))


def test_each_episode_is_one_members_own():
    members = ["phantom", "arch-1", "arch"]
    env = gym.make(PHANTOM, observation="true", scenario=members)
    alone = [gym.make(PHANTOM, observation="true", scenario=member, engine="rod") for member in members]
    drawn = []
    for seed in range(24):
        observation = env.reset(seed=seed)[0]
        (same,) = (other for other in alone if np.array_equal(other.reset(seed=seed)[0], observation))
        assert env.get_wrapper_attr("scenario").name == same.unwrapped.scenario.name
        drawn.append(alone.index(same))
    assert np.bincount(drawn, minlength=3).min() >= 4


def test_a_folder_is_a_cohort_with_distinct_names(tmp_path):
    for stem in ("b", "a"):
        (tmp_path / f"{stem}.toml").write_text(scenario_toml(FLAT))
    (tmp_path / "a.png").write_text("")
    assert list(Cohort([tmp_path, FLAT, "phantom", WIDE]).members) == ["a", "b", "phantom", "phantom (2)", "wide"]
    env = gym.make(PHANTOM, observation="true", scenario=str(tmp_path), randomise=True)
    env.reset(options={"scenario": "b"})
    assert (env.unwrapped.scenario.name, env.unwrapped.engine_name) == ("b", "pymunk")
    with pytest.raises(UserError, match="a; b"):
        env.reset(options={"scenario": "c"})


def test_members_of_different_sizes_share_one_frame():
    env = gym.make(PHANTOM, scenario=[FLAT, WIDE, "arch-1"])
    for name in env.unwrapped.cohort.members:
        info = env.reset(seed=0, options={"scenario": name})[1]
        assert env.unwrapped.frame().shape == env.unwrapped.observation_space.shape == (512, 752, 1)
        assert info["points_mm"][0, 0] == pytest.approx(info["true_points_mm"][0, 0], abs=2)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"scenario": []}, "one or more"),
        ({"scenario": ["phantom", 3]}, "3"),
        ({"scenario": ["phantom", "none.toml"]}, "none.toml"),
        ({"scenario": "."}, "no scenario"),
        ({"scenario": ["phantom", "arch-1"], "engine": "pymunk"}, "arch 1"),
        ({"scenario": [FLAT, WIDE], "frame_size": 512, "mm_per_px": 0.4}, "wide"),
    ],
)
def test_a_bad_cohort_is_named(settings, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match=cause):
        gym.make(PHANTOM, **settings)
