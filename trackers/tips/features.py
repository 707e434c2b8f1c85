"""What the judge is told about each candidate for the foremost tip."""

import math
from typing import NamedTuple

import numpy as np

from cathgym.trackers.hints import Hints, Prior
from cathgym.trackers.segmentation.maps import DEVICE, FREE_END, IS_CATHETER, JUNCTION, Segmented
from cathgym.trackers.segmentation.preprocess import PreparedFrame
from cathgym.trackers.tips.candidates import DISTAL_PX, NEAR_LAST_PX, SAME_SHAFT_PX, Candidate, opacity, propose
from cathgym.trackers.tips.entry import ExposedArea
from cathgym.trackers.tips.ridges import log_mass, mass_at, nearest_on, values_at

TAIL_PX, STRETCH_PX = 12, 15  # lengths of path that features average over
TURN_PX, SHAPE_PX = 8, 150  # a turn is measured over the first, on so much of the path behind the end
SEEN = 0.3  # the probability from which a pixel of path counts as seen
BEST_WIDTH_PX = 3.5  # the network sees best at about this width
NEAR_LAST_PATH_PX = 20.0


class TipFeatures(NamedTuple):
    """Lengths are in pixels of the prepared frame. A `log_` length is log(1 + length / 10)."""

    mark: float  # the mass of the network's mark at the end
    log_mark: float
    junction_mark: float  # a catheter's tip is marked there, so a wire may go on
    start_mark: float  # the other end looks like a tip too
    tail: float  # the device's probability just behind the end,
    distal: float  # over the last few centimetres,
    shaft: float  # wherever the path is seen,
    weakest: float  # and on its worst stretch
    tail_catheter: float  # how much like a catheter the tail looks,
    shaft_catheter: float  # and the whole shaft
    passed_mark: float  # the strongest free end that the path runs through
    sharpest_turn: float  # in radians
    turn_at_junction: float  # a wire leaves a catheter straight on, and a jet at any angle
    swells: float  # the log of the most that it widens toward the end; a device does not
    log_length: float
    log_unseen: float  # in plain view
    log_hidden: float  # behind something dark
    log_link_cost: float
    log_behind_best: float  # how much the best route of this zoom outscores it
    log_from_entry: float  # of its start; 0 with no entry given
    log_from_edge: float
    entry_given: float
    leads_inward: float  # its end is farther from the entry than its start; from -1 to 1
    at_edge: float  # the end lies on the exposed area's edge
    goes_under: float  # it is far darker ahead of the end than beside it: a shutter or a fitting may hide the rest
    ahead: float  # the device's probability straight on
    odd_width: float
    coarser: float  # than the working zoom
    finer: float
    log_continued: float  # the longest that another candidate goes on past this end
    continued_to_mark: float  # and the strongest mark that one reaches so
    turn_beyond: float  # how sharply the longest turns off here
    thorough: float  # turned copies and other zooms were read; only then do the next two apply
    log_mark_elsewhere: float  # at this end, at another zoom
    distal_elsewhere: float
    tracked: float  # the trust in the track; it scales the next six
    near_last: float
    near_last_moved: float  # the same, for a track that has travelled
    log_from_last: float
    on_last_path: float
    log_growth: float  # of the path since it was last traced, either way
    other_width: float  # the log of its ratio to the last, either way
    appeared: float  # the last few centimetres are not in the still background
    stood_there: float  # they are, and the background is known


def log_length(length: float) -> float:
    return math.log1p(max(length, 0) / 10)


def _length(path: np.ndarray) -> float:
    return float(np.hypot(*np.diff(path, axis=0).T).sum())


def _heading(path: np.ndarray, index: int) -> np.ndarray:
    step = path[index] - path[max(index - 6, 0)]
    return step / (math.hypot(*step) + 1e-9)


