"""The still background of a sequence, learned as its frames arrive."""

from collections.abc import Callable

import cv2
import numpy as np

from cathgym.trackers.segmentation.preprocess import BLACK_LEVEL, PreparedFrame
from cathgym.trackers.tips.ridges import values_at

MEMORY = 12  # how many updates the mean holds
EVERY = 4  # frames between updates
SURROUND_PX = 21  # levels are taken against their surroundings, so that a change of exposure is no motion
NOISE_MULTIPLE, LEAST_CHANGE = 4.0, 0.02  # a change of log level counts from these
STIRRED_PIXELS = 12


def _detail(prepared: PreparedFrame) -> np.ndarray:
    """How much darker each pixel is than its surroundings, at half size and with some noise smoothed away."""
    half = cv2.pyrDown(prepared.grey).astype(np.float32)
    log = cv2.log(half * np.float32(1 / prepared.white) + np.float32(BLACK_LEVEL))
    return cv2.blur(log, (SURROUND_PX // 2 + 1,) * 2) - log


class StillBackground:
    """A running mean of frames that are all prepared alike. What moves leaves little trace in it."""

    def __init__(self) -> None:
        self._mean: np.ndarray | None = None
        self._frames = self._updates = 0

    def learn(self, prepared: PreparedFrame) -> None:
        if self._frames % EVERY == 0:
            self._updates += 1
            if self._mean is None:
                self._mean = _detail(prepared)
            else:
                cv2.accumulateWeighted(_detail(prepared), self._mean, 1 / min(self._updates, MEMORY))
        self._frames += 1

    def appeared(self, prepared: PreparedFrame) -> Callable[[np.ndarray], np.ndarray] | None:
        """A function of points in the frame: the share of the shadow there that the background lacks."""
        if self._mean is None:
            return None
        detail = _detail(prepared)
        change = detail - self._mean
        floor = _spread(change)  # noise, or a background that moves

        def at(points_px: np.ndarray) -> np.ndarray:
            points = prepared.from_frame(points_px) / 2
            return np.clip((values_at(change, points) - floor) / (np.abs(values_at(detail, points)) + floor), 0, 1)

        return at

    def stirs(self, prepared: PreparedFrame) -> bool:
        """Whether something dark has moved in."""
        if self._mean is None:
            return False
        change = _detail(prepared) - self._mean
        return bool(np.count_nonzero(change > max(NOISE_MULTIPLE * _spread(change), LEAST_CHANGE)) >= STIRRED_PIXELS)


def _spread(change: np.ndarray) -> float:
    return 1.5 * float(np.median(np.abs(change[::4, ::4]))) + 1e-4
