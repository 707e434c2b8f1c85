"""From one frame's maps, at one or more zooms, to both devices' tips."""

import math

import numpy as np

from cathgym.trackers.hints import Hints, Prior
from cathgym.trackers.segmentation.maps import Segmented
from cathgym.trackers.segmentation.preprocess import AS_IT_IS, Preparation
from cathgym.trackers.tips.candidates import Candidate
from cathgym.trackers.tips.features import find_candidates
from cathgym.trackers.tips.judge import RIGHT_WITHIN_PX, Judge, best_of
from cathgym.trackers.tips.junction import ShaftReader, Tip
from cathgym.trackers.types import CATHETER, GUIDEWIRE, Detection

LIKELY = 0.5
CLICK_REACH_PX = 15.0  # of the working zoom: how far from the user's tip a candidate may end
CLICK_SUPPORT = 0.2  # the least probability of a device just behind it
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
        candidates = [each for each in candidates if each.features.tail >= CLICK_SUPPORT]
    if not candidates:
        return Detection(), AS_IT_IS
    tips, shafts = judge.one_of("tip", candidates), judge.each("shaft", candidates)
    best, probability = best_of(tips, candidates)
    if hints.tip:  # the user vouches for it
        probability = max(probability, CLICK_TRUST)

    def reader_of(candidate: Candidate) -> ShaftReader:
        return ShaftReader(judge, candidate.segmented.prepared, candidate.segmented.maps, candidate.path, hints, prior)

    chosen, reader = candidates[best], reader_of(candidates[best])
    end = Tip(reader.points_px(chosen.path), probability)
    detection = assign_devices(reader, end, max(float(shafts[best]), probability), classes, hints)
    longest = int(np.argmax(shafts * [each.features.log_length for each in candidates]))
    if detection.confidence.max() < LIKELY < shafts[longest] and classes == 3 and hints.lone_device is None:
        # Whether a faint wire goes on from it or not, the catheter's tip may be sure.
        reader = reader_of(candidates[longest])
        if junction := reader.junction():
            ends = np.array([each.path_px[-1] for each in candidates])
            ends_there = tips[np.linalg.norm(ends - junction.points_px[0], axis=1) < RIGHT_WITHIN_PX].sum()
            either = junction.probability * shafts[longest] + (1 - junction.probability) * ends_there
            if either > LIKELY:
                chosen = candidates[longest]
                points = np.stack([reader.points_px(chosen.path), junction.points_px])
                detection = Detection(points, np.array([tips[longest], either]))
    detection.path, detection.width_px = chosen.path_px, chosen.width_px
    return detection, chosen.segmented.prepared.preparation
