"""Playing seeded episodes, and the record of each."""

import csv
import inspect
import random
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from cathgym.agents.parallel import Unfinished
from cathgym.agents.policies import Policy, load_policy
from cathgym.envs.observation import CONTROL_HZ
from cathgym.envs.simulated import SimulatedEnv
from cathgym.envs.task import RUPTURE_N, SEEN_SHARE
from cathgym.errors import UserError, did_you_mean
from cathgym.storage.csv import as_text
from cathgym.storage.output import replacing

SIMULATED = ("CathTrack-Phantom-v0", "CathTrack-Arch-v0", "CathTrack-Stroke-v0")
TRACKING = ("tracker", "segmenter", "expect")  # settings that an environment takes only when it observes pixels
CHUNK = 25  # episodes in one task of a parallel run
EPISODES = "episodes.csv"
Watch = Callable[[dict[str, Any]], None]  # is given the info of the reset and of each step


@dataclass(frozen=True)
class Episode:
    seed: int
    branch: str  # the target's
    success: bool
    time_s: float
    path_ratio: float  # the share of the way to the target that was covered
    wall_force_n: float  # the peak
    tip_force_n: float
    false_arrival: bool  # at some step the observed tip had arrived and the true one had not
    frames: int
    wire_frames: int  # those in which the wire was out of the catheter
    wire_error_mm: float  # the mean over those, lost ones included
    catheter_error_mm: float | None  # None with a lone guidewire
    wire_lost: float  # a share of wire_frames
    # A version 1 study did not record these.
    scenario: str | None = None
    target_along_mm: float | None = None  # from the start of its branch
    episode_return: float | None = None

    @property
    def steps(self) -> int:
        return self.frames - 1

    @property
    def safe_success(self) -> bool:
        return self.success and self.tip_force_n < RUPTURE_N

    def row(self, env_id: str) -> dict[str, Any]:
        """By the columns of `episodes.csv`."""
        fields = asdict(self)
        first = {"seed": self.seed, "scenario": self.scenario, "target": fields.pop("branch"), "success": self.success}
        last = {"safe_success": self.safe_success, "env": env_id}
        return first | {"steps": self.steps, "return": fields.pop("episode_return")} | fields | last


def write_rows(path: Path, rows: Iterable[dict[str, Any]]) -> None:
    with replacing(path) as draft, draft.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        for number, row in enumerate(rows):
            if not number:
                writer.writerow(row)
            writer.writerow(int(cell) if isinstance(cell, bool) else as_text(cell) for cell in row.values())


def make_env(env_id: str, settings: dict[str, Any]) -> gym.Env:
    if not isinstance(env_id, str) or env_id.removeprefix("cathgym:") not in SIMULATED:
        raise UserError(f"env {env_id!r} is not one of {', '.join(SIMULATED)}")
    known = {*inspect.signature(SimulatedEnv).parameters, *TRACKING, "max_episode_steps"}
    if unknown := sorted(set(settings) - known):
        hint = did_you_mean(unknown[0], [*known, "episodes", "seed", "workers"])
        raise UserError(f"{unknown[0]!r} is not a setting of the environment{hint}")
    try:
        return gym.make(env_id, disable_env_checker=True, **settings)
    except TypeError as error:
        raise UserError(f"bad environment setting: {str(error).split(' was raised from')[0]}") from None


def evaluation_env(policy: Policy, env_id: str, settings: dict[str, Any]) -> gym.Env:
    """The environment that a policy needs, on anatomies that training never draws."""
    return make_env(env_id, {"anatomies": "test"} | policy.env_settings | settings)


def without_tracking(settings: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if name not in TRACKING}


@contextmanager
def _global_generators_seeded(seed: int) -> Iterator[None]:
    """The user's code may draw from these. They are put back, since the caller may be in the middle of training."""
    torch = sys.modules.get("torch")
    python_state, numpy_state, torch_state = random.getstate(), np.random.get_state(), torch and torch.get_rng_state()
    random.seed(seed)
    np.random.seed(seed)
    if torch:
        torch.default_generator.manual_seed(seed)
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        if torch:
            torch.set_rng_state(torch_state)


