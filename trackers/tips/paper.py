"""The paper's post-processing as written, except that its base is the end nearest the entry."""

from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np
from scipy.sparse.csgraph import connected_components
from skimage.morphology import skeletonize

from cathgym.trackers.hints import SIDES, Hints
from cathgym.trackers.segmentation.maps import DEVICE, IS_CATHETER, Segmented
from cathgym.trackers.types import CATHETER, GUIDEWIRE, Detection

Distance = Callable[[np.ndarray], np.ndarray]
SAMPLES_PX = (0, 5, 10)
MAX_COMPONENTS = 500
NEIGHBOURS = sorted(((u, v) for u in (-1, 0, 1) for v in (-1, 0, 1) if u or v), key=lambda n: abs(n[0] * n[1]))


@dataclass(frozen=True)
class PaperThresholds:
    d_merge: float = 10.0  # px between the boxes of components that merge
    a_min: float = 10.0  # the least area of a component, in px
    d_max: float = 30.0  # px from the principal structure's tip to a kept component's centroid


def paper_tips(segmented: Segmented, classes: int, hints: Hints, thresholds: PaperThresholds) -> Detection:
    prepared, maps = segmented.prepared, segmented.maps

    def from_entry(points: np.ndarray) -> np.ndarray:
        if isinstance(hints.entry, tuple):
            return np.linalg.norm(points - prepared.from_frame(np.array(hints.entry)), axis=1)
        way = np.array(SIDES[hints.entry or "bottom"])
        return np.maximum(way, 0) @ maps.shape[:0:-1] - points @ way

    detection, device = Detection(), maps[DEVICE] > 0.5
    masks = {hints.lone_device or GUIDEWIRE: device}
    if classes == 3 and hints.lone_device is None:
        catheter = maps[IS_CATHETER] > 0.5
        masks = {GUIDEWIRE: device & ~catheter, CATHETER: device & catheter}
    for index, mask in masks.items():
        pixels = _refine(mask, from_entry, thresholds)
        if len(pixels):
            detection.points[index] = prepared.to_frame(_sample(pixels, from_entry))
            detection.confidence[index] = maps[DEVICE][pixels[:, 1], pixels[:, 0]].mean()
    return detection


def _refine(mask: np.ndarray, from_entry: Distance, thresholds: PaperThresholds) -> np.ndarray:
    """The pixels left after merging, choosing the principal structure and removing artefacts."""
    _, labels, stats, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
    kept = 1 + np.argsort(-stats[1:, 4])[:MAX_COMPONENTS]
    low, high = stats[kept, :2], stats[kept, :2] + stats[kept, 2:4]
    apart = np.linalg.norm(np.maximum(np.maximum(low[:, None] - high, low - high[:, None]), 0), axis=2)
    count, merged = connected_components(apart <= thresholds.d_merge)
    group_of = np.full(len(stats), -1)
    group_of[kept] = merged
    pixels = np.argwhere(mask)[:, ::-1]
    groups = [pixels[group_of[labels[mask]] == group] for group in range(count)]
    groups = [group for group in groups if len(group) >= thresholds.a_min]
    if not groups:
        return pixels[:0]
    principal = max(groups, key=lambda group: len(group) / (1 + from_entry(group).min() / max(mask.shape)))
    tip = _farthest(principal, from_entry)
    near = [g for g in groups if g is principal or np.linalg.norm(g.mean(axis=0) - tip) <= thresholds.d_max]
    return np.vstack(near)


def _farthest(points: np.ndarray, from_entry: Distance) -> np.ndarray:
    return points[np.linalg.norm(points - points[from_entry(points).argmin()], axis=1).argmax()]


def _sample(pixels: np.ndarray, from_entry: Distance) -> np.ndarray:
    """The end farthest from the base, then greedily along the skeleton."""
    origin = pixels.min(axis=0) - 1
    mask = np.zeros((pixels.max(axis=0) - origin + 2)[::-1], np.uint8)
    mask[tuple((pixels - origin).T[::-1])] = 1
    skeleton = skeletonize(mask, method="lee").astype(np.uint8)
    ends = np.argwhere(skeleton & (cv2.boxFilter(skeleton, -1, (3, 3), normalize=False, borderType=0) == 2))[:, ::-1]
    if len(ends) < 2:
        ends = np.vstack(cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0])[:, 0]
    path, arc = [_farthest(ends + origin, from_entry) - origin], [0.0]
    while arc[-1] < SAMPLES_PX[-1]:
        x, y = path[-1]
        skeleton[y, x] = 0
        step = next(((u, v) for u, v in NEIGHBOURS if skeleton[y + v, x + u]), None)
        if step is None:
            break
        path.append(path[-1] + step)
        arc.append(arc[-1] + float(np.hypot(*step)))
    return np.column_stack([np.interp(SAMPLES_PX, arc, axis) for axis in np.transpose(path)]) + origin
