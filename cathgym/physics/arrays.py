"""A scenario as the arrays of records that the compiled kernels read. Units are mm and N."""

from collections.abc import Callable
from functools import wraps
from typing import NamedTuple, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
from scipy.spatial import KDTree

from cathgym.scenarios import Scenario, VesselTree
from cathgym.scenarios.devices import MIN_INSERTION_MM
from cathgym.scenarios.tree import NODE_SPACING_MM

T = TypeVar("T")
VECTOR = (float, 3)


def record_type(**fields: type | tuple[type, int | tuple[int, ...]]) -> np.dtype:
    """Named fields, which compiled code reads as attributes and numpy as `array["name"]`."""
    return np.dtype(list(fields.items()), align=True)


SEGMENT = record_type(
    start=VECTOR,
    axis=VECTOR,  # of unit length
    length=float,
    radius=float,  # at the start
    taper=float,  # the radius gained in each mm
    first=int,  # the first and last segments of this one's branch
    last=int,
)
DEVICE = record_type(
    radius=float,
    shaft_ei=float,
    tip_ei=float,
    soft=float,  # this and the next three are lengths behind the tip
    transition=float,
    bend_from=float,
    bend_to=float,
    curvature=float,
    shortest=float,  # the limits of insertion
    longest=float,
)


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

    segments: np.ndarray  # of SEGMENT
    starts: np.ndarray  # segment i overlaps those of other branches in neighbours[starts[i]:starts[i + 1]]
    neighbours: np.ndarray


@once_per_tree
def wall_table(tree: VesselTree) -> Walls:
    points, radii, n = tree.nodes_mm[:, :3], tree.nodes_mm[:, 3], len(tree.nodes_mm)
    step = np.diff(points, axis=0, append=points[-1:])
    length = np.linalg.norm(step, axis=1) + 1e-9
    first, last = np.array([(span.start, span.stop - 2) for span in tree.spans.values()])[tree.branch_of].T
    segments = np.empty(n, SEGMENT)
    segments["start"], segments["axis"], segments["length"] = points, step / length[:, None], length
    segments["radius"], segments["taper"] = radii, np.diff(radii, append=radii[-1]) / length
    segments["first"], segments["last"] = first, last
    # Every overlap is within twice the larger radius, so the wider node of a pair finds it.
    near = KDTree(points).query_ball_point(points, 2 * radii + NODE_SPACING_MM, return_sorted=False)
    a, b = np.repeat(np.arange(n), [len(row) for row in near]), np.concatenate(near)
    apart = tree.branch_of[a] != tree.branch_of[b]
    a, b = np.concatenate([a[apart], b[apart]]), np.concatenate([b[apart], a[apart]])
    gap = np.linalg.norm(points[a] - points[b], axis=1)
    # Keep the nearest node of each overlapping branch: queries walk on from there.
    order = np.argsort(gap)
    order = order[(gap < radii[a] + radii[b] + NODE_SPACING_MM)[order]]
    _, pick = np.unique(a[order] * len(tree.spans) + tree.branch_of[b[order]], return_index=True)
    a, b = a[order[pick]], b[order[pick]]
    return Walls(segments, np.searchsorted(a, np.arange(n + 1)), np.minimum(b, last[b]))


def device_table(scenario: Scenario) -> np.ndarray:
    """A DEVICE for the guidewire, and one for the catheter."""
    table = np.empty(2, DEVICE)
    for row, device in zip(table, scenario.devices, strict=True):
        row["radius"] = device.diameter_mm / 2
        row["shaft_ei"], row["tip_ei"] = device.stiffness_n_mm2, device.tip_stiffness_n_mm2
        row["soft"], row["transition"] = device.soft_mm, device.transition_mm
        row["bend_from"], row["bend_to"] = device.straight_end_mm, device.straight_end_mm + device.bend_mm
        row["curvature"] = 1 / device.bend_radius_mm
        row["shortest"], row["longest"] = MIN_INSERTION_MM, device.length_mm
    return table
