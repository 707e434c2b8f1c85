"""A tracker's errors without its cost: true points in, plausible tracked points out."""

import math
from collections import deque
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import tomlkit
from numba import njit
from pydantic import Field

from cathgym.envs.observation import CONTROL_HZ
from cathgym.errors import UserError
from cathgym.physics.arrays import record_type
from cathgym.storage.settings import Pair, Settings, read_settings, validated

FORMAT_VERSION = 2  # version 1 has no weights
FITTED = Path(__file__).parent.parent / "bundled" / "noise.toml"

Length = Annotated[float, Field(ge=0, le=1000)]
Share = Annotated[float, Field(ge=0, le=1)]


class NoiseModel(Settings):
    """Spreads are standard deviations. One number stands for both members of a pair."""

    jitter_mm: Pair[Length] = (0.0, 0.0)  # x, y; shared by T0, T1 and T2
    point_jitter_mm: Length = 0.0  # each point's own
    catheter_factor: Length = 1.0  # the catheter's jitter, against the guidewire's
    memory: float = Field(default=0.0, ge=0, lt=1)  # the jitter's correlation from frame to frame
    bias_mm: Pair[float] = (0.0, 0.0)  # guidewire, catheter; ahead of the tip
    offset_mm: Length = 0.0  # this and the next two are calibration errors, drawn once an episode
    scale_error: float = Field(default=0.0, ge=0, le=0.3)
    rotation_deg: float = Field(default=0.0, ge=0, le=45)
    dropout: Pair[Share] = (0.0, 0.0)  # guidewire, catheter; the share of frames
    burst_frames: float = Field(default=3.0, ge=1)  # the mean length of a dropout
    taken_for_sheathed: Share = 0.0  # the share of the wire's dropouts that are reported at the catheter
    outliers: Pair[Share] = (0.0, 0.0)
    outlier_mm: Length = 20.0
    outlier_frames: float = Field(default=1.0, ge=1)
    swaps: Share = 0.0
    latency_s: float = Field(default=0.0, ge=0, le=10)
    weight: float = Field(default=1.0, gt=0, le=1e6)  # how often an episode draws this model, against the others


class _NoiseFile(Settings):
    format_version: int
    models: list[NoiseModel] = Field(min_length=1)


# MAE in x, in y and in (x, y), in mm, from the paper's tables 2 (rgb) and 3 (g1 to g3): 2 classes, then 3.
_PAPER = {
    "rgb-unet": ((0.41, 0.24, 0.52), (0.42, 0.33, 0.60)),
    "rgb-transformer": ((0.43, 0.24, 0.53), (0.50, 0.34, 0.66)),
    "rgb-segformer": ((0.35, 0.23, 0.47), (1.04, 0.51, 1.21)),
    "g1-unet": ((2.24, 11.86, 12.18), (5.29, 27.73, 29.02)),
    "g1-transformer": ((1.47, 7.96, 8.17), (2.58, 9.52, 10.35)),
    "g1-segformer": ((2.03, 6.96, 7.58), (1.40, 24.07, 24.19)),
    "g2-unet": ((3.10, 2.82, 4.60), (4.46, 5.41, 7.74)),
    "g2-transformer": ((4.28, 3.72, 6.20), (4.09, 3.01, 5.59)),
    "g2-segformer": ((2.98, 2.91, 4.44), (3.44, 3.47, 5.19)),
    "g3-unet": ((2.94, 2.48, 4.28), (3.88, 4.04, 6.08)),
    "g3-transformer": ((4.09, 4.56, 6.78), (4.26, 3.79, 6.06)),
    "g3-segformer": ((2.71, 2.92, 4.37), (3.70, 2.51, 4.79)),
}
PAPER_ERRORS_MM = {f"{name}-{n}": row for name, rows in _PAPER.items() for n, row in enumerate(rows, 2)}


