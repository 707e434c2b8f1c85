"""From a frame as it comes to the grey picture that a segmenter expects: dark devices, a few pixels wide."""

from dataclasses import dataclass
from typing import Literal

import cv2
import numpy as np

from cathgym.errors import UserError

MIN_SIDE_PX, MAX_SIDE_PX = 16, 8192
BLACK_LEVEL = 0.06  # added to levels, as a share of white, so that noise in the dark does not swamp a logarithm
Polarity = Literal["dark", "bright", "colour"]


@dataclass(frozen=True)
class Viewing:
    """How frames are turned into pictures. `colour` shows whatever differs from its surroundings."""

    zoom: float = 1.0
    polarity: BLACK_LEVEL = (
        0.06  # added to levels, as a share of white, so that noise in the dark does not swamp a logarithm
    )


Polarity = "dark"


def check_frame(frame: np.ndarray) -> np.ndarray:
    """The frame as (H, W) or (H, W, 3), in a type that OpenCV takes."""
    frame = np.asarray(frame)
    if frame.ndim == 3 and frame.shape[0] in (1, 3) and frame.shape[2] > 4:
        frame = frame.transpose(1, 2, 0)
    if frame.dtype.kind not in "buif" or frame.ndim not in (2, 3) or frame.shape[2:] not in ((), (1,), (3,), (4,)):
        raise UserError(f"a frame is a grey, RGB or RGBA array, not {frame.dtype} of shape {frame.shape}")
    height, width = frame.shape[:2]
    if min(height, width) < MIN_SIDE_PX or max(height, width) > MAX_SIDE_PX:
        raise UserError(f"a frame's sides are {MIN_SIDE_PX} to {MAX_SIDE_PX} px, not {width}x{height}")
    if frame.ndim == 3:
        frame = frame[..., 0] if frame.shape[2] == 1 else frame[..., :3]
    if frame.dtype not in (np.uint8, np.uint16):
        frame = frame.astype(np.float32)
        if not np.isfinite(frame).all():
            raise UserError("the frame holds NaN or infinite values")
        frame -= min(frame.min(), 0)
    return np.ascontiguousarray(frame)


def to_grey(frame: np.ndarray) -> np.ndarray:
    return frame if frame.ndim == 2 else cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY)


def white_level(grey: np.ndarray) -> float:
    """A bright level of the frame. Dividing by it removes gain and bit depth."""
    step = max(max(grey.shape) // 32, 1)
    levels = np.sort(grey[::step, ::step], axis=None)
    return float(levels[int(0.97 * len(levels))]) or float(levels[-1]) or 1.0


def contrast_features(grey: np.ndarray, white: float) -> np.ndarray:
    """(3, H, W): log contrast; then fine and coarse detail in units of their local spread.

    The last two do not depend on the picture's contrast. They lift faint wires, and wide, faint catheters.
    """
    log = cv2.log(grey.astype(np.float32) * np.float32(1 / white) + np.float32(BLACK_LEVEL))
    out = np.empty((3, *grey.shape), np.float32)
    cv2.addWeighted(log, 4.0, cv2.blur(log, (31, 31)), -4.0, 0.0, out[0])
    fine = log - cv2.blur(log, (9, 9))
    cv2.divide(fine, cv2.blur(np.abs(fine), (21, 21)) + np.float32(0.003), out[1], 0.4)
    cv2.divide(out[0], cv2.blur(np.abs(out[0]), (41, 41)) + np.float32(0.02), out[2], 0.5)
    return out


def paper_features(grey: np.ndarray, white: float) -> np.ndarray:
    """(1, H, W), with the paper's mean and spread. The white level maps to 0.75."""
    return ((grey.astype(np.float32) * np.float32(0.75 / white) - 0.485) / 0.229)[None]


class Picture:
    """A checked frame under one viewing. With an empty `reference` frame, what stood there is divided out."""

    def __init__(self, frame: np.ndarray, viewing: Viewing, reference: np.ndarray | None = None) -> None:
        self.frame, self.viewing, self.reference = frame, viewing, reference
        image = frame if viewing.polarity == "colour" else to_grey(frame)
        if reference is not None:
            if reference.shape != frame.shape[:2]:
                raise UserError(f"the reference frame is {reference.shape[::-1]} px, the frames {frame.shape[1::-1]}")
            image = to_grey(image)
            image = (image * np.float32(1 / white_level(image)) + BLACK_LEVEL) / reference
        if viewing.zoom != 1:
            method = cv2.INTER_AREA if viewing.zoom < 1 else cv2.INTER_LINEAR
            image = cv2.resize(image, None, fx=viewing.zoom, fy=viewing.zoom, interpolation=method)
        if viewing.polarity == "bright":
            image = 1.15 * float(image.max()) - image.astype(np.float32)
        elif viewing.polarity == "colour":
            image = cv2.convertScaleAbs(image, alpha=255 / (float(image.max()) or 1))
            # Each alone leaves something of wide shapes: the median their curved edges, the top hats their corners.
            hats = (
                cv2.morphologyEx(image, kind, np.ones((15, 15), np.uint8))
                for kind in (cv2.MORPH_TOPHAT, cv2.MORPH_BLACKHAT)
            )
            apart = np.minimum(cv2.absdiff(image, cv2.medianBlur(image, 21)), np.maximum(*hats))
            image = 300 - (apart if apart.ndim == 2 else np.maximum.reduce(cv2.split(apart))).astype(np.float32)
        self.grey = image
        self.white = white_level(image)

    def to_frame(self, points: np.ndarray) -> np.ndarray:
        return (points + 0.5) / self.viewing.zoom - 0.5

    def from_frame(self, points: np.ndarray) -> np.ndarray:
        return (points + 0.5) * self.viewing.zoom - 0.5


def prepare_reference(frame: np.ndarray) -> np.ndarray:
    grey = to_grey(check_frame(frame))
    return grey * np.float32(1 / white_level(grey)) + BLACK_LEVEL


def viewings(frame: np.ndarray, mm_per_px: float | None) -> list[Viewing]:
    """The viewings worth trying on a sequence, likeliest first."""
    side = max(frame.shape[:2])
    if mm_per_px is not None:
        zoom = 2.0 ** min(np.ceil(np.log2(mm_per_px / 0.44)), 0) if mm_per_px < 0.8 else 2.0
    else:
        zoom = 2.0 ** min(np.floor(np.log2(1280 / side)), 0)
    zoom = max(float(zoom), 2 * MIN_SIDE_PX / min(frame.shape[:2]) if zoom < 1 else 0)
    others = [z for z in (zoom / 2, zoom * 2) if 96 <= z * side <= 2048 and z * min(frame.shape[:2]) >= MIN_SIDE_PX]
    others = [z for z in others if z <= 1 or side <= 320]
    return [Viewing(zoom), *map(Viewing, others), Viewing(zoom, "bright"), Viewing(zoom, "colour")]
