"""Where the frame, the entry, the target and the route lie, from the wrapper's arguments and the inner `info`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cathgym.calibration import Calibration
from cathgym.errors import UserError
from cathgym.trackers.tips.entry import SIDES, parse_entry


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
        self._given_calibration, self._given_entry, self._roadmap = calibration, parse_entry(entry), roadmap
        self._given_target_px = None if target_px is None else _pixel(target_px)
        self.route_mm: np.ndarray | None = None

    def reset(self, info: dict[str, Any]) -> None:
        for name, needed, arguments in (
            ("calibration", self._given_calibration is None, "mm_per_px=, calibration= or "),
            ("target_px", self._given_target_px is None, "target_px= or "),
            ("route_mm", self._roadmap, ""),
        ):
            if needed and info.get(name) is None:
                raise UserError(f"TrackedObservation needs {arguments}{name!r} in the environment's info at reset")
        self._file: str | Path | None = None
        self.entry = self._given_entry
        if self._given_calibration:
            self.calibration = self._given_calibration
        self.update(info)
        if self._given_target_px is not None:
            self.target_mm = self.calibration.to_mm(self._given_target_px)

    def update(self, info: dict[str, Any]) -> None:
        if self._given_calibration is None and (calibration := info.get("calibration")) is not None:
            file = calibration if isinstance(calibration, str | Path) else None
            if file is None or file != self._file:  # a file is read once, not at every step
                self.calibration, self._file = Calibration.of(calibration), file
        if self._given_entry is None and info.get("entry_px") is not None:
            self.entry = parse_entry(info["entry_px"])
        if self._given_target_px is None and info.get("target_px") is not None:
            self.target_mm = self.calibration.to_mm(_pixel(info["target_px"]))
        if self._roadmap and info.get("route_mm") is not None:
            self.route_mm = _route(info["route_mm"])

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


def _route(value: Any) -> np.ndarray:
    if (route := _finite(value)).shape[1:] != (2,) or len(route) < 2:
        raise UserError("route_mm is two or more finite (x, y) points, from the entry to the target")
    return route
