"""Telling the devices apart along one path: where the catheter ends, or which device a lone one is."""

import math
from collections import namedtuple
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cathgym.trackers.hints import Hints, Prior
from cathgym.trackers.segmentation.maps import DEVICE, FREE_END, IS_CATHETER, JUNCTION
from cathgym.trackers.segmentation.preprocess import BLACK_LEVEL, PreparedFrame
from cathgym.trackers.tips.candidates import NEAR_LAST_PX
from cathgym.trackers.tips.judge import Judge, Place, best_of
from cathgym.trackers.tips.ridges import log_mass, mass_at, nearest_on, profile_along, spots, three_points
from cathgym.trackers.tips.thinning import Change, change_at, steepest_thinning
from cathgym.trackers.types import CATHETER, GUIDEWIRE

MARK_FLOOR, MAX_MARKS = 0.003, 4
ON_PATH_PX = 3.0
SHORTEST_PATH_PX, SHORTEST_WIRE_PX = 5, 1.5
CATHETER_FROM_MM = 1.3  # most wires are thinner than this, and most catheters wider
KIND_PX, END_PX = 150, 30  # of shaft behind the tip that tell a lone device's kind


class Context(NamedTuple):
    """What is known of a place on a path besides how the shaft changes there."""

    mark: float  # the mass of the network's junction mark
    log_mark: float
    free_end_here: float  # the shaft may simply end here
    log_end_mark: float  # of the path's own end; a jet of contrast has none
    wide_before: float  # against CATHETER_FROM_MM; 0 with no scale
    wide_beyond: float
    both_expected: float
    near_last: float  # where the catheter's tip was, with a wire beyond it
    in_window: float
    had_both: float
    had_catheter_only: float
    had_wire_only: float


JunctionFeatures = namedtuple("JunctionFeatures", Context._fields + Change._fields)  # type: ignore[misc]


class KindFeatures(NamedTuple):
    looks_like_catheter: float
    end_looks_like_catheter: float
    steepest_thinning: float  # anywhere along the shaft: a junction may have been missed
    in_window: float
    had_apart: float  # the wire led by too much to be inside the catheter now
    log_width: float
    wide: float  # against CATHETER_FROM_MM; 0 with no scale
    both_expected: float
    had_both: float
    had_catheter_only: float
    had_wire_only: float


@dataclass(frozen=True)
class Tip:
    points_px: np.ndarray  # T0 to T2 in the frame
    probability: float


class ShaftReader:
    """Reads a path in some maps: those of a whole prepared frame, or of a window whose corner is at `origin`.

    The network sees a few dozen pixels and cannot know the scale, whereas the image's shadow compares the whole shaft.
    """

    def __init__(
        self,
        judge: Judge,
        prepared: PreparedFrame,
        maps: np.ndarray,
        path: np.ndarray,
        hints: Hints,
        prior: Prior,
        origin: np.ndarray | None = None,
    ) -> None:
        self._judge, self._prepared, self._maps, self._path, self._hints = judge, prepared, maps, path, hints
        self._prior, self._in_window, self._zoom = prior, origin is not None, prepared.preparation.zoom
        self._origin = np.zeros(2) if origin is None else origin
        left, top = self._origin.astype(int).tolist()
        grey = prepared.grey[top : top + maps.shape[1], left : left + maps.shape[2]].astype(np.float32)
        self._profile = profile_along(maps[DEVICE], maps[IS_CATHETER], grey, BLACK_LEVEL * prepared.white, path)
        wire, catheter = np.isfinite(prior.tips[:, 0]).tolist()
        self._had = [prior.trust * had for had in (wire and catheter, catheter and not wire, wire and not catheter)]

    def junction(self) -> Tip | None:
        """The likeliest place at which the catheter ends and a wire goes on, however unlikely."""
        path = self._path
        if len(path) < SHORTEST_PATH_PX:
            return None
        places: list[tuple[int, float, float, float]] = []
        for x, y, mass in spots(self._maps[JUNCTION], MARK_FLOOR).tolist():
            at, gap = nearest_on(path, x, y)
            if gap < ON_PATH_PX and math.dist(path[-1], (x, y)) > SHORTEST_WIRE_PX and len(places) < MAX_MARKS:
                places.append((at, x, y, mass))
        steepest = steepest_thinning(self._profile)
        if all(abs(at - steepest) > 5 for at, *_ in places):
            places.append((steepest, path[steepest, 0], path[steepest, 1], 0.0))
        options = [self._junction_option(*place) for place in places]
        best, probability = best_of(self._judge.one_of("junction", options), options)
        at, x, y, _ = places[best]
        return Tip(self.points_px(np.vstack([path[: max(at - 1, 1)], (x, y)])), probability)

    def lone_device(self) -> int:
        """GUIDEWIRE or CATHETER, for a path with no junction."""
        seen = self._profile.seen[-KIND_PX:] + 1e-6
        share, width = (float(v[-KIND_PX:] @ seen / seen.sum()) for v in (self._profile.catheter, self._profile.width))
        log_width = math.log(width + 0.5)
        at_end = float(self._profile.catheter[-END_PX:] @ seen[-END_PX:] / seen[-END_PX:].sum())
        thinning = change_at(self._profile, steepest_thinning(self._profile)).thinning_whole
        lead_px = math.dist(*self._prior.tips) * self._zoom if self._had[0] else 0.0
        apart = self._had[0] * min(lead_px / (2 * NEAR_LAST_PX), 1)
        context = self._wide(log_width), self._hints.expect == "both", *self._had
        features = KindFeatures(share, at_end, thinning, self._in_window, apart, log_width, *context)
        option = Place(features, self._to_frame(self._path), width / self._zoom)
        return CATHETER if self._judge.each("kind", [option])[0] > 0.5 else GUIDEWIRE

    def points_px(self, path: np.ndarray) -> np.ndarray:
        """T0 to T2 in the frame, for a path that ends at a tip."""
        return self._to_frame(three_points(path[::-1].copy(), self._hints.spacing_px(self._zoom)))

    def _junction_option(self, at: int, x: float, y: float, mass: float) -> Place:
        change, free_ends = change_at(self._profile, at), self._maps[FREE_END]
        place_px = self._to_frame(np.array([[x, y]]))
        from_last = math.dist(place_px[0], self._prior.tips[CATHETER]) * self._zoom if self._had[0] else np.inf
        context = Context(
            mass,
            log_mass(mass),
            mass_at(free_ends, x, y) * change.measurable,
            log_mass(mass_at(free_ends, *self._path[-1])),
            self._wide(change.width_before),
            self._wide(change.width_beyond) * (change.measurable == 1),
            self._hints.expect == "both",
            self._prior.trust * math.exp(-from_last / NEAR_LAST_PX),
            self._in_window,
            *self._had,
        )
        return Place(JunctionFeatures._make(context + change), place_px, math.exp(change.width_before) / self._zoom)

    def _wide(self, log_width: float) -> float:
        if not self._hints.mm_per_px:
            return 0.0
        return min(max(log_width - math.log(CATHETER_FROM_MM / self._hints.mm_per_px * self._zoom + 0.5), -0.7), 0.7)

    def _to_frame(self, points: np.ndarray) -> np.ndarray:
        return self._prepared.to_frame(points + self._origin)
