"""Any action space on the scale of the observation's action history, and the limit on the wire's lead."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from cathgym.errors import UserError

# Some environments write "no bound" as the largest float32.
UNBOUNDED = 1e30


def within_lead(advances_mm: np.ndarray, room_mm: float) -> tuple[float, float]:
    """The two advances, cut so that the wire gains at most `room_mm` on the catheter. Neither is ever started.

    Past the limit the room is negative, so a catheter that does not follow its drive lends the wire no more.
    """
    wire_mm, catheter_mm = advances_mm.tolist()
    wire_mm = min(wire_mm, max(room_mm + catheter_mm, 0))
    return wire_mm, max(catheter_mm, min(wire_mm - room_mm, 0))


class ActionScale:
    """Bounds become -1 and 1, and a discrete choice is one-hot.

    With no bounds to go by, a value is kept within [-1, 1] and grows as its logarithm beyond, so that large actions
    stay distinct under the observation's limit.
    """

    def __init__(self, space: gym.Space) -> None:
        if not space.is_np_flattenable:
            raise UserError(f"TrackedObservation needs actions of a fixed size, not {space}")
        self._space = space
        self._low, self._high = _bounds(space)
        self._bounded = (self._low > -UNBOUNDED) & (self._high < UNBOUNDED)
        low, high = np.where(self._bounded, self._low, -1), np.where(self._bounded, self._high, 1)
        self._middle, self._half = (low + high) / 2, np.where(high > low, (high - low) / 2, 1)
        self.size = len(low)

    def __call__(self, action: Any) -> np.ndarray:
        flat = np.array(spaces.flatten(self._space, action), float)
        if flat.shape != (self.size,):
            raise UserError(f"the action, or info's applied_action, has {flat.size} numbers, not {self.size}")
        scaled = np.nan_to_num((np.clip(flat, self._low, self._high) - self._middle) / self._half)
        large = ~self._bounded & (np.abs(scaled) > 1)
        scaled[large] = np.sign(scaled[large]) * (1 + np.log(np.abs(scaled[large])))
        return scaled


def _bounds(space: gym.Space) -> np.ndarray:
    """Rows of lows and highs, in the order of `spaces.flatten`."""
    if isinstance(space, spaces.Box):
        return np.array([space.low.ravel(), space.high.ravel()], float)
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return np.hstack([_bounds(part) for part in (space.values() if isinstance(space, spaces.Dict) else space)])
    return np.outer([-np.inf, np.inf], np.ones(spaces.flatdim(space)))
