"""What unlabelled footage teaches: its steady tracks are examples, and the rest of each frame is background."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import cv2
import numpy as np

from cathgym.errors import UserError
from cathgym.trackers.hints import parse_entry, parse_expect, parse_roi
from cathgym.trackers.io.sources import Source
from cathgym.trackers.learning.outlines import lines_of, sample_from_lines
from cathgym.trackers.segmentation.maps import Segmenter
from cathgym.trackers.segmentation.preprocess import (
    BLACK_LEVEL,
    Preparation,
    PreparedFrame,
    check_frame,
    region_of,
    working_zoom,
)
from cathgym.trackers.tracker import Tracker
from cathgym.trackers.types import Clip, Sample

MOST_FRAMES, MOST_INPUTS = 240, 40  # in all
STRETCH_FRAMES = 20  # a long clip is sampled in stretches of this many
LEAST_STEP_S = 0.06  # frames that are closer in time teach nothing new
SMALLEST_SIDE_PX = 96
BACKGROUND_PERCENTILE = 80  # of a pixel's levels: a dark device drops out unless it lies there nearly always
STILL_VIEW = 0.6  # the most of the background's coarse detail that may change from frame to frame
MOVED_SPREADS, MOVED_SIGMA_PX = 4.5, 1.2
SURE, STEADY_FRAMES, STEADY_STEP_PX, TRAVEL_PX = 0.85, 4, 35.0, 10.0
CORRIDOR_PX, BEHIND_PX = 17, 80  # round a traced shaft and back from its start, a line may be the device
MOVING_VIEW_DOUBT = 0.3  # where the view moves, a device that was not tracked may lie anywhere
NO_TIPS = np.full((2, 2), np.nan)


@dataclass(frozen=True)
class Lesson:
    """One frame. `background` has no labels, and a doubt wherever a real device may lie."""

    background: Sample
    example: Sample | None  # model-labelled, if a steady track ran through this frame


@dataclass(frozen=True)
class _Traced:
    tip: np.ndarray
    lines: dict[int, np.ndarray]


def read_footage(
    sources: Sequence[Source], entry: str | None, roi: str | None, expect: str | None, mm_per_px: float | None
) -> list[Clip]:
    """Each source's frames as the network would get them, with empty labels. The hints are scaled to suit."""
    if len(sources) > MOST_INPUTS:
        raise UserError(f"{len(sources)} inputs are past the limit of {MOST_INPUTS}: a few clips show a look")
    if mm_per_px is not None and not 0 < mm_per_px < np.inf:
        raise UserError(f"mm_per_px must be a positive number, not {mm_per_px}")
    if live := [source.name for source in sources if source.live]:
        raise UserError(f"{live[0]} is live: record it first, then adapt to the recording")
    most = max(MOST_FRAMES // len(sources) // STRETCH_FRAMES, 1)
    return [_read_clip(source, most, entry, roi, expect, mm_per_px) for source in sources]


def _read_clip(
    source: Source, most: int, entry: str | None, roi: str | None, expect: str | None, mm_per_px: float | None
) -> Clip:
    given, area, expected = parse_entry(entry), parse_roi(roi), parse_expect(expect)
    scale = mm_per_px or (source.mm_per_px and sum(source.mm_per_px) / 2) or None
    kept: list[tuple[int, np.ndarray]] = []  # each frame with the number of its stretch
    every, count, last_s, shape = 1, 0, -math.inf, None
    for frame in source:
        if 0 <= frame.time_s - last_s < LEAST_STEP_S:
            continue
        stretch, count, last_s = count // STRETCH_FRAMES, count + 1, frame.time_s
        if stretch // every >= most:
            every *= 2
            kept = [pair for pair in kept if pair[0] % every == 0]
        if stretch % every == 0:
            image = check_frame(frame.image)
            if (shape := shape or image.shape[:2]) != image.shape[:2]:
                raise UserError(f"{source.name} holds frames of different sizes: give each clip as its own INPUT")
            zoom = working_zoom(image[region_of(image, area)].shape, scale)
            prepared = PreparedFrame(image, Preparation(zoom), roi=area)
            kept.append((stretch, prepared.grey.copy()))
    if min(prepared.grey.shape) < SMALLEST_SIDE_PX:
        raise UserError(f"{source.name} shows too little to adapt to: its frames need {SMALLEST_SIDE_PX} px a side")
    if isinstance(given, tuple):
        given = parse_entry(prepared.from_frame(np.array(given)))
    nothing = np.zeros(prepared.grey.shape, np.uint8)
    return Clip([Sample(grey, nothing, NO_TIPS) for _, grey in kept], given, scale and scale / zoom, expected)


def lessons_of(clip: Clip, segmenter: Segmenter) -> list[Lesson]:
    """Where the view stands still, what moves is the device. Dividing the rest out shows it to any segmenter."""
    frames = [sample.image for sample in clip.samples]
    background = np.percentile(frames[:: len(frames) // 40 + 1], BACKGROUND_PERCENTILE, axis=0).astype(np.float32)
    still = len(frames) > STEADY_FRAMES and _view_is_still(frames, background)
    plain = _trace(clip, segmenter, None)
    steady = _steady(plain) | (_steady(_trace(clip, segmenter, background)) if still else {})
    # With no moving track to go by, whatever the tracker is sure of may be a device that stands still.
    suspects = steady if steady and still else plain
    corridor = _corridor(background.shape, list(suspects.values())) if still else None
    lessons, still_detail = [], _detail(background, MOVED_SIGMA_PX)
    for number, sample in enumerate(clip.samples):
        if corridor is not None:
            doubt = 255 * (corridor | _moved(sample.image, still_detail))
        else:
            near = [traced for at, traced in suspects.items() if abs(at - number) <= STEADY_FRAMES]
            doubt = np.maximum(255 * _corridor(background.shape, near), round(255 * MOVING_VIEW_DOUBT))
        example = None
        if number in steady:
            example = sample_from_lines(sample.image, steady[number].lines)
            labelled = cv2.dilate(example.mask, np.ones((2 * CORRIDOR_PX,) * 2, np.uint8)) > 0
            example = replace(example, doubt=doubt * ~labelled | 255 * _behind(labelled.shape, steady[number]))
        lessons.append(Lesson(replace(sample, doubt=doubt), example))
    return lessons


def _detail(image: np.ndarray, sigma_px: float) -> np.ndarray:
    log = np.log(image.astype(np.float32) / (float(image.max()) or 1) + np.float32(BLACK_LEVEL))
    return cv2.GaussianBlur(log, (0, 0), sigma_px) - cv2.blur(log, (round(10 * sigma_px) | 1,) * 2)


def _view_is_still(frames: list[np.ndarray], background: np.ndarray) -> bool:
    detail = _detail(background, 3)
    changes = [np.abs(_detail(frame, 3) - detail).mean() for frame in frames[:: len(frames) // 8 + 1]]
    return bool(np.median(changes) < STILL_VIEW * np.abs(detail).mean())


def _moved(frame: np.ndarray, still_detail: np.ndarray) -> np.ndarray:
    change = np.abs(_detail(frame, MOVED_SIGMA_PX) - still_detail)
    moved = change > MOVED_SPREADS * 1.5 * np.median(change[::4, ::4]) + 0.005
    return cv2.dilate(moved.view(np.uint8), np.ones((9, 9), np.uint8))


def _trace(clip: Clip, segmenter: Segmenter, reference: np.ndarray | None) -> dict[int, _Traced]:
    """The frames in which the tracker is sure of its tips. Only a search gives the whole shaft."""
    tracker = Tracker(clip.entry, clip.mm_per_px, segmenter, expect=clip.expect, reference=reference, look_every=1)
    traced = {}
    for number, sample in enumerate(clip.samples):
        result = tracker.update(sample.image)
        foremost = int(result.sheathed)
        if result.found[foremost] and result.confidence[result.found].min() >= SURE:
            traced[number] = _Traced(result.points_px[foremost, 0], lines_of(result, tracker.path_px))
    return traced


def _steady(traced: dict[int, _Traced]) -> dict[int, _Traced]:
    """Those in runs of small steps that get somewhere. A fixture never does."""
    runs, run, last = {}, 0, None
    for number, each in traced.items():
        run += last is None or number - last > 2 or math.dist(each.tip, traced[last].tip) > STEADY_STEP_PX
        runs[number], last = run, number
    steady: dict[int, _Traced] = {}
    for _, group in groupby(traced, runs.__getitem__):
        members = {number: traced[number] for number in group}
        travel = np.ptp([each.tip for each in members.values()], axis=0).max()
        if len(members) >= STEADY_FRAMES and travel >= TRAVEL_PX:
            steady |= members
    return steady


def _behind(shape: tuple[int, ...], traced: _Traced) -> np.ndarray:
    """Straight back from where a traced shaft starts: the part that never moves may not have been traced."""
    path = next(iter(traced.lines.values()))
    way = path[0] - path[min(15, len(path) - 1)]
    ends = np.array([path[0], path[0] + BEHIND_PX * way / (np.hypot(*way) + 1e-9)], np.int32)
    return cv2.polylines(np.zeros(shape, np.uint8), [ends], False, 1, 2 * CORRIDOR_PX)


def _corridor(shape: tuple[int, ...], tracks: list[_Traced]) -> np.ndarray:
    corridor = np.zeros(shape, np.uint8)
    for traced in tracks:
        corridor |= _behind(shape, traced)
        cv2.polylines(corridor, [line.astype(np.int32) for line in traced.lines.values()], False, 1, CORRIDOR_PX)
    return corridor
