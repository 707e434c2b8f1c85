"""Noise models fitted to a tracker's residuals."""

from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from cathgym.agents.evaluation.episodes import chunks, evaluation_env, play, play_seeds
from cathgym.agents.evaluation.labels import scenario_label
from cathgym.agents.parallel import run_tasks
from cathgym.agents.policies import Policy, load_policy
from cathgym.agents.run_scenario import env_and_settings
from cathgym.envs.noise import NoiseModel
from cathgym.errors import UserError
from cathgym.storage.csv import table_rows
from cathgym.trackers.types import DEVICES

GROUPS = 12  # episodes differ in difficulty, so each share of them, from easiest to hardest, gets a model
OUTLIER_MM = 3.0
LABEL_STRETCH = 100  # frames of labelled footage that count as one episode


@dataclass(frozen=True)
class Track:
    """One sequence. Points are (frames, 2, 3, 2) in mm; a true point is NaN where it is unknown or sheathed."""

    seen: np.ndarray
    found: np.ndarray
    true: np.ndarray


def simulated_tracks(
    policy: Any,
    env_id: str | None,
    settings: dict[str, Any],
    imagings: list[str],
    seeds: range,
    vecnormalize: Any = None,
    workers: int | None = None,
    scheduler: str | None = None,
) -> tuple[list[Track], str]:
    """What the tracker saw of a policy's episodes under each kind of imaging, and words that say where."""
    env_id, settings = env_and_settings([policy], env_id, settings)
    variants = [{"imaging": kind} | settings | {"observation": "tracked", "anatomies": "train"} for kind in imagings]
    with closing(evaluation_env(load_policy(policy, env_id, vecnormalize=vecnormalize), env_id, variants[0])) as env:
        where = f"in {env_id}, scenario {scenario_label(env)}"
    tasks = [(policy, env_id, each, part, vecnormalize, _play_tracked) for each in variants for part in chunks(seeds)]
    parts = dict(run_tasks(play_seeds, tasks, workers, scheduler))
    return [track for index in sorted(parts) for track in parts[index]], where


def _play_tracked(env: gym.Env, policy: Policy, seed: int) -> Track:
    infos: list[dict[str, Any]] = []
    play(env, policy, seed, infos.append)
    seen, found, true = (np.array([info[name] for info in infos]) for name in ("points_mm", "found", "true_points_mm"))
    true[[info["sheathed"] for info in infos], 0] = np.nan
    return Track(seen, found, true)


def labelled_tracks(tips: Path, labels: Path, mm_per_px: float) -> list[Track]:
    """`tips` is from `cathgym track`. `labels` has the columns frame, device, x_px and y_px."""
    names = [f"t{point}_{axis}_px" for point in range(3) for axis in "xy"]
    marks = {
        (row.number("frame"), row.choice("device", DEVICES)): (row.number("x_px"), row.number("y_px"))
        for row in table_rows(labels, ["frame", "device", "x_px", "y_px"])
    }
    place = {frame: i for i, frame in enumerate(sorted({frame for frame, _ in marks}))}
    seen, true = np.full((2, len(place), 2, 3, 2), np.nan)
    found, untracked = np.zeros((len(place), 2), bool), set(marks)
    for row in table_rows(tips, ["frame", "device", "found", *names]):
        frame, device = row.number("frame"), row.choice("device", DEVICES)
        if (frame, device) in marks:
            untracked.discard((frame, device))
            at = place[frame], device
            true[at][0], found[at] = marks[frame, device], row.number("found")
            if found[at]:
                seen[at].flat = [row.number(name) for name in names]
    if untracked:
        raise UserError(f"{labels} labels frame {min(untracked)[0]:g}, which {tips} does not have")
    whole = seen * mm_per_px, found, true * mm_per_px
    return [Track(*(part[i : i + LABEL_STRETCH] for part in whole)) for i in range(0, len(place), LABEL_STRETCH)]


