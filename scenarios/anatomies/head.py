"""The carotid fork of a generated patient, and the internal and external carotids."""

import math

import numpy as np

from cathgym.scenarios.anatomies.brain import draw_cerebral
from cathgym.scenarios.anatomies.neck import Neck
from cathgym.scenarios.anatomies.sketch import SIDES, Row, Sketch, nearest_row, offsets
from cathgym.scenarios.anatomies.tubes import MIN_BEND_MM

# Seen from the side: the degrees by which the posterior bend turns forward, the mm to the anterior bend, the degrees
# by which that turns back, and its radius in mm.
SIPHONS: dict[str, tuple[float, float, float, float]] = {
    "U": (85, 8, 170, 4.4),
    "V": (52, 10, 135, 3.4),
    "C": (100, 2, 195, 5.2),
    "S": (128, 6, 215, 4.0),
}
SIPHON_CONTROLS = 18
MIN_CERVICAL_MM = 1.3  # a radius; a 5 Fr catheter has 0.85 mm
CANAL_OUTWARD_MM = 28.0  # where the internal carotid enters the skull
KINK_SHARE = 0.45  # of the most tortuous patients' carotids


def draw_head(sketch: Sketch, neck: Neck, side: str, common: np.ndarray, siphon: str) -> dict[str, float]:
    """All that lies beyond one common carotid. Returns the landmarks, in mm along the internal carotid."""
    internal, external = _carotid_fork(sketch, side, common)
    rows, marks = sketch.fit(_internal_carotid, neck, side, common[-1], internal, siphon)
    sketch.fit(_external_carotid, neck, side, common[-1], external)
    draw_cerebral(sketch, side, rows, marks["anterior bend"])
    spacing_mm = float(np.linalg.norm(np.diff(rows[:, :3], axis=0), axis=1).mean())
    return {f"{side} {name}": row * spacing_mm for name, row in marks.items()}


def _internal_carotid(
    sketch: Sketch, neck: Neck, side: str, fork: np.ndarray, heading: np.ndarray, siphon: str
) -> tuple[np.ndarray, dict[str, int]]:
    u, body = sketch.between, sketch.physique
    radius, slack = max(body.calibre * u(1.75, 2.6), 1.1 * MIN_CERVICAL_MM), body.tortuosity
    bulb: list[Row] = [fork, (*(fork[:3] + 7 * heading), max(fork[3] * u(0.82, 1.02), radius))]
    above_bulb = (*(fork[:3] + (9 + 6 * body.size) * heading - (0, 2, 0)), 1.08 * radius)
    canal, reach, climb = CANAL_OUTWARD_MM + u(-2, 2), u(11, 19), u(-4, 3)
    inner = u(12, 14.5)
    controls = [
        (canal, -7, 0, radius),
        (canal, 0, 0, radius),
        (canal + u(-1, 1), 6.5, u(-1, 1), radius),
        (canal - 5, 10.5, -0.3 * reach, 0.97 * radius),
        (inner + 4, 11 + climb, -0.82 * reach, 0.95 * radius),
        (inner + 0.5, 16 + climb, -reach, 0.95 * radius),
    ]
    petrous = offsets(neck.skull, side, body.head_size, controls)
    kinked = u(0, 1) < KINK_SHARE * slack**2
    sway = u(0.2, 0.32) if kinked else u(0.03, 0.12) + u(0.05, 0.25) * slack
    waves, fold = (u(0.9, 1.2), u(0.4, 0.9)) if kinked else (u(0.5, 1.15), 0.0)
    cervical = sketch.winding(above_bulb, petrous[0], sway, waves, fold)
    bends, anterior = _siphon(sketch, siphon, radius)
    cavernous = offsets(petrous[-1], side, body.head_size, bends.tolist())
    rows = sketch.add(f"{side} internal carotid", f"{side} carotid", [*bulb, *cervical, *petrous[1:], *cavernous])
    marks = {"skull base": petrous[1], "siphon": cavernous[0], "anterior bend": cavernous[anterior]}
    return rows, {name: nearest_row(rows, point) for name, point in marks.items()}


