"""The default method: follow the tips in windows, and search more widely whenever that is in doubt."""

from dataclasses import replace

import numpy as np

from cathgym.trackers.hints import Hints
from cathgym.trackers.segmentation.maps import Segmented, holds_whole_device, segment_region
from cathgym.trackers.segmentation.preprocess import Preparation, PreparedFrame
from cathgym.trackers.segmentation.segmenters import CompactSegmenter
from cathgym.trackers.temporal.background import StillBackground
from cathgym.trackers.temporal.buried import SeenShaft
from cathgym.trackers.temporal.search import Search, least_confidence
from cathgym.trackers.temporal.track import SURE, Track, region_round
from cathgym.trackers.temporal.windows import Windows
from cathgym.trackers.tips.judge import Judge, Place
from cathgym.trackers.tips.ridges import nearest_on, three_points
from cathgym.trackers.types import CATHETER, GUIDEWIRE, Detection, TrackResult

BEYOND_DOUBT = 0.95  # a first reading this sure needs no thorough search
ALL_BUT_FOUND = 0.85
STILL_SURE = 0.7  # a reading this sure that carries on a track needs none either
RETRY_EVERY = 15  # frames between thorough searches while nothing is found
FRESHLY_LOST = 8  # for so many frames after a loss, every search is thorough
DOUBTFUL_EVERY = 4  # frames between whole looks for a track that is in doubt
DYED = 0.03  # of log brightness, by which contrast darkens a tip's surroundings
BEYOND_PX = 6  # of fitted shaft past a seen tip, from which the fit is preferred
INFERRED = 0.8  # the most confidence in a tip that is known only from its shaft
INTRODUCER_PX = 16  # from the shaft's start: where a catheter's tip would first show


def _goes_on_from(place: Place, tip_px: np.ndarray) -> bool:
    """Whether a fitted shaft runs through that tip, and on into contrast."""
    at, gap = nearest_on(place.path_px, *tip_px)
    return gap <= place.width_px and at < len(place.path_px) - BEYOND_PX and place.features.darker > DYED


class Follower:
    has_memory = True

    def __init__(self, segmenter: CompactSegmenter, judge: Judge, min_confidence: float, look_every: int) -> None:
        self._segmenter, self._judge = segmenter, judge
        self._min_confidence, self._look_every = min_confidence, look_every

    def reset(self, hints: Hints) -> None:
        self._track, self._background = Track(hints.tip), StillBackground()
        self._locked: Preparation | None = None  # as the search that began this track had it
        self._first_tip = hints.tip
        self._shaft: SeenShaft | None = None  # of a lone catheter
        self._unseen = 0  # frames since a tip itself was seen
        self._since_search = self._since_whole = self._lost = 0
        self.path_px: np.ndarray | None = None

    def preparation(self, working_zoom: float) -> Preparation:
        self._working_zoom = working_zoom
        return self._locked or Preparation(working_zoom)

    def infer(self, prepared: PreparedFrame, hints: Hints) -> Detection | Segmented:
        track = self._track
        whole = self._whole_look_is_due(prepared)
        if (
            track.is_live
            and not whole
            and not self._in_contrast(prepared, track.prior().foremost)
            and (followed := self._follow(prepared, hints))
        ):
            return followed
        if not whole and self._lost < DOUBTFUL_EVERY and (region := track.region(prepared)):
            segmented = segment_region(self._segmenter, prepared, region)
            if holds_whole_device(segmented):
                return segmented
        return segment_region(self._segmenter, prepared, None)

    def conclude(self, prepared: PreparedFrame, evidence: Detection | Segmented, hints: Hints) -> TrackResult:
        detection, preparation = evidence, prepared.preparation
        if isinstance(detection, Segmented):
            detection, preparation = self._search(detection, replace(hints, tip=self._first_tip))
            self.path_px = detection.path
        seen = detection.confidence.max() >= self._min_confidence
        lone = detection.confidence[GUIDEWIRE] < self._min_confidence
        in_contrast = seen and lone and self._in_contrast(prepared, detection.points[CATHETER, 0])
        self._unseen = 0 if seen else self._unseen + 1
        buried = None
        if isinstance(evidence, Segmented) and (in_contrast or not seen):
            buried = self._unbury(evidence, detection if seen else None, hints)
        if seen and not buried and (not in_contrast or detection.confidence.max() >= BEYOND_DOUBT):
            self._remember(prepared, detection)
        detection = buried or detection
        found = self._track.admit(detection, self._min_confidence, prepared.preparation.zoom)
        if found.any() and (not self._locked or self._lost >= RETRY_EVERY):  # one odd frame must not change the zoom
            self._locked = preparation
            if preparation != prepared.preparation:
                self._background, prepared = StillBackground(), prepared.prepared_as(preparation)
        self._background.learn(prepared)
        self._lost = 0 if found.any() else self._lost + 1
        self._first_tip, self._since_search, self._since_whole = None, self._since_search + 1, self._since_whole + 1
        return detection.result(found)

    def _remember(self, prepared: PreparedFrame, detection: Detection) -> None:
        """Contrast leaves only a lone catheter. A sighting that it has begun to blur does not replace a clear one."""
        confidence = float(detection.confidence[CATHETER])
        if detection.confidence[GUIDEWIRE] >= self._min_confidence:
            self._shaft = None
        elif detection.path is not None and confidence >= min(self._shaft.trust if self._shaft else 0, SURE):
            at = nearest_on(detection.path, *detection.points[CATHETER, 0])[0]
            self._shaft = SeenShaft(prepared, detection.path[: at + 1], detection.width_px, confidence)

    def _in_contrast(self, prepared: PreparedFrame, tip_px: np.ndarray) -> bool:
        return bool(self._shaft and np.isfinite(tip_px[0]) and self._shaft.darkening(prepared, tip_px) > DYED)

    def _unbury(self, segmented: Segmented, seen: Detection | None, hints: Hints) -> Detection | None:
        """It replaces a tip that was `seen` only if that is merely where the shaft enters the contrast."""
        last_tip = self._track.prior().foremost
        if not self._shaft or self._lost >= FRESHLY_LOST or np.isnan(last_tip[0]) or not self._judge.knows("buried"):
            return None
        place = self._shaft.find(segmented, last_tip, max(self._unseen, 1))
        if not place or (probability := self._judge.each("buried", [place])[0]) < self._min_confidence:
            return None
        if seen and not _goes_on_from(place, seen.points[CATHETER, 0]):
            return None
        detection = Detection()
        detection.points[CATHETER] = three_points(place.path_px[::-1].copy(), hints.spacing_px(1))
        detection.confidence[CATHETER] = min(probability, INFERRED)
        return detection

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
