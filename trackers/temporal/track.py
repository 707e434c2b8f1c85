"""The track: what earlier frames of a sequence say about the next. Positions are in the frame's pixels."""

import math
from collections.abc import Callable

import numpy as np

from cathgym.trackers.hints import Prior
from cathgym.trackers.segmentation.maps import Region
from cathgym.trackers.segmentation.preprocess import PreparedFrame
from cathgym.trackers.types import CATHETER, GUIDEWIRE, Detection

# These lengths are in pixels of the working zoom.
JUMP_PX = 70.0  # in one frame; a whipping tip moves about half as far
TRAVEL_PX = 8.0  # a tip that has come this far is no fixture
MARGIN_PX = 48  # round the shaft, where it can be by the next look
SURE = 0.9  # a tip this likely may jump
BEYOND_DOUBT = 0.95  # a reading this sure needs no second opinion
FORGET_AFTER = 5  # frames without a device, after which it may turn up anywhere
FADING = 0.93  # of the trust in a track, for each frame in which it is lost
MOMENTUM = 0.4  # the share of its last step that a tip is expected to take again


def region_round(prepared: PreparedFrame, points_px: np.ndarray) -> Region:
    points = prepared.from_frame(points_px)
    left, top = np.maximum(points.min(axis=0) - MARGIN_PX, 0).astype(int).tolist()
    right, bottom = np.minimum(points.max(axis=0) + MARGIN_PX, prepared.grey.shape[::-1]).astype(int).tolist()
    return slice(top, bottom), slice(left, right)


def _in_frame(points_px: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    x, y = points_px.T
    return (x > -1) & (x < shape[1]) & (y > -1) & (y < shape[0])


def shifted_path(path_px: np.ndarray | None, shift_px: np.ndarray, shape: tuple[int, ...]) -> np.ndarray | None:
    """What is still in view of it after a pan, if anything."""
    if path_px is None:
        return None
    path_px = path_px + shift_px
    path_px = path_px[_in_frame(path_px, shape)]
    return path_px if len(path_px) > 1 else None


class Track:
    def __init__(self, first_tip: tuple[float, ...] | None = None) -> None:
        self.tips = np.full((2, 2), np.nan)  # in the last frame
        self.headings = np.zeros((2, 2))  # up the shaft from each tip
        self.path: np.ndarray | None = None  # as last traced
        self.missed = np.zeros(2)  # frames since each device was found
        self.has_moved = first_tip is not None  # the user vouches that it is no fixture
        self.trust = float(first_tip is not None)
        self._width_px = 0.0
        self._velocity = np.zeros((2, 2))
        self._known = np.full((2, 2), np.nan)  # each device's place when it was last found
        self._together = np.full((2, 2), np.nan)  # both places in the last frame that had any device
        self._together[GUIDEWIRE] = first_tip or np.nan
        self._refused = np.full((2, 2), np.nan)
        self._first = self._together[GUIDEWIRE].copy()  # where the foremost tip was when this lock began

    @property
    def is_live(self) -> bool:
        """Whether the last frame had a device."""
        return not np.isnan(self.tips).all()

    @property
    def doubts_a_jump(self) -> bool:
        """Whether the last frame had a tip far off, which the next must repeat."""
        return bool(np.isfinite(self._refused).any())

    def prior(self, appeared: Callable[[np.ndarray], np.ndarray] | None = None) -> Prior:
        return Prior(self._together, self.path, self._width_px, self.trust, self.has_moved, appeared)

    def shift(self, shift_px: np.ndarray, shape: tuple[int, ...]) -> None:
        """Move with the picture. A tip that leaves the frame is forgotten."""
        self.tips, self._known, self._together, self._refused = (
            np.where(_in_frame(tips + shift_px, shape)[:, None], tips + shift_px, np.nan)
            for tips in (self.tips, self._known, self._together, self._refused)
        )
        self._first, self.path = self._first + shift_px, shifted_path(self.path, shift_px, shape)

    def expected(self) -> np.ndarray:
        return self.tips + MOMENTUM * self._velocity

    def region(self, prepared: PreparedFrame) -> Region | None:
        """Where the shaft must be if it is still the one last traced."""
        if self.path is None:
            return None
        return region_round(prepared, np.vstack([self.path, self._known[np.isfinite(self._known[:, 0])]]))

    def admit(self, detection: Detection, min_confidence: float, zoom: float) -> np.ndarray:
        """Which devices count as found. A doubtful jump is believed only when the next frame repeats it."""
        tips, found = detection.points[:, 0], detection.confidence >= min_confidence
        for device in (GUIDEWIRE, CATHETER):
            tip, missed = tips[device].tolist(), self.missed[device]
            jumped = math.dist(tip, self._known[device]) * zoom > JUMP_PX * (1 + missed) and missed < FORGET_AFTER
            repeated = math.dist(tip, self._refused[device]) * zoom < JUMP_PX / 2
            refused = found[device] and jumped and not repeated and detection.confidence[device] < SURE
            self._refused[device] = tip if refused else np.nan
            found[device] &= not refused
        tips = np.where(found[:, None], tips, np.nan)
        step = tips - self.tips
        self._velocity = np.where(np.abs(step) * zoom < JUMP_PX / 3, step, 0)
        self.tips, self.missed = tips, (self.missed + 1) * ~found
        if found.any():
            self._note(detection, found, zoom)
        else:
            self.trust *= FADING
        return found

    def _note(self, detection: Detection, found: np.ndarray, zoom: float) -> None:
        foremost = self.tips[int(not found[GUIDEWIRE])]
        last_foremost = self.prior().foremost
        if np.isnan(self._first[0]) or math.dist(foremost, last_foremost) * zoom > JUMP_PX:  # another lock
            self._first, self.has_moved = foremost, False
        self.has_moved |= math.dist(foremost, self._first) * zoom > TRAVEL_PX
        self.headings[found] = (detection.points[:, 2] - detection.points[:, 0])[found]
        self._known[found], self._together = self.tips[found], self.tips
        if detection.path is not None:
            self.path, self._width_px = detection.path, detection.width_px
            self.trust = float(detection.confidence.max())
