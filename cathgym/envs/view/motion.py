"""Breathing and heartbeat. They are kinematic: they displace what is seen, and the physics does not feel them."""

import math
from typing import Annotated, Any

import numpy as np
from numba import njit
from pydantic import Field

from cathgym.errors import UserError
from cathgym.physics.randomisation import Range
from cathgym.scenarios import Scenario
from cathgym.storage.settings import Settings, validated

BREATH_TILT_RAD = 0.35  # the most that a breath's direction departs from down the image
# `fade_mm` by default. It goes by the widest vessel, so that a child's head is as still as an adult's.
FADE_DIAMETERS, LEAST_FADE_MM = 4.0, 100.0
STEEPEST = 0.5  # the largest displacement, as a share of `fade_mm`; beyond 1.17 the picture would fold over
SETTLED_MM = 1e-6


class MotionSettings(Settings):
    """Uniform ranges, drawn once an episode. Amplitudes are from one extreme to the other, at the heart."""

    breathing_mm: Range[Annotated[float, Field(ge=0, le=20)]] = (2.0, 5.0)
    breaths_per_min: Range[Annotated[float, Field(gt=0, le=60)]] = (12.0, 20.0)
    heartbeat_share: Range[Annotated[float, Field(ge=0, le=0.3)]] = (0.11, 0.15)  # of the widest vessel's diameter
    beats_per_min: Range[Annotated[float, Field(gt=0, le=200)]] = (60.0, 100.0)
    fade_mm: float | None = Field(default=None, ge=20, le=10_000)  # from the heart to where 37% of the motion is left


def motion_settings(motion: bool | dict[str, Any] | None) -> MotionSettings | None:
    if motion is None or motion is False:
        return None
    if motion is not True and not isinstance(motion, dict):
        raise UserError(f"motion is true, false or a table of settings, not {motion!r:.60}")
    return validated(MotionSettings, {} if motion is True else motion, "motion")


@njit(cache=True)
def _moved(points: np.ndarray, heart: np.ndarray, fade: float, dx: float, dy: float) -> np.ndarray:
    """A picture needs the source of each pixel, so that is what the field gives. Points take its inverse."""
    out = points.copy()
    for point in out.reshape(-1, 2):
        x, y, share, change = point[0] - heart[0], point[1] - heart[1], 0.0, np.inf
        while change > SETTLED_MM:
            better = math.exp(-((x + share * dx) ** 2 + (y + share * dy) ** 2) / fade**2)
            share, change = better, abs(better - share) * (abs(dx) + abs(dy))
        point[0] += share * dx
        point[1] += share * dy
    return out


class Motion:
    """One episode's. It is a warp of the viewing plane, so whatever lies inside a vessel stays inside it."""

    def __init__(self, settings: MotionSettings, scenario: Scenario, rng: np.random.Generator) -> None:
        nodes = scenario.tree.nodes_mm
        widest = nodes[nodes[:, 3].argmax()]
        self._heart_mm = scenario.project(widest if scenario.heart_mm is None else np.array(scenario.heart_mm))[:2]
        diameter_mm = 2 * float(widest[3])
        breath_mm, beat_mm = rng.uniform(*settings.breathing_mm), rng.uniform(*settings.heartbeat_share) * diameter_mm
        self.reach_mm = breath_mm + beat_mm / 2
        self._fade_mm = max(
            settings.fade_mm or max(FADE_DIAMETERS * diameter_mm, LEAST_FADE_MM), self.reach_mm / STEEPEST
        )
        tilt, way = rng.uniform(-BREATH_TILT_RAD, BREATH_TILT_RAD), rng.uniform(0, math.tau)
        self._breath_mm = breath_mm * math.sin(tilt), breath_mm * math.cos(tilt)
        self._beat_mm = beat_mm * math.cos(way), beat_mm * math.sin(way)
        self._rates_hz = rng.uniform(*settings.breaths_per_min) / 60, rng.uniform(*settings.beats_per_min) / 60
        self._phases = rng.random(2).tolist()
        self.set_time(0.0)

    def set_time(self, time_s: float) -> None:
        # The roadmap is of the pause after breathing out, where the chest spends most of its time.
        breath = math.sin(math.pi * (self._rates_hz[0] * time_s + self._phases[0])) ** 4
        beat = math.sin(math.tau * (self._rates_hz[1] * time_s + self._phases[1])) / 2
        self.shift_mm = (
            breath * self._breath_mm[0] + beat * self._beat_mm[0],
            breath * self._breath_mm[1] + beat * self._beat_mm[1],
        )

    def moved(self, points_mm: np.ndarray) -> np.ndarray:
        """Where points (..., 2) of the still vessels are seen now."""
        return _moved(points_mm, self._heart_mm, self._fade_mm, *self.shift_mm)

    def shares(self, axis: int, along_mm: np.ndarray) -> np.ndarray:
        """What is seen at (x, y) has come by `shift_mm` times the share of x on axis 0 and that of y on axis 1."""
        return np.exp(-(((along_mm - self._heart_mm[axis]) / self._fade_mm) ** 2)).astype(np.float32)
