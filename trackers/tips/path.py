"""One path from the entry to the foremost tip, through crossings and across gaps.

Scores are in pixels of clearly seen shaft: strands earn them, and gaps, kinks and a late start cost them.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from cathgym.trackers.tips.ridges import values_at

MAX_STRANDS, BEAM = 48, 12
HEADING_PX = 12
TIP_WORTH = 120.0  # of ending at a marked tip; as much is lost by passing one
END_REACH_PX = 9.0


@dataclass(frozen=True)
class Trace:
    path: np.ndarray  # (N, 2), about 1 px apart, from the entry
    doubt: float  # what its start and its gaps cost, against what it earned: 0 for an unbroken path
    lead: float  # over the best path to another tip, as a share of its own score


def trace(
    strands: list[np.ndarray],
    device: np.ndarray,
    ends: np.ndarray,
    from_entry: Callable[[np.ndarray], np.ndarray],
    opacity: Callable[[np.ndarray], np.ndarray],
    favour: Callable[[np.ndarray], np.ndarray],
    last_tip: np.ndarray,
) -> Trace | None:
    """`ends` holds the marked tips. `opacity` says how well a place could hide a device; `favour` weighs strands.

    Ending near `last_tip`, unless that is NaN, earns half as much as a mark.
    """
    if not strands:
        return None
    worth = np.array([((values_at(device, s) - 0.2) / 0.8 * favour(s)).sum() for s in strands])
    keep = np.argsort(-worth)[:MAX_STRANDS]
    # Way 2i runs along strand i, and way 2i + 1 back.
    ways = [way for i in keep for way in (strands[i], strands[i][::-1])]
    worth = np.repeat(worth[keep], 2)
    back = np.arange(len(ways)) ^ 1
    last = np.array([way[-1] for way in ways])
    heading = _unit(last - np.array([way[-min(HEADING_PX, len(way))] for way in ways]))
    steady = np.array([min(len(way) / HEADING_PX, 1) for way in ways])
    first, first_heading = last[back], -heading[back]
    marked = np.zeros(len(ways))
    for x, y, mass in ends:
        gaps = np.linalg.norm(last - (x, y), axis=1)
        marked = np.maximum(marked, mass * (gaps < min(END_REACH_PX, gaps.min() + 2)))

    gap = first[None] - last[:, None]
    length = np.linalg.norm(gap, axis=2)
    leave = _angle(heading[:, None], _unit(gap)) * steady[:, None]
    arrive = _angle(first_heading[None], _unit(gap)) * steady[None]
    kink = _angle(heading[:, None], first_heading[None]) * np.minimum.outer(steady, steady)
    probes = (last[:, None, None] + gap[:, :, None] * np.linspace(0.1, 0.9, 7)[:, None]).reshape(-1, 2)
    excused = np.minimum(2 * values_at(device, probes) + opacity(probes), 1).reshape(*length.shape, -1).mean(axis=2)
    stray = np.maximum(length - 4, 0) * (0.7 * (1 - 0.8 * excused) + 0.8 * (leave**2 + arrive**2))
    stray += np.maximum(length * (1 - 1.3 * excused) - 25, 0) ** 2 / 15  # in plain view, long gaps are rare
    # A marked end is rarely passed, but two that face each other are the sides of a break.
    facing = (
        np.minimum(marked[:, None], 4 * marked[back][None])
        * np.exp(-(leave**2 + arrive**2))
        * np.minimum.outer(steady, steady)
    )
    passed = np.maximum(marked[:, None] + marked[back][None] / 2 - 1.3 * facing, 0) * np.minimum(length / 6, 1)
    link = 1 + stray + 7 * kink**2 + TIP_WORTH * passed
    start = np.maximum(from_entry(first) - 8, 0)
    start += TIP_WORTH / 2 * marked[back] * (steady == 1)

    best: dict[int, tuple[float, tuple[int, ...]]] = {}  # by last way
    beam: list[tuple[float, tuple[int, ...]]] = [(worth[i] - start[i], (i,)) for i in range(len(ways))]
    while beam:
        grown = []
        for score, route in beam:
            if score <= best.get(route[-1], (-np.inf,))[0]:
                continue
            best[route[-1]] = score, route
            onward = worth - link[route[-1]]
            onward[[*route, *back[list(route)]]] = -np.inf
            grown += [(score + onward[j], (*route, j)) for j in np.argsort(-onward)[:4] if onward[j] > -TIP_WORTH]
        beam = sorted(grown, reverse=True)[: BEAM + len(ways)]
    ending = TIP_WORTH * (marked + np.nan_to_num(np.exp(-np.linalg.norm(last - last_tip, axis=1) / 50)) / 2)
    ranked = sorted(((score + ending[end], route) for end, (score, route) in best.items()), reverse=True)
    score, route = ranked[0]
    rivals = [
        s for s, other in ranked[1:] if other[-1] not in route and np.hypot(*(last[other[-1]] - last[route[-1]])) > 20
    ]
    earned = worth[list(route)].sum()
    pieces = [ways[route[0]]]
    for a, b in pairwise(route):
        pieces += [np.linspace(last[a], first[b], int(length[a, b]) + 1)[1:-1], ways[b]]
    doubt = (earned - best[route[-1]][0]) / max(earned, 1)
    return Trace(np.vstack(pieces), doubt, (score - max(rivals, default=-np.inf)) / max(score, 100))


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-9)


def _angle(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.arccos(np.clip((a * b).sum(axis=-1), -1, 1))
