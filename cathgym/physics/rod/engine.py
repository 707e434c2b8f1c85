"""The 3-D engine: an implicit, quasi-static elastic rod with twist and friction."""

import numpy as np

from cathgym.physics.arrays import device_table, wall_table
from cathgym.physics.engine import MAX_PENETRATION_MM
from cathgym.physics.rod import kernels
from cathgym.scenarios import Scenario

SETTLING_STEPS = 4
COARSEST = 3.0  # the shaft's spacing, over the tip's
FINEST_SCALE = 0.5  # a tightly bent tip has down to this share of the spacing


class RodEngine:
    """The defaults are those of the environments.

    Args:
        spacing_mm: of the nodes at the tip, or less if it is tightly bent. Lowering it trades speed for accuracy.
        tolerance_mm, iterations: a step's solve ends at a move this small, or after so many if no wall is crossed.
        tip_load_n: a dead load on the tip, as in a bench test of a device.
        grip_mm: the length from the drive to the entry, which twists too.
        poisson_ratio: sets the stiffness in torsion, GJ = EI / (1 + ratio).
        damping_steps: the time in which a strained device relaxes, in control steps.
    """

    def __init__(
        self,
        spacing_mm: float = kernels.TIP_SPACING_MM,
        tolerance_mm: float = 0.1,
        iterations: int = 6,
        tip_load_n: tuple[float, float, float] = (0.0, 0.0, 0.0),
        *,
        grip_mm: float = 50.0,
        poisson_ratio: float = 0.3,
        damping_steps: float = 0.0,
    ) -> None:
        self._settings = settings = np.zeros(1, kernels.SETTINGS)
        settings["coarsest"], settings["iterations"] = COARSEST * spacing_mm, iterations
        settings["max_penetration"] = MAX_PENETRATION_MM
        settings["tip_load"], settings["damping"] = tip_load_n, damping_steps
        settings["grip"], settings["torsion"] = grip_mm, 1 / (1 + poisson_ratio)
        self._spacing_mm, self._tolerance_mm = spacing_mm, tolerance_mm

    def reset(self, scenario: Scenario, inserted_mm: np.ndarray, rotation_rad: np.ndarray) -> None:
        tree, settings = scenario.tree, self._settings
        self._walls, self._devices = wall_table(tree), device_table(scenario)
        scale = np.clip(self._devices.each["spacing"].min() / kernels.TIP_SPACING_MM, FINEST_SCALE, 1)
        spacing_mm = scale * self._spacing_mm
        settings["scale"], settings["spacing"], settings["tolerance"] = scale, spacing_mm, self._tolerance_mm
        direction = tree.entry_direction
        # Rotation 0 bends the tip within the x-y plane, as on the planar engine.
        side = np.array([-direction[1], direction[0], 0.0]) if abs(direction[2]) < 0.99 else np.eye(3)[0]
        side -= side @ direction * direction
        settings["entry_direction"], settings["entry_side"] = direction, side / np.linalg.norm(side)
        settings["friction"], settings["drive_force"] = scenario.friction, scenario.drive_force_n
        self._state = state = np.zeros(1, kernels.STATE)
        state["inserted"] = np.maximum(inserted_mm, self._devices.each["shortest"])
        state["turned"] = state["twist"] = rotation_rad
        length = state["inserted"].max()
        state["count"] = count = int(length / spacing_mm) + 2
        # The kernel checks no bounds, so there is room for the longest and finest rod, and a few nodes more.
        longest = max(self._devices.each["longest"].max(), length)
        self._nodes = np.zeros(int(longest / (kernels.FINEST * spacing_mm)) + 4, kernels.NODE)
        self._lay(scenario, self._nodes[:count], length)
        for _ in range(SETTLING_STEPS):
            self.step(np.zeros(2), np.zeros(2))

    def _lay(self, scenario: Scenario, nodes: np.ndarray, length: float) -> None:
        """On the centreline, from which the rod springs out to the walls."""
        route = scenario.start_route
        nodes["arc"] = arc = np.linspace(0, length, len(nodes))
        nodes["position"] = scenario.along_start(arc)
        tangents = np.diff(nodes["position"], axis=0)
        nodes["tangent"][:-1] = tangents / np.linalg.norm(tangents, axis=1, keepdims=True)
        owners = route[np.minimum(np.searchsorted(scenario.tree.depth_mm[route], arc), len(route) - 1)]
        nodes["owner"] = np.minimum(owners, self._walls.segments["last"][owners])

    def step(self, advance_mm: np.ndarray, rotate_rad: np.ndarray) -> None:
        nodes, state = self._nodes, self._state
        kernels.advance_rod(self._walls, self._devices, self._settings, nodes, state, advance_mm, rotate_rad)
        # These views are taken anew at each step, because in a copy of the engine they would be views no longer.
        count = state["count"].item()
        self.nodes_mm, self.arc_mm = nodes["position"][:count], nodes["arc"][:count]
        self.inserted_mm: np.ndarray = state["inserted"][0]
        self.wall_force_n: float = state["wall_force"].item()
        self.tip_force_n: float = state["tip_force"].item()

    @property
    def push_force_n(self) -> float:
        """Along the shaft at the entry; negative in tension."""
        return -float(self._nodes["tension"][0])

    @property
    def wind_up_rad(self) -> np.ndarray:
        """How far each tip's rotation lags its drive's."""
        return (self._state["turned"] - self._state["twist"])[0]