def with_mean_error(mean_mm: float, x: float = 1.0, y: float = 1.0) -> NoiseModel:
    """Jitter with this mean distance, and axes in the ratio x : y.

    The paper gives no correlations. Its three points lie on one skeleton, so each gets little error of its own.
    """
    angles = np.linspace(0, np.pi, 90, endpoint=False)
    per_unit = math.sqrt(math.pi / 2) * np.hypot(x * np.cos(angles), y * np.sin(angles)).mean()
    sigmas = mean_mm / per_unit * np.array([x, y])
    own = min(0.1, sigmas.min() / 3)
    return NoiseModel(jitter_mm=tuple(np.sqrt(sigmas**2 - own**2)), point_jitter_mm=own, memory=0.5)


def load_noise(noise: str | dict[str, Any] | list[Any]) -> list[NoiseModel]:
    """`fitted`, a preset, a TOML file, a table of settings, or a list of these. Each episode draws one model."""
    if isinstance(noise, list | tuple) and noise:
        return [model for item in noise for model in load_noise(item)]
    if not isinstance(noise, str | Path):
        return [validated(NoiseModel, noise, "noise")]
    if noise in PAPER_ERRORS_MM:
        x, y, mean = PAPER_ERRORS_MM[noise]
        return [with_mean_error(mean, x, y)]
    path = FITTED if noise == "fitted" else Path(noise)
    if not path.is_file():
        raise UserError(f"noise {noise!r} is not fitted, a file, or a preset such as g2-segformer-2")
    return read_settings(path, _NoiseFile, FORMAT_VERSION).models


def draw_model(models: list[NoiseModel], rng: np.random.Generator) -> NoiseModel:
    weights = np.array([model.weight for model in models])
    return models[rng.choice(len(models), p=weights / weights.sum() if np.ptp(weights) else None)]


def noise_toml(models: list[NoiseModel]) -> str:
    return tomlkit.dumps(_NoiseFile(format_version=FORMAT_VERSION, models=models).model_dump())


