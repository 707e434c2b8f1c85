"""What trackers return, and the labelled pictures that they are trained and scored on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

CATHETER_LABEL, GUIDEWIRE_LABEL = 1, 2  # mask values, as in CathAction; 0 is background
UNSPECIFIED_LABEL = 3  # a device, from labels that do not say which
DEVICES = ("guidewire", "catheter")  # the order of devices in every array
GUIDEWIRE, CATHETER = range(2)  # and their indices there


@dataclass(frozen=True)
class TrackResult:
    """Devices are ordered guidewire, catheter."""

    points_px: np.ndarray  # (2, 3, 2): T0, T1, T2. NaN if lost; a sheathed wire has the catheter's
    found: np.ndarray  # (2,) bool
    confidence: np.ndarray  # (2,) in [0, 1]
    sheathed: bool  # the catheter's tip is the foremost: any wire is inside it
    rejected_px: np.ndarray | None = None  # (N, 2): with nothing found, the path that came nearest to counting

    def as_one_device(self) -> "TrackResult":
        """The foremost tip as the guidewire, and no catheter."""
        lead = int(self.sheathed)
        points = np.stack([self.points_px[0], np.full((3, 2), np.nan)])
        return TrackResult(
            points, np.array([self.found[lead], False]), np.array([self.confidence[lead], 0]), False, self.rejected_px
        )


@dataclass
class Detection:
    """Both devices in one frame, in its pixels. A device that was not seen has NaN points and no confidence."""

    points: np.ndarray = field(default_factory=lambda: np.full((2, 3, 2), np.nan))
    confidence: np.ndarray = field(default_factory=lambda: np.zeros(2))
    path: np.ndarray | None = None  # the shaft from the entry, if all of it was traced
    width_px: float = 0.0  # of that shaft, near its end

    def result(self, found: np.ndarray) -> TrackResult:
        """With the devices that count as `found`."""
        points = np.where(found[:, None, None], self.points, np.nan)
        sheathed = bool(found[CATHETER] and np.isnan(self.points[GUIDEWIRE, 0, 0]))
        if sheathed:
            points[GUIDEWIRE] = points[CATHETER]
        return TrackResult(points, found, self.confidence, sheathed, None if found.any() else self.path)


class TipTracker(Protocol):
    """What the environments and commands ask of a tracker."""

    def reset(self) -> None:
        """Called before each sequence."""

    def update(self, frame: np.ndarray) -> TrackResult | np.ndarray:
        """A grey (H, W) or RGB (H, W, 3) frame in. An array out is (2, 3, 2) pixels, with NaN for a lost device."""


@dataclass(frozen=True)
class Sample:
    image: np.ndarray  # (H, W) grey
    mask: np.ndarray  # (H, W) uint8
    tips_px: np.ndarray  # (2, 2); NaN for a device that is absent or sheathed
    coverage: np.ndarray | None = None  # (H, W) uint8: the mask's soft edges, where they are known
    doubt: np.ndarray | None = None  # (H, W) uint8: how likely a line there is a real device that has no label


@dataclass(frozen=True)
class Data:
    """Any source of labelled pictures. `draw` maps any whole number to a training sample."""

    name: str
    draw: Callable[[int], Sample]
    validation: Sequence[Sample]
    varied: bool = False  # true if the pictures need no distortion to be diverse


@dataclass(frozen=True)
class Clip:
    """Labelled frames in order, with what a user might tell the tracker about them."""

    samples: Sequence[Sample]
    entry: str | tuple[float, float] | None = None
    mm_per_px: float | None = None
    expect: str | None = None
    tip: tuple[float, ...] | None = None
