"""The map between image pixels and the scenario's viewing plane."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import tomlkit
from numpy.typing import ArrayLike
from pydantic import ConfigDict, PositiveInt

from cathgym.errors import UserError
from cathgym.storage.settings import Settings, read_settings

FORMAT_VERSION = 2  # version 1 has no picture
MAX_R2 = 1.5  # a lens is fitted inside the frame; far beyond it the polynomial would fold back
INVERSE_ITERATIONS = 20
Row = tuple[float, float, float]


class Lens(Settings):
    """Radial distortion: a pixel at r half-diagonals from the centre truly lies 1 + k1 r^2 + k2 r^4 times as far.

    OpenCV's polynomial runs the other way, from true pixels to seen ones, so its coefficients cannot express this.
    """

    centre_px: tuple[float, float]
    half_diagonal_px: float
    k1: float
    k2: float

    def undistort(self, points: np.ndarray) -> np.ndarray:
        return self.centre_px + (points - self.centre_px) * self._gain(points)

    def distort(self, points: np.ndarray) -> np.ndarray:
        guess = points
        for _ in range(INVERSE_ITERATIONS):
            guess = self.centre_px + (points - self.centre_px) / self._gain(guess)
        return guess

    def _gain(self, points: np.ndarray) -> np.ndarray:
        r2 = np.minimum((((points - self.centre_px) / self.half_diagonal_px) ** 2).sum(axis=-1, keepdims=True), MAX_R2)
        return 1 + self.k1 * r2 + self.k2 * r2**2


class _CalibrationFile(Settings):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    format_version: int
    size_px: tuple[PositiveInt, PositiveInt] | None = None  # a plain scale fits frames of any size
    residual_mm: float
    matrix: tuple[Row, Row, Row]
    picture: bytes | None = None
    lens: Lens | None = None


def project(matrix: np.ndarray, points: ArrayLike) -> np.ndarray:
    mapped = np.asarray(points, float) @ matrix[:, :2].T + matrix[:, 2]
    return mapped[..., :2] / mapped[..., 2:]


@dataclass(frozen=True, eq=False)
class Calibration:
    """An optional lens correction, then a 3x3 homography from pixels to mm."""

    matrix: np.ndarray
    lens: Lens | None = None
    size_px: tuple[int, int] | None = None  # the width and height that it was made at
    residual_mm: float = 0.0
    picture: bytes | None = field(default=None, repr=False)  # a small JPEG of the view that it was made in

    @classmethod
    def of(cls, value: "Calibration | str | Path | ArrayLike") -> "Calibration":
        """A calibration, its file, or a matrix."""
        if isinstance(value, Calibration):
            return value
        if isinstance(value, str | Path):
            stored = read_settings(Path(value), _CalibrationFile, FORMAT_VERSION)
            return cls(cls.of(stored.matrix).matrix, stored.lens, stored.size_px, stored.residual_mm, stored.picture)
        try:
            matrix = np.array(value, float)
        except (TypeError, ValueError):
            matrix = np.zeros(0)
        if matrix.shape != (3, 3) or not np.isfinite(matrix).all() or not np.linalg.det(matrix):
            raise UserError("a calibration is an invertible 3x3 matrix that maps pixels to mm")
        return cls(matrix)

    @classmethod
    def scale(cls, mm_per_px: float, origin_mm: ArrayLike = (0.0, 0.0)) -> Self:
        """`origin_mm` is where the top-left pixel's centre lies."""
        if not 0 < mm_per_px < np.inf:
            raise UserError(f"mm_per_px must be a positive number, not {mm_per_px}")
        matrix = np.diag([mm_per_px, mm_per_px, 1.0])
        matrix[:2, 2] = origin_mm
        return cls(matrix)

    def toml(self) -> str:
        fields: dict[str, object] = {
            "format_version": FORMAT_VERSION,
            "size_px": self.size_px,
            "residual_mm": self.residual_mm,
        }
        fields |= {"matrix": self.matrix.tolist(), "picture": self.picture, "lens": self.lens}
        return tomlkit.dumps(_CalibrationFile.model_validate(fields).model_dump(mode="json", exclude_none=True))

    def check_size(self, frame: np.ndarray) -> None:
        if self.size_px and frame.shape[1::-1] != self.size_px:
            raise UserError(
                f"the calibration was made at {self.size_px[0]}x{self.size_px[1]}, but the frames are "
                f"{frame.shape[1]}x{frame.shape[0]}: calibrate again at this resolution"
            )

    @cached_property
    def _inverse(self) -> np.ndarray:
        return np.linalg.inv(self.matrix)

    def to_mm(self, points_px: ArrayLike) -> np.ndarray:
        return project(self.matrix, self.lens.undistort(np.asarray(points_px, float)) if self.lens else points_px)

    def to_px(self, points_mm: ArrayLike) -> np.ndarray:
        points = project(self._inverse, points_mm)
        return self.lens.distort(points) if self.lens else points

    def mm_per_px(self, at_px: ArrayLike) -> float:
        corner, across, down = self.to_mm(np.add(at_px, [(0, 0), (1, 0), (0, 1)]))
        return float(np.sqrt(abs(np.linalg.det([across - corner, down - corner]))))
