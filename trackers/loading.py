"""Our tracker or the user's, from what they named."""

import inspect
from typing import Any

import numpy as np

from cathgym.errors import UserError, did_you_mean
from cathgym.trackers.tracker import Tracker
from cathgym.trackers.types import TipTracker, TrackResult
from cathgym.user_code import CODE_FORM, describe_failure, is_code, load_code, name_of

EXPECTED = (
    "A tracker has reset(), and update(frame) that returns a TrackResult or (2, 3, 2) pixels, "
    "with NaN for a lost device"
)
POINTS_SHAPE = (2, 3, 2)


class UserTracker:
    """Checks all that the user's tracker returns, and names it when it fails."""

    def __init__(self, tracker: Any, name: str) -> None:
        self.tracker, self.name = tracker, name
        if missing := [method for method in ("reset", "update") if not callable(getattr(tracker, method, None))]:
            raise self._fault(f"has no {missing[0]} method")

    def reset(self) -> None:
        try:
            self.tracker.reset()
        except Exception as error:
            raise self._fault(f"raised {describe_failure(error)}") from error

    def update(self, frame: np.ndarray) -> TrackResult:
        try:
            returned = self.tracker.update(frame.copy())  # it may draw on its frame, which is also recorded
        except Exception as error:
            raise self._fault(f"raised {describe_failure(error)}") from error
        if not isinstance(returned, TrackResult):
            points = self._points(returned)
            found = np.isfinite(points[:, 0, 0])
            sheathed = bool(np.array_equal(*points))
            found[0] &= not sheathed
            return TrackResult(points, found, found.astype(float), sheathed)
        points = self._points(returned.points_px)
        found = self._numbers(returned.found, (2,), "found") > 0
        if np.isnan(points[found]).any():
            raise self._fault("returned NaN for a device that it found")
        sheathed = bool(returned.sheathed and found[1] and not found[0])
        points[~found] = points[1] if sheathed else np.nan
        return TrackResult(points, found, self._numbers(returned.confidence, (2,), "confidence"), sheathed)

    def _points(self, value: Any) -> np.ndarray:
        points = self._numbers(value, POINTS_SHAPE, "points")
        if not (np.isfinite(points).all(axis=(1, 2)) | np.isnan(points).all(axis=(1, 2))).all():
            raise self._fault("returned a device whose points are neither all finite nor all NaN")
        return points

    def _numbers(self, value: Any, shape: tuple[int, ...], what: str) -> np.ndarray:
        try:
            numbers = np.asarray(value).astype(float)
        except (ValueError, TypeError, RuntimeError):
            raise self._fault(f"returned {what} of type {type(value).__name__}, not numbers") from None
        if numbers.shape != shape:
            raise self._fault("returned None" if value is None else f"returned {what} of shape {numbers.shape}")
        return numbers

    def _fault(self, what: str) -> UserError:
        return UserError(f"tracker {self.name} {what}. {EXPECTED}")


def load_tracker(tracker: str | TipTracker | type | None = None, **settings: Any) -> Tracker | UserTracker:
    """`bundled` or None for a `Tracker` with these settings; or the user's, as CODE, a class or an object."""
    settings = {name: value for name, value in settings.items() if value is not None}
    known = inspect.signature(Tracker).parameters
    if unknown := sorted(set(settings) - set(known)):
        raise UserError(f"{unknown[0]!r} is not a setting of the tracker{did_you_mean(unknown[0], known)}")
    if tracker is None or (isinstance(tracker, str) and tracker == "bundled"):
        return Tracker(**settings)
    name = name_of(tracker)
    if isinstance(tracker, str) and not is_code(tracker):
        raise UserError(f"tracker {tracker!r} is not bundled, {CODE_FORM}")
    # The scale and the spacing also serve the caller, so they are no mistake here.
    if unused := sorted(set(settings) - {"mm_per_px", "point_spacing_mm"}):
        raise UserError(f"{unused[0]} is a setting of the bundled tracker, and tracker {name} would ignore it")
    loaded = load_code(tracker, "tracker", EXPECTED)
    return loaded if type(loaded) in (Tracker, UserTracker) else UserTracker(loaded, name)
