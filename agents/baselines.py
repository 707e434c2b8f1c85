"""Policies that learn nothing: two that do not steer, and one that follows the planned route."""

from typing import Any

import gymnasium as gym
import numpy as np

ASTRAY_MM = 2.5  # outside the route's vessel
PATIENCE = 8  # steps without progress
LEADS_MM = (6, 12, 20, 45)  # of the wire over the catheter, one for each attempt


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


class Scripted(Random):
    """As an operator with a roadmap: advance, and after a wrong turn or a stall pull back, turn and try again.

    It knows the anatomy and the target, and sees the devices only through `info["points_mm"]`.
    """

    def start(self, env: gym.Env, seed: int) -> None:
        super().start(env, seed)
        scenario, node = env.get_wrapper_attr("scenario"), env.get_wrapper_attr("task").node
        tree = scenario.tree
        route = tree.route(node)
        self._route, self._radius = scenario.project(tree.nodes_mm[route])[:, :2], tree.nodes_mm[route, 3]
        self._depth = tree.depth_mm[route]
        self._at = [float(device.start_mm) for device in scenario.devices]
        self._best, self._waited, self._retreat = 0.0, 0, 0
        self._lead_mm, self._turns = 18.0, np.zeros(2)

    def __call__(self, observation: np.ndarray, info: dict[str, Any]) -> np.ndarray:
        points = info["points_mm"]
        (wire, astray), (catheter, _) = (self._place(points[device, 0], device) for device in (0, 1))
        wire_at, catheter_at = self._at
        self._best, self._waited = (wire_at, 0) if wire_at > self._best + 1 else (self._best, self._waited + 1)
        if not self._retreat and (astray > ASTRAY_MM or self._waited > PATIENCE):
            self._retreat = int(self._rng.integers(1, 6)) + (6 if self._waited > PATIENCE else 0)
            self._turns = self._rng.uniform(-1, 1, 2)
            self._lead_mm = self._rng.choice(LEADS_MM)
        follow = np.clip((wire_at - catheter_at - self._lead_mm) / 6, -1, 1)
        if self._retreat:
            self._retreat -= self._retreat > 1 or astray < 0
            self._best, self._waited = wire_at, 0
            back = -1 if follow < 0.3 or not info["found"][0] else 0
            action = [-1 if info["found"][0] else 0, self._turns[0], back, self._turns[1]]
        else:
            turns, aims = zip(self._aim(points[0], wire, 0), self._aim(points[1], catheter, 1), strict=True)
            speed = 0.9 if aims[0] > 0.75 or self._waited > 4 else 0.45
            action = [speed, turns[0], np.clip(speed + follow, -1, 1) if info["found"][0] else -0.5, turns[1]]
        return np.array(action, np.float32)[: self._size]

    def _place(self, tip: np.ndarray, device: int) -> tuple[int, float]:
        """The route's node beside a tip, near where it last was, and how far outside that vessel the tip is."""
        gaps = np.linalg.norm(self._route - tip, axis=1)
        node = int(np.argmin(gaps + np.maximum(np.abs(self._depth - self._at[device]) - 25, 0)))
        self._at[device] = self._depth[node]
        return node, float((gaps - self._radius)[max(node - 8, 0) : node + 9].min())

    def _aim(self, points: np.ndarray, node: int, device: int) -> tuple[float, float]:
        """Keep turning while the tip points away from the route ahead."""
        ahead = self._route[min(node + 7, len(self._route) - 1)] - points[2]
        heading = points[0] - points[2]
        aim = float(ahead @ heading / (np.linalg.norm(ahead) * np.linalg.norm(heading) + 1e-9))
        return float(np.copysign(np.clip((0.9 - aim) * 3, 0, 1), self._turns[device])), aim


BASELINES = {"scripted": Scripted, "push": Push, "random": Random}
