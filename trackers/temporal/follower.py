"""The default method: follow the tips in windows, and search more widely whenever that is in doubt."""

from dataclasses import replace

import numpy as np

from cathgym.trackers.hints import Hints
from cathgym.trackers.segmentation.maps import Segmented, holds_whole_device, segment_region
from cathgym.trackers.segmentation.preprocess import Preparation, PreparedFrame
from cathgym.trackers.segmentation.segmenters import CompactSegmenter
from cathgym.trackers.temporal.background import StillBackground
from cathgym.trackers.temporal.contrast import ThroughContrast
from cathgym.trackers.temporal.search import Search, least_confidence
from cathgym.trackers.temporal.track import BEYOND_DOUBT, SURE, Track, region_round, shifted_path
from cathgym.trackers.temporal.windows import Windows
from cathgym.trackers.tips.judge import Judge
from cathgym.trackers.types import CATHETER, Detection, TrackResult

ALL_BUT_FOUND = 0.85
STILL_SURE = 0.7  # a reading this sure that carries on a track needs none either
RETRY_EVERY = 15  # frames between thorough searches while nothing is found
FRESHLY_LOST = 8  # for so many frames after a loss, every search is thorough
DOUBTFUL_EVERY = 4  # frames between whole looks for a track that is in doubt
INTRODUCER_PX = 16  # from the shaft's start: where a catheter's tip would first show


class Follower:
    has_memory = True

    def __init__(self, segmenter: CompactSegmenter, judge: Judge, min_confidence: float, look_every: int) -> None:
        self._segmenter, self._judge = segmenter, judge
        self._min_confidence, self._look_every = min_confidence, look_every

    def reset(self, hints: Hints) -> None:
        self._track, self._background = Track(hints.tip), StillBackground()
        self._locked: Preparation | None = None  # as the search that began this track had it
        self._first_tip = hints.tip
        self._contrast = ThroughContrast(self._judge, self._min_confidence)
        self._since_search = self._since_whole = self._lost = 0
        self.path_px: np.ndarray | None = None

    def shift(self, shift_px: np.ndarray, shape: tuple[int, ...]) -> None:
        """The shaft that is remembered for contrast needs none: it keeps its own frame, and is fitted from the tip."""
        self._track.shift(shift_px, shape)
        self._background.shift(shift_px)
        self.path_px = shifted_path(self.path_px, shift_px, shape)

    def preparation(self, working_zoom: float) -> Preparation:
        self._working_zoom = working_zoom
        return self._locked or Preparation(working_zoom)

    def infer(self, prepared: PreparedFrame, hints: Hints) -> Detection | Segmented:
        track = self._track
        whole = self._whole_look_is_due(prepared)
        in_windows = track.is_live and not whole and not self._contrast.is_dyed(prepared, track.prior().foremost)
        if in_windows and (followed := self._follow(prepared, hints)):
            return followed
        if not whole and self._lost < DOUBTFUL_EVERY and (region := track.region(prepared)):
            segmented = segment_region(self._segmenter, prepared, region)
            if holds_whole_device(segmented):
                return segmented
        return segment_region(self._segmenter, prepared, None)

    def conclude(self, prepared: PreparedFrame, evidence: Detection | Segmented, hints: Hints) -> TrackResult:
        detection, preparation = evidence, prepared.preparation
        if isinstance(detection, Segmented):
            segmented = detection
            detection, preparation = self._search(segmented, replace(hints, tip=self._first_tip))
            if self._first_tip and detection.confidence.max() < self._min_confidence:  # the user was mistaken
                self._track = Track()
                detection, preparation = self._search(segmented, replace(hints, tip=None))
            self.path_px = detection.path
        searched = evidence if isinstance(evidence, Segmented) else None
        detection = self._contrast.amend(prepared, searched, detection, self._track.prior().foremost, self._lost, hints)
        found = self._track.admit(detection, self._min_confidence, prepared.preparation.zoom)
        if found.any() and (not self._locked or self._lost >= RETRY_EVERY):  # one odd frame must not change the zoom
            self._locked = preparation = replace(preparation, zoom=max(preparation.zoom, hints.least_zoom))
            if preparation != prepared.preparation:
                self._background, prepared = StillBackground(), prepared.prepared_as(preparation)
        self._background.learn(prepared)
        self._lost = 0 if found.any() else self._lost + 1
        self._first_tip, self._since_search, self._since_whole = None, self._since_search + 1, self._since_whole + 1
        return detection.result(found)

    def _whole_look_is_due(self, prepared: PreparedFrame) -> bool:
        """Now and then; and soon for a lock that is weak, or that has never moved while something else does."""
        track, since = self._track, self._since_whole
        if since >= self._look_every or track.doubts_a_jump:
            return True
        if not track.is_live or track.has_moved or since % DOUBTFUL_EVERY:
            return False
        return track.trust < SURE or self._background.stirs(prepared)

    def _follow(self, prepared: PreparedFrame, hints: Hints) -> Detection | None:
        track = self._track
        windows = Windows(self._segmenter, self._judge, prepared, hints, track, self._background)
        if track.trust < SURE and self._since_search >= DOUBTFUL_EVERY:
            return None
        missed = track.missed[CATHETER]
        if missed and self._segmenter.classes == 3 and hints.lone_device is None and track.path is not None:
            # Only a search can find the catheter again. Ask ever more rarely, unless one seems to come into view.
            if self._since_search >= missed / 2 + 0.5:
                return None
            introducer = track.path[min(INTRODUCER_PX, len(track.path) - 1)]
            if self._since_search % 2 == 0 and windows.shows_junction(introducer):
                return None
        return windows.follow()

    def _search(self, segmented: Segmented, hints: Hints) -> tuple[Detection, Preparation]:
        prepared = segmented.prepared
        self._since_search = 0
        if segmented.region is None:
            self._since_whole = 0
        search = Search(self._segmenter, self._judge, hints, self._track.prior(self._background.appeared(prepared)))
        reading = search.quick(segmented)
        retry = self._lost % RETRY_EVERY == 0
        if self._locked:
            freshly_lost = self._lost < FRESHLY_LOST and reading[0].path is not None
            if reading[0].confidence.max() < STILL_SURE and (retry or freshly_lost):
                paths = [path for path in (reading[0].path, self._track.path) if path is not None]
                if segmented.region is None and len(paths) == 2:  # the device is on one of them, if it is in view
                    segmented = segment_region(self._segmenter, prepared, region_round(prepared, np.vstack(paths)))
                return search.thorough(segmented, self._working_zoom)
        elif retry:
            if least_confidence(reading[0]) < BEYOND_DOUBT:
                reading = search.thorough(self._narrowed(segmented, reading[0]), self._working_zoom)
            return search.in_other_polarities(prepared, reading)
        elif reading[0].confidence.max() >= self._min_confidence:  # a first lock is never taken lightly
            return search.thorough(self._narrowed(segmented, reading[0]), self._working_zoom)
        return reading

    def _narrowed(self, segmented: Segmented, detection: Detection) -> Segmented:
        """When a device is all but found, a thorough search need only go over its surroundings."""
        if detection.path is None or detection.confidence.max() < ALL_BUT_FOUND:
            return segmented
        return segment_region(self._segmenter, segmented.prepared, region_round(segmented.prepared, detection.path))
