"""The map between image pixels and the scenario's viewing plane."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike


def _apply(matrix: np.ndarray, points: ArrayLike) -> np.ndarray:
    mapped = np.asarray(points, float) @ matrix[:, :2].T + matrix[:, 2]
    return mapped[..., :2] / mapped[..., 2:]


@dataclass(frozen=True, eq=False)
class Calibration:
    """A 3x3 homography from pixels to mm."""

    matrix: np.ndarray

    @classmethod
    def of(cls, value: "Calibration | ArrayLike") -> "Calibration":
        if isinstance(value, Calibration):
            return value
        matrix = np.array(value, float)
        if matrix.shape != (3, 3) or not np.isfinite(matrix).all() or not np.linalg.det(matrix):
            raise ValueError("a calibration is an invertible 3x3 matrix that maps pixels to mm")
        return cls(matrix)

    @classmethod
    def scale(cls, mm_per_px: float, origin_mm: ArrayLike = (0.0, 0.0)) -> Self:
        """`origin_mm` is where the top-left pixel's centre lies."""
        if not 0 < mm_per_px < np.inf:
            raise ValueError(f"mm_per_px must be a positive number, not {mm_per_px}")
        matrix = np.diag([mm_per_px, mm_per_px, 1.0])
        matrix[:2, 2] = origin_mm
        return cls(matrix)

    @cached_property
    def _inverse(self) -> np.ndarray:
        return np.linalg.inv(self.matrix)

    def to_mm(self, points_px: ArrayLike) -> np.ndarray:
        return _apply(self.matrix, points_px)

    def to_px(self, points_mm: ArrayLike) -> np.ndarray:
        return _apply(self._inverse, points_mm)

    def mm_per_px(self, at_px: ArrayLike) -> float:
        corner, across, down = self.to_mm(np.add(at_px, [(0, 0), (1, 0), (0, 1)]))
        return float(np.sqrt(abs(np.linalg.det([across - corner, down - corner]))))
