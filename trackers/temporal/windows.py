"""Following known tips in small windows. Whenever that is in doubt, it declines."""

import math
from typing import NamedTuple

import numpy as np

from cathgym.trackers.hints import Hints
from cathgym.trackers.segmentation.maps import DEVICE, FREE_END, JUNCTION
from cathgym.trackers.segmentation.preprocess import PreparedFrame
from cathgym.trackers.segmentation.segmenters import CompactSegmenter
from cathgym.trackers.temporal.background import StillBackground
from cathgym.trackers.temporal.track import Track
from cathgym.trackers.tips.detect import LIKELY, assign_devices
from cathgym.trackers.tips.features import TAIL_PX, log_length
from cathgym.trackers.tips.judge import Judge, Place
from cathgym.trackers.tips.junction import ShaftReader, Tip
from cathgym.trackers.tips.ridges import (
    cross_section,
    log_mass,
    mass_at,
    spots,
    three_points,
    toward_shaft,
    values_at,
    walk,
)
from cathgym.trackers.types import CATHETER, GUIDEWIRE, Detection

WINDOWS_PX = (64, 144)  # the second is tried if the first fails
JUNCTION_WINDOWS_PX = (48, 112)  # a catheter does not whip as a wire does
SHARED_EXTRA_PX = 16  # for a window that holds both tips
RIM_PX = 9  # a window's rim lacks the context to mark a tip
MARK_FLOOR = 0.02
SHARP_PEAK = 0.4  # of a mark that needs no second look
FOLLOWED = 0.8  # an end that is less likely is left to a wider look
MERGING_PX = 26.0  # tips this near may meet within a frame
CLEAR_MASS, ON_DEVICE = 0.2, 0.6
SHORTEST_SHAFT_PX = 12


class EndFeatures(NamedTuple):
    mark: float
    log_mark: float
    rival_mark: float  # the next strongest in the window
    junction_mark: float
    tail: float
    shaft: float
    stops_short: float  # the shaft ends inside the window: a speck, a screw, or a gap that a wider look can bridge
    ahead: float
    log_from_expected: float
    turned: float  # against the last frame's heading, from 0 to 2
    large_window: float
    trust: float


