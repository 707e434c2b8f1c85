"""Stored policies: weights and a manifest. Loading one runs no code from it, and needs no torch."""

from pathlib import Path
from typing import Any, Literal, Protocol

import gymnasium as gym
import numpy as np
from pydantic import BaseModel, ConfigDict, Field
from safetensors import SafetensorError
from safetensors.numpy import load_file

from cathgym.agents.baselines import BASELINES
from cathgym.envs import observation
from cathgym.errors import UserError
from cathgym.storage.manifest import Stored
from cathgym.trackers.segmentation.manifest import WEIGHTS

BUNDLED = Path(__file__).parent / "bundled"
BUNDLED_FOR = {"CathTrack-Arch-v0": "arch"}  # every other environment gets the phantom's


class Policy(Protocol):
    env_settings: dict[str, Any]  # what the environment must be made with

    def start(self, env: gym.Env, seed: int) -> None:
        """Called after each reset."""

    def __call__(self, observation: np.ndarray, info: dict[str, Any]) -> np.ndarray: ...


class Interface(BaseModel):
    """What a policy assumes of its environment."""

    model_config = ConfigDict(extra="forbid", frozen=True)
    layout: dict[str, tuple[int, int]]
    scales_mm: tuple[float, ...]
    point_spacing_mm: float
    action_size: int
    control_hz: float
    roadmap: bool

    @classmethod
    def of(cls, env: gym.Env) -> "Interface":
        if env.observation_space.shape is None or len(env.observation_space.shape) != 1:
            raise UserError("a stored policy observes points, not frames: use observation tracked, true or noisy")
        layout = env.get_wrapper_attr("layout")
        return cls(
            layout={name: (part.start, part.stop) for name, part in layout.items()},
            scales_mm=(
                observation.POSITION_MM,
                observation.OFFSET_MM,
                observation.MOTION_MM,
                observation.NEAR_MM,
            ),
            point_spacing_mm=env.get_wrapper_attr("point_spacing_mm"),
            action_size=gym.spaces.flatdim(env.action_space),
            control_hz=observation.CONTROL_HZ,
            roadmap="roadmap" in layout,
        )

    @property
    def env_settings(self) -> dict[str, Any]:
        return {
            "roadmap": self.roadmap,
            "devices": self.action_size // 2,
            "point_spacing_mm": self.point_spacing_mm,
        }


class PolicyManifest(Stored):
    kind: Literal["policy"] = "policy"
    algorithm: Literal["ppo", "sac"]
    interface: Interface
    training: dict[str, Any] = Field(default_factory=dict)


class StoredPolicy:
    """The mean action of a Stable-Baselines3 actor, in numpy."""

    def __init__(self, folder: Path) -> None:
        self.manifest = PolicyManifest.read(folder)
        self.env_settings = self.manifest.interface.env_settings
        self._squash = self.manifest.algorithm == "sac"
        body, head = ("actor.latent_pi", "actor.mu") if self._squash else ("mlp_extractor.policy_net", "action_net")
        try:
            weights = load_file(folder / WEIGHTS)
            names = [name for i in range(0, 32, 2) if f"{(name := f'{body}.{i}')}.weight" in weights]
            self._layers = [(weights[f"{name}.weight"], weights[f"{name}.bias"]) for name in [*names, head]]
        except (SafetensorError, KeyError):
            raise UserError(f"{folder / WEIGHTS} is damaged or does not match its manifest") from None

    def start(self, env: gym.Env, seed: int) -> None:
        wanted, actual = self.manifest.interface.model_dump(), Interface.of(env).model_dump()
        for name in reversed(wanted):
            if wanted[name] != actual[name]:
                raise UserError(f"the policy was trained with {name} = {wanted[name]}, not {actual[name]}")

    def __call__(self, observation: np.ndarray, info: dict[str, Any] | None = None) -> np.ndarray:
        *hidden, (weight, bias) = self._layers
        for w, b in hidden:
            observation = np.maximum(observation @ w.T + b, 0)
        action = observation @ weight.T + bias
        return np.tanh(action) if self._squash else np.clip(action, -1, 1)


def policy_folder(name: str | Path, env_id: str) -> Path:
    return BUNDLED / BUNDLED_FOR.get(env_id.removeprefix("cathgym:"), "phantom") if name == "bundled" else Path(name)


def seed_runs(name: str) -> list[str]:
    """The runs in a folder from `train --seeds`, or else the policy itself."""
    return [str(path) for path in sorted(Path(name).glob("seed-*"))] or [name]


def load_policy(name: str | Path, env_id: str = "CathTrack-Phantom-v0") -> Policy:
    """A run folder, `bundled` for the one that suits `env_id`, or a baseline."""
    if name in BASELINES:
        return BASELINES[str(name)]()
    folder = policy_folder(name, env_id)
    if not folder.is_dir():
        raise UserError(f"policy {str(name)!r} is not a run folder or one of bundled, {', '.join(BASELINES)}")
    if (runs := seed_runs(str(folder))) != [str(folder)]:
        raise UserError(f"{folder} holds several training seeds: name one, such as {runs[0]}")
    return StoredPolicy(folder)
