"""Where the devices come into view."""

from collections.abc import Sequence

import cv2
import numpy as np

from cathgym.trackers.hints import SIDES, Entry
from cathgym.trackers.segmentation.preprocess import PreparedFrame
from cathgym.trackers.tips.ridges import nearest_on

GRID_PX = 4
LIT_LEVEL = 0.15  # of the white level; a collimator is darker
LEAST_LIT_SHARE = 0.15  # under this the picture is dark, not collimated


class ExposedArea:
    """The part of a prepared frame that lies inside any collimator. A side is that of this area, not the frame."""

    def __init__(self, prepared: PreparedFrame, entry: Entry) -> None:
        lit = (prepared.grey[::GRID_PX, ::GRID_PX] > LIT_LEVEL * prepared.white).astype(np.uint8)
        lit = cv2.morphologyEx(lit, cv2.MORPH_OPEN, np.ones((3, 3), np.uint8))  # captions do not count
        exposed = np.ones_like(lit)
        if lit.mean() > LEAST_LIT_SHARE:
            outlines = cv2.findContours(lit, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
            exposed = cv2.fillConvexPoly(np.zeros_like(lit), cv2.convexHull(np.vstack(outlines)), 1)
        self._from_edge = self._from_side = cv2.distanceTransform(np.pad(exposed, 1), cv2.DIST_L2, 3)[1:-1, 1:-1]
        self._entry_px = prepared.from_frame(np.array(entry)) if isinstance(entry, tuple) else None
        if isinstance(entry, str):
            dx, dy = SIDES[entry]
            axis, way = (1, dx) if dx else (0, dy)
            self._from_side = (
                np.cumsum(exposed, axis) if way < 0 else np.flip(np.cumsum(np.flip(exposed, axis), axis), axis)
            )

    def from_edge(self, points: np.ndarray) -> np.ndarray:
        return self._look_up(self._from_edge, points)

    def from_entry(self, paths: Sequence[np.ndarray]) -> np.ndarray:
        """How far from the entry each path starts; with none given, from the nearest edge."""
        starts = np.array([path[0] for path in paths])
        if self._entry_px is None:
            return self._look_up(self._from_side, starts)
        # An introducer may show behind the entry, so a path may also come from an edge and run through it.
        passing = self.from_edge(starts) + [nearest_on(path, *self._entry_px)[1] for path in paths]
        return np.minimum(np.linalg.norm(starts - self._entry_px, axis=1), passing)

    def _look_up(self, depth: np.ndarray, points: np.ndarray) -> np.ndarray:
        x, y = np.clip(points // GRID_PX, 0, np.subtract(depth.shape[::-1], 1)).astype(int).T
        return np.maximum(depth[y, x].astype(float) - 1, 0) * GRID_PX