class Windows:
    """One frame, read only round the places where the track expects its tips."""

    def __init__(
        self,
        segmenter: CompactSegmenter,
        judge: Judge,
        prepared: PreparedFrame,
        hints: Hints,
        track: Track,
        background: StillBackground,
    ) -> None:
        self._segmenter, self._judge, self._prepared = segmenter, judge, prepared
        self._hints, self._track, self._prior, self._background = hints, track, track.prior(), background

    def follow(self) -> Detection | None:
        expected = self._prepared.from_frame(self._track.expected())
        has_wire, has_catheter = np.isfinite(expected[:, 0]).tolist()
        together = has_wire and has_catheter and math.dist(*expected.tolist()) < MERGING_PX
        leader = GUIDEWIRE if has_wire else CATHETER
        centre = expected.mean(axis=0) if together else expected[leader]
        for size in WINDOWS_PX:
            self._open(centre, size + SHARED_EXTRA_PX * together)
            if not (found := self._free_end(expected[leader], self._track.headings[leader])):
                continue
            end, path = found
            detection = Detection()
            detection.points[GUIDEWIRE], detection.confidence[GUIDEWIRE] = end.points_px, end.probability
            if has_wire and not together:
                break
            # The wire may have come out, or gone in.
            detection = assign_devices(self._reader(path), end, 1.0, self._segmenter.classes, self._hints)
            if detection.confidence[CATHETER]:
                break
        else:
            return None
        if has_wire and has_catheter and not together:
            if not (junction := self._junction(expected[CATHETER], self._track.headings[CATHETER])):
                return None
            detection.points[CATHETER], detection.confidence[CATHETER] = junction.points_px, junction.probability
        # A window cannot tell that a line is the device. Only that it is the one that was followed.
        np.minimum(detection.confidence, self._track.trust, out=detection.confidence)
        return detection

    def shows_junction(self, point_px: np.ndarray) -> bool:
        self._open(self._prepared.from_frame(point_px), WINDOWS_PX[0])
        marks = spots(self._maps[JUNCTION], MARK_FLOOR)
        return bool(len(marks) and marks[0, 2] > CLEAR_MASS)

    def _open(self, centre: np.ndarray, size: int) -> None:
        grey = self._prepared.grey
        height, width = grey.shape
        left = min(max(int(centre[0]) - size // 2, 0), max(width - size, 0))
        top = min(max(int(centre[1]) - size // 2, 0), max(height - size, 0))
        self._region = slice(top, top + size), slice(left, left + size)
        window = grey[self._region]
        self._maps = np.ascontiguousarray(self._segmenter(window, self._prepared.white))
        self._origin, self._size = np.array([left, top], float), size
        self._low = (RIM_PX * (left > 0), RIM_PX * (top > 0))
        self._high = (
            window.shape[1] - RIM_PX * (left + size < width),
            window.shape[0] - RIM_PX * (top + size < height),
        )

    def _sharpen(self) -> None:
        """A faint tip over bone shows better with the still background divided out, unless it stands still too."""
        peak = self._maps[FREE_END].max()
        if peak < SHARP_PEAK and (divided := self._background.divided_out(self._prepared, self._region)) is not None:
            maps = self._segmenter(divided, self._prepared.white)
            if (other := maps[FREE_END].max()) > peak / 2:
                self._maps[FREE_END] += other / (peak + other) * (maps[FREE_END] - self._maps[FREE_END])
                np.maximum(self._maps[DEVICE], maps[DEVICE], out=self._maps[DEVICE])

    def _free_end(self, expected: np.ndarray, last_heading: np.ndarray) -> tuple[Tip, np.ndarray] | None:
        """The one clear end of a shaft, and the path that leads up to it."""
        self._sharpen()
        marks, device = spots(self._maps[FREE_END], MARK_FLOOR), self._maps[DEVICE]
        if not len(marks) or not self._holds(tip := marks[0, :2]):
            return None
        shaft = walk(device, tip, toward_shaft(device, tip), self._size)
        if len(shaft) < 3:
            return None
        zoom, seen, back = self._prepared.preparation.zoom, values_at(device, shaft), shaft[min(6, len(shaft) - 1)]
        heading = (back - tip) / (math.dist(back, tip) + 1e-9)
        features = EndFeatures(
            mark=marks[0, 2],
            log_mark=log_mass(marks[0, 2]),
            rival_mark=marks[1, 2] if len(marks) > 1 else 0.0,
            junction_mark=mass_at(self._maps[JUNCTION], *tip),
            tail=seen[:TAIL_PX].mean(),
            shaft=seen.mean(),
            stops_short=math.exp(-len(shaft) / 20) * self._holds(shaft[-1], 4),
            ahead=values_at(device, tip - np.arange(4, 16, 2)[:, None] * heading).mean(),
            log_from_expected=log_length(math.dist(tip + self._origin, expected)),
            turned=1 - heading @ last_heading / (math.hypot(*last_heading) + 1e-9),
            large_window=self._size >= WINDOWS_PX[1],
            trust=self._track.trust,
        )
        points_px = self._prepared.to_frame(three_points(shaft, self._hints.spacing_px(zoom)) + self._origin)
        end = Place(features, points_px[::-1], cross_section(device, *back, *heading)[1] / zoom)
        probability = float(self._judge.each("window", [end])[0])
        return (Tip(points_px, probability), shaft[::-1].copy()) if probability >= FOLLOWED else None

    def _junction(self, expected: np.ndarray, heading: np.ndarray) -> Tip | None:
        """`heading` points roughly up the shaft."""
        for size in JUNCTION_WINDOWS_PX:
            self._open(expected, size)
            device = self._maps[DEVICE]
            pixels = np.argwhere(device > ON_DEVICE)[:, ::-1]
            if not len(pixels):
                continue
            anchor = pixels[((pixels - (expected - self._origin)) ** 2).sum(axis=1).argmin()].astype(float)
            back = walk(device, anchor, heading, size // 2)
            settled = min(5, len(back) - 1)  # by then the walk is on the middle
            onward = walk(device, back[settled], back[settled // 2] - back[settled] - 0.01 * heading, size // 2)
            path = np.vstack([back[:settled:-1], onward])
            junction = self._reader(path).junction() if len(path) > SHORTEST_SHAFT_PX else None
            likely = junction and junction.probability > LIKELY
            if junction and likely and self._holds(self._prepared.from_frame(junction.points_px[0]) - self._origin):
                return junction
        return None

    def _reader(self, path: np.ndarray) -> ShaftReader:
        return ShaftReader(self._judge, self._prepared, self._maps, path, self._hints, self._prior, self._origin)

    def _holds(self, point: np.ndarray, margin: float = 0.0) -> bool:
        x, y = point.tolist()
        return (
            self._low[0] + margin <= x < self._high[0] - margin and self._low[1] + margin <= y < self._high[1] - margin
        )
