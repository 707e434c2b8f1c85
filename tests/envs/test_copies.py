import copy
import pickle

import gymnasium as gym
import numpy as np
import pytest

ACTIONS = np.random.default_rng(0).uniform([-0.3, -1, -0.4, -1], 1, (70, 4)).astype(np.float32)
WORLDS = {
    "pymunk": {"id": "CathTrack-Phantom-v0", "imaging": "camera"},
    "rod": {"id": "CathTrack-Arch-v0", "roadmap": True, "scenario": ["arch", "arch-1"]},
}


def clones(env):
    return copy.deepcopy(env), pickle.loads(pickle.dumps(env))


def play(env, actions):
    return [env.step(action) for action in actions]


def assert_same(steps, others):
    for (*returned, info), (*expected, expected_info) in zip(steps, others, strict=True):
        assert all(map(np.array_equal, returned, expected))
        assert all(np.array_equal(info[name], value) for name, value in expected_info.items())


@pytest.mark.parametrize("observation", ["true", "noisy", "frames", "tracked"])
@pytest.mark.parametrize("engine", WORLDS)
def test_a_copy_and_a_pickle_take_the_same_next_50_steps(engine, observation):
    env = gym.make(**WORLDS[engine], observation=observation, randomise=True, frame_size=384)
    unstarted = clones(env)
    opening = [env.reset(seed=3), *play(env, ACTIONS[:20])]
    started = clones(env)
    # The original runs on first, so a copy that shared anything with it would start from the wrong place.
    rest = [*play(env, ACTIONS[20:]), env.reset()]
    for clone in started:
        assert_same([*play(clone, ACTIONS[20:]), clone.reset()], rest)
    for clone in unstarted:
        assert_same([clone.reset(seed=3), *play(clone, ACTIONS[:3])], opening[:4])


@pytest.mark.parametrize("engine", WORLDS)
def test_stepping_a_copy_leaves_the_original_alone(engine):
    env, twin = (gym.make(**WORLDS[engine], observation="noisy") for _ in range(2))
    for each in (env, twin):
        each.reset(seed=0)
    play(copy.deepcopy(env), ACTIONS[:10])
    assert_same(play(env, ACTIONS[10:20]), play(twin, ACTIONS[10:20]))
