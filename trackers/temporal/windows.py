"""Following known tips in small windows. Whenever that is in doubt, it declines."""

import math

import numpy as np

from cathgym.trackers.segmentation.preprocess import Picture
from cathgym.trackers.segmentation.segmenters import DEVICE, FREE_END, IS_CATHETER, JUNCTION, Segmenter
from cathgym.trackers.temporal.history import History
from cathgym.trackers.tips.detect import SPOT_FLOOR, Sight, certainty, is_catheter
from cathgym.trackers.tips.junction import marked_junction
from cathgym.trackers.tips.ridges import centred, spots, three_points, toward_shaft, values_at, walk
from cathgym.trackers.types import Detection

WINDOWS_PX = (64, 144)  # the second is tried if the first fails
RIM_PX = 9  # a window's rim lacks the context to mark a tip
CLEAR_MASS, RIVAL_SHARE = 0.2, 0.4
MERGING_PX = 26.0  # tips this near may meet within a frame
EXPECTED_ODDS = 1.5  # of a junction where the last frame had one

Tip = tuple[np.ndarray, float]  # T0 to T2 in the picture, and their certainty


class _Window:
    def __init__(self, segmenter: Segmenter, picture: Picture, sight: Sight, centre: np.ndarray, size: int) -> None:
        height, width = picture.grey.shape
        left = min(max(int(centre[0]) - size // 2, 0), max(width - size, 0))
        top = min(max(int(centre[1]) - size // 2, 0), max(height - size, 0))
        self._grey = picture.grey[top : top + size, left : left + size].astype(np.float32)
        self.maps = np.ascontiguousarray(segmenter(self._grey, picture.white))
        self._white, self._sight, self._size = picture.white, sight, size
        self._origin, self._centre = np.array([left, top], float), centre - (left, top)
        self._low = (RIM_PX * (left > 0), RIM_PX * (top > 0))
        self._high = (size - RIM_PX * (left + size < width), size - RIM_PX * (top + size < height))

    def free_end(self) -> tuple[Tip, np.ndarray] | None:
        """The one clear end of a shaft, and the path that leads up to it."""
        marks, device = spots(self.maps[FREE_END], SPOT_FLOOR), self.maps[DEVICE]
        if not len(marks) or marks[0, 2] < CLEAR_MASS or (len(marks) > 1 and marks[1, 2] > RIVAL_SHARE * marks[0, 2]):
            return None
        shaft = walk(device, marks[0, :2], toward_shaft(device, marks[0, :2]), self._size)
        # A shaft that stops short is a speck or a screw, or has a gap that only a whole look can bridge.
        tip = self._tip(shaft, certainty(marks[0, 2])) if len(shaft) > 22 or not self._holds(shaft[-1], 4) else None
        return tip and (tip, shaft[::-1].copy())

    def junction(self, path: np.ndarray, prior: float) -> Tip | None:
        found = marked_junction(self.maps, self._grey, self._white, path, prior)
        return self._tip(found.shaft, found.certainty) if found and found.certainty > 0.5 else None

    def junction_near_centre(self, heading: np.ndarray) -> Tip | None:
        """`heading` points roughly up the shaft."""
        device = self.maps[DEVICE]
        pixels = np.argwhere(device > 0.6)[:, ::-1]
        if not len(pixels):
            return None
        anchor = pixels[((pixels - self._centre) ** 2).sum(axis=1).argmin()].astype(float)
        back = walk(device, anchor, heading, self._size // 2)
        settled = min(5, len(back) - 1)  # by then the walk is on the middle
        onward = walk(device, back[settled], back[settled // 2] - back[settled] - 0.01 * heading, self._size // 2)
        path = np.vstack([back[:settled:-1], onward])
        return self.junction(path, EXPECTED_ODDS) if len(path) > 12 else None

    def is_catheter(self, path: np.ndarray) -> bool:
        shaft = path[-16:-3]
        return len(shaft) > 0 and is_catheter(
            self._sight, values_at(self.maps[IS_CATHETER], shaft), centred(self.maps[DEVICE], shaft)[1]
        )

    def _holds(self, point: np.ndarray, margin: float = 0.0) -> bool:
        x, y = point.tolist()
        return (
            self._low[0] + margin <= x < self._high[0] - margin and self._low[1] + margin <= y < self._high[1] - margin
        )

    def _tip(self, shaft: np.ndarray, sureness: float) -> Tip | None:
        if len(shaft) < 3 or not self._holds(shaft[0]):
            return None
        return three_points(shaft, self._sight.spacing_px) + self._origin, sureness


def follow(segmenter: Segmenter, picture: Picture, sight: Sight, history: History) -> Detection | None:
    expected = history.expected()
    has_wire, has_catheter = np.isfinite(expected[:, 0]).tolist()
    close = has_wire and has_catheter and math.dist(*expected.tolist()) < MERGING_PX
    centre = expected.mean(axis=0) if close else expected[0 if has_wire else 1]
    leader, junction = 0, None
    for size in WINDOWS_PX:
        window = _Window(segmenter, picture, sight, centre, size + 16 * close)
        if not (end := window.free_end()):
            continue
        if sight.classes == 2 or not (close or not has_wire):
            break
        # The wire may have come out, or gone in.
        if junction := window.junction(end[1], EXPECTED_ODDS / 2 * close):
            break
        if window.is_catheter(end[1]):
            leader = 1
            break
    else:
        return None
    if has_wire and has_catheter and not close:
        for size in WINDOWS_PX:
            if junction := _Window(segmenter, picture, sight, expected[1], size).junction_near_centre(
                history.headings[1]
            ):
                break
        else:
            return None
    elif not has_catheter and sight.classes == 3:
        marks = spots(_Window(segmenter, picture, sight, history.start, WINDOWS_PX[0]).maps[JUNCTION], SPOT_FLOOR)
        if len(marks) and marks[0, 2] > CLEAR_MASS and history.look_is_due(5):
            return None  # a catheter may be coming into view
    detection = Detection()
    detection.points[leader], detection.confidence[leader] = end[0]
    if junction:
        detection.points[1], detection.confidence[1] = junction
    return detection
