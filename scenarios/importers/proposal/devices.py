"""A guidewire and a catheter that suit the vessels on the way to the targets."""

from dataclasses import dataclass

import numpy as np

from cathgym.scenarios.anatomies.arch import SELECTIVE_CATHETER
from cathgym.scenarios.devices import DEFAULT_GUIDEWIRE, MIN_INSERTION_MM, Device
from cathgym.scenarios.tree import VesselTree

SPARE_MM = 80.0  # of length, beyond the farthest target
RUN_UP_MM = 70.0  # from the catheter's start to the first fork
TARGET_MARGIN_MM = 40.0  # a target counts as a fork this far before it
LEAD_MM = (3.0, 18.0)  # of the wire at the start; the less, where it would otherwise have passed a fork
FORK_MARGIN_MM = 12.0
# A tip that turns into a side branch, at its full size.
HOOKED_WIRE = DEFAULT_GUIDEWIRE.model_copy(
    update={"bend_deg": 100, "bend_radius_mm": 8, "soft_mm": 20, "transition_mm": 40}
)


@dataclass(frozen=True)
class Size:
    """A usual pair of devices, and the vessels that it needs."""

    name: str
    guidewire_mm: float
    catheter_mm: float
    narrowest_mm: float  # the least radius on the way
    usual_mm: float  # the least median radius on the way
    bend_scale: float  # on the tips' lengths


SIZES = (
    Size("0.035 in", 0.89, 1.8, narrowest_mm=1.2, usual_mm=2.2, bend_scale=1.0),
    Size("0.018 in", 0.46, 1.0, narrowest_mm=0.8, usual_mm=2.2, bend_scale=0.6),
    Size("0.014 in", 0.36, 0.7, narrowest_mm=0.0, usual_mm=0.0, bend_scale=0.35),
)


def choose_devices(tree: VesselTree, routes: list[np.ndarray], nearest_mm: float) -> tuple[Device, Device, str]:
    """Also the size's name. `nearest_mm` is the depth at which the first target stretch begins."""
    nodes = np.unique(np.concatenate(routes))
    narrowest, usual = tree.nodes_mm[nodes, 3].min(), np.median(tree.nodes_mm[nodes, 3])
    size = next(size for size in SIZES if narrowest >= size.narrowest_mm and usual >= size.usual_mm)
    first_fork_mm = min(tree.depth_mm[route[tree.branch_of[route] == 0][-1]] for route in routes)
    clear_mm = min(first_fork_mm, nearest_mm - TARGET_MARGIN_MM)
    start_mm = max(clear_mm - RUN_UP_MM, MIN_INSERTION_MM)
    lead_mm = np.clip(min(first_fork_mm, nearest_mm) - start_mm - FORK_MARGIN_MM, *LEAD_MM)
    trunk_mm = np.floor(tree.along_mm[tree.branch_of == 0][-1])
    length_mm = np.ceil(tree.depth_mm[nodes].max() / 10) * 10 + SPARE_MM
    guidewire, catheter = (
        _resized(device, diameter_mm, size.bend_scale, length_mm, min(round(float(inserted_mm)), trunk_mm))
        for device, diameter_mm, inserted_mm in (
            (HOOKED_WIRE, size.guidewire_mm, start_mm + lead_mm),
            (SELECTIVE_CATHETER, size.catheter_mm, start_mm),
        )
    )
    return guidewire, catheter, size.name


def _resized(device: Device, diameter_mm: float, bend_scale: float, length_mm: float, start_mm: float) -> Device:
    """A rod's bending stiffness goes with the fourth power of its diameter."""
    softening = (diameter_mm / device.diameter_mm) ** 4
    changes = {"diameter_mm": diameter_mm, "length_mm": length_mm, "start_mm": start_mm}
    changes |= {key: round(getattr(device, key) * softening, 2) for key in ("stiffness_n_mm2", "tip_stiffness_n_mm2")}
    changes |= {key: round(getattr(device, key) * bend_scale, 1) for key in ("bend_radius_mm", "straight_end_mm")}
    return Device(**device.model_dump() | changes)
