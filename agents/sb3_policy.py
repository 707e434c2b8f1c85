"""Stable-Baselines3 and sb3-contrib models, fed as the wrappers of their training fed them.

A model's `.zip` and a `VecNormalize` file are pickles. Open only those that the user named.
"""

import pickle
from collections import deque
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.save_util import load_from_zip_file
from stable_baselines3.common.vec_env import VecNormalize

from cathgym.envs.goal import GOAL_TERMS, GoalObservation
from cathgym.envs.observation import LIMIT, layout
from cathgym.errors import UserError
from cathgym.user_code import describe_failure, name_of

EXPECTED = "A .zip is a Stable-Baselines3 or sb3-contrib model, as model.save() writes it"
NO_STATISTICS = "none"
STATE = "observation"  # the key of the state vector in a goal-conditioned observation
GOAL_KEYS = {STATE, "achieved_goal", "desired_goal"}
# Acting needs none of these, and they are functions, whose pickles may not load in another version of Python.
SCHEDULES = ("learning_rate", "lr_schedule", "clip_range", "clip_range_vf", "delta_std", "delta_std_schedule")
SNIFFED_BYTES = 256  # a pickle names its class within these


@dataclass(frozen=True)
class Statistics:
    """What `VecNormalize` does to observations. That class cannot be pickled again once it has no environment."""

    moments: dict[str, tuple[np.ndarray, np.ndarray]]  # mean and standard deviation, by the observation's key
    clip: float

    @classmethod
    def of(cls, wrapper: VecNormalize) -> "Statistics | None":
        if not wrapper.norm_obs:
            return None
        moments = {key: (rms.mean, np.sqrt(rms.var + wrapper.epsilon)) for key, rms in _parts(wrapper.obs_rms).items()}
        return cls(moments, wrapper.clip_obs)

    def apply(self, key: str, values: np.ndarray) -> np.ndarray:
        """Values of another size pass unchanged, so this acts before or after a frame stack, as it did in training."""
        if key not in self.moments or self.moments[key][0].shape != values.shape:
            return values
        mean, deviation = self.moments[key]
        return np.clip((values - mean) / deviation, -self.clip, self.clip).astype(np.float32)


def _parts(value: Any) -> dict[str, Any]:
    """A Dict observation, or its space or statistics, by key. A plain one has the state alone."""
    return dict(value.items()) if isinstance(value, dict | spaces.Dict) else {STATE: value}


