"""A group of environments stepped in one loop. Worker processes run one each, and load no torch."""

from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from cathgym.agents.evaluation.episodes import make_env
from cathgym.agents.parallel import prepare_worker
from cathgym.errors import UserError

Step = tuple[np.ndarray, np.ndarray, dict[int, dict[str, Any]]]


class Shard:
    def __init__(self, env_id: str, settings: dict[str, Any], seeds: list[int]) -> None:
        self.envs = [make_env(env_id, settings) for _ in seeds]
        self._seeds = seeds
        self._returns, self._lengths = [0.0] * len(seeds), [0] * len(seeds)

    def reset(self) -> np.ndarray:
        return np.array([env.reset(seed=seed)[0] for env, seed in zip(self.envs, self._seeds, strict=True)])

    def step(self, actions: np.ndarray) -> Step:
        """Observations, rewards, and an info only for each episode that ended, which is reset."""
        observations, rewards, ended = [], [], {}
        for i, (env, action) in enumerate(zip(self.envs, actions, strict=True)):
            observation, reward, terminated, truncated, info = env.step(action)
            self._returns[i] += float(reward)
            self._lengths[i] += 1
            if terminated or truncated:
                ended[i] = {
                    "terminal_observation": observation,
                    "TimeLimit.truncated": truncated,
                    "is_success": info["is_success"],
                    "episode": {"r": self._returns[i], "l": self._lengths[i]},
                }
                observation, self._returns[i], self._lengths[i] = env.reset()[0], 0.0, 0
            observations.append(observation)
            rewards.append(reward)
        return np.array(observations), np.array(rewards, np.float32), ended


def serve(pipe: Connection, env_id: str, settings: dict[str, Any], seeds: list[int]) -> None:
    """Answer None with a reset and actions with a step, until the pipe closes. A user's mistake is the answer too."""
    prepare_worker()
    shard = Shard(env_id, settings, seeds)
    try:
        while True:
            actions = pipe.recv()
            try:
                pipe.send(shard.reset() if actions is None else shard.step(actions))
            except UserError as error:
                pipe.send(error)
    except (EOFError, ConnectionError, KeyboardInterrupt):
        return
