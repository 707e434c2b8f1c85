"""The arteries of a generated patient from the arch to the skull."""

import math
from dataclasses import dataclass

import numpy as np

from cathgym.scenarios.anatomies.aorta import Arch, ostium
from cathgym.scenarios.anatomies.sketch import Sketch, offsets
from cathgym.scenarios.anatomies.tubes import ROW_SPACING_MM

VERTEBRAL_BEHIND_MM = 20.0  # behind the carotids


@dataclass(frozen=True)
class Neck:
    """The levels that both sides share, as points on the midline in the plane of the carotids."""

    base: tuple[float, float, float]  # behind the collarbones
    fork: tuple[float, float, float]  # of the common carotids
    skull: tuple[float, float, float]
    carotid_mm: float  # the radius of a common carotid


def draw_neck(sketch: Sketch, arch: Arch) -> Neck:
    u, body = sketch.between, sketch.physique
    base = -arch.radius_mm - body.size * (u(16, 44) - 6 * body.tortuosity)  # an elongated arch rises toward the neck
    fork = base - body.size * u(66, 94)
    skull, tilt = fork - body.size * u(62, 86), u(-0.08, 0.14)
    carotid = u(2.9, 3.9) * math.sqrt(body.calibre * body.size) * (1 + 0.12 * body.tortuosity)
    x, z = body.midline_mm, body.size * u(-10, 0)
    return Neck(
        (x, base, z), (x, fork, z + 6 + tilt * (base - fork)), (x, skull, z + 12 + tilt * (base - skull)), carotid
    )


def draw_great_vessels(
    sketch: Sketch, arch: Arch, neck: Neck, drop_diameters: float, bovine: bool
) -> dict[str, np.ndarray]:
    """The trunk, and the carotid and subclavian of each side. The trunk leaves about so far below the arch's top."""
    u, size, slack = sketch.between, sketch.physique.size, sketch.physique.tortuosity
    carotid, subclavian = neck.carotid_mm, neck.carotid_mm * u(1.0, 1.35)
    trunk_mm = carotid * u(1.35, 1.75) * (1.12 if bovine else 1)
    angle = arch.angle_at_drop(drop_diameters * 2 * carotid)
    mouth = ostium(sketch, arch, angle, trunk_mm, u(-12, 28), u(-22, 14))
    end = offsets(neck.base, "right", size, [(u(12, 22) + 8 * slack, u(-4, 4), u(-8, 0), 0.92 * trunk_mm)])[0]
    trunk = sketch.add("brachiocephalic", "aorta", [*mouth, end])
    vessels = {"brachiocephalic": trunk}
    fork = trunk[-1]
    start = offsets(fork, "right", size, [(0, 0, 0, fork[3]), (u(-1, 4) + 5 * slack, 15, u(-4, 1), 1.05 * carotid)])
    vessels["right carotid"] = sketch.fit(_common_carotid, neck, "right", "brachiocephalic", start)
    vessels["right subclavian"] = sketch.fit(_right_subclavian, fork, subclavian)

    angle -= arch.angle_of(1.2 * (trunk_mm + carotid) + size * u(0, 8))
    vessels["left carotid"] = sketch.fit(_left_carotid, arch, neck, angle, trunk if bovine else None)

    angle -= arch.angle_of(1.2 * (carotid + subclavian) + size * u(0, 14))
    vessels["left subclavian"] = sketch.fit(_left_subclavian, arch, neck, angle, subclavian)
    return vessels


def _left_carotid(sketch: Sketch, arch: Arch, neck: Neck, angle: float, trunk: np.ndarray | None) -> np.ndarray:
    """From the arch at `angle`, or from the foot of the trunk in a bovine arch."""
    u, body, radius = sketch.between, sketch.physique, neck.carotid_mm
    if trunk is None:
        mouth = ostium(sketch, arch, angle, radius, lean_deg=u(-5, 32) + 14 * body.tortuosity, roll_deg=u(-28, 12))
        return _common_carotid(sketch, neck, "left", "aorta", mouth)
    origin, rise = trunk[int((arch.radius_mm + u(-1, 7) * body.size) / ROW_SPACING_MM)], u(6, 12)
    controls = [(0, 0, 0, 1.3 * radius), (12, rise, u(-1, 3), 1.15 * radius), (21, 2 * rise + 3, 4, radius)]
    return _common_carotid(sketch, neck, "left", "brachiocephalic", offsets(origin, "left", body.size, controls))


