"""From one frame's maps, at one or more zooms, to both devices' tips."""

import math

import numpy as np

from cathgym.trackers.hints import Hints, Prior
from cathgym.trackers.segmentation.maps import Segmented
from cathgym.trackers.segmentation.preprocess import AS_IT_IS, Preparation
from cathgym.trackers.tips.features import find_candidates
from cathgym.trackers.tips.judge import Judge, best_of
from cathgym.trackers.tips.junction import ShaftReader, Tip
from cathgym.trackers.types import CATHETER, GUIDEWIRE, Detection

LIKELY = 0.5
PLAUSIBLE = 0.2  # under this a path is chosen for its shaft, since the tip may be hidden and the catheter's not
CLICK_REACH_PX = 15.0  # of the working zoom: how far from the user's tip a candidate may end
CLICK_TRUST = 0.85


def assign_devices(reader: ShaftReader, end: Tip, shaft: float, classes: int, hints: Hints) -> Detection:
    """Gives a path's end, and any junction on it, to the devices. `shaft` is the probability that it is a device."""
    detection, leader = Detection(), GUIDEWIRE if classes == 2 and hints.lone_device is None else hints.lone_device
    junction = reader.junction() if classes == 3 and leader != GUIDEWIRE else None
    if junction and junction.probability > LIKELY:
        detection.points[CATHETER], detection.confidence[CATHETER] = junction.points_px, junction.probability * shaft
        if leader == CATHETER:  # there is no wire, so what goes on is something else
            return detection
        leader = GUIDEWIRE
    elif leader is None:
        leader = reader.lone_device()
    detection.points[leader], detection.confidence[leader] = end.points_px, end.probability
    return detection


def detect(
    views: list[Segmented], judge: Judge, classes: int, hints: Hints, prior: Prior
) -> tuple[Detection, Preparation]:
    """The best reading of a frame, and how the frame was prepared for it."""
    candidates = find_candidates(views, hints, prior)
    if hints.tip:
        reach_px = CLICK_REACH_PX / min(views[0].prepared.preparation.zoom, 1)
        candidates = [each for each in candidates if math.dist(each.path_px[-1], hints.tip) <= reach_px]
    if not candidates:
        return Detection(), AS_IT_IS
    tips, shafts = judge.one_of("tip", candidates), judge.each("shaft", candidates)
    best, probability = best_of(tips, candidates)
    if hints.tip:  # the user vouches for it
        probability = max(probability, CLICK_TRUST)
    elif probability < PLAUSIBLE:
        best = int(np.argmax(shafts * [each.features.log_length for each in candidates]))
        probability = float(tips[best])
    chosen = candidates[best]
    reader = ShaftReader(judge, chosen.segmented.prepared, chosen.segmented.maps, chosen.path, hints, prior)
    end = Tip(reader.points_px(chosen.path), probability)
    detection = assign_devices(reader, end, max(float(shafts[best]), probability), classes, hints)
    detection.path = chosen.path_px
    return detection, chosen.segmented.prepared.preparation