def fit_noise(tracks: list[Track]) -> list[NoiseModel]:
    def difficulty(track: Track) -> float:
        errors = np.linalg.norm(track.seen - track.true, axis=3)[:, :, 0]
        costs = np.where(track.found, np.minimum(errors, 10), 10) * (1, 0.3)
        return float(np.nan_to_num(costs)[np.isfinite(track.true[:, :, 0, 0])].mean())

    order = np.argsort([difficulty(track) for track in tracks])
    groups = np.array_split(order, min(GROUPS, len(tracks)))
    usual_size = len(tracks) / len(groups)
    while len(groups[-1]) > 1:  # a rare, long error would vanish in the mean of a large group
        groups[-1:] = np.array_split(groups[-1], 2)
    return [
        _fit([tracks[i] for i in group]).model_copy(update={"weight": round(len(group) / usual_size, 4)})
        for group in groups
    ]


def _mean(values: np.ndarray, default: float = 0.0) -> float:
    values = values[np.isfinite(values)]
    return float(values.mean()) if values.size else default


def _burst_frames(flags: np.ndarray) -> float:
    return max(float(flags.sum() / max((flags[1:] & ~flags[:-1]).sum() + flags[0].sum(), 1)), 1.0)


def _fit(tracks: list[Track]) -> NoiseModel:
    def joined(name: str, gap: float) -> np.ndarray:  # an unlabelled frame keeps sequences apart
        parts = [getattr(track, name) for track in tracks]
        return np.concatenate([piece for part in parts for piece in (part, np.full_like(part[:1], gap))])

    seen, true, found = joined("seen", np.nan), joined("true", np.nan), joined("found", False)
    known = np.isfinite(true[:, :, 0, 0])
    lost, residual = known & ~found, np.where((known & found)[..., None, None], seen - true, np.nan)
    error = np.linalg.norm(residual[:, :, 0], axis=2)
    typical = np.median(error[np.isfinite(error)]) if np.isfinite(error).any() else 0.0
    far = error > max(OUTLIER_MM, 4 * typical)
    swapped = far.all(axis=1) & (np.linalg.norm(seen[:, ::-1, 0] - true[:, :, 0], axis=2) < OUTLIER_MM).all(axis=1)
    outlier = far & ~swapped[:, None]
    residual[far] = np.nan
    heading = seen[:, :, 0] - seen[:, :, 1]
    heading /= np.linalg.norm(heading, axis=2, keepdims=True) + 1e-9
    bias = np.array([_mean((residual[:, d, 0] * heading[:, d]).sum(axis=1)) for d in (0, 1)])
    tip = residual[:, :, 0] - bias[:, None] * heading
    spread = np.array([[_mean(tip[:, d, axis] ** 2) for axis in (0, 1)] for d in (0, 1)])
    spread[0] = spread[0] if spread[0].any() else spread[1]
    own = min(_mean((residual[:, 0, 1:] - residual[:, 0, :1]) ** 2) / 2, spread[0].min())
    at_catheter = (seen[:, 0, 0] == seen[:, 1, 0]).all(axis=1)
    fields = {
        "jitter_mm": np.sqrt(spread[0] - own),
        "point_jitter_mm": np.sqrt(own),
        "catheter_factor": np.sqrt(spread[1].sum() / (spread[0].sum() + 1e-12)),
        "memory": np.clip(_mean(tip[1:] * tip[:-1]) / (_mean(tip**2) + 1e-12), 0, 0.99),
        "bias_mm": bias,
        "dropout": lost.sum(axis=0) / np.maximum(known.sum(axis=0), 1),
        "burst_frames": _burst_frames(lost),
        "taken_for_sheathed": _mean(at_catheter[lost[:, 0]].astype(float)),
        "outliers": outlier.sum(axis=0) / np.maximum((known & found).sum(axis=0), 1),
        "outlier_mm": np.sqrt(_mean(error[outlier] ** 2) / 2),
        "outlier_frames": _burst_frames(outlier),
        "swaps": swapped.sum() / max(known.all(axis=1).sum(), 1),
    }
    return NoiseModel.model_validate({name: np.round(value, 4).tolist() for name, value in fields.items()})
