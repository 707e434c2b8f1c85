"""Where the frame, the entry, the target and the route lie, from the wrapper's arguments and the inner `info`."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cathgym.calibration import Calibration
from cathgym.errors import UserError
from cathgym.trackers.hints import SIDES, parse_entry

# The keys that an episode cannot start without, and the arguments that could stand in for them.
REQUIRED = {"calibration": "mm_per_px=, calibration= or ", "target_px": "target_px= or ", "route_mm": ""}


class Geometry:
    """An argument wins over `info`. What a step's `info` leaves out stays as it was.

    The target is a place in the anatomy: when the view moves and `info` gives no new pixel for it, it keeps its mm.
    """

    def __init__(
        self,
        calibration: Calibration | None,
        entry: str | Sequence[float] | None,
        target_px: ArrayLike | None,
        roadmap: bool,
    ) -> None:
        self._given_entry = parse_entry(entry)
        self._given_target_px = None if target_px is None else _pixel(target_px)
        if calibration is not None:
            self.calibration = calibration
        self.route_mm: np.ndarray | None = None
        left_to_info = {
            "calibration": calibration is None,
            "entry_px": self._given_entry is None,
            "target_px": target_px is None,
            "route_mm": roadmap,
            "guidewire_mm": True,
        }
        self._keys = [name for name, left in left_to_info.items() if left]

    def reset(self, info: dict[str, Any]) -> None:
        for name, arguments in REQUIRED.items():
            if name in self._keys and info.get(name) is None:
                raise UserError(f"TrackedObservation needs {arguments}{name!r} in the environment's info at reset")
        self.entry = self._given_entry
        self.guidewire_mm: float | None = None
        self._last: dict[str, Any] = {}
        self.update(info)
        if self._given_target_px is not None:
            self.target_mm = self.calibration.to_mm(self._given_target_px)

    def update(self, info: dict[str, Any]) -> bool:
        """Returns whether `info` said anything new."""
        told = {name: info[name] for name in self._keys if info.get(name) is not None}
        if told.keys() == self._last.keys() and all(np.array_equal(told[name], self._last[name]) for name in told):
            return False
        if "calibration" in told:
            self.calibration = Calibration.of(told["calibration"])
        if "entry_px" in told:
            self.entry = parse_entry(told["entry_px"])
        if "target_px" in told:
            self.target_mm = self.calibration.to_mm(_pixel(told["target_px"]))
        if "route_mm" in told:
            self.route_mm = _route(told["route_mm"])
        if "guidewire_mm" in told:
            self.guidewire_mm = _diameter(told["guidewire_mm"])
        self._last = deepcopy(told)  # the environment may change its arrays in place
        return True

    @property
    def target_px(self) -> np.ndarray:
        return self.calibration.to_px(self.target_mm)

    def entry_mm(self, frame: np.ndarray) -> np.ndarray:
        """The entry's pixel, or the middle of its side."""
        centre = (np.array(frame.shape[1::-1]) - 1) / 2
        entry_px = self.entry if isinstance(self.entry, tuple) else centre + centre * SIDES[self.entry or "bottom"]
        return self.calibration.to_mm(entry_px)


def _finite(value: Any) -> np.ndarray:
    """The value as floats, or an empty array if it is not all finite numbers."""
    try:
        numbers = np.array(value, float)
    except (TypeError, ValueError):
        return np.zeros(0)
    return numbers if np.isfinite(numbers).all() else np.zeros(0)


def _pixel(value: Any) -> np.ndarray:
    if (pixel := _finite(value)).shape != (2,):
        raise UserError(f"target_px is a pixel (x, y), not {value!r:.60}")
    return pixel


def _diameter(value: Any) -> float:
    if (diameter := _finite(value)).shape or diameter <= 0:
        raise UserError(f"guidewire_mm is the wire's diameter, a positive number, not {value!r:.60}")
    return float(diameter)


def _route(value: Any) -> np.ndarray:
    if (route := _finite(value)).shape[1:] != (2,) or len(route) < 2:
        raise UserError("route_mm is two or more finite (x, y) points, from the entry to the target")
    return route
