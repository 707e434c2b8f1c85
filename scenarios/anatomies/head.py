"""The internal carotid of a generated patient, and the arteries that it feeds."""

import math

import numpy as np

from cathgym.scenarios.anatomies.neck import CANAL_OUTWARD_MM, Neck, carotid_fork, draw_external_carotid
from cathgym.scenarios.anatomies.sketch import SIDES, Sketch, nearest_row, offsets

# Seen from the side: the degrees by which the posterior bend turns forward, the mm to the anterior bend, the degrees
# by which that turns back, and its radius in mm.
SIPHONS = {"U": (85, 8, 170, 4.4), "V": (52, 10, 135, 3.4), "C": (100, 2, 195, 5.2), "S": (128, 6, 215, 4.0)}
SIPHON_CONTROLS = 18
MIN_CERVICAL_MM = 1.3  # radii: a 5 Fr catheter has 0.85 mm, and a microcatheter 0.4 mm
MIN_M2_MM = 0.7
MIN_TWIG_MM = 0.55
COMMUNICATING_SHARE = 0.6
KINK_SHARE = 0.45  # of the most tortuous patients' carotids


def draw_head(sketch: Sketch, neck: Neck, side: str, common: np.ndarray, siphon: str) -> dict[str, float]:
    """All that lies beyond one common carotid. Returns the landmarks, in mm along the internal carotid."""
    internal, external = carotid_fork(sketch, side, common)
    rows, marks = sketch.fit(_internal_carotid, neck, side, common[-1], internal, siphon)
    sketch.fit(draw_external_carotid, neck, side, common[-1], external)
    sketch.fit(_middle_cerebral, side, rows[-1])
    sketch.fit(_anterior_cerebral, neck, side, rows[-1])
    sketch.fit(_ophthalmic, side, rows, marks["anterior bend"])
    if sketch.between(0, 1) < COMMUNICATING_SHARE:
        sketch.fit(_posterior_communicating, side, rows)
    spacing_mm = float(np.linalg.norm(np.diff(rows[:, :3], axis=0), axis=1).mean())
    return {f"{side} {name}": row * spacing_mm for name, row in marks.items()}


def _internal_carotid(
    sketch: Sketch, neck: Neck, side: str, fork: np.ndarray, heading: np.ndarray, siphon: str
) -> tuple[np.ndarray, dict[str, int]]:
    u, body = sketch.between, sketch.physique
    radius, slack = max(body.calibre * u(1.75, 2.6), 1.1 * MIN_CERVICAL_MM), body.tortuosity
    bulb = [fork, (*(fork[:3] + 7 * heading), max(fork[3] * u(0.82, 1.02), radius))]
    above_bulb = (*(fork[:3] + (9 + 6 * body.size) * heading - (0, 2, 0)), 1.08 * radius)
    canal, reach, climb = CANAL_OUTWARD_MM + u(-2, 2), u(13, 19), u(0, 4)
    inner = u(12, 14.5)
    controls = [
        (canal, -7, 0, radius),
        (canal, 0, 0, radius),
        (canal - 0.5, 6, -1, radius),
        (canal - 5, 10.5, -0.3 * reach, 0.97 * radius),
        (inner + 4, 11 + climb, -0.82 * reach, 0.95 * radius),
        (inner + 0.5, 16 + climb, -reach, 0.95 * radius),
    ]
    petrous = offsets(neck.skull, side, body.head_size, controls)
    kinked = u(0, 1) < KINK_SHARE * slack**2
    sway = u(0.16, 0.26) if kinked else u(0.02, 0.07) + u(0.04, 0.22) * slack
    waves, fold = (u(0.9, 1.2), u(0.4, 0.9)) if kinked else (u(0.5, 1.15), 0.0)
    cervical = sketch.winding(above_bulb, petrous[0], sway, waves, fold)
    bends, anterior = _siphon(sketch, siphon, radius)
    cavernous = offsets(petrous[-1], side, body.head_size, bends)
    rows = sketch.add(f"{side} internal carotid", f"{side} carotid", [*bulb, *cervical, *petrous[1:], *cavernous])
    marks = {"skull base": petrous[1], "siphon": cavernous[0], "anterior bend": cavernous[anterior]}
    return rows, {name: nearest_row(rows, point) for name, point in marks.items()}


