"""The 3-D engine: an implicit, quasi-static elastic rod with twist and friction."""

import numpy as np

from cathgym.physics.arrays import device_table, wall_table
from cathgym.physics.engine import DRIVE_FORCE_N, MAX_PENETRATION_MM
from cathgym.physics.rod import kernels
from cathgym.scenarios import Scenario
from cathgym.scenarios.tree import rows_at

SETTLING_STEPS = 4


class RodEngine:
    """`spacing_mm` is the node spacing at the tip. Lowering it, or `tolerance_mm`, trades speed for accuracy.

    `tip_load_n` is a dead load on the tip, as in a bench test of a device.
    """

    def __init__(
        self,
        spacing_mm: float = 2.5,
        tolerance_mm: float = 0.1,
        iterations: int = 6,
        tip_load_n: tuple[float, float, float] = (0.0, 0.0, 0.0),
    ) -> None:
        self._settings = settings = np.zeros(1, kernels.SETTINGS)
        settings["spacing"], settings["tolerance"], settings["iterations"] = spacing_mm, tolerance_mm, iterations
        settings["drive_force"], settings["max_penetration"] = DRIVE_FORCE_N, MAX_PENETRATION_MM
        settings["tip_load"] = tip_load_n
        self._spacing_mm = spacing_mm

    def reset(self, scenario: Scenario, inserted_mm: np.ndarray, rotation_rad: np.ndarray) -> None:
        tree, settings = scenario.tree, self._settings
        self._walls, self._devices = wall_table(tree), device_table(scenario)
        direction = tree.entry_direction
        # Rotation 0 bends the tip within the x-y plane, as on the planar engine.
        side = np.array([-direction[1], direction[0], 0.0]) if abs(direction[2]) < 0.99 else np.eye(3)[0]
        side -= side @ direction * direction
        settings["entry_direction"], settings["entry_side"] = direction, side / np.linalg.norm(side)
        settings["friction"] = scenario.friction
        self._state = state = np.zeros(1, kernels.STATE)
        state["inserted"] = np.maximum(inserted_mm, self._devices["shortest"])
        state["turned"] = state["twist"] = rotation_rad
        length = state["inserted"].max()
        state["count"] = count = int(length / self._spacing_mm) + 2
        # The kernel checks no bounds, so there is room for the longest rod and a few nodes more.
        self._nodes = np.zeros(int(max(self._devices["longest"].max(), length) / self._spacing_mm) + 4, kernels.NODE)
        # Start on the centreline, and let the rod spring out to the walls.
        nodes, arc, trunk = self._nodes[:count], np.linspace(0, length, count), tree.branch_of == 0
        nodes["position"] = rows_at(tree.nodes_mm[trunk, :3], tree.along_mm[trunk], arc)
        tangents = np.diff(nodes["position"], axis=0)
        nodes["tangent"][:-1] = tangents / np.linalg.norm(tangents, axis=1, keepdims=True)
        nodes["arc"] = arc
        nodes["owner"] = np.minimum(np.searchsorted(tree.along_mm[trunk], arc), trunk.sum() - 2)
        for _ in range(SETTLING_STEPS):
            self.step(np.zeros(2), np.zeros(2))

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
