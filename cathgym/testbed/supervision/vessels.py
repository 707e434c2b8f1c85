"""Where along the scenario's vessels a seen tip lies."""

from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import KDTree

from cathgym.scenarios import Scenario
from cathgym.scenarios.tree import NODE_SPACING_MM

# Round each node: its centre first, then toward the faces and corners of a cube.
SPOKES = np.vstack([np.zeros(3), np.eye(3), -np.eye(3), np.array(list(product((-1, 1), repeat=3))) / np.sqrt(3)])
SPOKE_LENGTH = 0.85  # of the radius
SAME_STRETCH_MM = 25.0  # where vessels overlap in the view, one within this of the expected progress is preferred
OTHER_STRETCH_COST = 0.2  # mm of gap for each mm of progress beyond that


class Place(NamedTuple):
    progress_mm: float  # the shortest way from the entry, so never more than the device's length
    depth_mm: float  # from the entry along the centrelines
    outside_mm: float  # beyond the nearest wall; negative inside


class VesselMap:
    """Depth along the centrelines leaps at each fork. The shortest way through the lumen does not."""

    def __init__(self, scenario: Scenario) -> None:
        self._tree = tree = scenario.tree
        self.nodes_mm, self.radii_mm = scenario.project(tree.nodes_mm), tree.nodes_mm[:, 3]
        spokes = SPOKE_LENGTH * self.radii_mm[:, None, None] * SPOKES
        self._points = (self.nodes_mm[:, None] + spokes).reshape(-1, 3)
        reach = np.hypot(self.radii_mm, NODE_SPACING_MM)
        self._within = [np.array(held) for held in KDTree(self._points).query_ball_point(self.nodes_mm, reach)]
        # A ball is convex, so a straight way joins a node's own points to all that its ball holds.
        count, own = len(self._points), np.arange(len(self._points)).reshape(len(reach), -1)
        pairs = [(count * mine[:, None] + held).ravel() for mine, held in zip(own, self._within, strict=True)]
        starts, ends = np.divmod(
            np.unique(np.concatenate([*pairs, count * own[1:, 0] + own[tree.parents[1:], 0]])), count
        )
        lengths = np.linalg.norm(self._points[starts] - self._points[ends], axis=1) + 1e-9
        graph = coo_array((lengths, (starts.astype(np.int32), ends.astype(np.int32))), (count, count))
        self._ways_mm = dijkstra(graph.tocsr(), directed=False, indices=0)
        self.progress_mm = self._ways_mm[own[:, 0]]  # of each node

    def nearest_node(self, tip_mm: np.ndarray, expected_mm: float | None = None) -> int:
        gaps = np.linalg.norm(self.nodes_mm[:, :2] - tip_mm, axis=1)
        costs = np.maximum(gaps - self.radii_mm, 0) + gaps / self.radii_mm.max()
        if expected_mm is not None:
            costs += OTHER_STRETCH_COST * np.maximum(np.abs(self.progress_mm - expected_mm) - SAME_STRETCH_MM, 0)
        return int(costs.argmin())

    def locate(self, tip_mm: np.ndarray, expected_mm: float | None = None) -> Place:
        node = self.nearest_node(tip_mm, expected_mm)
        held, point = self._within[node], np.append(tip_mm, self.nodes_mm[node, 2])
        progress = (self._ways_mm[held] + np.linalg.norm(self._points[held] - point, axis=1)).min()
        outside = (np.linalg.norm(self.nodes_mm[:, :2] - tip_mm, axis=1) - self.radii_mm).min()
        return Place(float(progress), float(self._tree.depth_mm[node]), float(outside))
