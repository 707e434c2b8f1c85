"""What an environment asks of a physics engine."""

from typing import Protocol

import numpy as np

from cathgym.scenarios import Scenario

MAX_PENETRATION_MM = 0.35  # of a device's surface into the wall; a move that needs more is not made


class Engine(Protocol):
    """A guidewire in a catheter. Pairs are ordered guidewire, catheter."""

    @property
    def inserted_mm(self) -> np.ndarray:
        """(2,): the length of each device past the entry."""

    @property
    def nodes_mm(self) -> np.ndarray:
        """(N, 3): the shared centreline, from the entry to the foremost tip."""

    @property
    def arc_mm(self) -> np.ndarray:
        """(N,): the length of device between the entry and each node."""

    @property
    def wall_force_n(self) -> float:
        """The largest force at any contact."""

    @property
    def tip_force_n(self) -> float:
        """The force on the foremost tip."""

    def reset(self, scenario: Scenario, inserted_mm: np.ndarray, rotation_rad: np.ndarray) -> None:
        """Start an episode with the devices this far along the scenario's start route, and turned by these angles."""

    def step(self, advance_mm: np.ndarray, rotate_rad: np.ndarray) -> None:
        """Move each device at the entry, and let them come to rest. The engine keeps them within their lengths."""
