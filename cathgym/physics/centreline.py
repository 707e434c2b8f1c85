"""A smooth curve through an engine's nodes, and the tracked points on it."""

import math

import numpy as np
from numba import njit


@njit(cache=True)
def _at(nodes: np.ndarray, arc: np.ndarray, s: float, out: np.ndarray) -> None:
    """The Catmull-Rom point at length `s`; its ends keep their curvature."""
    last = len(arc) - 1
    i = min(max(int(np.searchsorted(arc, s)) - 1, 0), last - 1)
    a, b = max(i - 1, 0), min(i + 2, last)
    span = arc[i + 1] - arc[i]
    t = (s - arc[i]) / span
    for axis in range(3):
        chord = (nodes[i + 1, axis] - nodes[i, axis]) / span
        leave = (nodes[i + 1, axis] - nodes[a, axis]) / (arc[i + 1] - arc[a])
        arrive = (nodes[b, axis] - nodes[i, axis]) / (arc[b] - arc[i]) if b > i + 1 else 2 * chord - leave
        bulge = (1 - t) * (leave - chord) - t * (arrive - chord)
        out[axis] = nodes[i, axis] + span * t * (chord + (1 - t) * bulge)


@njit(cache=True)
def sample_curve(nodes: np.ndarray, arc: np.ndarray, at: np.ndarray) -> np.ndarray:
    points = np.empty((len(at), 3))
    for i in range(len(at)):
        _at(nodes, arc, at[i], points[i])
    return points


@njit(cache=True)
def tip_points(
    nodes: np.ndarray, arc: np.ndarray, inserted: np.ndarray, view: np.ndarray, spacing_mm: float
) -> tuple[np.ndarray, np.ndarray]:
    """T0, T1 and T2 of both devices in the viewing plane, and both tips in 3-D.

    T1 and T2 are spaced along the projected curve, which is all that a tracker can measure.
    """
    points, tips, p = np.empty((2, 3, 2)), np.empty((2, 3)), np.empty(3)
    for device in range(2):
        _at(nodes, arc, inserted[device], tips[device])
        s, travelled, found, x, y = inserted[device], 0.0, 0, 0.0, 0.0
        while found < 3:
            _at(nodes, arc, max(s, 0.0), p)
            u = view[0, 0] * p[0] + view[0, 1] * p[1] + view[0, 2] * p[2]
            v = view[1, 0] * p[0] + view[1, 1] * p[1] + view[1, 2] * p[2]
            step = math.hypot(u - x, v - y) if found else 0.0
            while found < 3 and (travelled + step >= found * spacing_mm or s <= 0):
                back = max(travelled + step - found * spacing_mm, 0.0) / (step + 1e-12)
                points[device, found, 0], points[device, found, 1] = u - back * (u - x), v - back * (v - y)
                found += 1
            s, travelled, x, y = s - 1.0, travelled + step, u, v
    return points, tips
