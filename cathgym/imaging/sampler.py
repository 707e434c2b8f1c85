"""Random numbers, textures and curves for drawing scenes."""

import math
from collections.abc import Sequence
from typing import TypeVar

import cv2
import numpy as np

Range = tuple[float, float]
Option = TypeVar("Option")


class Sampler:
    """Draws from a bench's range of appearances, or with `wide` from the segmenter's training range."""

    def __init__(self, rng: np.random.Generator, shape: tuple[int, int], wide: bool) -> None:
        self.rng = rng
        self.shape = shape
        self.wide = wide

    def of(self, bench: float, wide: float | None = None) -> bool:
        return self.rng.random() < (wide if self.wide and wide is not None else bench)

    def linear(self, bench: Range, wide: Range | None = None) -> float:
        low, high = wide if self.wide and wide else bench
        return low + (high - low) * self.rng.random()

    def log(self, bench: Range, wide: Range | None = None) -> float:
        low, high = wide if self.wide and wide else bench
        return low * (high / low) ** self.rng.random()

    def count(self, per_tile: float) -> int:
        """How many things to scatter, given the mean for a 160 px square; larger frames are sparser."""
        return int(self.rng.poisson(per_tile * math.sqrt(self.shape[0] * self.shape[1]) / 160))

    def one_of(self, options: Sequence[Option]) -> Option:
        return options[int(self.rng.integers(len(options)))]

    def sign(self) -> float:
        return 1.0 if self.of(0.5) else -1.0

    def point(self) -> np.ndarray:
        return self.rng.random(2) * self.shape[::-1]

    def blank(self) -> np.ndarray:
        return np.zeros(self.shape, np.float32)

    def field(self, grain_px: float) -> np.ndarray:
        """Smooth noise of about unit spread."""
        h, w = self.shape
        coarse = self.rng.standard_normal((int(h / grain_px) + 3, int(w / grain_px) + 3), np.float32)
        return cv2.resize(coarse, (w, h), interpolation=cv2.INTER_CUBIC)

    def patches(self, grain_px: float, level: float, sharpness: float = 1.0) -> np.ndarray:
        """Islands in [0, 1] where a field passes `level`."""
        return np.clip((self.field(grain_px) - level) * sharpness, 0, 1)

    def wave(self, n: int, grain: float) -> np.ndarray:
        """Smooth noise along a line of `n` samples."""
        coarse = self.rng.standard_normal((1, int(n / grain) + 3))
        return cv2.resize(coarse, (n, 1), interpolation=cv2.INTER_CUBIC)[0]

    def curve(self, length_px: float, bend: float = 0.012, through: np.ndarray | None = None) -> np.ndarray:
        """A smooth curve with 3 px steps, centred on a point; `bend` is its typical curvature."""
        n = max(int(length_px / 3), 4)
        heading = self.linear((0, 2 * math.pi)) + np.cumsum(3 * bend * self.wave(n, 25))
        points = np.cumsum(3 * np.column_stack([np.cos(heading), np.sin(heading)]), axis=0)
        return points - points[n // 2] + (self.point() if through is None else through)

    def tube(self, radius_px: float, length_px: float = 0.0, bend: float = 0.01) -> np.ndarray:
        points = self.curve(length_px or 2 * max(self.shape), bend)
        return np.column_stack([points, radius_px * np.exp(0.12 * self.wave(len(points), 15))])


def blur(image: np.ndarray, sigma_px: float) -> np.ndarray:
    if sigma_px < 0.25:
        return image
    if sigma_px > 3:  # two boxes cost the same at any width
        box = (2 * round(1.2 * sigma_px) + 1,) * 2
        return cv2.blur(cv2.blur(image, box), box)
    size = 2 * math.ceil(2.5 * sigma_px) + 1
    return cv2.GaussianBlur(image, (size, size), sigma_px)
