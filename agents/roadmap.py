"""The way to a target as an operator sees it, drawn over the picture."""

from typing import NamedTuple

import numpy as np

from cathgym.scenarios import Scenario
from cathgym.scenarios.tree import rows_at

POINT_MM = 0.5
SEARCH_MM, NEARBY_MM = 60.0, 20.0  # along the way: where a tip is sought, and which stretch it may lie inside
# Where the way crosses itself, the place nearer the expected one wins. These are mm of gap for each mm along the way.
DRIFT_COST, LEAP_COST = 0.05, 0.5
LEAP_MM, LEAP_RADII = 6.0, 1.5  # at a fork in a wide vessel, the nearest point of the centreline does leap so far


class Place(NamedTuple):
    depth_mm: float  # from the entry
    outside_mm: float  # beyond the wall of the way; negative inside
    radius_mm: float


class Roadmap:
    """It runs on to the end of the target's branch, since a wire must pass the target to bring a catheter there."""

    def __init__(self, scenario: Scenario, target: int) -> None:
        tree = scenario.tree
        route = tree.route(tree.spans[tree.branches[tree.branch_of[target]].name].stop - 1)
        nodes, depths_mm = tree.nodes_mm[route], tree.depth_mm[route]
        self._depths_mm = np.arange(0, depths_mm[-1], POINT_MM)
        self._points_mm = rows_at(scenario.project(nodes)[:, :2], depths_mm, self._depths_mm)
        self._radii_mm = np.interp(self._depths_mm, depths_mm, nodes[:, 3])
        self.target_mm, self.end_mm = float(tree.depth_mm[target]), float(depths_mm[-1])
        self.turns_mm = depths_mm[:-1][np.diff(tree.branch_of[route]) != 0]  # where the way enters another branch

    def point_at(self, depth_mm: float) -> np.ndarray:
        return self._points_mm[self._index(depth_mm)]

    def place(self, tip_mm: np.ndarray, expected_mm: float) -> Place:
        near = slice(self._index(expected_mm - SEARCH_MM), self._index(expected_mm + SEARCH_MM) + 1)
        depths, radii = self._depths_mm[near], self._radii_mm[near]
        gaps, drifts = np.hypot(*(self._points_mm[near] - tip_mm).T), np.abs(depths - expected_mm)
        leaps = np.maximum(drifts - LEAP_MM - LEAP_RADII * radii.max(), 0)
        at = int(np.argmin(gaps + DRIFT_COST * drifts + LEAP_COST * leaps))
        outside = (gaps - radii)[np.abs(depths - depths[at]) <= NEARBY_MM].min()
        return Place(float(depths[at]), float(outside), float(radii[at]))

    def _index(self, depth_mm: float) -> int:
        return min(max(int(depth_mm / POINT_MM), 0), len(self._depths_mm) - 1)
