"""The user's own engine, behind checks."""

from typing import Any

import numpy as np

from cathgym.errors import UserError
from cathgym.scenarios import Scenario
from cathgym.user_code import describe_failure, load_code, name_of

EXPECTED = (
    "An engine has reset(scenario, inserted_mm, rotation_rad) and step(advance_mm, rotate_rad), and then "
    "nodes_mm (N, 3), arc_mm (N,), inserted_mm (2,), wall_force_n and tip_force_n"
)


class UserEngine:
    """Reads the engine's state after each call, since the compiled code that uses it checks nothing."""

    def __init__(self, engine: Any) -> None:
        self.name, self.engine = name_of(engine), load_code(engine, "engine", EXPECTED)
        if missing := [method for method in ("reset", "step") if not callable(getattr(self.engine, method, None))]:
            raise self._fault(f"has no {missing[0]} method")

    def reset(self, scenario: Scenario, inserted_mm: np.ndarray, rotation_rad: np.ndarray) -> None:
        self._call("reset", scenario, inserted_mm, rotation_rad)

    def step(self, advance_mm: np.ndarray, rotate_rad: np.ndarray) -> None:
        self._call("step", advance_mm, rotate_rad)

    def _call(self, method: str, *arguments: Any) -> None:
        try:
            getattr(self.engine, method)(*arguments)
        except Exception as error:
            raise self._fault(f"raised {describe_failure(error)}") from error
        self.arc_mm = self._read("arc_mm")
        if self.arc_mm.ndim != 1 or len(self.arc_mm) < 2 or np.diff(self.arc_mm).min() <= 0:
            raise self._fault("has an arc_mm that is not two or more increasing lengths")
        self.nodes_mm = self._read("nodes_mm", (len(self.arc_mm), 3))
        self.inserted_mm = self._read("inserted_mm", (2,))
        self.wall_force_n = float(self._read("wall_force_n", ()))
        self.tip_force_n = float(self._read("tip_force_n", ()))

    def _read(self, name: str, shape: tuple[int, ...] | None = None) -> np.ndarray:
        try:
            numbers = np.array(getattr(self.engine, name), float)
        except Exception as error:
            raise self._fault(f"gave no numbers for {name}: {describe_failure(error)}") from error
        if shape is not None and numbers.shape != shape:
            raise self._fault(f"has {name} of shape {numbers.shape}, not {shape}")
        if not np.isfinite(numbers).all():
            raise self._fault(f"has NaN or infinity in {name}")
        return numbers

    def _fault(self, what: str) -> UserError:
        return UserError(f"engine {self.name} {what}. {EXPECTED}")
