"""The goal-conditioned form of an environment, for hindsight experience replay (HER)."""

from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from cathgym.envs.observation import DEVICE_SIZE, LIMIT, POSITION_MM, end_to_end
from cathgym.errors import UserError
from cathgym.scenarios.scenario import Goal

GOAL_TERMS = ("target", "to_target")  # they would still show the old goal after it is relabelled
Goals = dict[str, np.ndarray]
Info = Mapping[str, Any]


class GoalObservation(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Splits the observation into `observation`, `achieved_goal` and `desired_goal`, and makes the reward sparse.

    Goals are the tip that must arrive, as observed, and the target, in the viewing plane, in units of 100 mm.
    The reward is 0 at the goal and -1 elsewhere.
    """

    def __init__(self, env: gym.Env) -> None:
        gym.utils.RecordConstructorArgs.__init__(self)
        gym.Wrapper.__init__(self, env)
        inner: dict[str, slice] = env.get_wrapper_attr("layout") if env.has_wrapper_attr("layout") else {}
        if "target" not in inner or env.observation_space.shape != (max(part.stop for part in inner.values()),):
            raise UserError(
                f"GoalObservation needs the tracked, true or noisy observation as it is, not {env.observation_space}"
            )
        if "roadmap" in inner:
            raise UserError("GoalObservation needs roadmap=False: the route would give away a relabelled goal")
        members = env.get_wrapper_attr("cohort").members.values() if env.has_wrapper_attr("cohort") else ()
        self._goal, *others = {scenario.goal for scenario in members} or {Goal()}
        if others:
            raise UserError("GoalObservation needs one goal, device and distance, for all scenarios of the cohort")
        kept = {name: np.arange(part.start, part.stop) for name, part in inner.items() if name not in GOAL_TERMS}
        self.layout = end_to_end({name: len(indices) for name, indices in kept.items()})
        self._indices = {
            "observation": np.concatenate(list(kept.values())),
            "achieved_goal": kept["points"][DEVICE_SIZE * self._goal.index :][:2],
            "desired_goal": np.arange(inner["target"].start, inner["target"].stop),
        }
        self.observation_space = spaces.Dict(
            {name: spaces.Box(-LIMIT, LIMIT, indices.shape, np.float32) for name, indices in self._indices.items()}
        )

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Goals, dict[str, Any]]:
        return self._split(*self.env.reset(seed=seed, options=options))

    def step(self, action: Any) -> tuple[Goals, float, bool, bool, dict[str, Any]]:
        state, _, terminated, truncated, info = self.env.step(action)
        goals, info = self._split(state, info)
        reward = self.compute_reward(goals["achieved_goal"], goals["desired_goal"], info)
        return goals, float(reward), terminated, truncated, info

    def compute_reward(
        self, achieved_goal: ArrayLike, desired_goal: ArrayLike, info: Info | Sequence[Info] | None = None
    ) -> np.ndarray:
        """The reward for one pair of goals, or for a batch of them with a sequence of infos.

        A goal is a point in the plane, so nearness is all that can be judged of it. Where the goal is the step's own,
        its `is_success` decides instead, which also knows the depth and the branch.
        """
        gaps = np.subtract(achieved_goal, desired_goal)
        reached = np.array(np.linalg.norm(gaps, axis=-1) * POSITION_MM <= self._goal.within_mm)
        infos = [info] if isinstance(info, Mapping) else () if info is None else info
        if len(infos) == reached.size:
            goals = np.broadcast_to(desired_goal, gaps.shape).reshape(-1, 2)
            for row, step in enumerate(infos):
                if step and "is_success" in step and np.array_equal(step.get("desired_goal", ()), goals[row]):
                    reached.flat[row] = step["is_success"]
        return reached.astype(np.float32) - 1

    def observation(self, state: np.ndarray) -> Goals:
        return {name: state[indices] for name, indices in self._indices.items()}

    def _split(self, state: np.ndarray, info: dict[str, Any]) -> tuple[Goals, dict[str, Any]]:
        goals = self.observation(state)
        return goals, {**info, "desired_goal": goals["desired_goal"].copy()}
