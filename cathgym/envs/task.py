"""The goal and the reward."""

import math

import numpy as np
from numba import njit

from cathgym.scenarios import Scenario
from cathgym.scenarios.tree import rows_at
from cathgym.trackers.types import CATHETER, GUIDEWIRE

SEEN_SHARE = 0.7  # of the goal's distance, where only a tracker can judge; the margin covers its error and the depth
RUPTURE_N = 1.5  # a tip that presses this hard may perforate a vessel
PROGRESS_PER_MM, STEP_COST, ARRIVAL_BONUS = 0.02, 0.01, 3.0
FORCE_COST_PER_N, FREE_FORCE_N = 0.05, 0.5
REWARD_TERMS = ("reward_progress", "reward_step", "reward_force", "reward_arrival")
ROUTE_POINTS = 128


@njit(cache=True)
def _way_left(nodes: np.ndarray, distances: np.ndarray, tip: np.ndarray, first: int, stop: int) -> tuple[float, bool]:
    """The shortest way from `tip` through a node that it lies beside, and whether one is in [first, stop)."""
    best, nearest, inside = 1e18, 1e18, False
    fallback = 0.0
    for i in range(len(nodes)):
        gap2 = (nodes[i, 0] - tip[0]) ** 2 + (nodes[i, 1] - tip[1]) ** 2 + (nodes[i, 2] - tip[2]) ** 2
        if gap2 < nodes[i, 3] ** 2 + 2.0:  # nodes are up to 2.5 mm apart
            best = min(best, distances[i] + np.sqrt(gap2))
            inside |= first <= i < stop
        elif gap2 - nodes[i, 3] ** 2 < nearest:
            nearest, fallback = gap2 - nodes[i, 3] ** 2, distances[i] + np.sqrt(gap2)
    return (best if best < 1e9 else fallback), inside


class Task:
    """Bring the tip that the scenario's goal names to one node of the tree."""

    def __init__(self, scenario: Scenario, node: int, tips_mm: np.ndarray) -> None:
        tree = scenario.tree
        self.branch = tree.branches[tree.branch_of[node]].name
        self.target_mm = scenario.project(tree.nodes_mm[node])[:2]
        self._nodes, self._distances = tree.nodes_mm, tree.distances_to(node)
        self._span, self._goal = tree.spans[self.branch], tree.nodes_mm[node, :3].tolist()
        self._scenario, self.node, self._device = scenario, node, scenario.goal.index
        # A wire that leads a catheter may go on past the target, at no loss.
        beyond = np.isclose(self._distances, tree.depth_mm - tree.depth_mm[node])
        self._leading_distances = np.where(beyond, 0.0, self._distances)
        self.left_mm, self._rewarded_mm, _ = self._measure(tips_mm)
        self._bonus = ARRIVAL_BONUS  # paid once, however long the caller steps on

    def route_mm(self) -> np.ndarray:
        """The centreline from the entry to the target, in the viewing plane."""
        tree = self._scenario.tree
        route = tree.route(self.node)
        rows = self._scenario.project(tree.nodes_mm[route])[:, :2]
        depth = tree.depth_mm[route] + 1e-9 * np.arange(len(route))
        return rows_at(rows, depth, np.linspace(0, depth[-1], ROUTE_POINTS))

    def judge(
        self, tips_mm: np.ndarray, wall_force_n: float, tip_force_n: float
    ) -> tuple[bool, tuple[float, float, float, float]]:
        """Whether the goal's tip has arrived, and the terms of this step's reward. `tips_mm` holds both, in 3-D."""
        self.left_mm, rewarded_mm, in_branch = self._measure(tips_mm)
        near = math.dist(tips_mm[self._device].tolist(), self._goal) <= self._scenario.goal.within_mm
        arrived = in_branch and near
        progress, self._rewarded_mm = self._rewarded_mm - rewarded_mm, rewarded_mm
        # A catheter that lies round the bends to its target presses on them whatever is done, so only the tip counts.
        force_n = tip_force_n if self._device == CATHETER else wall_force_n
        bonus = self._bonus * arrived
        self._bonus -= bonus
        force = FORCE_COST_PER_N * max(force_n - FREE_FORCE_N, 0.0)
        return arrived, (PROGRESS_PER_MM * progress, -STEP_COST, -force, bonus)

    def _measure(self, tips_mm: np.ndarray) -> tuple[float, float, bool]:
        """The way left for the goal's tip, the way whose shortening is rewarded, and whether it is in the branch."""
        ends = self._span.start, self._span.stop
        left_mm, in_branch = _way_left(self._nodes, self._distances, tips_mm[self._device], *ends)
        if self._device == GUIDEWIRE:
            return left_mm, left_mm, in_branch
        wire_mm, _ = _way_left(self._nodes, self._leading_distances, tips_mm[GUIDEWIRE], *ends)
        return left_mm, (left_mm + wire_mm) / 2, in_branch
