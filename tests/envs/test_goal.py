import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from stable_baselines3 import SAC, HerReplayBuffer

from cathgym import GoalObservation, UserError
from cathgym.agents.policies import load_policy

PHANTOM = "CathTrack-Phantom-v0"


def goal_env(**settings):
    return GoalObservation(gym.make(PHANTOM, **{"observation": "true", "engine": "rod"} | settings))


@pytest.mark.filterwarnings("ignore:.*different from the unwrapped version")
def test_only_the_desired_goal_tells_of_the_target():
    env = goal_env()
    check_env(env, skip_render_check=True)
    (one, info), (other, _) = (env.reset(seed=0, options={"target": ("left carotid", mm)}) for mm in (30, 70))
    assert np.array_equal(one["observation"], other["observation"])
    assert 100 * one["desired_goal"] == pytest.approx(info["target_mm"]) != 100 * other["desired_goal"]
    assert 100 * one["achieved_goal"] == pytest.approx(info["points_mm"][0, 0])
    assert env.step(np.full(4, 0.5))[0]["observation"][env.layout["actions"]].tolist() == [0.5] * 4 + [0] * 8


def test_the_reward_is_computed_from_goals_one_by_one_or_in_a_batch():
    env, policy, steps = goal_env(), load_policy("scripted"), []
    info = env.reset(seed=0)[1]
    policy.start(env, 0)
    while not (steps and any(steps[-1][2:4])):
        steps.append(env.step(policy(None, info)))
        info = steps[-1][4]
    achieved, desired = (np.array([step[0][key] for step in steps]) for key in ("achieved_goal", "desired_goal"))
    rewards, infos = [step[1] for step in steps], np.array([step[4] for step in steps])
    assert rewards == [-1] * (len(steps) - 1) + [0]
    assert env.compute_reward(achieved, desired, infos).tolist() == rewards
    by_nearness = env.compute_reward(achieved, desired, [{}] * len(steps))  # it knows neither depth nor branch
    assert (by_nearness[:-5] == -1).all() and by_nearness[-1] == 0
    assert not env.compute_reward(achieved, achieved, infos).any()
    # As near as the arrival, but the task says that it is the wrong branch.
    assert env.compute_reward(achieved[-1], desired[-1], info | {"is_success": False}) == -1


def test_the_goal_is_the_scenarios():
    env = GoalObservation(gym.make("CathTrack-Stroke-v0", observation="true", phase="clot"))
    goals, info = env.reset(seed=0)
    assert 100 * goals["achieved_goal"] == pytest.approx(info["points_mm"][1, 0])
    assert env.compute_reward([(0.029, 0), (0.031, 0)], (0, 0)).tolist() == [0, -1]


def test_hindsight_replay_finds_successes_in_episodes_that_had_none():
    model = SAC(
        "MultiInputPolicy",
        goal_env(),
        replay_buffer_class=HerReplayBuffer,
        buffer_size=500,
        learning_starts=200,
        seed=0,
    ).learn(203)
    assert (model.replay_buffer.rewards[:200] == -1).all()
    batch = model.replay_buffer.sample(500)
    gaps_mm = 100 * (batch.next_observations["achieved_goal"] - batch.observations["desired_goal"]).norm(dim=1)
    assert (batch.rewards.ravel() == 0).tolist() == (gaps_mm <= 5).tolist() and (gaps_mm <= 5).sum() > 20


@pytest.mark.parametrize(("settings", "cause"), [({"roadmap": True}, "roadmap"), ({"observation": "frames"}, "noisy")])
def test_refuses_what_cannot_be_relabelled(settings, cause):
    with pytest.raises(UserError, match=cause):
        goal_env(**settings)
