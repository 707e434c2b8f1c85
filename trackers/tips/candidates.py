"""Candidates for the foremost tip, each with its path from the entry."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import cv2
import numpy as np

from cathgym.trackers.hints import Hints, Prior
from cathgym.trackers.segmentation.maps import DEVICE, FREE_END, JUNCTION, Segmented
from cathgym.trackers.segmentation.preprocess import PreparedFrame
from cathgym.trackers.tips.entry import ExposedArea
from cathgym.trackers.tips.path import Route, RouteSearch
from cathgym.trackers.tips.ridges import centred, nearest_on, spots, values_at
from cathgym.trackers.tips.strands import cut_at_marks, find_strands

MARK_FLOOR, MAX_MARKS = 0.008, 16
JUNCTION_FLOOR, MAX_JUNCTIONS = 0.05, 3  # what passes for a wire beyond one may be a jet of contrast
MARKED, UNMARKED = 6, 2  # how many candidates of each kind one zoom gives
INFERRED_ENTRY_PX = 70.0  # with no entry given, a device may also come into view far from any edge
DISTAL_PX = 50  # "the last few centimetres"
SAME_SHAFT_PX, NEAR_LAST_PX = 5.0, 25.0


@dataclass
class Candidate:
    segmented: Segmented
    path: np.ndarray  # in the prepared frame, from the entry to the end
    path_px: np.ndarray  # the same in the frame
    seen: np.ndarray  # the device's probability along it
    widths: np.ndarray  # along it, in the prepared frame
    width_px: float
    mass: float
    route: Route
    features: Any = None  # set once all candidates are known


def opacity(prepared: PreparedFrame, points: np.ndarray) -> np.ndarray:
    """How well the frame could hide a device at each point: fully, where it is under a third of white."""
    x, y = np.clip(points, 0, np.subtract(prepared.grey.shape[::-1], 1)).astype(int).T
    return np.clip(2.4 - 4.0 * prepared.grey[y, x] / prepared.white, 0, 1)


def search_routes(
    segmented: Segmented, marks: np.ndarray, area: ExposedArea, hints: Hints, prior: Prior
) -> RouteSearch | None:
    prepared, device = segmented.prepared, segmented.maps[DEVICE]
    strands = cut_at_marks(find_strands(device), marks)

    def from_entry(paths: list[np.ndarray]) -> np.ndarray:
        return np.minimum(area.from_entry(paths), np.inf if hints.entry else INFERRED_ENTRY_PX)

    def favour(points: np.ndarray) -> np.ndarray:
        return 1 + prior.appeared(prepared.to_frame(points)) if prior.appeared else np.ones(len(points))

    return RouteSearch(strands, device, marks, from_entry, partial(opacity, prepared), favour) if strands else None


def smoothed(path: np.ndarray) -> np.ndarray:
    return cv2.blur(path, (1, 3), borderType=cv2.BORDER_REPLICATE)


def _candidate(segmented: Segmented, route: Route, mark: np.ndarray | None) -> Candidate:
    path, device, prepared = smoothed(route.path), segmented.maps[DEVICE], segmented.prepared
    if mark is not None:  # a skeleton frays at its end, so the mark takes its place
        nearest = len(path) - len(path[-20:]) + nearest_on(path[-20:], mark[0], mark[1])[0]
        path = np.vstack([path[: max(nearest - 1, 1)], mark[:2]])
    middle, widths = centred(device, path)
    path[:-1] = middle[:-1]
    width_px = float(np.median(widths[-DISTAL_PX:])) / prepared.preparation.zoom
    mass = 0.0 if mark is None else float(mark[2])
    return Candidate(segmented, path, prepared.to_frame(path), values_at(device, path), widths, width_px, mass, route)


def propose(segmented: Segmented, area: ExposedArea, hints: Hints, prior: Prior) -> list[Candidate]:
    """The best route to each of the strongest marks, and a few that only fade or leave the view."""
    marks = spots(segmented.maps[FREE_END], MARK_FLOOR)[:MAX_MARKS]
    last_tip = segmented.prepared.from_frame(prior.foremost)
    junctions = spots(segmented.maps[JUNCTION], JUNCTION_FLOOR)[:MAX_JUNCTIONS, :2]
    for place in [*junctions, last_tip] if hints.tip else junctions:
        if not (np.linalg.norm(marks[:, :2] - place, axis=1) < SAME_SHAFT_PX).any():
            marks = np.vstack([marks, [*place, 0.0]])
    if not (search := search_routes(segmented, marks, area, hints, prior)):
        return []
    ends = search.ends(last_tip)
    marked = list({mark: way for way, mark in reversed(ends) if mark >= 0}.items())
    marked.sort(key=lambda pair: ends.index(pair[::-1]))
    near = [pair for pair in marked[MARKED:] if math.dist(marks[pair[0], :2], last_tip) < NEAR_LAST_PX]
    unmarked = [way for way, mark in ends[:MARKED] if mark < 0][:UNMARKED]
    return [
        *(_candidate(segmented, search.route(way), marks[mark]) for mark, way in marked[:MARKED] + near),
        *(_candidate(segmented, search.route(way), None) for way in unmarked),
    ]
