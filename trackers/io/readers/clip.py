"""What every reader gives, and the geometry that they share."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from cathgym.errors import UserError
from cathgym.trackers.segmentation.preprocess import MAX_SIDE_PX

MOST_NOTES = 20
SAME_SCALE = 1e-3  # lengths within this share of each other count as equal: 0.3 mm across a 300 mm view


class Notes(list[str]):
    """What the user should know, each thing once."""

    def add(self, note: str) -> None:
        if note not in self and len(self) <= MOST_NOTES:
            self.append(note if len(self) < MOST_NOTES else "more notes are left out")


class Picture(NamedTuple):
    image: np.ndarray | None  # grey or RGB; None for a damaged frame, which keeps its number and its time
    time_s: float | None = None
    file: Path | None = None  # where a clip has several


class Clip(ABC):
    """One input. Either all of its pictures have a time, or none has."""

    count: int | None = None  # of frames, once known; a video's is an estimate
    mm_per_px: tuple[float, float] | None = None  # x, y
    takes_fps = False  # whether a rate that the user gives replaces the clip's own times

    @abstractmethod
    def pictures(self) -> Iterator[Picture]:
        """From the start, holding one at a time."""


def check_size(name: str | Path, width: int, height: int) -> None:
    """Called with a header's numbers, before any pixel is decoded."""
    if max(width, height) > MAX_SIDE_PX:
        raise UserError(f"{name} is {width}x{height}, past the limit of {MAX_SIDE_PX} px a side")


def is_square(aspect: float) -> bool:
    """`aspect` is a pixel's width over its height."""
    return abs(aspect - 1) <= SAME_SCALE


def squared(image: np.ndarray, aspect: float, name: str | Path, notes: Notes) -> np.ndarray:
    """The image with its width resampled, as a player shows it, so that one scale fits both axes."""
    if is_square(aspect):
        return image
    height, width = image.shape[0], round(image.shape[1] * aspect)
    if not 0 < width <= MAX_SIDE_PX:
        raise UserError(f"{name} has a pixel aspect that makes it wider than {MAX_SIDE_PX} px, or narrower than 1")
    notes.add(
        f"{name} has pixels that are not square, so frames are resampled to {width}x{height}; points are in those"
    )
    resizable = image if image.dtype in (np.uint8, np.uint16) else image.astype(np.float32)
    return cv2.resize(resizable, None, fx=aspect, fy=1, interpolation=cv2.INTER_LINEAR)


def upright(image: np.ndarray, transpose: bool, flip_x: bool, flip_y: bool) -> np.ndarray:
    """Any of the eight ways in which a file may say that its picture is turned or mirrored."""
    image = image.swapaxes(0, 1) if transpose else image
    return np.ascontiguousarray(image[:: -1 if flip_y else 1, :: -1 if flip_x else 1])


def as_rgb(decoded: np.ndarray) -> np.ndarray:
    """From OpenCV's order of colours."""
    return decoded if decoded.ndim == 2 else cv2.cvtColor(decoded, cv2.COLOR_BGR2RGB)
