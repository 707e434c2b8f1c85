"""Compiled geometry for generated patients: a smooth tube through control points, and whether it touches another."""

import numpy as np
from numba import njit

ROW_SPACING_MM = 1.25
MIN_BEND_MM = 2.5
MIN_BEND_RADII = 1.3  # a tube bent more tightly than its own radius folds on the inside
BEND_MARGIN = 1.15  # resampling sharpens a bend a little
CLEARANCE_MM = 0.7  # between walls; a tree's straight capsules cut the corners of these curves by up to 0.3 mm
CROTCH_RADII = 4.5  # the longest way round through a fork between two walls that touch, in their summed radii
CHECK_MARGIN = 1.04
EASING_PASSES = 60
SAMPLES_PER_SPAN = 8


@njit(cache=True, inline="always")
def _apart(a: np.ndarray, i: int, b: np.ndarray, j: int) -> float:
    return np.sqrt((a[i, 0] - b[j, 0]) ** 2 + (a[i, 1] - b[j, 1]) ** 2 + (a[i, 2] - b[j, 2]) ** 2)


@njit(cache=True)
def _spline(rows: np.ndarray, spacing_mm: float) -> np.ndarray:
    """Evenly spaced rows on a cubic Hermite curve through `rows`. Radii never overshoot those given."""
    last = len(rows) - 1
    fine = np.empty((last * SAMPLES_PER_SPAN + 1, 4))
    for i in range(last):
        before, after, span = max(i - 1, 0), min(i + 2, last), _apart(rows, i, rows, i + 1)
        early, late = span / (span + _apart(rows, before, rows, i)), span / (span + _apart(rows, i + 1, rows, after))
        for k in range(SAMPLES_PER_SPAN):
            t, at = k / SAMPLES_PER_SPAN, i * SAMPLES_PER_SPAN + k
            for c in range(4):
                fine[at, c] = rows[i, c] + (rows[i + 1, c] - rows[i, c]) * t * t * (3 - 2 * t)
            for c in range(3):
                leaving, arriving = early * (rows[i + 1, c] - rows[before, c]), late * (rows[after, c] - rows[i, c])
                fine[at, c] += t * (1 - t) * (leaving * (1 - t) - arriving * t)
    for c in range(4):
        fine[-1, c] = rows[-1, c]
    arc = np.zeros(len(fine))
    for i in range(1, len(fine)):
        arc[i] = arc[i - 1] + _apart(fine, i - 1, fine, i)
    even, i = np.empty((int(arc[-1] / spacing_mm) + 2, 4)), 0
    for k in range(len(even)):
        along = arc[-1] * k / (len(even) - 1)
        while i < len(fine) - 2 and arc[i + 1] < along:
            i += 1
        for c in range(4):
            even[k, c] = fine[i, c] + (fine[i + 1, c] - fine[i, c]) * (along - arc[i]) / (arc[i + 1] - arc[i])
    return even


@njit(cache=True, inline="always")
def _too_sharp(rows: np.ndarray, i: int, stride: int, margin: float) -> bool:
    """Whether the circle through row `i` and those `stride` to either side is tighter than the vessel may bend."""
    a, b = _apart(rows, i - stride, rows, i), _apart(rows, i, rows, i + stride)
    c = _apart(rows, i - stride, rows, i + stride)
    curvature = np.sqrt(abs((a + b + c) * (b + c - a) * (a + c - b) * (a + b - c))) / (a * b * c)
    return curvature * margin * max(MIN_BEND_MM, MIN_BEND_RADII * rows[i, 3]) > 1 or c < max(a, b)


@njit(cache=True)
def smooth_tube(controls: np.ndarray) -> tuple[np.ndarray, bool]:
    """Rows through the controls with the sharpest bends eased, and whether all bends are then wide enough."""
    rows = _spline(controls, max(ROW_SPACING_MM, controls[:, 3].max() / 3))  # wide bends ease sooner on few rows
    for _ in range(EASING_PASSES):
        eased = False
        for i in range(1, len(rows) - 1):
            if _too_sharp(rows, i, 1, BEND_MARGIN):
                eased = True
                for j in range(max(i - 1, 1), min(i + 2, len(rows) - 1)):
                    for c in range(3):
                        rows[j, c] += (rows[j - 1, c] + rows[j + 1, c] - 2 * rows[j, c]) / 4
        if not eased:
            break
    rows = _spline(rows, ROW_SPACING_MM)
    sharp = False
    for i in range(2, len(rows) - 2):
        sharp |= _too_sharp(rows, i, 2, CHECK_MARGIN)
    return rows, not sharp


