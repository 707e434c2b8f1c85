"""A scenario as the flat arrays that the compiled kernels read."""

from collections.abc import Callable
from functools import wraps
from typing import NamedTuple, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
from scipy.spatial import KDTree

from cathgym.scenarios import Scenario, VesselTree
from cathgym.scenarios.devices import MIN_INSERTION_MM

T = TypeVar("T")


def once_per_tree(derive: Callable[[VesselTree], T]) -> Callable[[VesselTree], T]:
    """Keeps a result as long as its tree lives: a cohort's for the whole run, and a drawn arch's for one episode."""
    results: WeakKeyDictionary[VesselTree, T] = WeakKeyDictionary()

    @wraps(derive)
    def cached(tree: VesselTree) -> T:
        if tree not in results:
            results[tree] = derive(tree)
        return results[tree]

    return cached


class Walls(NamedTuple):
    """The lumen as a union of tapered capsules. Segment i joins node i to node i + 1."""

    segments: np.ndarray  # start xyz, unit axis xyz, length, start radius, radius slope, first and last index
    starts: np.ndarray  # segment i overlaps those of other branches in neighbours[starts[i]:starts[i + 1]]
    neighbours: np.ndarray


@once_per_tree
def wall_table(tree: VesselTree) -> Walls:
    nodes, n = tree.nodes_mm, len(tree.nodes_mm)
    step = np.diff(nodes, axis=0, append=nodes[-1:])
    length = np.linalg.norm(step[:, :3], axis=1) + 1e-9
    first, last = np.array([(span.start, span.stop - 2) for span in tree.spans.values()])[tree.branch_of].T
    columns = [
        nodes[:, :3],
        step[:, :3] / length[:, None],
        length,
        nodes[:, 3],
        step[:, 3] / length,
        first,
        last,
    ]
    # Every overlap is within twice the larger radius, so the wider node of a pair finds it.
    near = KDTree(nodes[:, :3]).query_ball_point(nodes[:, :3], 2 * nodes[:, 3] + 2.5, return_sorted=False)
    a, b = np.repeat(np.arange(n), [len(row) for row in near]), np.concatenate(near)
    apart = tree.branch_of[a] != tree.branch_of[b]
    a, b = np.concatenate([a[apart], b[apart]]), np.concatenate([b[apart], a[apart]])
    gap = np.linalg.norm(nodes[a, :3] - nodes[b, :3], axis=1)
    # Keep the nearest node of each overlapping branch: queries walk on from there.
    order = np.argsort(gap)
    order = order[(gap < nodes[a, 3] + nodes[b, 3] + 2.5)[order]]
    _, pick = np.unique(a[order] * len(tree.spans) + tree.branch_of[b[order]], return_index=True)
    a, b = a[order[pick]], b[order[pick]]
    return Walls(np.column_stack(columns), np.searchsorted(a, np.arange(n + 1)), np.minimum(b, last[b]))


def device_table(scenario: Scenario) -> np.ndarray:
    """One row a device, in the order of the column names in `kernels`."""
    return np.array(
        [
            (
                d.diameter_mm / 2,
                d.stiffness_n_mm2,
                d.tip_stiffness_n_mm2,
                d.soft_mm,
                d.transition_mm,
                d.straight_end_mm,
                d.straight_end_mm + d.bend_mm,
                1 / d.bend_radius_mm,
                MIN_INSERTION_MM,
                d.length_mm,
            )
            for d in scenario.devices
        ]
    )