def play(env: gym.Env, policy: Policy, seed: int, watch: Watch | None = None) -> Episode:
    with _global_generators_seeded(seed):
        observation, info = env.reset(seed=seed)
        policy.start(env, seed)
        way_mm, infos, total, done = env.get_wrapper_attr("task").left_mm, [info], 0.0, False
        while True:
            if watch:
                watch(info)
            if done:
                return _record(env, seed, infos, way_mm, total)
            observation, reward, terminated, truncated, info = env.step(policy(observation, info))
            total += float(reward)
            done = terminated or truncated
            infos.append(info)


def play_traced(env: gym.Env, policy: Policy, seed: int, plotted: range) -> tuple[Episode, np.ndarray | None]:
    """The episode and, if it will be plotted, the goal's true tip at each step followed by the target."""
    if seed not in plotted:
        return play(env, policy, seed), None
    tips: list[np.ndarray] = []
    episode = play(env, policy, seed, lambda info: tips.append(info["true_points_mm"][:, 0] - info.get("motion_mm", 0)))
    device = env.get_wrapper_attr("scenario").goal.index
    return episode, np.array([*(pair[device] for pair in tips), env.get_wrapper_attr("task").target_mm])


def _record(env: gym.Env, seed: int, infos: list[dict[str, Any]], way_mm: float, total: float) -> Episode:
    def series(name: str) -> np.ndarray:
        return np.array([info[name] for info in infos])

    task, scenario = env.get_wrapper_attr("task"), env.get_wrapper_attr("scenario")
    seen, true = series("points_mm")[:, :, 0], series("true_points_mm")[:, :, 0]
    found, arrived, out = series("found"), series("is_success"), ~series("sheathed")
    errors = np.linalg.norm(seen - true, axis=2)
    device, near_mm = scenario.goal.index, SEEN_SHARE * scenario.goal.within_mm
    seems_there = found[:, device] & (np.linalg.norm(seen[:, device] - task.target_mm, axis=1) <= near_mm)
    return Episode(
        seed=seed,
        branch=task.branch,
        success=bool(arrived[-1]),
        time_s=(len(infos) - 1) / CONTROL_HZ,
        path_ratio=1.0 if arrived[-1] else max(1 - task.left_mm / max(way_mm, 1e-9), 0.0),
        wall_force_n=float(series("wall_force_n").max()),
        tip_force_n=float(series("tip_force_n").max()),
        false_arrival=bool((seems_there & ~arrived).any()),
        frames=len(infos),
        wire_frames=int(out.sum()),
        wire_error_mm=float(errors[out, 0].sum() / max(out.sum(), 1)),
        catheter_error_mm=float(errors[:, 1].mean()) if env.get_wrapper_attr("devices") == 2 else None,
        wire_lost=float((~found[out, 0]).sum() / max(out.sum(), 1)),
        scenario=scenario.name,
        target_along_mm=float(scenario.tree.along_mm[task.node]),
        episode_return=total,
    )


def play_seeds(
    policy: Any,
    env_id: str,
    settings: dict[str, Any],
    seeds: Iterable[int],
    vecnormalize: Any = None,
    episode: Callable[[gym.Env, Policy, int], Any] = play,
) -> list[Any]:
    """One task of a parallel run. `episode` plays one seed, and returns what is kept of it."""
    loaded, played = load_policy(policy, env_id, vecnormalize=vecnormalize), []
    with closing(evaluation_env(loaded, env_id, settings)) as env:
        for seed in seeds:
            try:
                played.append(episode(env, loaded, seed))
            except UserError as error:
                raise Unfinished(f"in the episode with seed {seed}, {error}", played) from error
    return played


def seed_range(seed: int, episodes: int) -> range:
    """Training draws its seeds from 2**32 up, so these are unseen."""
    if episodes < 1 or not 0 <= seed <= 2**32 - episodes:
        raise UserError(f"give one or more episodes and a seed from 0 to 2**32, not {episodes} and {seed}")
    return range(seed, seed + episodes)


def chunks(seeds: range) -> list[range]:
    return [seeds[start : start + CHUNK] for start in range(0, len(seeds), CHUNK)]
