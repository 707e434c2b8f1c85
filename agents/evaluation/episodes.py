"""Seeded episodes, and what they add up to."""

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np

from cathgym.agents.parallel import run_tasks
from cathgym.agents.policies import Policy, load_policy
from cathgym.envs.observation import CONTROL_HZ
from cathgym.envs.task import SEEN_ARRIVAL_MM
from cathgym.errors import UserError

SIMULATED = ("CathTrack-Phantom-v0", "CathTrack-Arch-v0")
RUPTURE_N = 1.5
CHUNK = 25  # episodes in one task of a parallel run


@dataclass(frozen=True)
class Episode:
    seed: int
    branch: str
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


def make_env(env_id: str, settings: dict[str, Any]) -> gym.Env:
    if env_id.removeprefix("cathgym:") not in SIMULATED:
        raise UserError(f"env {env_id!r} is not one of {', '.join(SIMULATED)}")
    try:
        return gym.make(env_id, disable_env_checker=True, **settings)
    except TypeError as error:
        raise UserError(f"bad environment setting: {str(error).split(' was raised from')[0]}") from None


def evaluation_env(policy: Policy, env_id: str, settings: dict[str, Any]) -> gym.Env:
    """The environment that a policy needs, on anatomies that training never draws."""
    return make_env(env_id, {"anatomies": "test"} | policy.env_settings | settings)


def play(env: gym.Env, policy: Policy, seed: int, watch: Callable[[dict[str, Any]], None] | None = None) -> Episode:
    observation, info = env.reset(seed=seed)
    policy.start(env, seed)
    task = env.get_wrapper_attr("task")
    way_mm, infos, done = task.left_mm, [info], False
    while True:
        if watch:
            watch(info)
        if done:
            break
        observation, _, terminated, truncated, info = env.step(policy(observation, info))
        done = terminated or truncated
        infos.append(info)
    seen, true, found, sheathed, arrived, wall, tip = (
        np.array([step[name] for step in infos])
        for name in (
            "points_mm",
            "true_points_mm",
            "found",
            "sheathed",
            "is_success",
            "wall_force_n",
            "tip_force_n",
        )
    )
    errors, out = np.linalg.norm(seen[:, :, 0] - true[:, :, 0], axis=2), ~sheathed
    seems_there = found[:, 0] & (np.linalg.norm(seen[:, 0, 0] - task.target_mm, axis=1) <= SEEN_ARRIVAL_MM)
    return Episode(
        seed=seed,
        branch=task.branch,
        success=bool(arrived[-1]),
        time_s=(len(infos) - 1) / CONTROL_HZ,
        path_ratio=1.0 if arrived[-1] else max(1 - task.left_mm / max(way_mm, 1e-9), 0.0),
        wall_force_n=float(wall.max()),
        tip_force_n=float(tip.max()),
        false_arrival=bool((seems_there & ~arrived).any()),
        frames=len(infos),
        wire_frames=int(out.sum()),
        wire_error_mm=float(errors[out, 0].sum() / max(out.sum(), 1)),
        catheter_error_mm=float(errors[:, 1].mean()) if env.get_wrapper_attr("devices") == 2 else None,
        wire_lost=float((~found[out, 0]).sum() / max(out.sum(), 1)),
    )


def play_seeds(policy_name: str, env_id: str, settings: dict[str, Any], seeds: Iterable[int]) -> list[Episode]:
    """One task of a parallel run: everything in it is named, so it runs in any process."""
    policy = load_policy(policy_name, env_id)
    with closing(evaluation_env(policy, env_id, settings)) as env:
        return [play(env, policy, seed) for seed in seeds]


def seed_range(seed: int, episodes: int) -> range:
    """Training draws its seeds from 2**32 up, so these are unseen."""
    if episodes < 1 or not 0 <= seed <= 2**32 - episodes:
        raise UserError(f"give one or more episodes and a seed from 0 to 2**32, not {episodes} and {seed}")
    return range(seed, seed + episodes)


def chunks(seeds: range) -> list[range]:
    return [seeds[start : start + CHUNK] for start in range(0, len(seeds), CHUNK)]


def wilson(successes: float, trials: int) -> tuple[float, float]:
    """The 95% score interval of a proportion."""
    z2, share = 1.959964**2, successes / trials
    middle, half = (
        share + z2 / (2 * trials),
        math.sqrt(z2 * (share * (1 - share) + z2 / (4 * trials)) / trials),
    )
    scale = 1 + z2 / trials
    return min(max((middle - half) / scale, 0.0), share), max(min((middle + half) / scale, 1.0), share)


def success_summary(outcomes: Sequence[bool]) -> dict[str, Any]:
    low, high = wilson(sum(outcomes), len(outcomes))
    return {
        "episodes": len(outcomes),
        "success_rate": sum(outcomes) / len(outcomes),
        "ci_low": low,
        "ci_high": high,
    }


def summarise(episodes: Sequence[Episode]) -> dict[str, Any]:
    def mean(name: str, weight: str | None = None) -> float:
        weights = [getattr(episode, weight) + 1e-9 for episode in episodes] if weight else None
        return float(np.average([getattr(episode, name) for episode in episodes], weights=weights))

    times = [episode.time_s for episode in episodes if episode.success]
    branches = sorted({episode.branch for episode in episodes})
    return success_summary([episode.success for episode in episodes]) | {
        "time_s": float(np.mean(times)) if times else None,
        "path_ratio": mean("path_ratio"),
        "wall_force_n": mean("wall_force_n"),
        "safe_tip_force_rate": float(np.mean([episode.tip_force_n < RUPTURE_N for episode in episodes])),
        "false_arrival_rate": mean("false_arrival"),
        "wire_error_mm": mean("wire_error_mm", "wire_frames"),
        "catheter_error_mm": None if episodes[0].catheter_error_mm is None else mean("catheter_error_mm", "frames"),
        "wire_lost": mean("wire_lost", "wire_frames"),
        "by_branch": {b: float(np.mean([e.success for e in episodes if e.branch == b])) for b in branches},
    }


def setting_used(env: gym.Env, settings: dict[str, Any]) -> dict[str, str]:
    engine, imaging = env.get_wrapper_attr("engine_name"), env.get_wrapper_attr("imaging")
    return {"observation": settings.get("observation", "tracked"), "engine": engine, "imaging": imaging}


def evaluate(
    policy_name: str,
    env_id: str,
    settings: dict[str, Any],
    episodes: int = 100,
    seed: int = 0,
    workers: int | None = None,
) -> dict[str, Any]:
    """Success and its 95% interval on the seeds from `seed` on."""
    with evaluation_env(load_policy(policy_name, env_id), env_id, settings) as env:
        used = setting_used(env, settings)
    tasks = [(policy_name, env_id, settings, seeds) for seeds in chunks(seed_range(seed, episodes))]
    played = [episode for _, part in sorted(run_tasks(play_seeds, tasks, workers)) for episode in part]
    named = {"policy": policy_name, "env": env_id, "seed": seed}
    return summarise(played) | named | used
