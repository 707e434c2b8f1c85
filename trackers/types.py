"""What trackers return, and the labelled pictures that they are trained and scored on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

CATHETER_LABEL, GUIDEWIRE_LABEL = 1, 2  # mask values, as in CathAction; 0 is background
UNSPECIFIED_LABEL = 3  # a device, from labels that do not say which
DEVICES = ("guidewire", "catheter")  # the order of devices in every array


@dataclass(frozen=True)
class TrackResult:
    """Devices are ordered guidewire, catheter."""

    points_px: np.ndarray  # (2, 3, 2): T0, T1, T2. NaN if lost; a sheathed wire has the catheter's
    found: np.ndarray  # (2,) bool
    confidence: np.ndarray  # (2,) in [0, 1]
    sheathed: bool  # the catheter's tip is the foremost: any wire is inside it

    def as_one_device(self) -> "TrackResult":
        """The foremost tip as the guidewire, and no catheter."""
        lead = int(self.sheathed)
        points = np.stack([self.points_px[0], np.full((3, 2), np.nan)])
        return TrackResult(points, np.array([self.found[lead], False]), np.array([self.confidence[lead], 0]), False)


@dataclass
class Detection:
    """Both devices in one picture's pixels. A device that was not seen has no confidence."""

    points: np.ndarray = field(default_factory=lambda: np.full((2, 3, 2), np.nan))
    confidence: np.ndarray = field(default_factory=lambda: np.zeros(2))
    path: np.ndarray | None = None  # the shaft from the entry, if the whole frame was traced
    catheter_px: float | None = None  # the catheter's width, if it was seen on a wire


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