def _goes_under(prepared: PreparedFrame, tip: np.ndarray, ahead: np.ndarray) -> float:
    aside = ahead[::-1] * (1, -1)
    probes = tip + np.array([8 * ahead, 12 * ahead, 10 * aside - 6 * ahead, -10 * aside - 6 * ahead])
    x, y = np.clip(probes, 0, np.subtract(prepared.grey.shape[::-1], 1)).astype(int).T
    levels = prepared.grey[y, x] + 0.05 * prepared.white
    return min(max(math.log(levels[2:].max() / levels[:2].max()) - 0.3, 0), 1)


def _turns(path: np.ndarray) -> np.ndarray:
    """The change of heading at each point, in radians. It is 0 near the ends."""
    turns, steps = np.zeros(len(path)), (path[TURN_PX:] - path[:-TURN_PX]) @ np.array([1, 1j])
    turns[TURN_PX:-TURN_PX] = np.abs(np.angle(steps[TURN_PX:] * steps[:-TURN_PX].conj()))
    return turns


def _shape(candidate: Candidate) -> dict[str, float]:
    maps, path, seen = candidate.segmented.maps, candidate.path, candidate.seen
    turns, catheter = _turns(path[-SHAPE_PX:]), values_at(maps[IS_CATHETER], path) * seen
    distal = slice(max(len(path) - 2 * DISTAL_PX, 2 * TURN_PX), None)  # a shaft looks narrow where it comes into view
    clear = np.log(candidate.widths[distal][seen[distal] > 2 * SEEN] + 1)
    widths = np.convolve(clear, np.full(TURN_PX, 1 / TURN_PX), "valid") if len(clear) > TURN_PX else np.zeros(1)
    return {
        "tail_catheter": catheter[-TAIL_PX:].sum() / (seen[-TAIL_PX:].sum() + 0.5),
        "shaft_catheter": catheter.sum() / (seen.sum() + 0.5),
        "passed_mark": math.sqrt(values_at(maps[FREE_END], path[TURN_PX:-TURN_PX]).max(initial=0)),
        "sharpest_turn": turns.max(),
        "turn_at_junction": (turns * np.sqrt(values_at(maps[JUNCTION], path[-SHAPE_PX:]))).max(),
        "swells": (widths - np.minimum.accumulate(widths)).max(),
    }


def _continuation(candidate: Candidate, rivals: list[Candidate]) -> dict[str, float]:
    """How the other candidates go on past this one's end."""
    longest, strongest, turn, (x, y) = 0.0, 0.0, 0.0, candidate.path_px[-1]
    heading = _heading(candidate.path_px, len(candidate.path_px) - 1)
    for rival in rivals:
        at, gap = nearest_on(rival.path_px, x, y)
        passes = gap < SAME_SHAFT_PX and math.dist(rival.path_px[-1], (x, y)) > SAME_SHAFT_PX
        if passes and (beyond := float(rival.seen[at + 1 :].sum())) > 3 and _heading(rival.path_px, at) @ heading > 0:
            if beyond > longest:
                longest, turn = beyond, _turns(rival.path[max(at - 2 * TURN_PX, 0) : at + 2 * TURN_PX]).max()
            strongest = max(strongest, rival.mass)
    return {"log_continued": log_length(longest), "continued_to_mark": strongest, "turn_beyond": turn}


def _elsewhere(candidate: Candidate, others: list[Segmented]) -> tuple[float, float]:
    """The best support at another zoom, for the mark and for the last few centimetres."""
    marks, shafts = [], []
    for other in others:
        distal = other.prepared.from_frame(candidate.path_px[-DISTAL_PX:])
        marks.append(log_mass(mass_at(other.maps[FREE_END], *distal[-1])))
        shafts.append(float(values_at(other.maps[DEVICE], distal).mean()) - 0.5)
    return max(marks, default=0.0), max(shafts, default=0.0)


