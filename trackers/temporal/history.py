"""What earlier frames of a sequence say about the next."""

import cv2
import numpy as np

from cathgym.trackers.types import Detection

JUMP_PX = 70.0  # in one frame; a whipping tip moves about half as far
SURE = 0.9  # a tip this certain may jump
FORGET_AFTER = 5  # frames without a device, after which it may turn up anywhere
GRID_PX = 4
MARGIN_PX = 48


class History:
    """Positions are in the pixels of the sequence's pictures."""

    def __init__(self) -> None:
        self.tips = np.full((2, 2), np.nan)  # in the last frame
        self.start = np.zeros(2)  # of the shaft
        self.headings = np.zeros((2, 2))  # up the shaft from each tip
        self._since_look = self._since_whole = 0
        self._path = np.zeros((0, 2))
        self.catheter_px: float | None = None
        self._velocity = np.zeros((2, 2))
        self._known = np.full((2, 2), np.nan)  # when last found
        self._refused = np.full((2, 2), np.nan)
        self._missed = np.zeros(2)
        self._still: np.ndarray | None = None  # where every look so far saw a device
        self._followed: np.ndarray | None = None  # near the last traced path

    def look_is_due(self, every: int) -> bool:
        """Sooner while the catheter is missing: only a whole look can find it again."""
        return bool(self._since_whole >= every or (self._missed[1] and self._since_look >= self._missed[1] / 2 + 0.5))

    def region(self, shape: tuple[int, ...], every: int) -> tuple[slice, slice] | None:
        """Where the shaft must be if it is still the one last traced. None when a whole look is due."""
        if not len(self._path) or self._since_whole >= every:
            return None
        points = np.vstack([self._path, self._known[np.isfinite(self._known[:, 0])]])
        (left, top), (right, bottom) = (
            (points.min(axis=0) - MARGIN_PX).astype(int),
            (points.max(axis=0) + MARGIN_PX).astype(int),
        )
        return slice(max(top, 0), min(bottom, shape[0])), slice(max(left, 0), min(right, shape[1]))

    @property
    def foremost(self) -> np.ndarray:
        """The leading tip in the last frame, or NaN."""
        return self.tips[int(np.isnan(self.tips[0, 0]))]

    def expected(self) -> np.ndarray:
        return self.tips + 0.4 * self._velocity

    def favour(self, points: np.ndarray) -> np.ndarray:
        """Weights for strands: more where something has moved in, most where that was the device. None is under 1."""
        if self._still is None:
            return np.ones(len(points))
        x, y = (points // GRID_PX).astype(int).T
        return 1 + ~self._still[y, x] * (1 if self._followed is None else 1 + 0.5 * self._followed[y, x])

    def note_look(self, device: np.ndarray, detection: Detection, trusted: bool, whole: bool) -> None:
        self._since_look = 0
        seen = cv2.dilate((device > 0.1).view(np.uint8), np.ones((7, 7), np.uint8))[::GRID_PX, ::GRID_PX] > 0
        if whole:
            self._since_whole, self._still = 0, seen if self._still is None else self._still & seen
        if trusted and detection.path is not None:
            self._path = detection.path
            if detection.confidence.min() >= SURE:
                self.catheter_px = detection.catheter_px
            self.start = detection.path[min(16, len(detection.path) - 1)]
            self._followed = np.zeros(seen.shape, np.uint8)
            cv2.polylines(self._followed, [(detection.path / GRID_PX).astype(np.int32)], False, 1, 3)

    def admit(self, detection: Detection, min_confidence: float) -> np.ndarray:
        """Which devices count as found. A doubtful jump is believed only when the next frame repeats it."""
        tips = detection.points[:, 0]
        found = detection.confidence >= min_confidence
        with np.errstate(invalid="ignore"):
            jumped = np.hypot(*(tips - self._known).T) > JUMP_PX * (1 + self._missed)
            repeated = np.hypot(*(tips - self._refused).T) < JUMP_PX / 2
        refused = found & jumped & ~repeated & (detection.confidence < SURE) & (self._missed < FORGET_AFTER)
        found &= ~refused
        self._refused = np.where(refused[:, None], tips, np.nan)
        tips = np.where(found[:, None], tips, np.nan)
        self.headings[found] = (detection.points[:, 2] - detection.points[:, 0])[found]
        step = tips - self.tips
        self._velocity = np.where(np.abs(step) < JUMP_PX / 3, step, 0)
        self._known[found], self.tips = tips[found], tips
        self._missed = (self._missed + 1) * ~found
        self._since_look += 1
        self._since_whole += 1
        return found
