"""Tips from maps that mark none: a mask, the paper's networks, or the user's segmenter.

Such a segmenter has already decided what is a device, so there is one candidate and nothing to judge.
"""

import math

import numpy as np

from cathgym.trackers.hints import Hints, Prior
from cathgym.trackers.segmentation.maps import DEVICE, IS_CATHETER, Segmented
from cathgym.trackers.tips.candidates import search_routes, smoothed
from cathgym.trackers.tips.entry import ExposedArea
from cathgym.trackers.tips.ridges import centred, three_points, values_at
from cathgym.trackers.types import CATHETER, GUIDEWIRE, Detection

NO_MARKS = np.zeros((0, 3))
CLEAR = 0.6  # a probability from which a device counts as fully seen
LEAST_VOTES = 2.0  # pixels of each class, on the two sides of a junction
VOUCHED_PX, VOUCHED_TRUST = 20.0, 0.85  # an end this near the last frame's is believed, gaps and all


def read_mask(segmented: Segmented, classes: int, hints: Hints, prior: Prior) -> Detection:
    prepared, device = segmented.prepared, segmented.maps[DEVICE]
    if not (search := search_routes(segmented, NO_MARKS, ExposedArea(prepared, hints.entry), hints, prior)):
        return Detection()
    last_tip = prepared.from_frame(prior.foremost)
    ways = [way for way, _ in search.ends(last_tip)]
    route = search.route(ways[0])
    if hints.tip:
        route = min(map(search.route, ways), key=lambda route: math.dist(route.path[-1], last_tip))
    path, end_seen = _end_at_edge(smoothed(route.path), device)
    path[:-1] = centred(device, path)[0][:-1]
    doubt = (route.earned - route.score) / max(route.earned, 1)  # what its start and its gaps cost
    trust = min(max(1.5 - 0.75 * doubt, 0), 1)
    if math.dist(path[-1], last_tip) < VOUCHED_PX:
        trust = max(trust, VOUCHED_TRUST)
    detection, spacing_px = Detection(path=prepared.to_frame(path)), hints.spacing_px(prepared.preparation.zoom)

    def report(index: int, to_tip: np.ndarray, confidence: float) -> None:
        detection.points[index] = prepared.to_frame(three_points(to_tip[::-1].copy(), spacing_px))
        detection.confidence[index] = confidence * trust

    leader = hints.lone_device
    if leader is None and classes == 3:
        seen, catheter = values_at(device, path), values_at(segmented.maps[IS_CATHETER], path)
        # The best single change point, so that flickering classes cannot split a device.
        votes = np.cumsum(seen * (2 * catheter - 1))
        at = int(votes.argmax())
        if min(votes[at], votes[at] - votes[-1]) >= LEAST_VOTES:
            before, beyond = (seen * catheter)[max(at - 8, 0) : at + 1], (seen * (1 - catheter))[at + 1 : at + 9]
            to_junction = np.vstack([path[: max(at, 1)], path[at : at + 2].mean(axis=0)])
            report(CATHETER, to_junction, math.sqrt(before.mean() * beyond.mean()))
        elif votes[-1] > 0:
            leader = CATHETER
    report(leader or GUIDEWIRE, path, end_seen)
    return detection


def _end_at_edge(path: np.ndarray, device: np.ndarray) -> tuple[np.ndarray, float]:
    """A skeleton stops short and frays, so drop its end and run on to the edge of the mask.

    Also returns how clearly that end is seen: not at all if it leaves the view.
    """
    width = float(np.median(centred(device, path[-15:])[1]))
    path = centred(device, path[: max(len(path) - round(width / 2), 2)])[0]
    heading = path[-1] - path[-min(len(path), 3 + round(width / 2))]
    heading /= np.hypot(*heading) + 1e-9
    ahead = path[-1] + np.arange(0, 1.5 * width + 3, 0.1)[:, None] * heading
    values = values_at(device, ahead)
    tip = ahead[np.argmax(np.append(values[1:], 0) < min(0.5, values[0]))]
    beyond = tip + 1.5 * heading
    in_view = bool(((beyond >= -0.5) & (beyond <= np.subtract(device.shape[::-1], 0.5))).all())
    clarity = float(np.minimum(values_at(device, path[-12:]) / CLEAR, 1).mean())
    return np.vstack([path, np.linspace(path[-1], tip, int(math.dist(path[-1], tip)) + 2)[1:]]), in_view * clarity
