"""The methods that segment every frame whole: for segmenters that mark no tips, and the paper's."""

from dataclasses import replace

import numpy as np

from cathgym.trackers.hints import Hints
from cathgym.trackers.segmentation.foreign import UserSegmenter
from cathgym.trackers.segmentation.maps import Segmented, Segmenter, segment_in_tiles
from cathgym.trackers.segmentation.preprocess import AS_IT_IS, Preparation, PreparedFrame
from cathgym.trackers.segmentation.segmenters import CompactSegmenter
from cathgym.trackers.temporal.background import StillBackground
from cathgym.trackers.temporal.track import Track, shifted_path
from cathgym.trackers.tips.masks import read_mask
from cathgym.trackers.tips.paper import PaperThresholds, paper_tips
from cathgym.trackers.types import TrackResult


class MaskFollower:
    """Traces each frame's mask, and prefers the shaft that moves and that ends where the last one did."""

    has_memory = True

    def __init__(self, segmenter: Segmenter, min_confidence: float) -> None:
        self._segmenter, self._min_confidence = segmenter, min_confidence

    def reset(self, hints: Hints) -> None:
        self._track, self._background, self._first_tip = Track(hints.tip), StillBackground(), hints.tip
        self.path_px: np.ndarray | None = None

    def shift(self, shift_px: np.ndarray, shape: tuple[int, ...]) -> None:
        self._track.shift(shift_px, shape)
        self._background.shift(shift_px)
        self.path_px = shifted_path(self.path_px, shift_px, shape)

    def preparation(self, working_zoom: float) -> Preparation:
        return AS_IT_IS if isinstance(self._segmenter, UserSegmenter) else Preparation(working_zoom)

    def infer(self, prepared: PreparedFrame, hints: Hints) -> Segmented:
        return Segmented(prepared, np.ascontiguousarray(self._segmenter.segment(prepared)))

    def conclude(self, prepared: PreparedFrame, evidence: Segmented, hints: Hints) -> TrackResult:
        hints = replace(hints, tip=self._first_tip)
        prior = self._track.prior(self._background.appeared(prepared))
        detection = read_mask(evidence, self._segmenter.classes, hints, prior)
        self._background.learn(prepared)
        self._first_tip, self.path_px = None, detection.path
        return detection.result(self._track.admit(detection, self._min_confidence, prepared.preparation.zoom))


class PaperMethod:
    """The paper's post-processing. It has no memory, and always reports a tip for a mask."""

    has_memory, path_px = False, None

    def __init__(self, segmenter: Segmenter, thresholds: PaperThresholds) -> None:
        self._segmenter, self._thresholds = segmenter, thresholds

    def reset(self, hints: Hints) -> None:
        pass

    def shift(self, shift_px: np.ndarray, shape: tuple[int, ...]) -> None:
        pass

    def preparation(self, working_zoom: float) -> Preparation:
        return AS_IT_IS

    def infer(self, prepared: PreparedFrame, hints: Hints) -> Segmented:
        if isinstance(self._segmenter, CompactSegmenter):
            return Segmented(prepared, segment_in_tiles(self._segmenter, prepared.grey, prepared.white))
        return Segmented(prepared, self._segmenter.segment(prepared))

    def conclude(self, prepared: PreparedFrame, evidence: Segmented, hints: Hints) -> TrackResult:
        detection = paper_tips(evidence, self._segmenter.classes, hints, self._thresholds)
        return detection.result(detection.confidence > 0)
