"""Compiled measures of how a shaft changes at one place along it."""

import math
from typing import NamedTuple

import numpy as np
from numba import njit

from cathgym.trackers.tips.ridges import Profile

NEAR_PX, MIDDLE_PX, FAR_PX = 12, 30, 60  # how much shaft is compared on the two sides
FADING_PX = 2  # every end fades
LARGEST_RATIO = 1.2  # as a logarithm


class Change(NamedTuple):
    """`before` is toward the entry and `beyond` toward the end. Ratios are logarithms of before over beyond."""

    thinning_near: float  # of the image's own shadow
    thinning_far: float
    thinning_whole: float
    narrowing_near: float  # of the segmented width
    narrowing_whole: float
    stays_wide: float  # the shadow pales but keeps its width, as where a wire ends inside the catheter
    thinned_earlier: float  # a shaft thins only once
    behind_dark: float  # though it seems to where it passes behind something dark
    catheter_before: float
    catheter_beyond: float
    catheter_to_end: float
    seen_before: float
    seen_beyond: float
    measurable: float  # beside the free end there is too little wire to measure
    short_before: float
    width_before: float
    width_beyond: float


@njit(cache=True, nogil=True)
def _thinning(profile: Profile, span: int) -> np.ndarray:
    """At each point, the log of how much heavier the shadow is over the `span` before it than beyond."""
    count = len(profile.seen)
    weights, absorbances, moments = np.zeros(count + 1), np.zeros(count + 1), np.zeros(count + 1)
    for i in range(count):
        weight = profile.seen[i] if i < count - FADING_PX else 0.0
        weights[i + 1] = weights[i] + weight
        absorbances[i + 1] = absorbances[i] + weight * profile.absorbance[i]
        moments[i + 1] = moments[i] + weight * profile.moment[i]
    out = np.zeros(count)
    for i in range(count):
        a, b = max(i - span, 0), min(i + span, count)
        before, beyond = weights[i] - weights[a], weights[b] - weights[i]
        if min(before, beyond) > 1:
            for sums in (absorbances, moments):
                heavy, light = (sums[i] - sums[a]) / before, (sums[b] - sums[i]) / beyond
                slack = 0.15 * max(abs(heavy), abs(light)) + 0.02
                out[i] += math.log((max(heavy, 0.0) + slack) / (max(light, 0.0) + slack)) / 2
            out[i] = min(max(out[i] * min((min(before, beyond) - 1) / 6, 1.0), -LARGEST_RATIO), LARGEST_RATIO)
    return out


@njit(cache=True, nogil=True)
def _mean(values: np.ndarray, weights: np.ndarray, start: int, stop: int) -> float:
    total, weight = 0.0, 1e-3
    for i in range(max(start, 0), min(stop, len(values))):
        total, weight = total + values[i] * weights[i], weight + weights[i]
    return total / weight


@njit(cache=True, nogil=True)
def steepest_thinning(profile: Profile) -> int:
    score = _thinning(profile, NEAR_PX // 2) + 2 * _thinning(profile, NEAR_PX) + _thinning(profile, FAR_PX)
    return int(np.argmax(score + _thinning(profile, len(profile.seen))))


@njit(cache=True, nogil=True)
def change_at(profile: Profile, at: int) -> Change:
    seen, count = profile.seen, len(profile.seen)
    far, whole = _thinning(profile, FAR_PX), _thinning(profile, count)
    measurable = min((count - 1 - at) / NEAR_PX, 1.0)
    start, stop, ones = at - MIDDLE_PX, at + MIDDLE_PX, np.ones(count)
    before, beyond = _mean(profile.width, seen, start, at), _mean(profile.width, seen, at + 1, stop)
    all_before, all_beyond = _mean(profile.width, seen, 0, at), _mean(profile.width, seen, at + 1, count)
    absorbance_kept = _mean(profile.absorbance, seen, at, count) / max(_mean(profile.absorbance, seen, 0, at), 1e-3)
    moment_kept = _mean(profile.moment, seen, at, count) / max(_mean(profile.moment, seen, 0, at), 1e-3)
    darkest = profile.background[max(at - 18, 0) : at + 19].min()
    return Change(
        _thinning(profile, NEAR_PX)[at],
        far[at],
        whole[at],
        math.log((before + 0.5) / (beyond + 0.5)) * measurable,
        math.log((all_before + 0.5) / (all_beyond + 0.5)) * measurable,
        4 * min(max(moment_kept - 0.9 * absorbance_kept - 0.03, 0.0), 0.25) * measurable,
        max(np.minimum(far, whole)[: max(at - FAR_PX, 0) + 1].max() - 0.3, 0.0),
        min(max(np.median(profile.background) - darkest - 0.3, 0.0), 1.0),
        _mean(profile.catheter, seen, start, at),
        _mean(profile.catheter, seen, at + 1, stop) * measurable,
        _mean(profile.catheter, seen, at + 1, count) * measurable,
        _mean(seen, ones, start, at),
        _mean(seen, ones, at + 1, stop),
        measurable,
        math.exp(-at / NEAR_PX),
        math.log(before + 0.5),
        math.log(beyond + 0.5) * measurable,
    )
