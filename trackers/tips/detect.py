"""From whole-frame maps to both devices' tips."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np

from cathgym.trackers.segmentation.preprocess import Picture
from cathgym.trackers.segmentation.segmenters import DEVICE, FREE_END, IS_CATHETER
from cathgym.trackers.tips.entry import Entry, entry_distances
from cathgym.trackers.tips.junction import class_change, marked_junction
from cathgym.trackers.tips.path import END_REACH_PX, Trace, trace
from cathgym.trackers.tips.ridges import centred, spots, three_points, value_at, values_at
from cathgym.trackers.tips.strands import find_strands
from cathgym.trackers.types import Detection

NOWHERE = np.full(2, np.nan)
SPOT_FLOOR = 0.02
VOUCHED_PX = 20.0
INFERRED_ENTRY_PX = 70.0  # with no entry given, a device may also come into view far from any edge
CATHETER_FROM_MM = 1.3  # a lone device this wide is a catheter
CATHETER_FROM_SHARE = 0.72  # or, with no scale, this share of a catheter's width as seen earlier


@dataclass(frozen=True)
class Sight:
    """What a search needs to know, in the picture's pixels."""

    entry: Entry
    spacing_px: float
    catheter_from_px: float | None  # the width that tells a lone catheter from a lone wire
    classes: int
    lean: float = 0.0  # toward the kind that a lone device had in the last frame


def certainty(mass: float) -> float:
    """A tip's mark spreads and fades with doubt about its exact place, so a third of it is already convincing."""
    return 1 - float(np.exp(-5 * mass))


def is_catheter(sight: Sight, share: np.ndarray, widths: np.ndarray) -> bool:
    """The kind of a device with no junction in view: by its width if the scale is known, else by its look."""
    if sight.classes == 2:
        return False
    vote = float(share.mean()) - 0.5 + sight.lean
    if sight.catheter_from_px is not None:
        vote += float(np.clip(1.6 * (np.median(widths) / sight.catheter_from_px - 1), -0.6, 0.6))
    return vote > 0


def find_tips(
    maps: np.ndarray,
    picture: Picture,
    sight: Sight,
    favour: Callable[[np.ndarray], np.ndarray] = lambda points: np.ones(len(points)),
    last_tip: np.ndarray = NOWHERE,
) -> Detection:
    maps = np.ascontiguousarray(maps)
    device, marks = maps[DEVICE], len(maps) > FREE_END
    ends = spots(maps[FREE_END], SPOT_FLOOR) if marks else np.zeros((0, 3))

    def opacity(points: np.ndarray) -> np.ndarray:
        x, y = points.astype(int).T
        return np.clip(2.4 - picture.grey[y, x] / picture.white * 4, 0, 1)

    traced = trace(
        find_strands(device),
        device,
        ends,
        lambda points: np.minimum(
            entry_distances(sight.entry, picture, points), np.inf if sight.entry else INFERRED_ENTRY_PX
        ),
        opacity,
        favour,
        last_tip,
    )
    if traced is None:
        return Detection()
    path = cv2.blur(traced.path, (1, 3), borderType=cv2.BORDER_REPLICATE)
    path, end_certainty = _end_at_mark(path, ends) if marks else _end_at_edge(path, device)
    smooth, widths = centred(device, path)
    path[:-1] = smooth[:-1]
    seen, share = values_at(device, path), values_at(maps[IS_CATHETER], path)
    detection = Detection(path=path)
    trust = _trust(traced)
    # With no entry given, any long line may be the device, so the best must lead by more.
    unrivalled = np.clip(traced.lead * 5 + 0.4 if sight.entry else traced.lead * 2, 0, 1)
    if math.dist(path[-1], last_tip) < VOUCHED_PX:  # the last frame speaks for this path, gaps and all
        trust, unrivalled = max(trust, 0.85), max(unrivalled, 0.85)
    change, grey = None, picture.grey.astype(np.float32)
    if sight.classes == 3:
        change = marked_junction(maps, grey, picture.white, path) if marks else class_change(path, seen, share)
    leader = 0
    if change is not None:
        detection.points[1] = three_points(change.shaft, sight.spacing_px)
        detection.catheter_px = float(np.median(widths[: len(change.shaft)][-40:]))
        detection.confidence[1] = change.certainty * trust * (1 if sight.entry else unrivalled)
    elif (seen > 0.25).any():
        leader = int(is_catheter(sight, share[seen > 0.25][-150:], widths[seen > 0.25][-150:]))
    detection.points[leader] = three_points(path[::-1].copy(), sight.spacing_px)
    detection.confidence[leader] = (
        end_certainty * trust * unrivalled * (not _goes_under(grey, detection.points[leader]))
    )
    return detection


def _goes_under(grey: np.ndarray, points: np.ndarray) -> bool:
    """Whether it is far darker just ahead of a tip than beside it: then a shutter or a fitting hides the rest."""
    ahead = (points[0] - points[1]) / (math.dist(points[0], points[1]) + 1e-9)
    probes = points[0] + np.array(
        [8 * ahead, 12 * ahead, *(way * 10 * ahead[::-1] * (1, -1) - 6 * ahead for way in (1, -1))]
    )
    levels = values_at(grey, np.clip(probes, 0, np.subtract(grey.shape[::-1], 1)))
    return bool(levels[:2].max() < 0.4 * levels[2:].max())


def _trust(traced: Trace) -> float:
    return float(np.clip(1.5 - 0.75 * traced.doubt, 0, 1))


def _end_at_mark(path: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, float]:
    """End the path at the marked tip beside its last stretch. With none, it only fades or leaves the view."""
    tail = path[-20:]
    gaps = np.linalg.norm(tail[None] - ends[:, None, :2], axis=2)
    near = (gaps[:, -1] < END_REACH_PX) | (gaps.min(axis=1) < 3)
    if not near.any():
        return path, 0.0
    mark = int(np.argmax(near * ends[:, 2] / (1 + gaps[:, -1] / 20)))
    keep = len(path) - len(tail) + int(gaps[mark].argmin()) - 1
    return np.vstack([path[: max(keep, 1)], ends[mark, :2]]), certainty(ends[mark, 2])


def _end_at_edge(path: np.ndarray, device: np.ndarray) -> tuple[np.ndarray, float]:
    """A skeleton stops short and frays, so drop its end and run on to the edge of the mask."""
    width = float(np.median(centred(device, path[-15:])[1]))
    path = path[: max(len(path) - round(width / 2), 2)]
    path = centred(device, path)[0]
    heading = path[-1] - path[-min(len(path), 3 + round(width / 2))]
    heading /= np.hypot(*heading) + 1e-9
    ahead = path[-1] + np.arange(0, 1.5 * width + 3, 0.1)[:, None] * heading
    values = values_at(device, ahead)
    tip = ahead[np.argmax(np.append(values[1:], 0) < min(0.5, values[0]))]
    in_view = value_at(np.ones_like(device), *(tip + 1.5 * heading)) > 0
    return np.vstack([path, np.linspace(path[-1], tip, int(math.dist(path[-1], tip)) + 2)[1:]]), in_view * float(
        np.minimum(values_at(device, path[-12:]) / 0.6, 1).mean()
    )