XY, POINTS = (float, 2), (float, (3, 2))
# One device's part of a noise model.
ERRORS = record_type(
    jitter_mm=XY,
    point_jitter_mm=float,
    memory=float,
    bias_mm=float,
    dropout=(float, 2),  # this and the next are from `_chain`
    outlier=(float, 2),
    outlier_mm=float,
    taken_for_sheathed=float,
    swaps=float,
)
# What one device's errors carry from frame to frame. Jitters have unit variance.
STATE = record_type(jitter=XY, point_jitter=POINTS, outlier_mm=XY, dropped=bool, outlying=bool, taken_for_sheathed=bool)
# One device's random numbers for one frame.
NORMALS = record_type(jitter=XY, point_jitter=POINTS, outlier=XY)
UNIFORMS = record_type(dropout=float, outlier=float, taken_for_sheathed=float, swap=float)
NORMAL_COUNT, UNIFORM_COUNT = (2 * kind.itemsize // 8 for kind in (NORMALS, UNIFORMS))  # for both devices


@njit(cache=True)
def _in_burst(was: bool, chances: np.ndarray, uniform: float) -> bool:
    """One step of a two-state Markov chain."""
    start, go_on = chances
    return uniform < (go_on if was else start)


@njit(cache=True)
def _corrupt(
    points: np.ndarray,
    found: np.ndarray,
    models: np.ndarray,
    states: np.ndarray,
    normal_draws: np.ndarray,
    uniform_draws: np.ndarray,
) -> None:
    """Change `points`, `found` and `states` in place."""
    normals, uniforms = normal_draws.view(NORMALS), uniform_draws.view(UNIFORMS)
    for device in range(2):
        model, state, normal, uniform = models[device], states[device], normals[device], uniforms[device]
        state.dropped = _in_burst(state.dropped, model.dropout, uniform.dropout)
        state.outlying = _in_burst(state.outlying, model.outlier, uniform.outlier)
        if not state.dropped:  # a burst keeps the kind and the offset that it began with
            state.taken_for_sheathed = uniform.taken_for_sheathed < model.taken_for_sheathed
        ahead = points[device, 0] - points[device, 1]
        ahead *= model.bias_mm / (math.hypot(ahead[0], ahead[1]) + 1e-9)
        memory, fresh = model.memory, math.sqrt(1 - model.memory**2)
        for axis in range(2):
            state.jitter[axis] = memory * state.jitter[axis] + fresh * normal.jitter[axis]
            if not state.outlying:
                state.outlier_mm[axis] = model.outlier_mm * normal.outlier[axis]
            shared_mm, outlier_mm = model.jitter_mm[axis] * state.jitter[axis], state.outlying * state.outlier_mm[axis]
            for point in range(3):
                own = memory * state.point_jitter[point, axis] + fresh * normal.point_jitter[point, axis]
                state.point_jitter[point, axis] = own
                points[device, point, axis] += shared_mm + model.point_jitter_mm * own + ahead[axis] + outlier_mm
    wire, catheter = states[0], states[1]
    if found[0] and uniforms[0].swap < models[0].swaps:
        wire_points = points[0].copy()
        points[0], points[1] = points[1], wire_points
    if catheter.dropped:
        points[1], found[1] = np.nan, False
    if not found[0] or (wire.dropped and wire.taken_for_sheathed):
        points[0], found[0] = points[1], False
    elif wire.dropped:
        points[0], found[0] = np.nan, False


def _chain(share: float, frames: float) -> tuple[float, float]:
    """The chances that a burst starts and that it goes on, which give this share of frames."""
    if share >= 1:
        return 1.0, 1.0
    frames = max(frames, share / (1 - share))
    return share / (1 - share) / frames, 1 - 1 / frames


class NoisyTracker:
    """One episode of a noise model."""

    def __init__(self, model: NoiseModel, rng: np.random.Generator) -> None:
        self._rng = rng
        self._models = models = np.zeros(2, ERRORS)
        factors = np.array([1.0, model.catheter_factor])
        models["jitter_mm"] = np.outer(factors, model.jitter_mm)
        models["point_jitter_mm"] = factors * model.point_jitter_mm
        models["dropout"] = [_chain(share, model.burst_frames) for share in model.dropout]
        models["outlier"] = [_chain(share, model.outlier_frames) for share in model.outliers]
        for name in ("memory", "bias_mm", "outlier_mm", "taken_for_sheathed", "swaps"):
            models[name] = getattr(model, name)
        # Each process starts from its steady state.
        self._states = states = np.zeros(2, STATE)
        normals = rng.standard_normal(NORMAL_COUNT).view(NORMALS)
        states["jitter"], states["point_jitter"] = normals["jitter"], normals["point_jitter"]
        states["outlier_mm"] = normals["outlier"] * model.outlier_mm
        dropout, outlier, sheathed = rng.random((2, 3)).T
        states["dropped"], states["outlying"] = dropout < model.dropout, outlier < model.outliers
        states["taken_for_sheathed"] = sheathed < model.taken_for_sheathed
        turn, scale = math.radians(model.rotation_deg) * rng.normal(), 1 + model.scale_error * rng.normal()
        self._warp = scale * np.array([[math.cos(turn), math.sin(turn)], [-math.sin(turn), math.cos(turn)]])
        self._offset = model.offset_mm * rng.standard_normal(2)
        self._miscalibrated = bool(model.rotation_deg or model.scale_error or model.offset_mm)
        whole, self._late = divmod(round(model.latency_s * CONTROL_HZ, 6), 1)
        self._past: deque[tuple[np.ndarray, np.ndarray]] = deque(maxlen=int(whole) + 2)
        self._delayed = model.latency_s > 0

    def __call__(self, points_mm: np.ndarray, found: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if self._delayed:
            self._past.extend([(points_mm, found)] * (1 if self._past else self._past.maxlen or 0))
            points_mm = self._late * self._past[0][0] + (1 - self._late) * self._past[1][0]
            found = self._past[self._late < 0.5][1]
        points_mm = points_mm @ self._warp + self._offset if self._miscalibrated else points_mm.copy()
        found = found.copy()
        normals, uniforms = self._rng.standard_normal(NORMAL_COUNT), self._rng.random(UNIFORM_COUNT)
        _corrupt(points_mm, found, self._models, self._states, normals, uniforms)
        return points_mm, found
