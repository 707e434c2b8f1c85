"""A catheter's tip that contrast has buried. The shaft behind it still shows, and its shape says where the tip is."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from cathgym.trackers.segmentation.maps import DEVICE, Segmented
from cathgym.trackers.segmentation.preprocess import BLACK_LEVEL, PreparedFrame
from cathgym.trackers.tips.features import log_length
from cathgym.trackers.tips.judge import Place

# Lengths are in pixels of the prepared frame. Points are complex numbers, so that a turn is a product.
SHAFT_PX, SHORTEST_PX, SAMPLE_PX = 130, 16, 3  # of shaft that is remembered; between the points that are read
END_PX, END_WEIGHT = 18, 0.3  # the end may be buried, so it counts little, or the fit would slide back to free it
AHEAD_PX, AHEAD_COST = np.array([7, 11, 15, 19]), 0.15  # where a shaft that goes on counts against a fit
REACH_PX, STEP_PX, DRIFT_COST = 48, 2, 0.12  # of the shifts that are tried; the cost is that of the longest
TURNS = np.exp(1j * np.radians([-12, -6, 0, 6, 12]))
FLANK_WIDTHS = 1.1  # from the middle to where the background is read
LEAST_SHADOW, LEAST_IN_VIEW = 0.02, 0.6
DISTINCT_PX = 12  # from the best fit, where its rivals begin
ROUND_TIP_PX, MOST_DARKENING = 15, 0.3


class BuriedFeatures(NamedTuple):
    fit: float  # of the remembered shaft to this frame, up to 1
    over_rival: float  # by how much it beats any that puts the tip elsewhere
    shadow: float  # the share of its contrast that is left,
    end_shadow: float  # and of its end's
    shaft: float  # the device's probability along it,
    end: float  # along its end,
    ahead: float  # and beyond
    darker: float  # round the tip, than when it was seen: contrast
    log_length: float
    log_shift: float
    log_frames: float  # since the tip itself was seen
    trust: float  # in the remembered shaft


def _log_image(prepared: PreparedFrame, width_px: float) -> np.ndarray:
    log = cv2.log(prepared.grey.astype(np.float32) / np.float32(prepared.white) + np.float32(BLACK_LEVEL))
    return cv2.GaussianBlur(log, (0, 0), max(width_px / 4, 0.7))


def _as_rows(points: np.ndarray) -> np.ndarray:
    return points.astype(np.complex64)[..., None].view(np.float32)


def _read(image: np.ndarray, points: np.ndarray) -> np.ndarray:
    """NaN outside the image."""
    return cv2.remap(image, _as_rows(np.atleast_2d(points)), None, cv2.INTER_NEAREST, borderValue=math.nan)


def _shadows(log: np.ndarray, points: np.ndarray, flanks: np.ndarray) -> np.ndarray:
    """How much darker each point is than the darker of its two flanks."""
    return np.minimum(_read(log, points + flanks), _read(log, points - flanks)) - _read(log, points)


def _level(prepared: PreparedFrame, tip_px: np.ndarray) -> float:
    """The log brightness round a tip."""
    x, y = np.clip(prepared.from_frame(tip_px), 0, np.subtract(prepared.grey.shape[::-1], 1)).astype(int).tolist()
    patch = prepared.grey[max(y - ROUND_TIP_PX, 0) : y + ROUND_TIP_PX, max(x - ROUND_TIP_PX, 0) : x + ROUND_TIP_PX]
    return math.log(float(patch.mean()) / prepared.white + BLACK_LEVEL)


class SeenShaft:
    """The end of a lone catheter, from a frame that showed its tip. `path_px` ends at that tip."""

    def __init__(self, prepared: PreparedFrame, path_px: np.ndarray, width_px: float, trust: float) -> None:
        self._prepared, self.path_px, self._width_px, self.trust = prepared, path_px, width_px, trust
        self._level = _level(prepared, path_px[-1])

    def darkening(self, prepared: PreparedFrame, tip_px: np.ndarray) -> float:
        """Of the tip's surroundings since then, in log brightness."""
        return min(max(self._level - _level(prepared, tip_px), -MOST_DARKENING), MOST_DARKENING)

    def find(self, segmented: Segmented, last_tip_px: np.ndarray, frames: int) -> Place | None:
        """Its best fit to a later frame, turned and shifted. The tip itself has not been seen for so many `frames`."""
        prepared, device = segmented.prepared, segmented.maps[DEVICE]
        path = prepared.from_frame(self.path_px)[-SHAFT_PX:] @ np.array([1, 1j])
        if len(path) < SHORTEST_PX:
            return None
        width = self._width_px * prepared.preparation.zoom
        before, now = (_log_image(each, width) for each in (self._prepared.prepared_as(prepared.preparation), prepared))
        shape = (path - path[-1])[::-SAMPLE_PX]  # from the tip back
        back = np.exp(1j * np.angle(np.convolve(np.gradient(shape), np.ones(3), "same")))
        flanks, end = 1j * back * (FLANK_WIDTHS * width + 1), slice(END_PX // SAMPLE_PX)
        usual = max(float(np.median(np.nan_to_num(_shadows(before, path[-1] + shape, flanks)))), LEAST_SHADOW)
        weights = np.ones(len(shape))
        weights[end] = END_WEIGHT

        def evidence(tips: np.ndarray, turn: complex) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            places = tips[:, None] + turn * shape
            ahead = np.nan_to_num(_read(device, tips[:, None] - turn * back[1] * AHEAD_PX)).mean(axis=1)
            return np.clip(_shadows(now, places, turn * flanks) / usual, -0.5, 1), _read(device, places), ahead

        def fit(shadow: np.ndarray, seen: np.ndarray, ahead: np.ndarray) -> np.ndarray:
            in_view = np.maximum(np.isfinite(shadow) @ weights, LEAST_IN_VIEW * weights.sum())
            return np.nan_to_num(shadow + seen) @ weights / (2 * in_view) * np.isfinite(seen[:, 0]) - AHEAD_COST * ahead

        steps = np.arange(-REACH_PX, REACH_PX + 1, STEP_PX)
        shifts = (steps + 1j * steps[:, None]).ravel()
        tips = prepared.from_frame(last_tip_px) @ np.array([1, 1j]) + shifts
        fits = np.array([fit(*evidence(tips, turn)) for turn in TURNS])
        scores = fits - DRIFT_COST * np.abs(shifts / REACH_PX) ** 2
        turned, best = divmod(int(scores.argmax()), len(tips))
        shadow, seen, ahead = (np.nan_to_num(each[0]) for each in evidence(tips[[best]], TURNS[turned]))
        fitted_px = prepared.to_frame(_as_rows(tips[best] + TURNS[turned] * (path - path[-1])).astype(float))
        features = BuriedFeatures(
            fit=fits[turned, best],
            over_rival=scores.max() - scores[:, np.abs(tips - tips[best]) > DISTINCT_PX].max(),
            shadow=shadow.mean(),
            end_shadow=shadow[end].mean(),
            shaft=seen.mean(),
            end=seen[end].mean(),
            ahead=float(ahead),
            darker=self.darkening(prepared, fitted_px[-1]),
            log_length=log_length(len(path)),
            log_shift=log_length(abs(shifts[best])),
            log_frames=math.log(frames),
            trust=self.trust,
        )
        return Place(features, fitted_px, self._width_px)
