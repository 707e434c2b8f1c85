"""Where the devices come into view."""

from collections.abc import Sequence

import cv2
import numpy as np

from cathgym.errors import UserError
from cathgym.trackers.segmentation.preprocess import Picture

SIDES = {"bottom": (0, 1), "top": (0, -1), "left": (-1, 0), "right": (1, 0)}
Entry = str | tuple[float, float] | None
GRID_PX = 4


def parse_entry(entry: str | Sequence[float] | np.ndarray | None) -> Entry:
    """A side, a pixel as a pair or as "X,Y", or None to infer it."""
    if entry is None:
        return None
    if isinstance(entry, str) and entry.strip().lower() in SIDES:
        return entry.strip().lower()
    try:
        x, y = map(float, entry.split(",") if isinstance(entry, str) else entry)
        if np.isfinite(x + y):
            return x, y
    except (ValueError, TypeError):
        pass
    raise UserError(f"entry {entry!r} is not one of {', '.join(SIDES)} or a pixel X,Y")


def entry_distances(entry: Entry, picture: Picture, points: np.ndarray) -> np.ndarray:
    """How far each point of the picture is from the entry. A side is that of the exposed area, not the frame."""
    if isinstance(entry, tuple):
        return np.linalg.norm(points - picture.from_frame(np.array(entry)), axis=1)
    lit = (picture.grey[::GRID_PX, ::GRID_PX] > 0.15 * picture.white).astype(np.uint8)
    lit = cv2.morphologyEx(lit, cv2.MORPH_OPEN, np.ones((3, 3), np.uint8))  # captions do not count
    exposed = np.zeros_like(lit)
    outlines = cv2.findContours(lit, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    if lit.mean() > 0.15:
        cv2.fillConvexPoly(exposed, cv2.convexHull(np.vstack(outlines)), 1)
    else:
        exposed[:] = 1
    if entry is None:
        depth = cv2.distanceTransform(np.pad(exposed, 1), cv2.DIST_L2, 3)[1:-1, 1:-1]
    else:
        dx, dy = SIDES[entry]
        axis, way = (1, dx) if dx else (0, dy)
        depth = np.cumsum(exposed, axis) if way < 0 else np.flip(np.cumsum(np.flip(exposed, axis), axis), axis)
    x, y = np.clip(points // GRID_PX, 0, np.subtract(exposed.shape[::-1], 1)).astype(int).T
    return np.maximum(depth[y, x].astype(float) - 1, 0) * GRID_PX
