"""The catheter's tip: the one place along the shaft where catheter gives way to wire."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import minimum_filter1d

from cathgym.trackers.segmentation.segmenters import DEVICE, IS_CATHETER, JUNCTION
from cathgym.trackers.tips.ridges import centred, shadow_along, spots, thinning, values_at

FAINTEST_MARK = 0.003
NEAR_PX, FAR_PX = 12, 60  # how much shaft is compared on the two sides


@dataclass(frozen=True)
class Junction:
    shaft: np.ndarray  # from the catheter's tip toward the entry
    certainty: float


def _junction(path: np.ndarray, index: int, tip: np.ndarray, certainty: float) -> Junction:
    return Junction(np.vstack([tip, path[: max(index - 1, 1)][::-1]]), certainty)


def marked_junction(
    maps: np.ndarray, grey: np.ndarray, white: float, path: np.ndarray, prior: float = 0.0
) -> Junction | None:
    """Weighs the network's marks against how the picture's shadow thins along `path`, which runs to the tip.

    The network sees a few dozen pixels and cannot know the scale, whereas the shadow compares the whole shaft.
    `prior` is added to the log odds, where a junction is expected.
    """
    if len(path) < 5:
        return None
    device = maps[DEVICE]
    seen, widths = values_at(device, path), np.sort(centred(device, path[::3].copy())[1])
    shadow = shadow_along(grey, 0.06 * white, path, int(widths[int(0.8 * len(widths))] / 2 + 2))
    near, far, whole = (np.minimum(thinning(shadow, seen, span), 1.2) for span in (NEAR_PX, FAR_PX, len(path)))
    # Beside the free end there is too little wire to measure, and the mark decides alone.
    measurable = np.minimum(np.arange(len(path))[::-1] / 12, 1)
    odds = 3.5 * near + 1.6 * (far + whole) - 2.4 * measurable + prior
    # A shaft thins only once, though it seems to where it passes behind something dark.
    earlier = np.maximum.accumulate(np.minimum(far, whole))[np.maximum(np.arange(len(path)) - FAR_PX, 0)]
    odds -= 12 * np.maximum(earlier - 0.45, 0)
    odds -= 12 * np.maximum(
        np.sort(shadow[:, 2])[len(path) // 2] - minimum_filter1d(shadow[:, 2], 3 * NEAR_PX) - 0.35, 0
    )
    # Nor is there a wire where everything beyond looks like catheter.
    beyond = np.cumsum((seen * values_at(maps[IS_CATHETER], path))[::-1]) / (np.cumsum(seen[::-1]) + 6)
    odds -= 6 * np.maximum(beyond[::-1] - 0.55, 0)
    # Nor where the shadow pales but stays wide: that is the end of a wire inside the catheter.
    before = np.cumsum(shadow[:, :2], axis=0) / np.arange(1, len(path) + 1)[:, None]
    after = (np.cumsum(shadow[::-1, :2], axis=0) / np.arange(1, len(path) + 1)[:, None])[::-1]
    kept = after / np.maximum(before, 1e-3)  # of the absorbance, and of its moment
    odds -= 30 * np.clip(kept[:, 1] - 0.9 * kept[:, 0] - 0.03, 0, 0.25) * measurable
    index = int(np.argmax(odds + thinning(shadow, seen, NEAR_PX // 2)))
    best, tip = odds[index] - 3.0, path[index]
    for x, y, mass in spots(maps[JUNCTION], FAINTEST_MARK)[:12].tolist():
        gaps = np.hypot(path[:, 0] - x, path[:, 1] - y)
        at = int(gaps.argmin())
        score = odds[at] + 1.3 * max(np.log(mass / 0.12), -2.0)
        if gaps[at] < 3 and gaps[-1] > 1.5 and score > best:
            best, index, tip = score, at, np.array([x, y])
    return _junction(path, index, tip, 1 / (1 + float(np.exp(-best)))) if best > -0.7 else None


def class_change(path: np.ndarray, seen: np.ndarray, share: np.ndarray) -> Junction | None:
    """From classes alone: the best single change point, so that flickering classes cannot split a device."""
    votes = np.cumsum(seen * (2 * share - 1))
    at = int(votes.argmax())
    if min(votes[at], votes[at] - votes[-1]) < 2:
        return None
    sharpness = (seen * share)[max(at - 8, 0) : at + 1].mean() * (seen * (1 - share))[at + 1 : at + 9].mean()
    return _junction(path, at + 1, (path[at] + path[at + 1]) / 2, float(np.sqrt(sharpness)))
