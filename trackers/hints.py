"""What is known about the devices before a frame is read: from the user, and from earlier frames."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from cathgym.errors import UserError
from cathgym.trackers.segmentation.preprocess import Roi
from cathgym.trackers.types import CATHETER, GUIDEWIRE

SIDES = {"bottom": (0, 1), "top": (0, -1), "left": (-1, 0), "right": (1, 0)}
Entry = str | tuple[float, float] | None
EXPECTATIONS = ("both", "guidewire", "catheter")
UNSCALED_SPACING_PX = 5.0
LONGEST_SPACING_PX = 100.0
THINNEST_WIRE_PX = 1.5  # a thinner one fades, and its catheter is taken for it


@dataclass(frozen=True)
class Hints:
    """From the user, in the frame's pixels."""

    entry: Entry = None
    mm_per_px: float | None = None
    point_spacing_mm: float = 2.0
    tip: tuple[float, ...] | None = None
    expect: str | None = None
    guidewire_mm: float | None = None  # its diameter

    @property
    def least_zoom(self) -> float:
        """The smallest power of two, up to 1, at which the wire can still be followed."""
        if not (self.guidewire_mm and self.mm_per_px):
            return 0.0
        return min(2.0 ** math.ceil(math.log2(THINNEST_WIRE_PX * self.mm_per_px / self.guidewire_mm)), 1.0)

    @property
    def lone_device(self) -> int | None:
        """The index of the only device that there is, if the user said so."""
        return {"guidewire": GUIDEWIRE, "catheter": CATHETER}.get(self.expect or "")

    def spacing_px(self, zoom: float) -> float:
        """From T0 to T1, in a frame prepared at this zoom."""
        spacing_px = self.point_spacing_mm / self.mm_per_px if self.mm_per_px else UNSCALED_SPACING_PX
        return min(spacing_px * zoom, LONGEST_SPACING_PX)


@dataclass(frozen=True)
class Prior:
    """From earlier frames, in the frame's pixels. The defaults are those of a first frame."""

    tips: np.ndarray = field(default_factory=lambda: np.full((2, 2), np.nan))  # where each device was last found
    path: np.ndarray | None = None  # the shaft as last traced
    width_px: float = 0.0  # of that shaft, near its end
    trust: float = 0.0  # in that track, from 0 to 1; it fades while the track is lost
    has_moved: bool = False  # the tracked tip has travelled, so it is no fixture
    appeared: Callable[[np.ndarray], np.ndarray] | None = None  # from 0 to 1 at points: not in the still background

    @property
    def foremost(self) -> np.ndarray:
        return self.tips[int(np.isnan(self.tips[GUIDEWIRE, 0]))]


def parse_numbers(value: object, count: int) -> tuple[float, ...] | None:
    """So many finite numbers, from a sequence or from text with commas. None if it is anything else."""
    try:
        numbers = tuple(map(float, value.split(",") if isinstance(value, str) else value))  # type: ignore[call-overload]
    except (ValueError, TypeError):
        return None
    return numbers if len(numbers) == count and np.isfinite(numbers).all() else None


def parse_entry(entry: str | Sequence[float] | np.ndarray | None) -> Entry:
    """A side, a pixel as a pair or as "X,Y", or None to infer it."""
    if entry is None:
        return None
    if isinstance(entry, str) and entry.strip().lower() in SIDES:
        return entry.strip().lower()
    if pixel := parse_numbers(entry, 2):
        return pixel[0], pixel[1]
    raise UserError(f"entry {entry!r} is not one of {', '.join(SIDES)} or a pixel X,Y")


def parse_tip(tip: str | Sequence[float] | None) -> tuple[float, ...] | None:
    if tip is not None and not parse_numbers(tip, 2):
        raise UserError(f"tip {tip!r} is not a pixel X,Y")
    return parse_numbers(tip, 2)


def parse_roi(roi: str | Sequence[float] | None) -> Roi | None:
    if roi is None:
        return None
    left, top, right, bottom = (max(round(edge), 0) for edge in parse_numbers(roi, 4) or (0, 0, 0, 0))
    if left >= right or top >= bottom:
        raise UserError(f"roi {roi!r} is not LEFT,TOP,RIGHT,BOTTOM in pixels, with right and bottom the larger")
    return left, top, right, bottom


def parse_expect(expect: str | None) -> str | None:
    if expect is not None and str(expect).strip().lower() not in EXPECTATIONS:
        raise UserError(f"expect {expect!r} is not one of {', '.join(EXPECTATIONS)}")
    return expect and expect.strip().lower()
