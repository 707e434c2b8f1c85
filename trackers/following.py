"""Following known tips in small windows. Whenever that is in doubt, it declines."""

import numpy as np

from cathgym.trackers.pictures import Picture
from cathgym.trackers.ridges import centred, spots, three_points, values_at, walk_back
from cathgym.trackers.segmenters import DEVICE, FREE_END, IS_CATHETER, JUNCTION, Segmenter
from cathgym.trackers.tips import SPOT_FLOOR, Sight, Sighting, certainty, is_catheter

WINDOWS_PX = (64, 144)  # the second is tried if the first fails
RIM_PX = 9  # a window's rim lacks the context to mark a tip
CLEAR_MASS, RIVAL_SHARE = 0.25, 0.4
MERGING_PX = 30.0  # tips this near may meet within a frame


class _Window:
    def __init__(self, segmenter: Segmenter, picture: Picture, centre: np.ndarray, size: int) -> None:
        height, width = picture.grey.shape
        left = min(max(int(centre[0]) - size // 2, 0), max(width - size, 0))
        top = min(max(int(centre[1]) - size // 2, 0), max(height - size, 0))
        self.maps = np.ascontiguousarray(
            segmenter(picture.grey[top : top + size, left : left + size], picture.white)
        )
        self._origin = np.array([left, top], float)
        self._low = (RIM_PX * (left > 0), RIM_PX * (top > 0))
        self._high = (size - RIM_PX * (left + size < width), size - RIM_PX * (top + size < height))

    def holds(self, point: np.ndarray, margin: float = 0.0) -> bool:
        x, y = (point - self._origin).tolist()
        return (
            self._low[0] + margin <= x < self._high[0] - margin
            and self._low[1] + margin <= y < self._high[1] - margin
        )

    def mark(self, channel: int, sight: Sight, floor: float = CLEAR_MASS) -> tuple[np.ndarray, float] | None:
        """The one clear tip of a kind: T0 to T2 in the picture, and its certainty."""
        marks = spots(self.maps[channel], SPOT_FLOOR)
        if (
            not len(marks)
            or marks[0, 2] < floor
            or (len(marks) > 1 and marks[1, 2] > RIVAL_SHARE * marks[0, 2])
        ):
            return None
        if not self.holds(marks[0, :2] + self._origin):
            return None
        steps = int(2 * sight.spacing_px) + 3
        self._shaft = walk_back(
            self.maps[DEVICE], self.maps[IS_CATHETER], marks[0, :2], channel == JUNCTION, steps
        )
        if values_at(self.maps[DEVICE], self._shaft).mean() < 0.45:
            return None
        return three_points(self._shaft, sight.spacing_px) + self._origin, certainty(marks[0, 2])

    def marked_a_catheter(self, sight: Sight) -> bool:
        shaft = self._shaft[2:]
        return is_catheter(
            sight, values_at(self.maps[IS_CATHETER], shaft), centred(self.maps[DEVICE], shaft)[1]
        )


def follow(
    segmenter: Segmenter, picture: Picture, sight: Sight, expected: np.ndarray, start: np.ndarray
) -> Sighting | None:
    """`expected` holds each tip's likely place, NaN for a device that was not seen. `start` is the entry."""
    has_wire, has_catheter = np.isfinite(expected[:, 0]).tolist()
    lead = expected[0 if has_wire else 1]
    close = has_wire and has_catheter and np.hypot(*(expected[0] - expected[1])) < MERGING_PX
    for size in WINDOWS_PX:
        window = _Window(segmenter, picture, expected.mean(axis=0) if close else lead, size + 16 * close)
        if end := window.mark(FREE_END, sight):
            break
    else:
        return None
    leader, junction = 0, None
    if sight.classes == 3 and (close or not has_wire):
        # The wire may have come out or gone in.
        sleeve = window.marked_a_catheter(sight)
        junction = window.mark(JUNCTION, sight, 0.12)
        if junction and np.hypot(*(junction[0][0] - end[0][0])) < 1.5:
            junction, sleeve = None, True
        if junction is None:
            if not sleeve:
                return None
            leader = 1
    elif has_catheter:
        for size in WINDOWS_PX:
            if junction := _Window(segmenter, picture, expected[1], size).mark(JUNCTION, sight):
                break
        else:
            return None
    elif sight.classes == 3 and _Window(segmenter, picture, start, WINDOWS_PX[0]).mark(JUNCTION, sight):
        return None  # a catheter is coming into view
    sighting = Sighting()
    sighting.points[leader], sighting.confidence[leader] = end
    if junction:
        sighting.points[1], sighting.confidence[1] = junction
    return sighting
