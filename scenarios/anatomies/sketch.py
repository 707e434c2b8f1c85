"""A patient in the making: the traits that every vessel shares, and the vessels drawn so far."""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from cathgym.scenarios.anatomies.tubes import smooth_tube, stands_clear
from cathgym.scenarios.tree import Branch

Drawn = TypeVar("Drawn")
Row = Sequence[float] | np.ndarray
SIDES = {"right": -1, "left": 1}  # the sign of x
AGE_GROUPS_YEARS = ((3.0, 18.0), (18.0, 55.0), (55.0, 92.0))
AGE_GROUP_ENDS = (0.15, 0.4)  # of the share of patients; most strokes are in the old
GROWTH_YEARS = (3, 6, 10, 14, 18)
BODY_GROWTH = (0.58, 0.68, 0.8, 0.93, 1.0)
HEAD_GROWTH = (0.86, 0.91, 0.95, 0.98, 1.0)  # the head and its arteries are nearly grown by school age
MIDLINE_MM = -9.0  # the arch's apex lies to the left of the windpipe
TRIES = 8
INSIDE_SHARE = 0.8  # of its parent's radius: how far from the centreline a vessel may start
MAX_ROWS, MAX_BRANCHES = 6000, 40


class Misfit(Exception):
    """A vessel came out too sharply bent, or touching another."""


@dataclass(frozen=True)
class Physique:
    age_years: float
    size: float  # of the body; 1 is an average adult
    head_size: float
    calibre: float  # of the arteries of the neck and head
    tortuosity: float

    @property
    def midline_mm(self) -> float:
        return MIDLINE_MM * self.size


def draw_physique(rng: np.random.Generator) -> Physique:
    age = rng.uniform(*AGE_GROUPS_YEARS[int(np.searchsorted(AGE_GROUP_ENDS, rng.random()))])
    stature = rng.triangular(0.87, 1, 1.13)
    size = stature * float(np.interp(age, GROWTH_YEARS, BODY_GROWTH))
    head_size = math.sqrt(stature) * float(np.interp(age, GROWTH_YEARS, HEAD_GROWTH))
    usual_tortuosity = 0.12 + max(age - 25, 0) / 95
    tortuosity = min(abs(usual_tortuosity + rng.triangular(-0.35, 0, 0.35)), 1.0)
    return Physique(age, size, head_size, head_size * rng.triangular(0.76, 1, 1.2), tortuosity)


class Sketch:
    """Vessels that are known to fit. A part that does not is rubbed out and drawn again, which keeps resets quick."""

    def __init__(self, rng: np.random.Generator, physique: Physique) -> None:
        self.physique = physique
        self.between = random.Random(int(rng.integers(2**62))).uniform  # far quicker than numpy for single numbers
        self._names: list[str] = []
        self._rows = np.empty((MAX_ROWS, 4))
        self._tubes, self._boxes = np.zeros((3, MAX_BRANCHES), np.int64), np.zeros((MAX_BRANCHES, 2, 4))
        self._starts, self._parents = self._tubes[:2]

    def add(self, name: str, parent: str | None, controls: Sequence[Row] | np.ndarray) -> np.ndarray:
        """Draws a vessel through rows of x, y, z and radius, and returns its rows."""
        rows, gentle = smooth_tube(np.array(controls, float))
        new = len(self._names)
        self._starts[new + 1] = self._starts[new] + len(rows)
        self._rows[self._starts[new] : self._starts[new + 1]] = rows
        self._parents[new] = -1 if parent is None else self._names.index(parent)
        if not (gentle and self._starts_inside(new) and stands_clear(self._rows, self._tubes, self._boxes, new)):
            raise Misfit(name)
        self._names.append(name)
        return rows

    def _starts_inside(self, vessel: int) -> bool:
        if (parent := self._parents[vessel]) < 0:
            return True
        rows, start = self._rows[self._starts[parent] : self._starts[parent + 1]], self._rows[self._starts[vessel]]
        nearest = rows[nearest_row(rows, start)]
        return bool(math.dist(nearest[:3], start[:3]) < INSIDE_SHARE * nearest[3])

    def fit(self, draw: Callable[..., Drawn], *arguments: object) -> Drawn:
        """Calls `draw(self, *arguments)` until its vessels fit. It gives up where earlier ones leave no room."""
        kept = len(self._names)
        for _ in range(TRIES - 1):
            try:
                return draw(self, *arguments)
            except Misfit:
                del self._names[kept:]
        return draw(self, *arguments)

    def branches(self) -> tuple[Branch, ...]:
        return tuple(
            Branch(name, self._rows[start:stop].copy(), self._names[parent] if parent >= 0 else None)
            for name, parent, start, stop in zip(
                self._names, self._parents, self._starts, self._starts[1:], strict=False
            )
        )

    def winding(self, start: Row, end: Row, sway: float, waves: float, fold: float = 0.0) -> np.ndarray:
        """Controls from `start` to `end` for an upright vessel that is longer than the way between them.

        It swings aside by `sway` times that way, in a C at half a wave and an S at one. `fold` tips the swings along
        the vessel, which sharpens them into a kink.
        """
        way = np.subtract(end, start)
        spans = int(4 * waves) + 4
        t = np.arange(spans + 1) / spans
        facing, twist = self.between(0, 2 * math.pi), self.between(-1.2, 1.2)
        swing = sway * np.sin(math.pi * t) * np.cos(2 * math.pi * waves * (t - 0.5) + math.pi * (waves - 0.5))
        rows = start + (t + fold * swing)[:, None] * way
        swing *= math.hypot(*way[:3])
        rows[:, 0] += swing * np.cos(facing + twist * t)
        rows[:, 2] += swing * np.sin(facing + twist * t)
        return rows


def offsets(origin: Row, side: str, scale: float, controls: Sequence[Row]) -> np.ndarray:
    """Rows from controls of mm outward, upward and backward of `origin` in an average adult, and a radius."""
    (x, y, z), outward = map(float, origin[:3]), SIDES[side] * scale
    return np.array([(x + outward * out, y - scale * up, z + scale * back, wide) for out, up, back, wide in controls])


def nearest_row(rows: np.ndarray, point: np.ndarray) -> int:
    return int(np.square(rows[:, :3] - point[:3]).sum(axis=1).argmin())
