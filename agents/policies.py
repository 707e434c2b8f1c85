"""Policies by name or as objects. A run folder holds weights and a manifest: it runs no code, and needs no torch."""

import sys
from pathlib import Path
from typing import Any, Literal, Protocol

import gymnasium as gym
import numpy as np
from pydantic import BaseModel, ConfigDict, Field
from safetensors import SafetensorError
from safetensors.numpy import load_file

from cathgym.agents.baselines import BASELINES
from cathgym.agents.features import RouteFeatures
from cathgym.agents.user_policy import EXPECTED, UserPolicy
from cathgym.envs import observation
from cathgym.errors import UserError
from cathgym.scenarios import Scenario, load_scenario
from cathgym.scenarios.cohort import GENERATORS, expanded, is_built_in
from cathgym.scenarios.phases import PHASES
from cathgym.storage.manifest import Stored
from cathgym.trackers.segmentation.manifest import WEIGHTS
from cathgym.user_code import CODE_FORM, is_code, load_code, name_of

PHANTOM, STROKE = "CathTrack-Phantom-v0", "CathTrack-Stroke-v0"
COPIES = "scenarios"  # a folder in a run, and the key of their list in its manifest
BUNDLED = Path(__file__).parent / "bundled"
BUNDLED_FOR = {"CathTrack-Arch-v0": "arch", STROKE: "access"}  # every other environment gets the phantom's


Features = Literal["observation", "route"]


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
    format_version: int = 2  # version 1 has no features
    kind: Literal["policy"] = "policy"
    algorithm: Literal["ppo", "sac"]
    interface: Interface
    features: Features = "observation"  # what the network is given
    training: dict[str, Any] = Field(default_factory=dict)


class StoredPolicy:
    """The mean action of a Stable-Baselines3 actor, in numpy."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.manifest = folder, PolicyManifest.read(folder)
        self.env_settings = self.manifest.interface.env_settings
        on_route = self.manifest.features == "route"
        self._features = RouteFeatures(self.manifest.interface.layout) if on_route else None
        self._squash = self.manifest.algorithm == "sac"
        body, head = ("actor.latent_pi", "actor.mu") if self._squash else ("mlp_extractor.policy_net", "action_net")
        try:
            weights = load_file(folder / WEIGHTS)
            names = [name for i in range(0, 32, 2) if f"{(name := f'{body}.{i}')}.weight" in weights]
            self._layers = [(weights[f"{name}.weight"], weights[f"{name}.bias"]) for name in [*names, head]]
        except (SafetensorError, KeyError):
            raise UserError(f"{folder / WEIGHTS} is damaged or does not match its manifest") from None
        if not all(np.isfinite(part).all() for layer in self._layers for part in layer):
            raise UserError(f"policy {folder} has weights that are NaN or infinite: its training diverged")

    def start(self, env: gym.Env, seed: int) -> None:
        wanted, actual = self.manifest.interface.model_dump(), Interface.of(env).model_dump()
        for name in reversed(wanted):
            if wanted[name] != actual[name]:
                raise UserError(f"the policy was trained with {name} = {wanted[name]}, not {actual[name]}")
        if self._features:
            self._features.forget()
        if getattr(env.unwrapped, "moves_a_robot", False):
            self.check_anatomy(env.get_wrapper_attr("scenario"))

    def scenarios(self) -> list[str]:
        """What it was trained on. Empty if the run used its environment's own anatomy."""
        training, folder = self.manifest.training, self.folder.resolve()
        if COPIES in training:
            members, places = training[COPIES], [folder]
        else:  # an older run has only the name that was typed, most likely in a folder above it
            settings = training.get("settings")
            members = settings.get("scenario", []) if isinstance(settings, dict) else []
            places = [*folder.parents, Path.cwd()]

        def locate(member: Any) -> str:
            if is_built_in(member):
                return member
            if found := next((path for place in places if (path := place / str(member)).exists()), None):
                return str(found)
            raise UserError(
                f"{self.folder} was trained on the scenario {member}, which cannot be found: give --scenario"
            )

        return [locate(member) for member in (members if isinstance(members, list) else [members])]

    def check_anatomy(self, scenario: Scenario) -> None:
        """A policy that has seen only one anatomy steers by its places, and would be blind in another."""
        on_phantom = str(self.manifest.training.get("env", PHANTOM)).endswith(PHANTOM)
        try:
            only, *others = expanded(self.scenarios() or ("phantom" if on_phantom else "arch"))
        except UserError:  # an older run that has been moved away from its scenario
            return
        if not others and only not in GENERATORS and not (known := load_scenario(str(only))).looks_like(scenario):
            raise UserError(
                f"the policy knows only the scenario {known.name!r}, and the testbed's, {scenario.name!r}, has other "
                "vessels or another view: train one with --scenario"
            )

    def __call__(self, observation: np.ndarray, info: dict[str, Any] | None = None) -> np.ndarray:
        if self._features:
            observation = self._features(np.atleast_2d(observation))[0]
        *hidden, (weight, bias) = self._layers
        for w, b in hidden:
            observation = np.maximum(observation @ w.T + b, 0)
        action = observation @ weight.T + bias
        return np.tanh(action) if self._squash else np.clip(action, -1, 1)