@njit(cache=True, inline="always")
def _next_touch(rows: np.ndarray, i: int, j: int, stop: int, widest_mm: float) -> int:
    """The first row from `j` that row `i` touches, or `stop`. Rows too far off to matter are skipped."""
    while j < stop:
        room = _apart(rows, i, rows, j) - rows[i, 3] - CLEARANCE_MM
        if room < rows[j, 3]:
            return j
        j += max(1, int((room - widest_mm) / ROW_SPACING_MM))
    return stop


@njit(cache=True)
def _boxes_meet(a: np.ndarray, b: np.ndarray) -> bool:
    gap = 0.0
    for c in range(3):
        gap = max(gap, a[0, c] - b[1, c], b[0, c] - a[1, c])
    return gap < a[1, 3] + b[1, 3] + CLEARANCE_MM


@njit(cache=True)
def stands_clear(rows: np.ndarray, tubes: np.ndarray, boxes: np.ndarray, new: int) -> bool:
    """Whether tube `new` touches neither itself nor the tubes before it, except at its own mouth.

    `tubes` holds each tube's first row, its parent, and the parent's row nearest its start; `boxes` holds the least
    and greatest of each column of its rows. This fills in the last two for `new`.
    """
    starts, parents, joints = tubes[0], tubes[1], tubes[2]
    first, stop, parent = starts[new], starts[new + 1], parents[new]
    for c in range(4):
        boxes[new, 0, c], boxes[new, 1, c] = rows[first:stop, c].min(), rows[first:stop, c].max()
    widest = boxes[:, 1, 3]
    for i in range(first, stop):
        half_turn = int(np.pi * (rows[i, 3] + CLEARANCE_MM) / ROW_SPACING_MM) + 2
        if _next_touch(rows, i, i + half_turn, stop, widest[new]) < stop:
            return False
    if parent < 0:
        return True
    joints[new] = starts[parent]
    for j in range(starts[parent], starts[parent + 1]):
        if _apart(rows, first, rows, j) < _apart(rows, first, rows, joints[new]):
            joints[new] = j
    # Along the vessels, row j of tube k lies `beyond[k] + abs(j - nearest[k])` rows from the mouth.
    nearest, beyond = starts[: new + 1].copy(), np.full(new + 1, -1)
    k, beyond[new] = new, 0
    while parents[k] >= 0:
        nearest[parents[k]], beyond[parents[k]] = joints[k], beyond[k] + nearest[k] - starts[k]
        k = parents[k]
    for k in range(new):
        if beyond[k] < 0:
            beyond[k] = beyond[parents[k]] + abs(joints[k] - nearest[parents[k]])
    # A mouth is long enough to cross the parent at a slant, and then to part from a sibling.
    mouth = (2 * rows[joints[new], 3] + 4 * rows[(first + stop) // 2, 3] + 3) / ROW_SPACING_MM
    nearby = [k for k in range(new) if _boxes_meet(boxes[k], boxes[new])]
    for i in range(first, stop):
        touching = False
        for k in nearby:
            j = _next_touch(rows, i, starts[k], starts[k + 1], widest[k])
            while j < starts[k + 1]:
                ours, theirs = i - first, beyond[k] + abs(j - nearest[k])
                crotch = CROTCH_RADII * (rows[i, 3] + rows[j, 3] + CLEARANCE_MM) / ROW_SPACING_MM
                if max(ours, theirs) > mouth or ours + theirs > crotch:
                    return False
                touching, j = True, _next_touch(rows, i, j + 1, starts[k + 1], widest[k])
        if not touching:
            mouth = 0.0  # once clear, it stays clear
    return True
