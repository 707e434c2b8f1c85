"""A guidewire and a catheter that suit the vessels on the way to the targets."""

from typing import NamedTuple

import numpy as np

from cathgym.scenarios.devices import DEFAULT_CATHETER, DEFAULT_GUIDEWIRE, MIN_INSERTION_MM, Device, OneBendDevice
from cathgym.scenarios.tree import VesselTree

SPARE_MM = 80.0  # of length, beyond the farthest target
RUN_UP_MM = 70.0  # from the catheter's start to the first fork
TARGET_MARGIN_MM = 40.0  # a target counts as a fork this far before it
LEAD_MM = (3.0, 18.0)  # of the wire at the start; the less, where it would otherwise have passed a fork
FORK_MARGIN_MM = 12.0


class DeviceSet(NamedTuple):
    name: str
    guidewire: Device
    catheter: Device
    friction: float


def _thinned(
    device: OneBendDevice, diameter_mm: float, bend_deg: float, bend_radius_mm: float, **changes: float
) -> Device:
    """A rod's bending stiffness goes with the fourth power of its diameter."""
    softening = (diameter_mm / device.diameter_mm) ** 4
    changes |= {key: round(getattr(device, key) * softening, 2) for key in ("stiffness_n_mm2", "tip_stiffness_n_mm2")}
    changes |= {"diameter_mm": diameter_mm, "bend_deg": bend_deg, "bend_radius_mm": bend_radius_mm}
    return OneBendDevice(**device.model_dump() | changes).in_sections()


# The tips' shapes, the catheter's stiffness and the frictions are assumed. Microdevices are coated, so they slide.
WIRE = DEFAULT_GUIDEWIRE.model_copy(update={"soft_mm": 20.0, "transition_mm": 40.0})
CATHETER = DEFAULT_CATHETER.model_copy(update={"stiffness_n_mm2": 450.0, "tip_stiffness_n_mm2": 150.0})
STANDARD = DeviceSet("0.035 in", _thinned(WIRE, 0.89, 100, 8), _thinned(CATHETER, 1.8, 75, 13), 0.1)
SMALL = DeviceSet("0.018 in", _thinned(WIRE, 0.46, 100, 6), _thinned(CATHETER, 1.0, 75, 10), 0.1)
MICRO = DeviceSet("0.014 in", _thinned(WIRE, 0.36, 72, 8), _thinned(CATHETER, 0.7, 30, 16, straight_end_mm=1), 0.02)
STANDARD_NARROWEST_MM, SMALL_NARROWEST_MM = 1.2, 0.7  # the least radius on the way that each set needs
MICRO_USUAL_MM = 2.2  # a way whose median radius is less takes microdevices


def choose_devices(tree: VesselTree, routes: list[np.ndarray], nearest_mm: float) -> DeviceSet:
    """`nearest_mm` is the depth at which the first target stretch begins."""
    nodes = np.unique(np.concatenate(routes))
    narrowest, usual = tree.nodes_mm[nodes, 3].min(), np.median(tree.nodes_mm[nodes, 3])
    if usual < MICRO_USUAL_MM or narrowest < SMALL_NARROWEST_MM:
        chosen = MICRO
    else:
        chosen = SMALL if narrowest < STANDARD_NARROWEST_MM else STANDARD
    first_fork_mm = min(tree.depth_mm[route[tree.branch_of[route] == 0][-1]] for route in routes)
    start_mm = max(min(first_fork_mm, nearest_mm - TARGET_MARGIN_MM) - RUN_UP_MM, MIN_INSERTION_MM)
    lead_mm = np.clip(min(first_fork_mm, nearest_mm) - start_mm - FORK_MARGIN_MM, *LEAD_MM)
    trunk_mm = tree.along_mm[tree.branch_of == 0][-1]
    length_mm = float(np.ceil(tree.depth_mm[nodes].max() / 10) * 10 + SPARE_MM)

    def placed(device: Device, inserted_mm: float) -> Device:
        return device.model_copy(update={"length_mm": length_mm, "start_mm": float(int(min(inserted_mm, trunk_mm)))})

    return chosen._replace(
        guidewire=placed(chosen.guidewire, start_mm + lead_mm), catheter=placed(chosen.catheter, start_mm)
    )
