"""The one observation builder. True, tracked and real points all reach a policy through it."""

from itertools import accumulate

import numpy as np
from gymnasium.spaces import Box
from numba import njit

from cathgym.errors import UserError
from cathgym.physics.arrays import record_type
from cathgym.scenarios.tree import arc_lengths

CONTROL_HZ = 7.5
FULL_MOVE = np.array([35.0, 3.14, 35.0, 3.14]) / CONTROL_HZ  # mm and rad in one step, at an action of 1
POINT_SPACING_MM = 2.0  # from T0 to T1, and from T1 to T2
POSITION_MM, OFFSET_MM, MOTION_MM, NEAR_MM = 100.0, 4.0, 5.0, 25.0  # fixed scales
MAX_AGE_S = 5.0
ACTION_HISTORY = 3
ROADMAP_MM = np.array([0.0, 5, 10, 16, 23, 32, 44, 60])  # along the route, from its point nearest the tip
LIMIT = 20.0
DEVICE_SIZE = 6  # x and y of T0, T1 and T2


def _terms(action_size: int, roadmap: bool) -> dict[str, int]:
    """The observation's terms in order, with their sizes."""
    return {
        "points": 2 * DEVICE_SIZE,
        "last_points": 2 * DEVICE_SIZE,
        "found": 2,
        "age": 2,
        "target": 2,
        "to_target": 2,
        "actions": ACTION_HISTORY * action_size,
        "roadmap": 2 * len(ROADMAP_MM) * roadmap,
    }


STARTS = record_type(**dict.fromkeys(_terms(0, False), int), end=int)  # each term's first index
MEMORY = record_type(points_mm=(float, (2, 3, 2)), age_s=(float, 2), target_mm=(float, 2))
WAYPOINT = record_type(point_mm=(float, 2), arc_mm=float)


def layout(action_size: int, roadmap: bool) -> dict[str, slice]:
    """Where each named part lies in the observation."""
    return end_to_end({name: size for name, size in _terms(action_size, roadmap).items() if size})


def end_to_end(sizes: dict[str, int]) -> dict[str, slice]:
    ends = accumulate(sizes.values())
    return {name: slice(end - size, end) for (name, size), end in zip(sizes.items(), ends, strict=True)}


@njit(cache=True)
def _look_ahead(route: np.ndarray, tip: np.ndarray, out: np.ndarray) -> None:
    """Write the roadmap from a route of WAYPOINTs."""
    nearest, here = np.inf, 0.0
    for i in range(len(route) - 1):
        a, b = route[i], route[i + 1]
        dx, dy = b.point_mm[0] - a.point_mm[0], b.point_mm[1] - a.point_mm[1]
        x, y = tip[0] - a.point_mm[0], tip[1] - a.point_mm[1]
        t = min(max((x * dx + y * dy) / (dx * dx + dy * dy + 1e-12), 0.0), 1.0)
        gap = (x - t * dx) ** 2 + (y - t * dy) ** 2
        if gap < nearest:
            nearest, here = gap, a.arc_mm + t * (b.arc_mm - a.arc_mm)
    i = 0
    for k, ahead in enumerate(ROADMAP_MM):
        while i < len(route) - 2 and route[i + 1].arc_mm < here + ahead:
            i += 1
        a, b = route[i], route[i + 1]
        t = min((here + ahead - a.arc_mm) / (b.arc_mm - a.arc_mm + 1e-12), 1.0)
        for axis in range(2):
            at = a.point_mm[axis] + t * (b.point_mm[axis] - a.point_mm[axis])
            out[2 * k + axis] = (at - tip[axis]) / NEAR_MM


@njit(cache=True)
def _advance(
    starts: np.ndarray,
    memories: np.ndarray,
    actions: np.ndarray,
    route: np.ndarray,
    points: np.ndarray,
    found: np.ndarray,
    action: np.ndarray,
    elapsed_s: float,
) -> np.ndarray:
    """Update the memory and the actions in place, and write the observation. The first two arrays have one record."""
    start, memory = starts[0], memories[0]
    held, age, target = memory.points_mm, memory.age_s, memory.target_mm
    out = np.empty(start.end, np.float32)
    for device in range(2):
        known = np.isfinite(points[device].sum())
        age[device] = 0.0 if found[device] else min(age[device] + elapsed_s, MAX_AGE_S)
        out[start.found + device], out[start.age + device] = found[device], age[device]
        for axis in range(2):
            now, last = start.points + DEVICE_SIZE * device + axis, start.last_points + DEVICE_SIZE * device + axis
            last_tip = held[device, 0, axis]
            tip = points[device, 0, axis] if known else last_tip
            held[device, 0, axis] = tip
            out[now], out[last] = tip / POSITION_MM, (last_tip - tip) / MOTION_MM
            for point in (1, 2):
                out[last + 2 * point] = (held[device, point, axis] - last_tip) / OFFSET_MM
                if known:
                    held[device, point, axis] = points[device, point, axis]
                out[now + 2 * point] = (held[device, point, axis] - tip) / OFFSET_MM
    wire_tip = np.array([held[0, 0, 0], held[0, 0, 1]])
    for axis in range(2):
        out[start.target + axis] = target[axis] / POSITION_MM
        out[start.to_target + axis] = (target[axis] - wire_tip[axis]) / NEAR_MM
    for i in range(len(actions) - 1, -1, -1):
        actions[i] = action[i] if i < len(action) else actions[i - len(action)]
        out[start.actions + i] = actions[i]
    if len(route):
        _look_ahead(route, wire_tip, out[start.roadmap :])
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
        self._starts = np.array([tuple(accumulate(_terms(action_size, roadmap).values(), initial=0))], STARTS)
        self.space = Box(-LIMIT, LIMIT, (self._starts["end"].item(),), np.float32)
        self._action_size, self._roadmap = action_size, roadmap

    @property
    def points_mm(self) -> np.ndarray:
        """A copy of the points in the last observation."""
        return self._memory["points_mm"][0].copy()

    def reset(
        self,
        points_mm: np.ndarray,
        found: np.ndarray,
        entry_mm: np.ndarray,
        target_mm: np.ndarray,
        route_mm: np.ndarray | None = None,
    ) -> np.ndarray:
        self._memory, self._actions = np.zeros(1, MEMORY), np.zeros(ACTION_HISTORY * self._action_size)
        self._memory["points_mm"] = np.where(np.isfinite(points_mm), points_mm, entry_mm)
        self.aim(target_mm, route_mm)
        return self.step(points_mm, found, np.zeros(self._action_size), 0.0)

    def aim(self, target_mm: np.ndarray, route_mm: np.ndarray | None) -> None:
        """Set the target for the steps to come, and the route to it, which only a roadmap needs."""
        self._memory["target_mm"] = target_mm
        self._route = np.zeros(0, WAYPOINT)
        if self._roadmap:
            assert route_mm is not None, "a roadmap needs a route"
            self._route = np.zeros(len(route_mm), WAYPOINT)
            self._route["point_mm"], self._route["arc_mm"] = route_mm, arc_lengths(route_mm)

    def step(self, points_mm: np.ndarray, found: np.ndarray, action: np.ndarray, elapsed_s: float) -> np.ndarray:
        return _advance(self._starts, self._memory, self._actions, self._route, points_mm, found, action, elapsed_s)
