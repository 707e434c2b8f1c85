"""One episode's path in three dimensions."""

from typing import Any

import gymnasium as gym
import numpy as np

from cathgym.agents.evaluation.episodes import Episode, play, play_seeds
from cathgym.agents.policies import PHANTOM, Policy
from cathgym.scenarios import Scenario

Trajectory = tuple[Episode, np.ndarray, np.ndarray]


def play_trajectory(policy: Any, scenario: Scenario, seed: int) -> Trajectory:
    """The episode, the foremost tip at each step, and the devices' centreline at the last."""
    env_id = PHANTOM if scenario.name == "phantom" else "CathTrack-Arch-v0"  # it decides which policy is `bundled`
    return play_seeds(policy, env_id, {"scenario": scenario, "observation": "true"}, [seed], episode=_traced)[0]


def _traced(env: gym.Env, policy: Policy, seed: int) -> Trajectory:
    def shape_mm() -> np.ndarray:
        return np.array(env.get_wrapper_attr("engine").nodes_mm)

    tips: list[np.ndarray] = []
    episode = play(env, policy, seed, lambda _: tips.append(shape_mm()[-1]))
    return episode, np.array(tips), shape_mm()
