"""Searching a frame: quickly, and when that leaves doubt also turned, at other zooms and in other polarities."""

from dataclasses import dataclass

import numpy as np

from cathgym.trackers.hints import Hints, Prior
from cathgym.trackers.segmentation.maps import Region, Segmented, averaged_over_turns, segment_region
from cathgym.trackers.segmentation.preprocess import Polarity, Preparation, PreparedFrame, other_zooms
from cathgym.trackers.segmentation.segmenters import CompactSegmenter
from cathgym.trackers.tips.detect import LIKELY, detect
from cathgym.trackers.tips.judge import Judge
from cathgym.trackers.types import Detection

BRIGHT_CLEAR = 0.92  # glints and the gaps between bones pass for bright devices, so those must be clearer
COLOURFUL = 0.2  # of the white level, between two channels

Reading = tuple[Detection, Preparation]


def least_confidence(detection: Detection) -> float:
    """Among the devices that it names."""
    named = np.isfinite(detection.points[:, 0, 0])
    return float(detection.confidence[named].min()) if named.any() else 0.0


@dataclass(frozen=True)
class Search:
    segmenter: CompactSegmenter
    judge: Judge
    hints: Hints
    prior: Prior

    def quick(self, segmented: Segmented) -> Reading:
        return detect([segmented], self.judge, self.segmenter.classes, self.hints, self.prior)

    def thorough(self, segmented: Segmented, working_zoom: float) -> Reading:
        """Keeps to the region and the polarity of `segmented`."""
        prepared, views = segmented.prepared, []
        shape = prepared.frame[prepared.region].shape
        for zoom in (working_zoom, *other_zooms(shape, working_zoom)):
            other = prepared.prepared_as(Preparation(zoom, prepared.preparation.polarity))
            region = _scaled(segmented.region, zoom / prepared.preparation.zoom, other.grey.shape)
            upright = segmented if other is prepared else segment_region(self.segmenter, other, region)
            views.append(averaged_over_turns(self.segmenter, upright))
        return detect(views, self.judge, self.segmenter.classes, self.hints, self.prior)

    def in_other_polarities(self, prepared: PreparedFrame, dark: Reading) -> Reading:
        """For devices that are brighter than their surroundings, or differ only in colour."""
        best, polarities = dark, list[Polarity]()
        if _found(dark) == 0:
            polarities.append("bright")
        if _is_colourful(prepared):  # only one of the two devices may be dark
            polarities.append("colour")
        for polarity in polarities:
            if _found(best) == 2:
                break
            other = prepared.prepared_as(Preparation(prepared.preparation.zoom, polarity))
            reading = self.quick(segment_region(self.segmenter, other, None))
            if reading[0].confidence.max() >= BRIGHT_CLEAR and _found(reading) > _found(best):
                best = reading
        return best


def _found(reading: Reading) -> int:
    return int((reading[0].confidence >= LIKELY).sum())


def _is_colourful(prepared: PreparedFrame) -> bool:
    sample = prepared.frame[prepared.region][::2, ::2]
    return sample.ndim == 3 and bool(np.ptp(sample, axis=2).max() > COLOURFUL * prepared.white)


def _scaled(region: Region | None, factor: float, shape: tuple[int, ...]) -> Region | None:
    if region is None:
        return None
    rows, columns = (
        slice(int(part.start * factor), min(round(part.stop * factor), size))
        for part, size in zip(region, shape, strict=True)
    )
    return rows, columns
