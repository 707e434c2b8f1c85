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
from cathgym.storage.settings import Pair, Settings, read_settings, validated

FORMAT_VERSION = 1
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


def noise_toml(models: list[NoiseModel]) -> str:
    return tomlkit.dumps(_NoiseFile(format_version=FORMAT_VERSION, models=models).model_dump())


@njit(cache=True)
def _corrupt(
    points: np.ndarray,
    found: np.ndarray,
    table: np.ndarray,
    state: np.ndarray,
    normal: np.ndarray,
    uniform: np.ndarray,
) -> None:
    """In place. A device's `state`: four jitters, an outlier's offset, and three flags of the bursts."""
    memory, fresh = table[0, 3], math.sqrt(1 - table[0, 3] ** 2)
    for device in range(2):
        p, s, t = points[device], state[device], table[device]
        for burst in range(2):  # two-state Markov chains: dropout, outlier
            s[10 + burst] = uniform[device, burst] < (t[6 + 2 * burst] if s[10 + burst] else t[5 + 2 * burst])
        if not s[10]:
            s[12] = uniform[device, 2] < t[10]
        ahead = p[0] - p[1]
        ahead *= t[4] / (math.hypot(ahead[0], ahead[1]) + 1e-9)
        for axis in range(2):
            s[axis] = memory * s[axis] + fresh * normal[device, axis]
            if not s[11]:
                s[8 + axis] = t[9] * normal[device, 8 + axis]
            for point in range(3):
                own = 2 + 2 * point + axis
                s[own] = memory * s[own] + fresh * normal[device, own]
                p[point, axis] += t[axis] * s[axis] + t[2] * s[own] + ahead[axis] + s[11] * s[8 + axis]
    if found[0] and uniform[0, 3] < table[0, 11]:
        wire = points[0].copy()
        points[0], points[1] = points[1], wire
    if state[1, 10]:
        points[1], found[1] = np.nan, False
    if not found[0] or (state[0, 10] and state[0, 12]):
        points[0], found[0] = points[1], False
    elif state[0, 10]:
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
        self._table = np.array(
            [
                (
                    *(factor * sigma for sigma in (*model.jitter_mm, model.point_jitter_mm)),
                    model.memory,
                    model.bias_mm[device],
                    *_chain(model.dropout[device], model.burst_frames),
                    *_chain(model.outliers[device], model.outlier_frames),
                    model.outlier_mm,
                    model.taken_for_sheathed,
                    model.swaps,
                )
                for device, factor in enumerate((1.0, model.catheter_factor))
            ]
        )
        self._state = np.zeros((2, 13))
        self._state[:, :10] = rng.standard_normal((2, 10)) * ([1] * 8 + [model.outlier_mm] * 2)
        self._state[:, 10:] = rng.random((2, 3)) < np.transpose(
            [model.dropout, model.outliers, [model.taken_for_sheathed] * 2]
        )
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
        _corrupt(
            points_mm,
            found,
            self._table,
            self._state,
            self._rng.standard_normal((2, 10)),
            self._rng.random((2, 4)),
        )
        return points_mm, found
