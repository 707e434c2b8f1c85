"""Anti-aliased drawing of tubes along polylines, in pixels."""

import math

import numpy as np
from numba import njit


@njit(cache=True, inline="always")
def _cross_section(distance: float, radius: float, roundness: float) -> float:
    """A tube's thickness, averaged over one pixel, so that widths under a pixel keep their weight."""
    a = min(max((distance - 0.5) / radius, -1.0), 1.0)
    b = min((distance + 0.5) / radius, 1.0)
    return radius * (b - a - roundness * ((b**3 - a**3) / 6 + (b**7 - a**7) / 14))


@njit(cache=True, inline="always")
def _nearest(points: np.ndarray, i: int, x: int, y: int) -> tuple[float, float]:
    """The distance from a pixel to segment `i`, and how far along the segment that is."""
    dx, dy = points[i + 1, 0] - points[i, 0], points[i + 1, 1] - points[i, 1]
    px, py = x - points[i, 0], y - points[i, 1]
    t = min(max((px * dx + py * dy) / (dx * dx + dy * dy + 1e-12), 0.0), 1.0)
    return math.sqrt((px - t * dx) ** 2 + (py - t * dy) ** 2), t


@njit(cache=True, inline="always")
def _span(points: np.ndarray, i: int, axis: int, reach: float, size: int) -> tuple[int, int]:
    a, b = points[i, axis], points[i + 1, axis]
    return max(math.ceil(min(a, b) - reach), 0), min(math.floor(max(a, b) + reach) + 1, size)


@njit(cache=True)
def stroke(
    out: np.ndarray,
    points: np.ndarray,
    radius: np.ndarray,
    value: np.ndarray,
    roundness: float,
    hollow: float,
) -> None:
    """Raise `out` to a tube that is cut square at its last point.

    `roundness` runs from a flat ribbon (0) to a cylinder's shadow (1); `hollow` empties its core.
    """
    n = len(points)
    if n < 2:
        return
    ex, ey = points[-1, 0] - points[-2, 0], points[-1, 1] - points[-2, 1]
    norm = math.hypot(ex, ey) + 1e-12
    to_end = 0.0
    for i in range(n - 2, -1, -1):
        reach = max(radius[i], radius[i + 1]) + 0.5
        x0, x1 = _span(points, i, 0, reach, out.shape[1])
        y0, y1 = _span(points, i, 1, reach, out.shape[0])
        for y in range(y0, y1):
            for x in range(x0, x1):
                distance, t = _nearest(points, i, x, y)
                r = radius[i] + t * (radius[i + 1] - radius[i])
                if distance >= r + 0.5:
                    continue
                level = _cross_section(distance, r, roundness)
                if hollow > 0 and distance < 0.7 * r + 0.5:
                    level -= hollow * _cross_section(distance, 0.7 * r, roundness)
                if to_end < reach:
                    beyond = ((x - points[-1, 0]) * ex + (y - points[-1, 1]) * ey) / norm
                    level *= min(max(0.5 - beyond, 0.0), 1.0)
                out[y, x] = max(out[y, x], level * (value[i] + t * (value[i + 1] - value[i])))
        to_end += math.hypot(points[i + 1, 0] - points[i, 0], points[i + 1, 1] - points[i, 1])


@njit(cache=True)
def carve(depth: np.ndarray, chord: np.ndarray, tube: np.ndarray, margin: float) -> None:
    """Add a tube of (x, y, radius) rows to maps of depth inside the wall and of half thickness."""
    for i in range(len(tube) - 1):
        reach = max(tube[i, 2], tube[i + 1, 2]) + margin
        x0, x1 = _span(tube, i, 0, reach, depth.shape[1])
        y0, y1 = _span(tube, i, 1, reach, depth.shape[0])
        for y in range(y0, y1):
            for x in range(x0, x1):
                distance, t = _nearest(tube, i, x, y)
                r = tube[i, 2] + t * (tube[i + 1, 2] - tube[i, 2])
                depth[y, x] = max(depth[y, x], r - distance)
                if distance < r:
                    chord[y, x] = max(chord[y, x], math.sqrt(r * r - distance * distance))


class Lumen:
    """The shadow of a set of tubes, each given as rows of (x, y, radius) in pixels."""

    MARGIN_PX = 12.0

    def __init__(self, shape: tuple[int, int], tubes: list[np.ndarray], exact: bool = False) -> None:
        """Unless it is to be `exact`, rows that lie close together are skipped."""
        self.shape = shape
        self.tubes = tubes
        self.depth = np.full(shape, -self.MARGIN_PX, np.float32)
        self.chord = np.zeros(shape, np.float32)
        for tube in tubes:
            spacing = np.hypot(*(tube[1, :2] - tube[0, :2])) + 1e-6
            every = 1 if exact else max(int(min(tube[:, 2].min() + 2, 9) / spacing), 1)
            carve(self.depth, self.chord, np.vstack([tube[:-1:every], tube[-1:]]), self.MARGIN_PX)

    def inside(self, softness_px: float = 1.0) -> np.ndarray:
        return np.clip(self.depth / np.float32(softness_px) + 0.5, 0, 1)

    def rim(self, offset_px: float, width_px: float) -> np.ndarray:
        """A line that follows the wall, `offset_px` inside it."""
        return np.maximum(1 - np.abs(self.depth - np.float32(offset_px)) / np.float32(width_px), 0)
