"""The arteries of a generated patient that leave the internal carotid inside the skull."""

import numpy as np

from cathgym.scenarios.anatomies.sketch import SIDES, Sketch, offsets

MIN_M2_MM = 0.7  # radii; a microcatheter has 0.4 mm
MIN_TWIG_MM = 0.55
COMMUNICATING_SHARE = 0.6


def draw_cerebral(sketch: Sketch, side: str, carotid: np.ndarray, anterior_bend: int) -> None:
    """`carotid` holds the rows of the internal carotid, and `anterior_bend` is the one that the ophthalmic leaves."""
    sketch.fit(_middle_cerebral, side, carotid[-1])
    sketch.fit(_anterior_cerebral, side, carotid[-1])
    sketch.fit(_ophthalmic, side, carotid, anterior_bend)
    if sketch.between(0, 1) < COMMUNICATING_SHARE:
        sketch.fit(_posterior_communicating, side, carotid)


def _middle_cerebral(sketch: Sketch, side: str, terminus: np.ndarray) -> None:
    u, body, name = sketch.between, sketch.physique, f"{side} middle cerebral"
    radius, length = max(terminus[3] * u(0.74, 0.92), 1.4 * MIN_M2_MM), u(15, 28)
    rise, ahead, bow = u(-0.15, 0.3), u(0, 0.4), u(-1.5, 2) - u(0, 4) * body.tortuosity
    # A child starts as wide as the end of its parent, so no pocket is left beyond a fork.
    controls = [
        (0, 0, 0, terminus[3]),
        (4, u(-0.3, 2.2), -4 * ahead, 1.04 * radius),
        (0.6 * length, 1.5 + 0.6 * length * rise + bow, -0.6 * length * ahead + u(-1.5, 1.5), radius),
        (length, 1.5 + length * rise, -length * ahead, 0.95 * radius),
    ]
    rows = sketch.add(name, f"{side} internal carotid", offsets(terminus, side, body.head_size, controls))
    fork = rows[-1]
    # Both divisions turn up and back over the insula.
    courses = {
        "superior": [(3.5, u(2.5, 5), u(-2.5, 0)), (u(5, 8), 12, u(-2, 2)), (u(5, 9), 21, u(3, 8)), (9, 27, 14)],
        "inferior": [(4.5, u(-2.5, 0), u(1, 3.5)), (u(8, 11), u(-1, 3), 9), (u(10, 13), u(5, 9), 19), (13, 14, 29)],
    }
    for division, course in courses.items():
        wide = max(radius * u(0.62, 0.85), MIN_M2_MM)
        controls = [(0, 0, 0, fork[3]), *((*point, wide) for point in course)]
        sketch.add(f"{side} M2 {division}", name, offsets(fork, side, body.head_size, controls))
    sketch.fit(_anterior_temporal, side, rows)


def _anterior_temporal(sketch: Sketch, side: str, middle_cerebral: np.ndarray) -> None:
    """It leaves the M1 segment forward and down, and is the usual wrong turn there."""
    u, body = sketch.between, sketch.physique
    radius = max(body.calibre * u(0.6, 0.9), MIN_TWIG_MM)
    origin = middle_cerebral[int(len(middle_cerebral) * u(0.3, 0.55))]
    course = [(u(2, 4), u(-3, -1), u(-3.5, -1.5)), (u(6, 9), u(-8, -4), u(-8, -5)), (14, u(-14, -8), -10)]
    controls = [(0, 0, 0, 1.4 * radius), *((*point, radius) for point in course)]
    sketch.add(f"{side} anterior temporal", f"{side} middle cerebral", offsets(origin, side, body.head_size, controls))


def _anterior_cerebral(sketch: Sketch, side: str, terminus: np.ndarray) -> None:
    u, scale = sketch.between, sketch.physique.head_size
    radius, rise, ahead = max(terminus[3] * u(0.56, 0.86), MIN_M2_MM), u(0, 8), u(5, 10)
    inward = (
        SIDES[side] * (terminus[0] - sketch.physique.midline_mm) - radius - u(0.9, 1.6)
    ) / scale  # to just short of the midline
    controls = [
        (0, 0, 0, terminus[3]),
        (-3.2, 1 + 0.45 * rise + u(-0.5, 0.5), -1.8, 1.05 * radius),
        (-0.75 * inward, rise, -0.7 * ahead, radius),
        (-inward, rise + 5, -ahead - 3, radius),
        (-inward, rise + 15, -ahead - u(8, 13), 0.95 * radius),
        (-inward, rise + 27, -ahead - u(11, 15), 0.9 * radius),
        (-inward, rise + 35, -ahead - 3, 0.85 * radius),
    ]
    sketch.add(f"{side} anterior cerebral", f"{side} internal carotid", offsets(terminus, side, scale, controls))


def _ophthalmic(sketch: Sketch, side: str, carotid: np.ndarray, origin: int) -> None:
    u, body = sketch.between, sketch.physique
    radius = max(body.calibre * u(0.6, 0.85), MIN_TWIG_MM)
    controls = [
        (0, 0, 0, 1.5 * radius),
        (0, u(1, 2.5), -4.5, radius),
        (3, u(0, 3), -12, radius),
        (u(4, 8), 3, -23, radius),
    ]
    sketch.add(
        f"{side} ophthalmic", f"{side} internal carotid", offsets(carotid[origin], side, body.head_size, controls)
    )


def _posterior_communicating(sketch: Sketch, side: str, carotid: np.ndarray) -> None:
    u, body = sketch.between, sketch.physique
    radius, origin = max(body.calibre * (0.55 + u(0, 1) ** 2), MIN_TWIG_MM), carotid[-int(u(5, 8))]
    controls = [
        (0, 0, 0, 1.4 * radius),
        (-1, u(-1.5, 0.5), 4.5, radius),
        (-2.5, u(0, 2), 10, radius),
        (-2, u(2, 4), 14, radius),
    ]
    name = f"{side} posterior communicating"
    sketch.add(name, f"{side} internal carotid", offsets(origin, side, body.head_size, controls))