class BundledStroke(StoredPolicy):
    """At each start it becomes the policy of that environment's phase. Both ask for the same settings."""

    def __init__(self) -> None:
        super().__init__(policy_folder("bundled", STROKE))

    def start(self, env: gym.Env, seed: int) -> None:
        phase = env.get_wrapper_attr("cohort").phase if env.has_wrapper_attr("cohort") else None
        if (folder := policy_folder("bundled", STROKE, phase)) != self.folder:
            super().__init__(folder)
        super().start(env, seed)


def policy_folder(name: str | Path, env_id: str, phase: str | None = None) -> Path:
    if name != "bundled":
        return Path(name)
    env_id = env_id.removeprefix("cathgym:")
    return BUNDLED / (phase if env_id == STROKE and phase in PHASES else BUNDLED_FOR.get(env_id, "phantom"))


def seed_folders(folder: Path) -> list[Path]:
    """A folder that is itself a run has none, whatever has been put in it."""
    return [] if (folder / WEIGHTS).is_file() else sorted(path for path in folder.glob("seed-*") if path.is_dir())


def seed_runs(policy: Any) -> list[Any]:
    """The runs in a folder from `train --seeds`, or else the policy itself."""
    is_path = isinstance(policy, str | Path) and policy not in ("bundled", *BASELINES)
    return [str(run) for run in (seed_folders(Path(policy)) if is_path else [])] or [policy]


def is_zip(policy: Any) -> bool:
    return isinstance(policy, str | Path) and Path(policy).suffix.lower() == ".zip" and not Path(policy).is_dir()


def is_sb3_object(policy: Any) -> bool:
    if "stable_baselines3" not in sys.modules:  # then it cannot be one, and torch need not load
        return False
    from stable_baselines3.common.base_class import BaseAlgorithm
    from stable_baselines3.common.policies import BasePolicy

    return isinstance(policy, BaseAlgorithm | BasePolicy)


def load_policy(name: Any, env_id: str = PHANTOM, *, vecnormalize: Any = None) -> Policy:
    """A policy with `env_settings`, `start(env, seed)` for after each reset, and a call on `(observation, info)`.

    Args:
        name: a run folder; `bundled`, `scripted`, `catheter-only`, `push` or `random`; a Stable-Baselines3 or
            sb3-contrib model, or its `.zip`, which is a pickle and so runs code; or a callable from observation to
            action with an optional `reset()`, as an object, a class, FILE.py:NAME or module:NAME.
        env_id: the environment that `bundled` has to suit.
        vecnormalize: a model's `VecNormalize`, or its file. A model that still has its environment needs none.
    """
    label = name_of(name)
    is_named = isinstance(name, str | Path) and not is_code(name)
    found = name if is_named else load_code(name, "policy", EXPECTED)
    if getattr(found, "__name__", "") == "predict" and is_sb3_object(getattr(found, "__self__", None)):
        found = found.__self__  # type: ignore[union-attr]
    if (is_named and is_zip(name)) or is_sb3_object(found):
        from cathgym.agents import sb3_policy

        if is_named and not Path(name).is_file():
            raise UserError(f"policy {name} is not an existing file")
        try:
            model = (
                sb3_policy.from_zip(Path(name), vecnormalize)
                if is_named
                else sb3_policy.from_model(found, vecnormalize)
            )
        except UserError as error:
            raise UserError(f"policy {label}: {error}") from error
        return UserPolicy(model, label)
    if vecnormalize is not None:
        raise UserError(f"vecnormalize is for a Stable-Baselines3 model, and policy {label} would ignore it")
    if is_named:
        return _load_ours(name, env_id)
    return (
        found
        if type(found) in (StoredPolicy, BundledStroke, UserPolicy, *BASELINES.values())
        else UserPolicy(found, label)
    )


def portable(policy: Any, loaded: Policy, vecnormalize: Any) -> tuple[Any, Any]:
    """The policy and statistics to send to a worker. What was named loads there, so it need not survive pickling."""
    is_named = isinstance(policy, str | Path | type) and isinstance(vecnormalize, str | Path | None)
    return (policy, vecnormalize) if is_named else (loaded, None)


def _load_ours(name: str | Path, env_id: str) -> Policy:
    if name in BASELINES:
        return BASELINES[str(name)]()
    if name == "bundled" and env_id.removeprefix("cathgym:") == STROKE:
        return BundledStroke()
    folder = policy_folder(name, env_id)
    if not folder.is_dir():
        hint = f": did you mean {name}.zip?" if Path(f"{name}.zip").is_file() else ""
        raise UserError(
            f"policy {str(name)!r} is not a run folder, a .zip, {CODE_FORM}, "
            f"or one of bundled, {', '.join(BASELINES)}{hint}"
        )
    if (runs := seed_runs(folder)) != [folder]:
        raise UserError(f"{folder} holds several training seeds: name one, such as {runs[0]}")
    return StoredPolicy(folder)
