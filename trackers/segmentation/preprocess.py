"""From a frame as it comes to the grey image that a network expects: dark devices, a few pixels wide."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

import cv2
import numpy as np

from cathgym.errors import UserError

MIN_SIDE_PX, MAX_SIDE_PX = 16, 8192
FINEST_MM_PER_PX, COARSEST_MM_PER_PX = 0.22, 0.8  # frames of a known scale are zoomed to lie between these
WORKING_SIDE_PX = 1280  # and others to at most this
SMALL_SIDE_PX = 320  # a frame this small is also tried enlarged
BLACK_LEVEL = 0.06  # a share of white, added to levels so that noise in the dark does not swamp a logarithm
Roi = tuple[int, int, int, int]  # left, top, right, bottom
Polarity = Literal["dark", "bright", "colour"]


@dataclass(frozen=True)
class Preparation:
    """How frames are prepared. `colour` shows whatever differs from its surroundings."""

    zoom: float = 1.0
    polarity: Polarity = "dark"


AS_IT_IS = Preparation()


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


def _whatever_differs(image: np.ndarray) -> np.ndarray:
    """Thin things of any colour, as dark lines on white."""
    image = cv2.convertScaleAbs(image, alpha=255 / (float(image.max()) or 1))
    # Each alone leaves something of wide shapes: the median their curved edges, the top hats their corners.
    hats = (
        cv2.morphologyEx(image, kind, np.ones((15, 15), np.uint8)) for kind in (cv2.MORPH_TOPHAT, cv2.MORPH_BLACKHAT)
    )
    apart = np.minimum(cv2.absdiff(image, cv2.medianBlur(image, 21)), np.maximum(*hats))
    return 300 - (apart if apart.ndim == 2 else np.maximum.reduce(cv2.split(apart))).astype(np.float32)


class PreparedFrame:
    """A checked frame, cut to `roi` and prepared. With an empty `reference` frame, what stood there is divided out."""

    def __init__(
        self,
        frame: np.ndarray,
        preparation: Preparation = AS_IT_IS,
        reference: np.ndarray | None = None,
        roi: Roi | None = None,
    ) -> None:
        self.frame, self.preparation, self._reference, self._roi = frame, preparation, reference, roi
        self.region = region_of(frame, roi)
        self._origin = np.array([self.region[1].start, self.region[0].start], float)
        image = frame[self.region]
        if preparation.polarity != "colour" or reference is not None:
            image = to_grey(image)
        if reference is not None:
            if reference.shape != frame.shape[:2]:
                raise UserError(f"the reference frame is {reference.shape[::-1]} px, the frames {frame.shape[1::-1]}")
            image = (image * np.float32(1 / white_level(to_grey(frame))) + BLACK_LEVEL) / reference[self.region]
        if preparation.zoom != 1:
            method = cv2.INTER_AREA if preparation.zoom < 1 else cv2.INTER_LINEAR
            image = cv2.resize(image, None, fx=preparation.zoom, fy=preparation.zoom, interpolation=method)
        if preparation.polarity == "bright":
            image = 1.15 * float(image.max()) - image.astype(np.float32)
        elif preparation.polarity == "colour":
            image = _whatever_differs(image)
        self.grey = image
        self.white = white_level(image)

    def prepared_as(self, preparation: Preparation) -> "PreparedFrame":
        if preparation == self.preparation:
            return self
        return PreparedFrame(self.frame, preparation, self._reference, self._roi)

    def to_frame(self, points: np.ndarray) -> np.ndarray:
        return (points + 0.5) / self.preparation.zoom + (self._origin - 0.5)

    def from_frame(self, points: np.ndarray) -> np.ndarray:
        return (points + (0.5 - self._origin)) * self.preparation.zoom - 0.5


def region_of(frame: np.ndarray, roi: Roi | None) -> tuple[slice, slice]:
    """The rows and columns of a frame that lie in `roi`."""
    height, width = frame.shape[:2]
    left, top, right, bottom = roi or (0, 0, width, height)
    right, bottom = min(right, width), min(bottom, height)
    if min(right - left, bottom - top) < MIN_SIDE_PX:
        raise UserError(f"roi {roi} holds less than {MIN_SIDE_PX}x{MIN_SIDE_PX} px of the {width}x{height} frame")
    return slice(top, bottom), slice(left, right)


def prepare_reference(frame: np.ndarray) -> np.ndarray:
    grey = to_grey(check_frame(frame))
    return grey * np.float32(1 / white_level(grey)) + BLACK_LEVEL


@lru_cache(maxsize=16)
def working_zoom(shape: tuple[int, ...], mm_per_px: float | None) -> float:
    """The power of two at which devices are likeliest to be a few pixels wide."""
    if mm_per_px is None:
        zoom = 2.0 ** min(np.floor(np.log2(WORKING_SIDE_PX / max(shape[:2]))), 0)
    elif mm_per_px < COARSEST_MM_PER_PX:
        zoom = 2.0 ** min(np.ceil(np.log2(mm_per_px / FINEST_MM_PER_PX / 2)), 0)
    else:
        return 2.0
    return min(max(float(zoom), 2 * MIN_SIDE_PX / min(shape[:2])), 1.0)


def other_zooms(shape: tuple[int, ...], zoom: float) -> list[float]:
    """Those worth a try when the working zoom leaves doubt."""
    side = max(shape[:2])
    coarser = zoom / 2 * side >= 96 and zoom / 2 * min(shape[:2]) >= MIN_SIDE_PX
    finer = (zoom < 1 and 2 * zoom * side <= 2048) or (zoom == 1 and side <= SMALL_SIDE_PX)
    return [zoom / 2] * coarser + [zoom * 2] * finer