def _siphon(sketch: Sketch, shape: str, radius: float) -> tuple[np.ndarray, int]:
    """Controls from the end of the petrous part to the terminus, and which lies just past the anterior bend's apex."""
    u = sketch.between
    forward, level_mm, back, bend_mm = SIPHONS[shape]
    forward, back = math.radians(forward + u(-12, 12)), math.radians(back + u(-12, 12))
    tightest = (1.5 * radius + 0.3) / sketch.physique.head_size
    posterior_mm, anterior_mm = forward * max(u(3.4, 5), tightest), back * max(bend_mm * u(0.85, 1.2), tightest)
    arc = np.cumsum([0, u(2, 6), posterior_mm, level_mm * u(0.7, 1.4), anterior_mm, u(3, 6), u(7, 10)])
    headings = (0, 0, forward, forward, forward - back, forward - back, math.radians(u(-40, -5)))  # from up, forward
    step = arc[-1] / SIPHON_CONTROLS
    at = step * np.arange(1, SIPHON_CONTROLS + 1)
    heading = np.interp(at - step / 2, arc, headings)
    swell = u(0, 2.5)
    rows = np.empty((SIPHON_CONTROLS, 4))
    rows[:, 0] = np.interp(at, arc, (0, 0, 0.5 * swell, swell, u(-2, 0.5), 0, u(2, 5.5)))
    rows[:, 1], rows[:, 2] = step * np.cumsum(np.cos(heading)), -step * np.cumsum(np.sin(heading))
    rows[:, 3] = radius * np.interp(at, arc, (0.95, 0.95, 0.95, 0.92, 0.85, 0.8, 0.76))
    return rows, int((arc[3] + u(0.55, 0.8) * anterior_mm) / step) - 1


def _middle_cerebral(sketch: Sketch, side: str, terminus: np.ndarray) -> None:
    u, body, name = sketch.between, sketch.physique, f"{side} middle cerebral"
    radius, length = max(terminus[3] * u(0.74, 0.92), 1.4 * MIN_M2_MM), u(15, 28)
    rise, ahead, bow = u(-0.15, 0.3), u(0, 0.4), u(-1.5, 2) - u(0, 4) * body.tortuosity
    # A child starts as wide as the end of its parent, so no pocket is left beyond a fork.
    controls = [
        (0, 0, 0, terminus[3]),
        (4, u(0.5, 2.2), -4 * ahead, 1.04 * radius),
        (0.6 * length, 1.5 + 0.6 * length * rise + bow, -0.6 * length * ahead + u(-1.5, 1.5), radius),
        (length, 1.5 + length * rise, -length * ahead, 0.95 * radius),
    ]
    fork = sketch.add(name, f"{side} internal carotid", offsets(terminus, side, body.head_size, controls))[-1]
    # Both divisions turn up and back over the insula.
    courses = {
        "superior": [(3.5, u(2.5, 5), u(-2.5, 0)), (u(5, 8), 12, u(-2, 2)), (u(5, 9), 21, u(3, 8)), (9, 27, 14)],
        "inferior": [(4.5, u(-2.5, 0), u(1, 3.5)), (u(8, 11), u(-1, 3), 9), (u(10, 13), u(5, 9), 19), (13, 14, 29)],
    }
    for division, course in courses.items():
        wide = max(radius * u(0.62, 0.85), MIN_M2_MM)
        controls = [(0, 0, 0, fork[3]), *((*point, wide) for point in course)]
        sketch.add(f"{side} M2 {division}", name, offsets(fork, side, body.head_size, controls))


def _anterior_cerebral(sketch: Sketch, neck: Neck, side: str, terminus: np.ndarray) -> None:
    u, scale = sketch.between, sketch.physique.head_size
    radius, rise, ahead = max(terminus[3] * u(0.52, 0.78), MIN_M2_MM), u(0, 5), u(5, 10)
    inward = (
        SIDES[side] * (terminus[0] - neck.skull[0]) - radius - u(0.9, 1.6)
    ) / scale  # to just short of the midline
    controls = [
        (0, 0, 0, terminus[3]),
        (-3.5, u(1, 3), -1.8, 1.05 * radius),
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
    radius, origin = max(body.calibre * u(0.5, 1.2), MIN_TWIG_MM), carotid[-int(u(6, 9))]
    controls = [
        (0, 0, 0, 1.4 * radius),
        (-1, u(-2, 0), 4.5, radius),
        (-2.5, u(-1, 2), 10, radius),
        (-3, u(1, 4), 15, radius),
    ]
    name = f"{side} posterior communicating"
    sketch.add(name, f"{side} internal carotid", offsets(origin, side, body.head_size, controls))