def _common_carotid(sketch: Sketch, neck: Neck, side: str, parent: str, start: np.ndarray) -> np.ndarray:
    u, body, radius = sketch.between, sketch.physique, neck.carotid_mm
    outward, level, behind = u(21, 28) * body.head_size / body.size, u(-6, 6), u(-3, 3)
    ends = [(outward - 1, level - 12, behind - 1, 0.97 * radius), (outward, level, behind, 1.08 * radius)]
    below_fork, fork = offsets(neck.fork, side, body.size, ends)
    # It reaches its place beside the windpipe low in the neck, and climbs from there.
    low = start[-1] + (below_fork - start[-1]) * (u(0.5, 0.85), 0.42, u(0.45, 0.75), 1)
    climb = sketch.winding(low, below_fork, u(0.01, 0.04) + u(0, 0.16) * body.tortuosity**2, u(0.5, 1.1))
    return sketch.add(f"{side} carotid", parent, [*start, *climb, fork])


def _right_subclavian(sketch: Sketch, fork: np.ndarray, radius: float) -> np.ndarray:
    u = sketch.between
    top, behind = u(10, 20), u(7, 14)
    controls = [
        (0, 0, 0, fork[3]),
        (12, 0.55 * top, 0.6 * behind, 1.05 * radius),
        (32, top, behind, radius),
        (56, top - u(2, 9), behind, 0.9 * radius),
        (80, top - u(14, 26), behind - 3, 0.82 * radius),
    ]
    return sketch.add("right subclavian", "brachiocephalic", offsets(fork, "right", sketch.physique.size, controls))


def _left_subclavian(sketch: Sketch, arch: Arch, neck: Neck, angle: float, radius: float) -> np.ndarray:
    u, size = sketch.between, sketch.physique.size
    mouth = ostium(sketch, arch, angle, radius, u(-42, 12) + math.degrees(min(angle, 0)) / 2, u(-14, 22))
    outward, top = max((mouth[-1, 0] - neck.base[0]) / size + 4, u(26, 32)), u(12, 22)
    behind = max((mouth[-1, 2] - neck.base[2]) / size, u(10, 16))
    controls = [
        (outward, top - 12, behind, radius),
        (outward + 18, top, 0.8 * behind, 0.95 * radius),
        (outward + 42, top - u(2, 9), 0.6 * behind, 0.88 * radius),
        (outward + 66, top - u(14, 26), 0.4 * behind, 0.8 * radius),
    ]
    return sketch.add("left subclavian", "aorta", [*mouth, *offsets(neck.base, "left", size, controls)])


def draw_vertebral(sketch: Sketch, neck: Neck, side: str, subclavian: np.ndarray, dominant: bool) -> None:
    """Up through the spine and round the atlas. A tree has no loops, so only the dominant one becomes the basilar."""
    u, body = sketch.between, sketch.physique
    radius = body.calibre * (u(1.6, 2.2) if dominant else u(1.25, 1.8))
    if side == "right":
        origin = subclavian[int(len(subclavian) * u(0.2, 0.3))]
    else:
        origin = subclavian[int(np.argmax(subclavian[:, 1] < subclavian[:, 1].min() + body.size * u(5, 12)))]
    start = offsets(origin, side, body.size, [(0, 0, 0, 1.4 * radius), (u(-4, 0), 11, u(4, 8), 1.05 * radius)])
    deep, loop = VERTEBRAL_BEHIND_MM, u(-3, 4) + 3 * body.tortuosity
    controls = [
        (14, -36, deep - 3, radius),
        (23 + loop, -u(29, 39), deep - 1, radius),
        (27 + loop, -19, deep - 2, radius),
        (u(22, 29) + loop, -u(11, 17), deep + 7 + loop, radius),
        (14, -12, deep + 10 + loop, radius),
        (9, -4, deep, 0.92 * radius),
        *([(3, 8, 9, 0.88 * radius), (u(-3, 1), 22, 2, 0.88 * radius), (0, 36, 2, 0.8 * radius)] * dominant),
        *([(6, 2, 14, 0.8 * radius)] * (not dominant)),
    ]
    atlas = offsets(neck.skull, side, body.head_size, controls)
    spine = start[1] + (atlas[0] - start[1]) * (0.85, 0.28, 0.5, 1)
    climb = sketch.winding(spine, atlas[0] + (0, 10 * body.size, 0, 0), 0.01 + u(0, 0.04) * body.tortuosity, u(1, 2))
    sketch.add(f"{side} vertebral", f"{side} subclavian", [*start, *climb, *atlas])
