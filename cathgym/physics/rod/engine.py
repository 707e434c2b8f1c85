"""The 3-D engine: an implicit, quasi-static elastic rod with twist and friction."""

import numpy as np

from cathgym.physics.arrays import device_table, wall_table
from cathgym.physics.engine import DRIVE_FORCE_N, MAX_PENETRATION_MM
from cathgym.physics.rod import kernels as k
from cathgym.scenarios import Scenario
from cathgym.scenarios.tree import rows_at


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
        limits = [tolerance_mm, iterations, DRIVE_FORCE_N, MAX_PENETRATION_MM]
        self._settings = np.array([spacing_mm, 0.0, *limits, *tip_load_n])
        self._now = np.zeros(k.SCALARS)
        self.inserted_mm = self._now[k.INSERTED : k.INSERTED + 2]

    def reset(self, scenario: Scenario, inserted_mm: np.ndarray, rotation_rad: np.ndarray) -> None:
        tree, devices = scenario.tree, device_table(scenario)
        direction = tree.entry_direction
        # Rotation 0 bends the tip within the x-y plane, as on the planar engine.
        side = np.array([-direction[1], direction[0], 0.0]) if abs(direction[2]) < 0.99 else np.eye(3)[0]
        side -= side @ direction * direction
        self._settings[k.FRICTION] = scenario.friction
        self._rod = np.zeros((int(devices[:, k.LONGEST].max() / self._settings[k.SPACING]) + 4, k.STATE_COLUMNS))
        frame = np.array([direction, side / np.linalg.norm(side)])
        self._tables = (*wall_table(tree), devices, frame, self._settings, self._rod, self._now)
        self._now[:] = 0
        self.inserted_mm[:] = np.maximum(inserted_mm, devices[:, k.SHORTEST])
        self._now[k.TURNED : k.TWIST + 2] = np.tile(rotation_rad, 2)
        # Start on the centreline, and let the rod spring out to the walls.
        count = int(self.inserted_mm.max() / self._settings[k.SPACING]) + 2
        arc, trunk = np.linspace(0, self.inserted_mm.max(), count), tree.branch_of == 0
        rod = self._rod[:count]
        rod[:, : k.TANGENT] = rows_at(tree.nodes_mm[trunk, :3], tree.along_mm[trunk], arc)
        tangents = np.diff(rod[:, : k.TANGENT], axis=0)
        rod[:-1, k.TANGENT : k.ARC] = tangents / np.linalg.norm(tangents, axis=1, keepdims=True)
        rod[:, k.ARC] = arc
        rod[:, k.OWNER] = np.minimum(np.searchsorted(tree.along_mm[trunk], arc), trunk.sum() - 2)
        self._now[k.COUNT] = count
        for _ in range(4):
            self.step(np.zeros(2), np.zeros(2))

    def step(self, advance_mm: np.ndarray, rotate_rad: np.ndarray) -> None:
        k.advance_rod(*self._tables, advance_mm, rotate_rad)

    @property
    def nodes_mm(self) -> np.ndarray:
        return self._rod[: int(self._now[k.COUNT]), : k.TANGENT]

    @property
    def arc_mm(self) -> np.ndarray:
        return self._rod[: int(self._now[k.COUNT]), k.ARC]

    @property
    def wall_force_n(self) -> float:
        return float(self._now[k.WALL_FORCE])

    @property
    def tip_force_n(self) -> float:
        return float(self._now[k.TIP_FORCE])

    @property
    def push_force_n(self) -> float:
        """Along the shaft at the entry; negative in tension."""
        return -float(self._rod[0, k.TENSION])

    @property
    def wind_up_rad(self) -> np.ndarray:
        """How far each tip's rotation lags its drive's."""
        return self._now[k.TURNED : k.TWIST] - self._now[k.TWIST : k.TWIST + 2]
