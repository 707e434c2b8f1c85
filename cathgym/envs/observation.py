"""The one observation builder. True, tracked and real points all reach a policy through it."""

import numpy as np
from gymnasium.spaces import Box
from numba import njit

from cathgym.errors import UserError
from cathgym.scenarios.tree import arc_lengths

CONTROL_HZ = 7.5
FULL_MOVE = np.array([35.0, 3.14, 35.0, 3.14]) / CONTROL_HZ  # mm and rad in one step, at an action of 1
POINT_SPACING_MM = 2.0  # from T0 to T1, and from T1 to T2
POSITION_MM, OFFSET_MM, MOTION_MM, NEAR_MM = 100.0, 4.0, 5.0, 25.0  # fixed scales
MAX_AGE_S = 5.0
ACTION_HISTORY = 3
ROADMAP_MM = np.array([0.0, 5, 10, 16, 23, 32, 44, 60])  # along the route, from its point nearest the tip
LIMIT = 20.0


def layout(action_size: int, roadmap: bool) -> dict[str, slice]:
    """Where each named part lies in the observation."""
    sizes = {
        "points": 12,
        "last_points": 12,
        "found": 2,
        "age": 2,
        "target": 2,
        "to_target": 2,
        "actions": ACTION_HISTORY * action_size,
    }
    if roadmap:
        sizes["roadmap"] = 2 * len(ROADMAP_MM)
    return end_to_end(sizes)


def end_to_end(sizes: dict[str, int]) -> dict[str, slice]:
    ends = np.cumsum(list(sizes.values())).tolist()
    return {name: slice(end - size, end) for (name, size), end in zip(sizes.items(), ends, strict=True)}


@njit(cache=True)
def _look_ahead(route: np.ndarray, tip: np.ndarray, out: np.ndarray) -> None:
    """`route` has rows of x, y and arc length."""
    nearest, here = 1e18, 0.0
    for i in range(len(route) - 1):
        dx, dy = route[i + 1, 0] - route[i, 0], route[i + 1, 1] - route[i, 1]
        x, y = tip[0] - route[i, 0], tip[1] - route[i, 1]
        t = min(max((x * dx + y * dy) / (dx * dx + dy * dy + 1e-12), 0.0), 1.0)
        gap = (x - t * dx) ** 2 + (y - t * dy) ** 2
        if gap < nearest:
            nearest, here = gap, route[i, 2] + t * (route[i + 1, 2] - route[i, 2])
    i = 0
    for k, ahead in enumerate(ROADMAP_MM):
        while i < len(route) - 2 and route[i + 1, 2] < here + ahead:
            i += 1
        t = min((here + ahead - route[i, 2]) / (route[i + 1, 2] - route[i, 2] + 1e-12), 1.0)
        for axis in range(2):
            at = route[i, axis] + t * (route[i + 1, axis] - route[i, axis])
            out[2 * k + axis] = (at - tip[axis]) / NEAR_MM


@njit(cache=True)
def _advance(
    held: np.ndarray,
    age: np.ndarray,
    actions: np.ndarray,
    target: np.ndarray,
    route: np.ndarray,
    points: np.ndarray,
    found: np.ndarray,
    action: np.ndarray,
    elapsed_s: float,
) -> np.ndarray:
    """Update the history in place, and write the observation in the order of `layout`."""
    out = np.empty(32 + len(actions) + (2 * len(ROADMAP_MM) if len(route) else 0), np.float32)
    for device in range(2):
        known = np.isfinite(points[device].sum())
        age[device] = 0.0 if found[device] else min(age[device] + elapsed_s, MAX_AGE_S)
        out[24 + device], out[26 + device] = found[device], age[device]
        for axis in range(2):
            last, at = held[device, 0, axis], 6 * device + axis
            for point in (1, 2):
                out[12 + at + 2 * point] = (held[device, point, axis] - last) / OFFSET_MM
            if known:
                held[device, :, axis] = points[device, :, axis]
            tip = held[device, 0, axis]
            out[at], out[12 + at] = tip / POSITION_MM, (last - tip) / MOTION_MM
            for point in (1, 2):
                out[at + 2 * point] = (held[device, point, axis] - tip) / OFFSET_MM
    for axis in range(2):
        out[28 + axis], out[30 + axis] = (
            target[axis] / POSITION_MM,
            (target[axis] - held[0, 0, axis]) / NEAR_MM,
        )
    for i in range(len(actions) - 1, -1, -1):
        actions[i] = action[i] if i < len(action) else actions[i - len(action)]
        out[32 + i] = actions[i]
    if len(route):
        _look_ahead(route, held[0, 0], out[32 + len(actions) :])
    for i in range(len(out)):
        out[i] = min(max(out[i], -LIMIT), LIMIT)
    return out


class ObservationBuilder:
    """Points are (2, 3, 2) in mm; a device with no estimate has NaN, and keeps its last value."""

    def __init__(self, action_size: int, roadmap: bool = False, devices: int = 2) -> None:
        if devices not in (1, 2):
            raise UserError(f"devices must be 1 (a lone guidewire) or 2, not {devices!r}")
        if not isinstance(roadmap, bool):
            raise UserError(f"roadmap must be true or false, not {roadmap!r}")
        self.layout = layout(action_size, roadmap)
        self.space = Box(-LIMIT, LIMIT, (max(part.stop for part in self.layout.values()),), np.float32)
        self._action_size = action_size

    def reset(
        self,
        points_mm: np.ndarray,
        found: np.ndarray,
        entry_mm: np.ndarray,
        target_mm: np.ndarray,
        route_mm: np.ndarray | None = None,
    ) -> np.ndarray:
        self.points_mm = np.where(np.isfinite(points_mm), points_mm, entry_mm)
        route = np.zeros((0, 3))
        if route_mm is not None:
            route_mm = np.asarray(route_mm, float)
            if route_mm.ndim != 2 or route_mm.shape[1] != 2 or len(route_mm) < 2 or not np.isfinite(route_mm).all():
                raise UserError("route_mm is two or more finite (x, y) points, from the entry to the target")
            route = np.column_stack([route_mm, arc_lengths(route_mm)])
        actions = np.zeros(ACTION_HISTORY * self._action_size)
        self._state = self.points_mm, np.zeros(2), actions, np.array(target_mm, float), route
        return self.step(points_mm, found, np.zeros(self._action_size), 0.0)

    def step(self, points_mm: np.ndarray, found: np.ndarray, action: np.ndarray, elapsed_s: float) -> np.ndarray:
        return _advance(*self._state, points_mm, found, action, elapsed_s)
