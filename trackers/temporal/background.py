"""The still background of a sequence, learned as its frames arrive."""

from collections.abc import Callable

import cv2
import numpy as np

from cathgym.trackers.segmentation.maps import Region
from cathgym.trackers.segmentation.preprocess import BLACK_LEVEL, PreparedFrame
from cathgym.trackers.tips.ridges import values_at

MEMORY = 24  # how many frames the mean holds
EVERY = 4  # frames between updates, once it holds that many
LEAST_FRAMES = 4  # for a mean that is smooth enough to divide by
STILL = 0.97  # dividing must leave at most this much of a window's texture, or the view has moved
SURROUND_PX = 21  # levels are taken against their surroundings, so that a change of exposure is no motion
NOISE_MULTIPLE, LEAST_CHANGE = 4.0, 0.02  # a change of log level counts from these
STIRRED_PIXELS = 12
SHUTTER_SHARE = 0.04  # of the frame's width: so much of its rim may be shutters, which do not pan with the picture


def _detail(grey: np.ndarray, white: float) -> np.ndarray:
    """How much darker each pixel is than its surroundings, at half size and with some noise smoothed away."""
    half = cv2.pyrDown(grey).astype(np.float32)
    log = cv2.log(half * np.float32(1 / white) + np.float32(BLACK_LEVEL))
    return cv2.blur(log, (SURROUND_PX // 2 + 1,) * 2) - log


class StillBackground:
    """A running mean of frames that are all prepared alike. What moves leaves little trace in it."""

    def __init__(self) -> None:
        self._mean: np.ndarray | None = None
        self._frames, self._white = 0, 1.0
        self._owed_px = np.zeros(2)  # of shift, in the frame's pixels

    def shift(self, shift_px: np.ndarray) -> None:
        """Move with the picture. That waits for the next frame, which supplies what has come into view."""
        if self._mean is not None:
            self._owed_px += shift_px

    def _catch_up(self, prepared: PreparedFrame) -> None:
        zoom = prepared.preparation.zoom
        x, y = (round(owed * zoom) for owed in self._owed_px.tolist())
        if self._mean is None or not (x or y):
            return
        self._owed_px -= np.divide((x, y), zoom)  # whole pixels keep it sharp
        before, self._mean = self._mean, prepared.grey.astype(np.float32)
        rim = int(SHUTTER_SHARE * before.shape[1])
        (rows, from_rows), (columns, from_columns) = map(_overlap, before.shape, (y, x), (rim, rim))
        self._mean[rows, columns] = before[from_rows, from_columns]

    def learn(self, prepared: PreparedFrame) -> None:
        self._catch_up(prepared)
        self._frames += 1
        if self._mean is None:
            self._mean, self._white = prepared.grey.astype(np.float32), prepared.white
        elif self._frames <= MEMORY or self._frames % EVERY == 0:
            share = 1 / min(self._frames, MEMORY)
            cv2.accumulateWeighted(prepared.grey, self._mean, share)
            self._white += share * (prepared.white - self._white)

    def divided_out(self, prepared: PreparedFrame, region: Region) -> np.ndarray | None:
        """That part of the frame without what has stood there, such as bones. None where that would not help."""
        if self._mean is None or self._frames < LEAST_FRAMES:
            return None
        self._catch_up(prepared)
        plain, background = prepared.grey[region], self._mean[region] + np.float32(BLACK_LEVEL * self._white / 2)
        divided = plain * (background.mean() / background)
        before, after = (np.abs(_detail(image, prepared.white)).mean() for image in (plain, divided))
        return divided if after < STILL * before else None

    def appeared(self, prepared: PreparedFrame) -> Callable[[np.ndarray], np.ndarray] | None:
        """A function of points in the frame: the share of the shadow there that the background lacks."""
        if self._mean is None:
            return None
        self._catch_up(prepared)
        detail = _detail(prepared.grey, prepared.white)
        change = detail - _detail(self._mean, self._white)
        floor = _spread(change)  # noise, or a background that moves

        def at(points_px: np.ndarray) -> np.ndarray:
            points = prepared.from_frame(points_px) / 2
            return np.clip((values_at(change, points) - floor) / (np.abs(values_at(detail, points)) + floor), 0, 1)

        return at

    def stirs(self, prepared: PreparedFrame) -> bool:
        """Whether something dark has moved in."""
        if self._mean is None:
            return False
        self._catch_up(prepared)
        change = _detail(prepared.grey, prepared.white) - _detail(self._mean, self._white)
        return bool(np.count_nonzero(change > max(NOISE_MULTIPLE * _spread(change), LEAST_CHANGE)) >= STIRRED_PIXELS)


def _overlap(size: int, shift: int, rim: int) -> tuple[slice, slice]:
    """Along one axis: where the pixels go that stay clear of the rim, and where they come from."""
    length = max(size - 2 * rim - abs(shift), 0)
    to, source = rim + max(shift, 0), rim + max(-shift, 0)
    return slice(to, to + length), slice(source, source + length)


def _spread(change: np.ndarray) -> float:
    return 1.5 * float(np.median(np.abs(change[::4, ::4]))) + 1e-4