def _siphon(sketch: Sketch, shape: str, radius: float) -> tuple[np.ndarray, int]:
    """Controls from the end of the petrous part to the terminus, and which lies just past the anterior bend's apex."""
    u = sketch.between
    forward, level_mm, back, bend_mm = SIPHONS[shape]
    forward, back = math.radians(forward + u(-12, 12)), math.radians(back + u(-12, 12))
    tightest = max(1.45 * radius, MIN_BEND_MM) / sketch.physique.head_size
    posterior_mm, anterior_mm = forward * max(u(3, 4.8), tightest), back * max(bend_mm * u(0.72, 1.15), tightest)
    arc = np.cumsum([0, u(2, 6), posterior_mm, level_mm * u(0.7, 1.4), anterior_mm, u(2, 5), u(7, 10)])
    headings = (0, 0, forward, forward, forward - back, forward - back, math.radians(u(-38, 8)))  # from up, forward
    step = arc[-1] / SIPHON_CONTROLS
    at = step * np.arange(1, SIPHON_CONTROLS + 1)
    heading = np.interp(at - step / 2, arc, headings)
    swell = u(0, 2.5)
    rows = np.empty((SIPHON_CONTROLS, 4))
    rows[:, 0] = np.interp(at, arc, (0, 0, 0.5 * swell, swell, u(-2, 0.5), 0, u(-0.5, 5.5)))
    rows[:, 1], rows[:, 2] = step * np.cumsum(np.cos(heading)), -step * np.cumsum(np.sin(heading))
    rows[:, 3] = radius * np.interp(at, arc, (0.95, 0.95, 0.95, 0.92, 0.85, 0.8, 0.76))
    return rows, int((arc[3] + u(0.55, 0.8) * anterior_mm) / step) - 1


def _carotid_fork(sketch: Sketch, side: str, common: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The directions of the internal and external carotids. Either may be the straighter way on."""
    u = sketch.between
    onward = common[-1, :3] - common[-4, :3]
    onward /= math.hypot(*onward)
    facing = math.radians(u(-20, 80))  # the internal leaves backward, or backward and outward
    aside = np.array([SIDES[side] * math.sin(facing), 0, math.cos(facing)])
    spread, share = math.radians(u(34, 58) + u(0, 28) * sketch.physique.tortuosity), u(0.35, 0.85)
    internal, external = spread * share, spread * (share - 1)
    return onward * math.cos(internal) + aside * math.sin(internal), onward * math.cos(external) + aside * math.sin(
        external
    )


def _external_carotid(sketch: Sketch, neck: Neck, side: str, fork: np.ndarray, heading: np.ndarray) -> None:
    u, body, name = sketch.between, sketch.physique, f"{side} external carotid"
    radius, scale = neck.carotid_mm * u(0.55, 0.7), body.size
    start: list[Row] = [
        fork,
        (*(fork[:3] + 7 * heading), 1.1 * radius),
        (*(fork[:3] + (9 + 6 * scale) * heading), radius),
    ]
    end = offsets(neck.skull, side, body.head_size, [(CANAL_OUTWARD_MM + u(12, 19), -6, u(-18, -10), 0.6 * radius)])[0]
    middle = start[2] + (end - start[2]) * np.array([u(0.1, 0.4), 0.5, 0, 0.5]) - (0, 0, u(0, 8), 0)
    rows = sketch.add(name, f"{side} carotid", [*start, middle, end])
    twig = 0.55 * radius
    facial = [(0, 0, 0, 1.3 * twig), (u(-2, 2), 5, -8, twig), (3, u(5, 11), -18, twig), (9, u(-3, 4), -30, 0.8 * twig)]
    origin = rows[int(len(rows) * u(0.26, 0.42))]
    sketch.add(f"{side} facial", name, offsets(origin, side, body.head_size, facial))
