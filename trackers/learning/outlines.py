"""Between masks, centrelines and tips."""

import cv2
import numpy as np

from cathgym.trackers.hints import Hints, Prior
from cathgym.trackers.segmentation.maps import Segmented
from cathgym.trackers.segmentation.preprocess import PreparedFrame
from cathgym.trackers.tips.masks import read_mask
from cathgym.trackers.tips.ridges import values_at
from cathgym.trackers.types import CATHETER, CATHETER_LABEL, GUIDEWIRE_LABEL, UNSPECIFIED_LABEL, Sample, TrackResult


def points_of_mask(mask: np.ndarray, entry: str | tuple[float, float] | None = None) -> np.ndarray:
    """T0, T1 and T2 of both devices in a mask of labels, (2, 3, 2), with NaN for one that is absent."""
    maps = np.stack([mask > 0, mask == CATHETER_LABEL]).astype(np.float32)
    segmented = Segmented(PreparedFrame(np.full(mask.shape, 255, np.uint8)), maps)
    detection = read_mask(segmented, 2 if (mask == UNSPECIFIED_LABEL).any() else 3, Hints(entry), Prior())
    return np.where(detection.confidence[:, None, None] > 0, detection.points, np.nan)


def lines_of(result: TrackResult, path: np.ndarray | None) -> dict[int, np.ndarray]:
    """A traced path, shared out between the devices' labels."""
    if path is None:
        return {}
    if result.sheathed or not result.found[CATHETER]:
        return {CATHETER_LABEL if result.sheathed else GUIDEWIRE_LABEL: path}
    tip = result.points_px[CATHETER, 0]
    at = max(int(np.linalg.norm(path - tip, axis=1).argmin()), 1)
    return {
        CATHETER_LABEL: np.vstack([path[:at], tip]),
        GUIDEWIRE_LABEL: np.vstack([tip, path[min(at + 1, len(path) - 1) :]]),
    }


def measured_width(image: np.ndarray, line: np.ndarray) -> float:
    """A device's full width at half contrast, from its mean profile along a drawn centreline."""
    along = np.diff(line, axis=0)
    normals = along[:, ::-1] * (1, -1) / (np.linalg.norm(along, axis=1, keepdims=True) + 1e-9)
    offsets, shares = np.arange(-16, 16.1, 0.5), np.linspace(0, 1, 8)[:, None, None, None]
    probes = line[:-1, None] + shares * along[:, None] + offsets[:, None] * normals[:, None]
    probes = np.clip(probes.reshape(-1, 2), 0, np.subtract(image.shape[::-1], 1))
    profile = values_at(image.astype(np.float32), probes).reshape(-1, len(offsets)).mean(axis=0)
    contrast = np.abs(profile - np.median(profile))
    labels = np.cumsum(contrast < contrast[28:37].max() / 2)
    core = labels[28 + contrast[28:37].argmax()]
    return float(np.clip(((labels == core).sum() - 1) / 2, 1.6, 20))


def sample_from_lines(image: np.ndarray, lines: dict[int, np.ndarray]) -> Sample:
    """`lines` maps a label to that device's centreline, drawn toward its tip."""
    mask, tips = np.zeros(image.shape, np.uint8), np.full((2, 2), np.nan)
    coverage = np.zeros(image.shape, np.uint8)
    for label in (UNSPECIFIED_LABEL, GUIDEWIRE_LABEL, CATHETER_LABEL):
        if label in lines:
            layer, line = np.zeros_like(coverage), lines[label]
            # OpenCV's smoothed lines come out about a pixel wider than asked.
            thickness = max(round(measured_width(image, line) - 1), 1)
            cv2.polylines(layer, [(line * 16).round().astype(np.int32)], False, 255, thickness, cv2.LINE_AA, 4)
            mask[layer > 127], coverage = label, np.maximum(coverage, layer)
            if ((line[-1] > 1) & (line[-1] < np.subtract(image.shape[::-1], 2))).all():
                tips[int(label == CATHETER_LABEL)] = line[-1]
    if np.hypot(*(tips[0] - tips[1])) < 2:
        tips[0] = np.nan
    return Sample(image, mask, tips, coverage)
