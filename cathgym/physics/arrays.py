"""A scenario as the arrays of records that the compiled kernels read. Units are mm and N."""

import math
from collections.abc import Callable
from functools import wraps
from typing import NamedTuple, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
from scipy.ndimage import minimum_filter1d
from scipy.spatial import KDTree

from cathgym.scenarios import Scenario, VesselTree
from cathgym.scenarios.devices import MIN_INSERTION_MM
from cathgym.scenarios.tree import NODE_SPACING_MM

T = TypeVar("T")
VECTOR = (float, 3)
JOINT_RAD = 0.5  # the most that a rod's joint should turn, to follow a bend
CUT_MM = 0.3  # the most that its segments should cut a vessel's bend
EASED_RADII = 2.5  # a device need not follow a kink of the centreline that is tighter than this many vessel radii
SPACING_NODES = 5  # a rod segment may span so many of the tree's


def record_type(**fields: type | tuple[type, int | tuple[int, ...]]) -> np.dtype:
    """Named fields, which compiled code reads as attributes and numpy as `array["name"]`."""
    return np.dtype(list(fields.items()), align=True)


SEGMENT = record_type(
    start=VECTOR,
    axis=VECTOR,  # of unit length
    length=float,
    radius=float,  # at the start
    taper=float,  # the radius gained in each mm
    spacing=float,  # the longest rod segment that follows the vessel here
    first=int,  # the first and last segments of this one's branch
    last=int,
)
SECTION = record_type(
    near=float,  # its ends, as lengths behind the device's tip
    far=float,
    radius=float,
    stiffness=float,  # EI at the near end
    growth=float,  # of the stiffness's logarithm, in each mm
    curvature=float,
)
DEVICE = record_type(
    first=int,  # its sections are those from `first` to before `stop`
    stop=int,
    shaped=float,  # the length behind the tip that holds all its bends
    spacing=float,  # the longest rod segment that follows them
    tip_friction=float,
    shortest=float,  # the limits of insertion
    longest=float,
)


class Devices(NamedTuple):
    each: np.ndarray  # a DEVICE for the guidewire, and one for the catheter
    sections: np.ndarray  # of SECTION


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


def _spacings(segments: np.ndarray) -> np.ndarray:
    index, axes = np.arange(len(segments)), segments["axis"]
    turns = np.linalg.norm(axes - np.roll(axes, 1, axis=0), axis=1)
    turns *= (segments["first"] < index) & (index <= segments["last"])  # a fork is a ridge, and no bend
    bend_mm = np.maximum(segments["length"] / (turns + 1e-9), EASED_RADII * segments["radius"])
    return minimum_filter1d(np.minimum(JOINT_RAD * bend_mm, np.sqrt(8 * CUT_MM * bend_mm)), SPACING_NODES)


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
    segments["spacing"] = _spacings(segments)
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


def device_table(scenario: Scenario) -> Devices:
    each = []
    sections: list[tuple[float, ...]] = []
    for device in scenario.devices:
        first, shaft, tightest = len(sections), device.sections[-1], 1e-9
        for section, far, growth in zip(device.sections, device.ends_mm, device.growths, strict=True):
            near, curvature = far - section.length_mm, math.radians(section.bend_deg) / section.length_mm
            sections.append((near, far, section.diameter_mm / 2, section.stiffness_n_mm2, growth, curvature))
            tightest = max(tightest, abs(curvature))
        sections.append((far, np.inf, shaft.diameter_mm / 2, shaft.stiffness_n_mm2, 0.0, 0.0))
        shape, limits = (device.shaped_mm, JOINT_RAD / tightest), (MIN_INSERTION_MM, device.length_mm)
        each.append((first, len(sections), *shape, device.tip_friction, *limits))
    return Devices(np.array(each, DEVICE), np.array(sections, SECTION))
