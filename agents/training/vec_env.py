"""A Stable-Baselines3 VecEnv with many environments to a process.

SB3's own classes copy every info, or pay a round trip for each environment, which costs more than a rod step.
"""

import multiprocessing
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
from gymnasium.spaces import Box
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn

from cathgym.agents.features import RouteFeatures
from cathgym.agents.training.shards import Shard, serve
from cathgym.envs.observation import LIMIT
from cathgym.errors import UserError


def _answer(pipe: Connection) -> Any:
    if isinstance(answer := pipe.recv(), UserError):
        raise answer
    return answer


class ShardedVecEnv(VecEnv):
    """This process steps the first shard while `workers - 1` others step the rest."""

    def __init__(self, env_id: str, settings: dict[str, Any], seeds: list[int], workers: int) -> None:
        groups = [part.tolist() for part in np.array_split(seeds, min(workers, len(seeds)))]
        self._own = Shard(env_id, settings, groups[0])
        self._starts = np.cumsum([0, *map(len, groups[:-1])])
        self._pipes, self._processes = [], []
        context = multiprocessing.get_context("spawn")
        for group in groups[1:]:
            ours, theirs = context.Pipe()
            self._processes.append(context.Process(target=serve, args=(theirs, env_id, settings, group), daemon=True))
            self._processes[-1].start()
            theirs.close()
            self._pipes.append(ours)
        self.example = self._own.envs[0]
        super().__init__(len(seeds), self.example.observation_space, self.example.action_space)

    def reset(self) -> np.ndarray:
        for pipe in self._pipes:
            pipe.send(None)
        return np.concatenate([self._own.reset(), *map(_answer, self._pipes)])

    def step_async(self, actions: np.ndarray) -> None:
        self._actions, *others = np.split(actions, self._starts[1:])
        for pipe, part in zip(self._pipes, others, strict=True):
            pipe.send(part)

    def step_wait(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[dict[str, Any]]]:
        observations, rewards, ended = zip(self._own.step(self._actions), *map(_answer, self._pipes), strict=True)
        dones = np.zeros(self.num_envs, bool)
        infos: list[dict[str, Any]] = [{} for _ in dones]
        for start, part in zip(self._starts, ended, strict=True):
            for i, info in part.items():
                dones[start + i], infos[start + i] = True, info
        return np.concatenate(observations), np.concatenate(rewards), dones, infos

    def close(self) -> None:
        for pipe, process in zip(self._pipes, self._processes, strict=True):
            pipe.close()
            process.join()

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        """Constants only: every environment is made alike."""
        return [self.example.get_wrapper_attr(attr_name) for _ in self._get_indices(indices)]

    def env_is_wrapped(self, wrapper_class: Any, indices: Any = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        raise NotImplementedError("sharded environments are configured when they are made")

    def env_method(self, method_name: str, *args: Any, indices: Any = None, **kwargs: Any) -> list[Any]:
        raise NotImplementedError("sharded environments are only reset and stepped")


class WithFeatures(VecEnvWrapper):
    """Gives the learner `RouteFeatures` in place of the observation."""

    def __init__(self, venv: VecEnv, features: RouteFeatures) -> None:
        super().__init__(venv, Box(-LIMIT, LIMIT, (features.size,), np.float32))
        self._features = features

    def reset(self) -> np.ndarray:
        self._features.forget()
        return self._features(np.asarray(self.venv.reset()))

    def step_wait(self) -> VecEnvStepReturn:
        firsts, rewards, dones, infos = self.venv.step_wait()
        observations, ended = np.array(firsts), np.flatnonzero(dones)
        for i in ended:
            observations[i] = infos[i]["terminal_observation"]
        features = self._features(observations)
        if len(ended):
            for i in ended:
                infos[i]["terminal_observation"] = features[i].copy()
            self._features.forget(ended)
            features[ended] = self._features(np.asarray(firsts)[ended], ended)
        return features, rewards, dones, infos
