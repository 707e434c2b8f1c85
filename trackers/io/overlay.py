"""Tracked points drawn on a frame."""

import cv2
import numpy as np

from cathgym.trackers.segmentation.preprocess import white_level
from cathgym.trackers.types import TrackResult

COLOURS = ((255, 176, 0), (0, 160, 255))  # guidewire, catheter; told apart with any colour vision
TARGET = (255, 64, 160)
REJECTED = (230, 60, 60)
DASH_PX = 6
SHIFT = 4  # fractional bits of OpenCV's coordinates


def displayable(frame: np.ndarray) -> np.ndarray:
    """A new RGB uint8 image of a frame of any depth."""
    if frame.dtype != np.uint8:
        frame = cv2.convertScaleAbs(frame.astype(np.float32), alpha=215 / white_level(frame))
    grey = frame.ndim == 2 or frame.shape[2] == 1
    return cv2.cvtColor(frame, cv2.COLOR_GRAY2RGB) if grey else frame[..., :3].copy()


def draw_overlay(frame: np.ndarray, result: TrackResult, target_px: np.ndarray | None = None) -> np.ndarray:
    """A ring on each found tip, dots on its T1 and T2, a larger ring on the target, and a rejected path in dashes."""
    image = displayable(frame)
    unit = max(max(image.shape) / 512, 0.75)

    def ring(at: np.ndarray, radius: float, colour: tuple[int, int, int], filled: bool = False) -> None:
        x, y = (np.clip(at, -1e5, 1e5) * 2**SHIFT).round().astype(int).tolist()
        thickness = -1 if filled else round(1.5 * unit)
        cv2.circle(image, (x, y), round(radius * unit * 2**SHIFT), colour, thickness, cv2.LINE_AA, SHIFT)

    if result.rejected_px is not None:
        path, dash = (result.rejected_px * 2**SHIFT).round().astype(np.int32), round(DASH_PX * unit)
        dashes = [path[start : start + dash] for start in range(0, len(path), 2 * dash)]
        cv2.polylines(image, dashes, False, REJECTED, round(unit), cv2.LINE_AA, SHIFT)
    if target_px is not None:
        ring(target_px, 12, TARGET)
        ring(target_px, 1.5, TARGET, True)
    for device in np.flatnonzero(result.found)[::-1]:
        ring(result.points_px[device, 0], 5, COLOURS[device])
        for point in result.points_px[device, 1:]:
            ring(point, 1.2, COLOURS[device], True)
    return image
