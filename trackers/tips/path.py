"""Paths from the entry, through crossings and across gaps. The search only proposes; the judge decides.

Scores are in pixels of clearly seen shaft: strands earn them, and gaps, kinks and a late start cost them.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice, pairwise

import numpy as np

from cathgym.trackers.tips.ridges import values_at

MAX_STRANDS, BEAM, BRANCHING = 48, 12, 4
HEADING_PX = 12  # of a strand's end that give its direction
END_REACH_PX = 9.0  # from a strand's end to a mark that belongs to it
UNSEEN = 0.2  # the probability at which a pixel earns nothing
FREE_START_PX, FREE_GAP_PX, LONG_GAP_PX = 8.0, 4.0, 25.0
GAP_COST, EXCUSED_SHARE = 0.7, 0.8  # for each pixel; the share waived where something hides or hints at a device
SWERVE_COST = 0.8  # for each pixel of a gap, and squared radian between it and its strands
LONG_GAP_COST = 1 / 15  # for each squared pixel: in plain view, long gaps are rare
KINK_COST = 7.0  # for each squared radian
TIP_WORTH = 120.0  # of ending at a marked tip; as much is lost by passing one

AtPoints = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Route:
    path: np.ndarray  # (N, 2), about 1 px apart, from the entry
    score: float
    earned: float
    link_cost: float  # of its gaps and kinks
    start_mass: float  # of a tip's mark at its start


class _Ways:
    """Each strand in both directions: way 2i runs along strand i, and way 2i + 1 back."""

    def __init__(self, strands: list[np.ndarray], marks: np.ndarray) -> None:
        self.points = [way for strand in strands for way in (strand, strand[::-1])]
        self.reverse = np.arange(len(self.points)) ^ 1
        self.last = np.array([way[-1] for way in self.points])
        self.first = self.last[self.reverse]
        self.heading = _unit(self.last - np.array([way[-min(HEADING_PX, len(way))] for way in self.points]))
        self.steady = np.array([min(len(way) / HEADING_PX, 1) for way in self.points])  # trust in the heading
        self.mark = np.full(len(self.points), -1)  # the strongest that each way ends at
        for number, (x, y, _) in reversed(list(enumerate(marks))):
            gaps = np.linalg.norm(self.last - (x, y), axis=1)
            self.mark[gaps < min(END_REACH_PX, gaps.min() + 2)] = number
        self.mass = np.append(marks[:, 2], 0)[self.mark]


class RouteSearch:
    """The best route to each end of each strand.

    `marks` are rows of x, y and mass. `opacity` says how well a place could hide a device; `favour` weighs strands.
    """

    def __init__(
        self,
        strands: list[np.ndarray],
        device: np.ndarray,
        marks: np.ndarray,
        from_entry: Callable[[list[np.ndarray]], np.ndarray],
        opacity: AtPoints,
        favour: AtPoints,
    ) -> None:
        worth = np.array([((values_at(device, s) - UNSEEN) / (1 - UNSEEN) * favour(s)).sum() for s in strands])
        kept = np.argsort(-worth)[:MAX_STRANDS]
        self._ways = ways = _Ways([strands[i] for i in kept], marks)
        self._worth = np.repeat(worth[kept], 2)
        self._link = _link_costs(ways, device, opacity)
        late = from_entry(ways.points)
        start = np.maximum(late - FREE_START_PX, 0.01 * late)  # the second only tells which way a stub runs
        start += TIP_WORTH / 2 * ways.mass[ways.reverse] * (ways.steady == 1)
        self._best = self._search(start)

    def ends(self, near: np.ndarray) -> list[tuple[int, int]]:
        """Each way with its mark (or -1), most promising first. Ending at `near` earns half as much as a mark."""
        closeness = np.nan_to_num(np.exp(-np.linalg.norm(self._ways.last - near, axis=1) / 50))
        bonus = TIP_WORTH * (self._ways.mass + closeness / 2)
        ranked = sorted(self._best, key=lambda way: -self._best[way][0] - bonus[way])
        return [(way, int(self._ways.mark[way])) for way in ranked]

    def route(self, way: int) -> Route:
        ways, (score, chain) = self._ways, self._best[way]
        pieces = [ways.points[chain[0]]]
        for a, b in pairwise(chain):
            count = int(np.hypot(*(ways.last[a] - ways.first[b]))) + 1
            pieces += [np.linspace(ways.last[a], ways.first[b], count)[1:-1], ways.points[b]]
        link_cost = sum(self._link[a, b] - 1 for a, b in pairwise(chain))
        start_mass = ways.mass[ways.reverse[chain[0]]]
        earned = self._worth[list(chain)].sum()
        return Route(np.vstack(pieces), score, earned, link_cost, start_mass)

    def _search(self, start: np.ndarray) -> dict[int, tuple[float, tuple[int, ...]]]:
        best: dict[int, tuple[float, tuple[int, ...]]] = {}
        beam: list[tuple[float, tuple[int, ...]]] = [
            (s, (way,)) for way, s in enumerate((self._worth - start).tolist())
        ]
        gains = self._worth - self._link
        onward = [
            [(way, row[way]) for way in order if row[way] > -TIP_WORTH]
            for order, row in zip(np.argsort(-gains).tolist(), gains.tolist(), strict=True)
        ]
        while beam:
            grown = []
            for score, chain in beam:
                if score <= best.get(chain[-1], (-np.inf,))[0]:
                    continue
                best[chain[-1]] = score, chain
                unused = ((way, gain) for way, gain in onward[chain[-1]] if way not in chain and way ^ 1 not in chain)
                grown += [(score + gain, (*chain, way)) for way, gain in islice(unused, BRANCHING)]
            beam = sorted(grown, reverse=True)[: BEAM + len(start)]
        return best


def _link_costs(ways: _Ways, device: np.ndarray, opacity: AtPoints) -> np.ndarray:
    """[a, b]: what it costs to go on from the end of way a along way b."""
    gap = ways.first[None] - ways.last[:, None]
    length, first_heading = np.linalg.norm(gap, axis=2), -ways.heading[ways.reverse]
    steady = np.minimum.outer(ways.steady, ways.steady)
    leave = _angle(ways.heading[:, None], _unit(gap)) * ways.steady[:, None]
    arrive = _angle(first_heading[None], _unit(gap)) * ways.steady[None]
    swerve = leave**2 + arrive**2
    kink = _angle(ways.heading[:, None], first_heading[None]) * steady
    probes = (ways.last[:, None, None] + gap[:, :, None] * np.linspace(0.1, 0.9, 7)[:, None]).reshape(-1, 2)
    excused = np.minimum(2 * values_at(device, probes) + opacity(probes), 1).reshape(*length.shape, -1).mean(axis=2)
    cost = np.maximum(length - FREE_GAP_PX, 0) * (GAP_COST * (1 - EXCUSED_SHARE * excused) + SWERVE_COST * swerve)
    in_plain_view = length * (1 - 1.3 * excused)
    cost += LONG_GAP_COST * np.maximum(in_plain_view - LONG_GAP_PX, 0) ** 2
    # A marked end is rarely passed, but two that face each other are the sides of a break.
    left, reached = ways.mass[:, None], ways.mass[ways.reverse][None]
    facing = np.minimum(left, 4 * reached) * np.exp(-swerve) * steady
    passed = np.maximum(left + reached / 2 - 1.3 * facing, 0) * np.clip((length - 2) / 4, 0, 1)
    return 1 + cost + KINK_COST * kink**2 + TIP_WORTH * passed


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-9)


def _angle(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.arccos(np.clip((a * b).sum(axis=-1), -1, 1))
