"""Policies that learn nothing: two that do not steer, and two that follow the planned route."""

from typing import Any

import gymnasium as gym
import numpy as np

from cathgym.agents.scripted import CatheterOnly, Scripted


class Random:
    def __init__(self) -> None:
        self.env_settings: dict[str, Any] = {}

    def start(self, env: gym.Env, seed: int) -> None:
        self._rng, self._size = np.random.default_rng(seed), gym.spaces.flatdim(env.action_space)

    def __call__(self, observation: np.ndarray, info: dict[str, Any]) -> np.ndarray:
        return self._rng.uniform(-1, 1, self._size).astype(np.float32)


class Push(Random):
    """Both devices forward at full speed."""

    def __call__(self, observation: np.ndarray, info: dict[str, Any]) -> np.ndarray:
        return np.array([1, 0, 1, 0], np.float32)[: self._size]


BASELINES: dict[str, type[Scripted | Random]] = {
    "scripted": Scripted,
    "catheter-only": CatheterOnly,
    "push": Push,
    "random": Random,
}