def _describe(
    candidate: Candidate, rivals: list[Candidate], views: list[Segmented], area: ExposedArea, hints: Hints, prior: Prior
) -> dict[str, float]:
    path, seen, route, segmented = candidate.path, candidate.seen, candidate.route, candidate.segmented
    zoom, tip, ahead = segmented.prepared.preparation.zoom, path[-1], _heading(path, len(path) - 1)
    start_from_entry, tip_from_entry = area.from_entry([path, path[-1:]])
    hidden = opacity(segmented.prepared, path)
    start_from_edge, tip_from_edge = area.from_edge(path[[0, -1]])
    mark_elsewhere, distal_elsewhere = _elsewhere(candidate, [view for view in views if view is not segmented])
    best_score = max(rival.route.score for rival in rivals if rival.segmented is segmented)
    from_last = math.dist(candidate.path_px[-1], prior.foremost) * zoom if prior.trust else 0.0
    near_last = prior.trust * math.exp(-from_last / NEAR_LAST_PX)
    on_last_path = growth = other_width = 0.0
    if prior.path is not None:
        other_width = abs(math.log((candidate.width_px + 1) / (prior.width_px + 1)))
        growth = abs(_length(candidate.path_px) - _length(prior.path)) * zoom
        gaps = np.array([nearest_on(prior.path, x, y)[1] for x, y in candidate.path_px[:: max(len(path) // 8, 1)]])
        on_last_path = float(np.exp(-gaps * zoom / NEAR_LAST_PATH_PX).mean())
    appeared = float(prior.appeared(candidate.path_px[-DISTAL_PX:]).mean()) if prior.appeared else 0.0
    return {
        **_shape(candidate),
        **_continuation(candidate, rivals),
        "mark": candidate.mass,
        "log_mark": log_mass(candidate.mass),
        "junction_mark": mass_at(segmented.maps[JUNCTION], *tip),
        "start_mark": route.start_mass,
        "tail": seen[-TAIL_PX:].mean(),
        "distal": seen[-DISTAL_PX:].mean(),
        "shaft": seen @ seen / (seen.sum() + 1),
        "weakest": np.convolve(seen, np.full(STRETCH_PX, 1 / STRETCH_PX), "valid").min(),
        "log_length": log_length(seen.sum()),
        "log_unseen": log_length((seen < SEEN) @ (1 - hidden)),
        "log_hidden": log_length((seen < SEEN) @ hidden),
        "log_link_cost": log_length(route.link_cost),
        "log_behind_best": log_length(best_score - route.score),
        "log_from_entry": log_length(start_from_entry) if hints.entry else 0.0,
        "log_from_edge": log_length(start_from_edge) * (not isinstance(hints.entry, tuple)),
        "entry_given": hints.entry is not None,
        "leads_inward": math.tanh((tip_from_entry - start_from_entry) / DISTAL_PX),
        "at_edge": math.exp(-tip_from_edge / 6),
        "goes_under": _goes_under(segmented.prepared, tip, ahead),
        "ahead": values_at(segmented.maps[DEVICE], tip + np.arange(4, 16, 2)[:, None] * ahead).mean(),
        "odd_width": abs(math.log((candidate.width_px * zoom + 1) / (BEST_WIDTH_PX + 1))),
        "coarser": zoom < views[0].prepared.preparation.zoom,
        "finer": zoom > views[0].prepared.preparation.zoom,
        "thorough": len(views) > 1,
        "log_mark_elsewhere": mark_elsewhere,
        "distal_elsewhere": distal_elsewhere,
        "tracked": prior.trust,
        "near_last": near_last,
        "near_last_moved": near_last * prior.has_moved,
        "log_from_last": prior.trust * log_length(from_last),
        "on_last_path": prior.trust * on_last_path,
        "log_growth": prior.trust * log_length(growth),
        "other_width": prior.trust * other_width,
        "appeared": appeared,
        "stood_there": max(1 - 4 * appeared, 0) if prior.appeared else 0.0,
    }


def find_candidates(views: list[Segmented], hints: Hints, prior: Prior) -> list[Candidate]:
    """From one frame, segmented at one or more zooms. The first is the working zoom."""
    areas = [ExposedArea(view.prepared, hints.entry) for view in views]
    groups = [propose(view, area, hints, prior) for view, area in zip(views, areas, strict=True)]
    candidates = [candidate for group in groups for candidate in group]
    for group, area in zip(groups, areas, strict=True):
        for candidate in group:
            candidate.features = TipFeatures(**_describe(candidate, candidates, views, area, hints, prior))
    return candidates
