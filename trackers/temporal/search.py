"""The harder look that starts a sequence: flipped, and at other zooms and polarities."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from cathgym.trackers.segmentation.preprocess import Picture, Viewing
from cathgym.trackers.segmentation.segmenters import Segmenter, segment_flipped
from cathgym.trackers.types import Detection

CLEAR, BEYOND_DOUBT = 0.8, 0.95


class Look(NamedTuple):
    picture: Picture
    maps: np.ndarray
    detection: Detection


def _stops_short(other: Look, look: Look) -> bool:
    """Whether `other` ends on the shaft that `look` follows farther. A coarser zoom loses a faint wire that way."""
    if look.detection.path is None or other.detection.path is None:
        return False
    end = look.picture.from_frame(other.picture.to_frame(other.detection.path[-1]))
    gaps = np.linalg.norm(look.detection.path - end, axis=1)
    return bool(gaps.min() < 5 and gaps.argmin() < len(gaps) - 40)


def look_harder(
    look: Look, others: list[Viewing], segmenter: Segmenter, read: Callable[[Picture, np.ndarray], Look], least: float
) -> Look:
    """The best look. `read` finds the tips in a picture's maps; a tip counts from the confidence `least`."""

    def merit(candidate: Look) -> float:
        return float(candidate.detection.confidence[candidate.detection.confidence >= least].sum())

    first = look.picture
    if look.detection.confidence.min() < BEYOND_DOUBT:
        look = read(first, segment_flipped(segmenter, first.grey, first.white, look.maps))
    for viewing in others:
        dark = viewing.polarity == "dark"
        # Another zoom is for when nothing is clear. Another polarity may also show a second device.
        if merit(look) >= (0.7 if dark else 1.4):
            continue
        picture = Picture(first.frame, viewing, first.reference)
        other = read(picture, segmenter(picture.grey, picture.white))
        if merit(other) > merit(look) + 0.3 and not (dark and _stops_short(other, look)):
            # Glints and gaps between bones pass for bright devices, so those must be clearer.
            seen = other.detection
            if seen.confidence[np.isfinite(seen.points[:, 0, 0])].min() >= (least if dark else CLEAR):
                look = other
    return look
