"""The aorta of a generated patient, and the mouths of the branches on its arch."""

import math
from dataclasses import dataclass

import numpy as np

from cathgym.scenarios.anatomies.sketch import SIDES, Sketch, nearest_row, offsets

ARCH_CONTROLS_DEG = range(-90, 91, 30)
WIDENING_PER_YEAR = 0.0035  # an adult's aorta keeps widening
NARROW_ISTHMUS_SHARE = 0.08  # as after the repair of a coarctation
FLARE = 1.3  # of a branch's radius, where it meets the aorta's wall


@dataclass(frozen=True)
class Arch:
    """Half an ellipse with its apex at the origin, in an upright plane turned by the obliquity."""

    half_width_mm: float
    rise_mm: float
    radius_mm: float
    bow_mm: float  # out of its plane, to the left and the front, round the windpipe
    peak: float  # 0 is round, and more is pointed
    obliquity_deg: float

    def placed(self, across: float, down: float, behind: float) -> tuple[float, float, float]:
        """From the arch's own axes: `across` points from the ascending limb to the descending one."""
        cos, sin = math.cos(math.radians(self.obliquity_deg)), math.sin(math.radians(self.obliquity_deg))
        return across * cos - behind * sin, down, across * sin + behind * cos

    def point(self, angle: float, out_mm: float = 0.0, roll: float = 0.0) -> tuple[float, float, float]:
        """`angle` grows from the apex toward the heart; `roll` tips the way out from the outer curve to the back."""
        sin, cos, out = math.sin(angle), math.cos(angle), out_mm * math.cos(roll)
        behind = self.bow_mm * sin**2 + out_mm * math.sin(roll)
        across = (self.half_width_mm * (1 - self.peak * cos) + out) * sin
        return self.placed(-across, self.rise_mm - (self.rise_mm + out) * cos, behind)

    def angle_at_drop(self, drop_mm: float) -> float:
        """Where the outer wall lies so far below its top."""
        return math.acos(max(1 - drop_mm / (self.rise_mm + self.radius_mm), 0.35))

    def angle_of(self, wall_mm: float) -> float:
        """The angle that so much of the outer wall spans."""
        return wall_mm / (self.half_width_mm * (1 - 0.7 * self.peak) + self.radius_mm)


def draw_aorta(sketch: Sketch) -> tuple[Arch, np.ndarray]:
    u, body = sketch.between, sketch.physique
    size, slack = body.size, body.tortuosity
    radius = size**0.9 * u(9.2, 13.4) * (1 + WIDENING_PER_YEAR * (max(body.age_years, 18) - 45))
    half_width = max(size * u(20, 37) * (1 + 0.35 * slack), 1.8 * radius)  # an old arch unfolds
    rise, bow = half_width * u(0.8, 1.25), half_width * u(0, 0.3)
    peak = u(0, 1) ** (1 + 2 * slack) * min(
        0.36, 0.4 * (half_width / radius - 1.7)
    )  # a thick, narrow arch has no room to be pointed
    arch = Arch(half_width, rise, radius, bow, peak, obliquity_deg=u(38, 68) - 10 * slack)
    isthmus = u(0.5, 0.68) if u(0, 1) < NARROW_ISTHMUS_SHARE else u(0.8, 0.95)
    descending, ascending = radius * u(0.7, 0.95), radius * u(1, 1.22)
    radii = (
        descending,
        radius * isthmus,
        radius * isthmus**0.8,
        radius * isthmus**0.2,
        radius * 1.03,
        ascending,
        ascending,
    )
    over = [(*arch.point(math.radians(at)), r) for at, r in zip(ARCH_CONTROLS_DEG, radii, strict=True)]
    root_drop = arch.rise_mm + size * u(22, 38)
    root = (
        *arch.placed(-half_width + size * u(1, 6), root_drop, arch.bow_mm - size * u(-1, 3)),
        ascending * u(0.95, 1.2),
    )

    def sway(mm: float) -> float:
        return u(-mm, mm) * (0.25 + slack)

    spine, iliac = (body.midline_mm, 0, over[0][2]), 0.55 * descending
    chest = (over[0][0] - body.midline_mm) / size
    below = offsets(
        spine,
        "left",
        size,
        [
            (-68, -480, -78, 0.78 * iliac),
            (-54 + sway(10), -435, -58 + sway(10), 0.82 * iliac),
            (-30 + sway(12), -385, -32 + sway(10), iliac),
            (-6, -352, -46, 1.05 * iliac),
            (4, -328, -50, 0.75 * descending),
            (6 + sway(14), -285, -46 + sway(8), 0.78 * descending),
            (6 + sway(8), -240, -34, 0.84 * descending),
            (9 + sway(20), -180, -14 + sway(12), 0.92 * descending),
            (0.75 * chest + 8 * slack + sway(12), -arch.rise_mm / size - 62, 4 + sway(8), descending),
        ],
    )
    rows = sketch.add("aorta", None, [*below, *over, root])
    fork, kidneys = rows[nearest_row(rows, below[4])], rows[nearest_row(rows, below[6])]
    other_iliac = [
        (0, 0, 0, 1.15 * iliac),
        (13, -22, 4, iliac),
        (27 + sway(8), -54, 17, iliac),
        (46, -100, -4, 0.8 * iliac),
    ]
    sketch.add("left iliac", "aorta", offsets(fork, "left", size, other_iliac))
    for side in SIDES:
        wide, droop = size * u(2.2, 3), u(0, 12)
        renal = [
            (0, 0, 0, 1.5 * wide),
            (16, -droop / 3, 0, 1.1 * wide),
            (32, -droop, 7, wide),
            (50, -droop, 18, 0.9 * wide),
        ]
        sketch.add(f"{side} renal", "aorta", offsets(kidneys + np.array([0, u(-6, 6), 0, 0]), side, size, renal))
    return arch, rows


def ostium(sketch: Sketch, arch: Arch, angle: float, radius_mm: float, lean_deg: float, roll_deg: float) -> np.ndarray:
    """A branch's first three controls: in the aorta, flared at its wall, and just outside.

    It leans from the wall's normal toward the descending aorta, so that a device from there must turn back into it.
    """
    roll, lean = math.radians(roll_deg), math.radians(lean_deg)
    inside = arch.point(angle + math.tan(lean) * arch.radius_mm / arch.half_width_mm * 0.8)
    rows = np.empty((3, 4))
    rows[0, :3], rows[1, :3] = inside, arch.point(angle, arch.radius_mm, roll)
    heading = rows[1, :3] - rows[0, :3]
    heading[1] -= arch.radius_mm * sketch.between(0.1, 0.6)  # every branch soon turns toward the head
    rows[2, :3] = rows[1, :3] + heading * (radius_mm + 5 * sketch.physique.size) / math.hypot(*heading)
    rows[:, 3] = radius_mm * FLARE * 1.1, radius_mm * FLARE, radius_mm * 1.05
    return rows


def drop_mm(aorta: np.ndarray, branch: np.ndarray) -> float:
    """How far below the top of the arch a branch's centreline passes through the aorta's wall."""
    near = aorta[max(nearest_row(aorta, branch[0]) - 20, 0) :][:40]
    outside = (np.linalg.norm(branch[:30, None, :3] - near[:, :3], axis=2) - near[:, 3]).min(axis=1)
    return float(np.interp(0, np.maximum.accumulate(outside), branch[:30, 1]) - (aorta[:, 1] - aorta[:, 3]).min())
