"""A guidewire and a catheter that suit the vessels on the way to the targets."""

from typing import NamedTuple

import numpy as np

from cathgym.scenarios.devices import MIN_INSERTION_MM, Device
from cathgym.scenarios.library import LIBRARY
from cathgym.scenarios.tree import VesselTree

SPARE_MM = 80.0  # of length, beyond the farthest target
RUN_UP_MM = 70.0  # from the catheter's start to the first fork
TARGET_MARGIN_MM = 40.0  # a target counts as a fork this far before it
LEAD_MM = (3.0, 18.0)  # of the wire at the start; the less, where it would otherwise have passed a fork
FORK_MARGIN_MM = 12.0


class DeviceSet(NamedTuple):
    """Names in the library."""

    guidewire: str
    catheter: str
    friction: float  # assumed. Microdevices are coated, so they slide


STANDARD = DeviceSet("angled", "headhunter", 0.1)
SMALL = DeviceSet("small", "small", 0.1)
MICRO = DeviceSet("microwire", "microcatheter", 0.05)
STANDARD_NARROWEST_MM, SMALL_NARROWEST_MM = 1.0, 0.7  # the least radius on the way that each set needs
STANDARD_TARGETS_MM = 1.8  # and the median radius at the targets
AORTA_MM = 5.0  # a microwire only coils in a vessel of this radius


def choose_devices(tree: VesselTree, routes: list[np.ndarray]) -> DeviceSet:
    radii = tree.nodes_mm[np.concatenate(routes), 3]
    at_targets = np.median([tree.nodes_mm[route[-1], 3] for route in routes])
    if radii.min() >= STANDARD_NARROWEST_MM and at_targets >= STANDARD_TARGETS_MM:
        return STANDARD
    return SMALL if radii.min() >= SMALL_NARROWEST_MM and radii.max() >= AORTA_MM else MICRO


def place_devices(
    chosen: DeviceSet, tree: VesselTree, routes: list[np.ndarray], nearest_mm: float
) -> tuple[Device, Device]:
    """`nearest_mm` is the depth at which the first target stretch begins."""
    first_fork_mm = min(tree.depth_mm[route[tree.branch_of[route] == 0][-1]] for route in routes)
    start_mm = max(min(first_fork_mm, nearest_mm - TARGET_MARGIN_MM) - RUN_UP_MM, MIN_INSERTION_MM)
    lead_mm = np.clip(min(first_fork_mm, nearest_mm) - start_mm - FORK_MARGIN_MM, *LEAD_MM)
    trunk_mm = tree.along_mm[tree.branch_of == 0][-1]
    length_mm = np.ceil(max(tree.depth_mm[route[-1]] for route in routes) / 10) * 10 + SPARE_MM
    return (
        LIBRARY["guidewire"][chosen.guidewire].placed(length_mm, int(min(start_mm + lead_mm, trunk_mm))),
        LIBRARY["catheter"][chosen.catheter].placed(length_mm, int(min(start_mm, trunk_mm))),
    )