class Sb3Policy:
    """A network's deterministic action. Its spaces say which devices, roadmap and frame stack it was trained with."""

    _memory: tuple[np.ndarray, ...] | None  # of a recurrent network
    _stacks: dict[str, deque[np.ndarray]]
    _goals: GoalObservation | None

    def __init__(self, network: BasePolicy, statistics: Statistics | None) -> None:
        self.network, self.statistics = network, statistics
        actions, self._spaces = network.action_space, _parts(network.observation_space)
        if not isinstance(actions, spaces.Box) or actions.shape not in ((2,), (4,)):
            raise UserError(f"its actions are {actions}, not 4 numbers, or 2 for a lone guidewire")
        self._low, self._high = actions.low, actions.high
        self._has_goals = set(self._spaces) == GOAL_KEYS
        if set(self._spaces) != {STATE} and not self._has_goals:
            raise UserError(f"it observes {', '.join(self._spaces)}, not CathTrack's state or GoalObservation's keys")
        space, sizes = self._spaces[STATE], _state_sizes(actions.shape[0], self._has_goals)
        fitting = [roadmap for roadmap, size in sizes.items() if _stack_depth(space, size)]
        if not fitting:
            raise UserError(
                f"it observes {space}, not a stack of CathTrack's {' or '.join(map(str, sizes.values()))} numbers "
                f"within {LIMIT:g} of 0. Give a model that was trained behind other wrappers as a callable that does "
                "their work"
            )
        self.env_settings = {"roadmap": fitting[0], "devices": actions.shape[0] // 2}
        self._depth = _stack_depth(space, sizes[fitting[0]])
        self._found = layout(actions.shape[0], fitting[0])["found"]  # before the terms that GoalObservation removes
        for key, (mean, _) in statistics.moments.items() if statistics else ():
            stacked = self._spaces[key].shape if key in self._spaces else (0,)
            if mean.shape not in (stacked, (int(np.prod(stacked)) // self._depth,)):
                raise UserError(f"it observes shape {stacked}, and the VecNormalize statistics have shape {mean.shape}")
        self._forget()

    def start(self, env: gym.Env, seed: int) -> None:
        for name, wanted in self.env_settings.items():
            if (actual := env.get_wrapper_attr(name)) != wanted:
                raise UserError(f"it was trained with {name} = {wanted}, not {actual}")
        if len(env.observation_space.shape or ()) > 1:
            raise UserError("it observes points, not frames: use observation tracked, true or noisy")
        self._forget()
        if self._has_goals and not isinstance(env.observation_space, spaces.Dict):
            self._goals = GoalObservation(env)

    def __call__(self, observation: Any, info: dict[str, Any] | None = None) -> np.ndarray:
        observation = self._goals.observation(observation) if self._goals else observation
        parts = {key: self._prepare(key, values) for key, values in _parts(observation).items()}
        seen = parts if isinstance(self.network.observation_space, spaces.Dict) else parts[STATE]
        action, self._memory = self.network.predict(seen, self._memory, deterministic=True)
        if (self._low == -1).all() and (self._high == 1).all():
            return action
        return 2 * (action - self._low) / (self._high - self._low) - 1  # as Gymnasium's RescaleAction did in training

    def was_normalised(self, observations: Any) -> bool:
        """Whether a batch from training went through `VecNormalize`, which leaves `found` neither 0 nor 1."""
        state = _parts(observations)[STATE]
        newest = state.reshape(len(state), self._depth, -1)[:, -1]
        return not np.isin(newest[:, self._found], (0, 1)).all()

    def _forget(self) -> None:
        self._memory, self._stacks, self._goals = None, {}, None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_goals": None}  # it holds the last episode's environment

    def _prepare(self, key: str, values: np.ndarray) -> np.ndarray:
        shape = self._spaces[key].shape
        values = self.statistics.apply(key, values) if self.statistics else np.array(values)
        if shape == values.shape:
            return values
        if key not in self._stacks:
            # VecFrameStack starts from zeros. Gymnasium's FrameStackObservation, which adds an axis, repeats the first.
            padding = values if len(shape) == 2 else np.zeros_like(values)
            self._stacks[key] = deque([padding] * self._depth, self._depth)
        self._stacks[key].append(values)
        stacked = np.concatenate(self._stacks[key]).reshape(shape)
        return self.statistics.apply(key, stacked) if self.statistics else stacked


def _state_sizes(action_size: int, has_goals: bool) -> dict[bool, int]:
    """With the roadmap and without. A goal-conditioned observation never has one."""

    def size(roadmap: bool) -> int:
        parts = layout(action_size, roadmap).items()
        return sum(part.stop - part.start for name, part in parts if not (has_goals and name in GOAL_TERMS))

    return {roadmap: size(roadmap) for roadmap in ((False,) if has_goals else (True, False))}


def _stack_depth(space: spaces.Space, size: int) -> int:
    """How many of our observations make one of the model's, or 0 if they do not."""
    if not isinstance(space, spaces.Box) or (space.high != LIMIT).any():  # other bounds mean other scales
        return 0
    depth, rest = divmod(spaces.flatdim(space), size)
    return depth if not rest and space.shape[1:] in ((), (size,)) else 0


def from_model(model: BaseAlgorithm | BasePolicy, vecnormalize: Any) -> Sb3Policy:
    """A model that still has its environment brings its own statistics."""
    if isinstance(model, BasePolicy):
        if vecnormalize is None:
            raise UserError(
                "a bare network does not say whether it was trained under VecNormalize: "
                f"give the model itself, or vecnormalize= with the statistics or {NO_STATISTICS!r}"
            )
        return _fit_together(model, vecnormalize, None, [])
    given = model.get_vec_normalize_env() if vecnormalize is None else vecnormalize
    return _fit_together(model.policy, given, model._last_obs, [])


def from_zip(path: Path, vecnormalize: Any) -> Sb3Policy:
    """Only the network is built, since an algorithm would allocate its buffers, and HER would need an environment."""
    try:
        saved, parameters, _ = load_from_zip_file(path, custom_objects=dict.fromkeys(SCHEDULES), device="cpu")
        if not saved or "policy_class" not in saved:
            raise ValueError("it holds no model")
        network = _build_network(saved)
        network.load_state_dict(parameters["policy"])  # type: ignore[arg-type]
    except Exception as error:
        if isinstance(error, ImportError) and str(error.name).startswith("sb3_contrib"):
            raise UserError("an sb3-contrib model needs an extra: run pip install '.[contrib]' in the clone") from None
        remedy = (
            "Put the modules that it was trained with on PYTHONPATH" if isinstance(error, ImportError) else EXPECTED
        )
        raise UserError(f"it failed to load: {describe_failure(error)}. {remedy}") from error
    nearby = _statistics_beside(path) if saved.get("num_timesteps") else []
    return _fit_together(network, vecnormalize, saved.get("_last_obs"), nearby)


def _build_network(saved: dict[str, Any]) -> BasePolicy:
    kind, settings = saved["policy_class"], dict(saved.get("policy_kwargs") or {})
    arguments = [saved["observation_space"], saved["action_space"]]
    if not any(base.__name__ == "ARSPolicy" for base in kind.__mro__):  # it alone has no optimiser to give a rate to
        arguments.append(lambda _: 0.0)
    if saved.get("use_sde"):  # on-policy algorithms keep this outside policy_kwargs
        settings["use_sde"] = True
    return kind(*arguments, **settings)


def _statistics_beside(path: Path) -> list[Path]:
    """Found without unpickling. rl_zoo3 keeps its file one folder down."""

    def holds_statistics(file: Path) -> bool:
        with file.open("rb") as opened:
            return VecNormalize.__name__.encode() in opened.read(SNIFFED_BYTES)

    files = [*sorted(path.parent.glob("*.pkl")), *sorted(path.parent.glob("*/vecnormalize.pkl"))]
    return [file for file in files if file.is_file() and holds_statistics(file)]


def _fit_together(network: BasePolicy, vecnormalize: Any, last_observations: Any, nearby: list[Path]) -> Sb3Policy:
    """A model acts on wrongly scaled observations without complaint, so a doubtful pairing is refused."""
    if vecnormalize == NO_STATISTICS:
        return Sb3Policy(network, None)
    statistics = None if vecnormalize is None else Statistics.of(_open_statistics(vecnormalize))
    policy = Sb3Policy(network, statistics)
    file = nearby[0] if len(nearby) == 1 else "FILE"
    remedy = f"give its statistics with --vecnormalize {file}, or vecnormalize= in Python"
    if last_observations is None:
        if nearby and vecnormalize is None:
            raise UserError(f"VecNormalize statistics lie beside it: {remedy}, or say --vecnormalize {NO_STATISTICS}")
    elif policy.was_normalised(last_observations):
        if not statistics:
            raise UserError(f"it was trained under VecNormalize: {remedy}")
    elif statistics and STATE in statistics.moments:
        raise UserError(f"it was trained on plain observations, so {name_of(vecnormalize)} belongs to another model")
    return policy


def _open_statistics(source: Any) -> VecNormalize:
    expected = "It must be a VecNormalize, or the file that VecNormalize.save() writes"
    try:
        wrapper = pickle.loads(Path(source).read_bytes()) if isinstance(source, str | Path) else source
    except Exception as error:
        raise UserError(f"vecnormalize {source} failed to load: {describe_failure(error)}. {expected}") from error
    if not isinstance(wrapper, VecNormalize):
        raise UserError(f"vecnormalize {name_of(source)} is of type {type(wrapper).__name__}. {expected}")
    return wrapper
