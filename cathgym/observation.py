"""The one observation builder. True, tracked and real points all reach a policy through it."""

import numpy as np
from gymnasium.spaces import Box
from numba import njit

CONTROL_HZ = 7.5
POINT_SPACING_MM = 2.0  # from T0 to T1, and from T1 to T2
POSITION_MM, OFFSET_MM, MOTION_MM, NEAR_MM = 100.0, 4.0, 5.0, 25.0  # fixed scales
MAX_AGE_S = 5.0
ACTION_HISTORY = 3
LIMIT = 20.0


def layout(action_size: int) -> dict[str, slice]:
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
    ends = np.cumsum(list(sizes.values())).tolist()
    return {name: slice(end - size, end) for (name, size), end in zip(sizes.items(), ends, strict=True)}


@njit(cache=True)
def _advance(
    held: np.ndarray,
    age: np.ndarray,
    actions: np.ndarray,
    target: np.ndarray,
    points: np.ndarray,
    found: np.ndarray,
    action: np.ndarray,
    elapsed_s: float,
) -> np.ndarray:
    """Update the history in place, and write the observation in the order of `layout`."""
    out = np.empty(32 + len(actions), np.float32)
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
        out[28 + axis], out[30 + axis] = target[axis] / POSITION_MM, (target[axis] - held[0, 0, axis]) / NEAR_MM
    for i in range(len(actions) - 1, -1, -1):
        actions[i] = action[i] if i < len(action) else actions[i - len(action)]
        out[32 + i] = actions[i]
    for i in range(len(out)):
        out[i] = min(max(out[i], -LIMIT), LIMIT)
    return out


class ObservationBuilder:
    """Points are (2, 3, 2) in mm; a device with no estimate has NaN, and keeps its last value."""

    def __init__(self, action_size: int) -> None:
        self.layout = layout(action_size)
        self.space = Box(-LIMIT, LIMIT, (self.layout["actions"].stop,), np.float32)
        self._action_size = action_size

    def reset(self, points_mm: np.ndarray, found: np.ndarray, entry_mm: np.ndarray, target_mm: np.ndarray) -> np.ndarray:
        self.points_mm = np.where(np.isfinite(points_mm), points_mm, entry_mm)
        self.target_mm = np.array(target_mm, float)
        self._age, self._actions = np.zeros(2), np.zeros(ACTION_HISTORY * self._action_size)
        return self.step(points_mm, found, np.zeros(self._action_size), 0.0)

    def step(self, points_mm: np.ndarray, found: np.ndarray, action: np.ndarray, elapsed_s: float) -> np.ndarray:
        return _advance(self.points_mm, self._age, self._actions, self.target_mm, points_mm, found, action, elapsed_s)
