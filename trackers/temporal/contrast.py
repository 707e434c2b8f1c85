"""Following a lone catheter through an injection: when its remembered shaft overrules what a frame seems to show."""

import numpy as np

from cathgym.trackers.hints import Hints
from cathgym.trackers.segmentation.maps import Segmented
from cathgym.trackers.segmentation.preprocess import PreparedFrame
from cathgym.trackers.temporal.buried import SeenShaft
from cathgym.trackers.temporal.track import BEYOND_DOUBT, SURE
from cathgym.trackers.tips.judge import Judge, Place
from cathgym.trackers.tips.ridges import nearest_on, three_points
from cathgym.trackers.types import CATHETER, GUIDEWIRE, Detection

DYED = 0.03  # of log brightness, by which contrast darkens a tip's surroundings
SHRUNK = 1 / 3  # a path that is this much of the remembered one may be an artery's
SHAFT_GONE = 0.25  # a fit under this has found nothing of the shaft
BEYOND_PX = 6  # of fitted shaft past a seen tip, from which the fit is preferred
INFERRED = 0.8  # the most confidence in a tip that is known only from its shaft
FINDS_FOR, REFUTES_FOR = 8, 30  # frames without a tip, after which the remembered shaft no longer does so


def _goes_on_from(place: Place, tip_px: np.ndarray) -> bool:
    """Whether a fitted shaft runs through that tip, and on into contrast."""
    at, gap = nearest_on(place.path_px, *tip_px)
    return gap <= place.width_px and at < len(place.path_px) - BEYOND_PX and place.features.darker > DYED


class ThroughContrast:
    def __init__(self, judge: Judge, min_confidence: float) -> None:
        self._judge, self._min_confidence = judge, min_confidence
        self._shaft: SeenShaft | None = None
        self._unseen = 0  # frames since a tip itself was seen

    def is_dyed(self, prepared: PreparedFrame, tip_px: np.ndarray) -> bool:
        return bool(self._shaft and np.isfinite(tip_px[0]) and self._shaft.darkening(prepared, tip_px) > DYED)

    def amend(
        self,
        prepared: PreparedFrame,
        searched: Segmented | None,
        detection: Detection,
        last_tip_px: np.ndarray,
        lost: int,
        hints: Hints,
    ) -> Detection:
        """A frame's detection, or a better one. `lost` counts the frames since any tip was reported."""
        seen = detection.confidence.max() >= self._min_confidence
        self._unseen = 0 if seen else self._unseen + 1
        if detection.confidence[GUIDEWIRE] >= self._min_confidence:  # contrast leaves only a lone catheter
            self._shaft = None
            return detection
        in_doubt = not seen or self.is_dyed(prepared, detection.points[CATHETER, 0]) or self._has_shrunk(detection)
        asks = in_doubt and lost < (REFUTES_FOR if seen else FINDS_FOR)
        if asks and searched and (better := self._by_shaft(searched, detection if seen else None, last_tip_px, hints)):
            return better
        if seen and (not in_doubt or detection.confidence.max() >= BEYOND_DOUBT):
            self._remember(prepared, detection)
        return detection

    def _has_shrunk(self, detection: Detection) -> bool:
        path = detection.path
        return bool(self._shaft and path is not None and len(path) < SHRUNK * len(self._shaft.path_px))

    def _remember(self, prepared: PreparedFrame, detection: Detection) -> None:
        """A sighting that contrast has begun to blur does not replace a clear one."""
        confidence = float(detection.confidence[CATHETER])
        if detection.path is not None and confidence >= min(self._shaft.trust if self._shaft else 0, SURE):
            at = nearest_on(detection.path, *detection.points[CATHETER, 0])[0]
            self._shaft = SeenShaft(prepared, detection.path[: at + 1], detection.width_px, confidence)

    def _by_shaft(
        self, searched: Segmented, seen: Detection | None, last_tip_px: np.ndarray, hints: Hints
    ) -> Detection | None:
        """It replaces a `seen` tip that is only where the shaft enters the contrast, or whose shaft has gone."""
        if not self._shaft or np.isnan(last_tip_px[0]) or not self._judge.knows("buried"):
            return None
        if not (place := self._shaft.find(searched, last_tip_px, max(self._unseen, 1))):
            return None
        if place.features.fit < SHAFT_GONE:  # what is seen there is then the root of an artery
            return Detection() if seen and seen.confidence.max() < BEYOND_DOUBT else None
        probability = self._judge.each("buried", [place])[0]
        if probability < self._min_confidence or (seen and not _goes_on_from(place, seen.points[CATHETER, 0])):
            return None
        detection = Detection()
        detection.points[CATHETER] = three_points(place.path_px[::-1].copy(), hints.spacing_px(1))
        detection.confidence[CATHETER] = min(probability, INFERRED)
        return detection
