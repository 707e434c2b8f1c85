"""What stays still in an episode: an X-ray or camera view of the vessels and their surroundings."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from cathgym.imaging import clutter
from cathgym.imaging.chance import Chance, blur
from cathgym.imaging.strokes import Lumen


@dataclass(frozen=True)
class Backdrop:
    density: np.ndarray  # minus log brightness
    clarity: np.ndarray  # the share of a device's contrast that reaches the sensor
    hidden: np.ndarray  # 1 behind opaque things, where the masks show no device
    tint: np.ndarray | None = None  # (H, W, 3) gains; None is grey


def _crossing_tubes(chance: Chance, per_tile: float) -> Lumen:
    return Lumen(chance.shape, [chance.tube(chance.log((8, 30), (5, 40))) for _ in range(chance.count(per_tile))])


def fluoro(chance: Chance, lumen: Lumen) -> Backdrop:
    density = chance.log((0.02, 0.08), (0.02, 0.3)) * chance.field(chance.log((90, 200), (50, 200)))
    hidden, clarity = chance.blank(), chance.blank() + 1
    patient = chance.of(0, 0.55)
    if not patient:
        for tubes in (lumen, _crossing_tubes(chance, 0.8 if chance.wide else 0.15)):
            if tubes.tubes:
                fill = chance.linear((0.08, 0.35), (-0.15, 0.5))
                rounded = chance.linear((0, 1))
                density += fill * (1 - rounded) * tubes.inside(chance.log((1, 6)))
                density += fill * rounded / (float(tubes.chord.max()) + 1) * tubes.chord
                if chance.of(0.7, 0.6):
                    wall = tubes.rim(chance.linear((-3, -1), (-3, 3)), chance.linear((2, 5), (1.5, 7)))
                    density += chance.log((0.02, 0.1), (0.02, 0.25)) * wall * (1 + 0.35 * chance.field(40))
                if chance.of(0, 0.3):  # thick silicone, seen edge-on, is a band as wide as a catheter
                    width = chance.linear((3, 10))
                    band = blur(tubes.rim(width * chance.linear((0.3, 1)), width), 1.0)
                    density += chance.log((0.08, 0.4)) * band * chance.patches(chance.log((40, 120)), -0.7, 0.7)
        density += clutter.fittings(chance, 1.5)
    else:
        for grain in (30, 12, 5):
            density += chance.log((0.004, 0.03)) * (grain / 12) ** 0.7 * chance.field(grain)
        clarity = np.exp(chance.linear((0, 0.3)) * chance.field(chance.log((40, 120))))  # scatter varies
    for part, bench, in_patient in (
        (clutter.ribs, 0.4, 0.4),
        (clutter.spine, 0.4, 0.4),
        (clutter.bowel_gas, 0, 0.45),
        (clutter.trabeculae, 0, 0.55),
        (clutter.angiogram, 0, 0.15),
    ):
        if chance.of(bench, in_patient if patient else 0.03):
            density += part(chance)
    if chance.of(0, 0.6 if patient else 0.2):
        density += clutter.streaks(chance, 4, chance.log((0.06, 0.45)))
        density -= clutter.streaks(chance, 1.5, 0.2)
    if chance.of(0, 0.15):
        density += clutter.specks(chance, 3, 0.7)
    if chance.of(0, 0.12):
        metal, hidden = clutter.metal_hub(
            chance, lumen.tubes[0][int(len(lumen.tubes[0]) * chance.linear((0, 0.5))), :2]
        )
        density += metal
    if chance.of(0.6, 0.25):
        shut = clutter.collimator(chance)
        if chance.of(0.3, 0.5):  # detectors brighten the rim of the field
            density -= chance.linear((0.3, 1.2)) * blur(shut, chance.linear((3.1, 9)))
        if chance.of(0, 0.3):  # or darken it, in a line that runs beside the shutter
            edge = blur(shut, chance.linear((1.5, 8)))
            density += chance.sign() * chance.linear((0.5, 3)) * edge * (1 - edge)
        density += chance.linear((1.5, 4), (0.3, 4.5)) * shut
        hidden = np.maximum(hidden, shut)
    if chance.of(0, 0.08):
        density += clutter.lettering(chance)
    return Backdrop(density, clarity * (1 - hidden), hidden)


def camera(chance: Chance, lumen: Lumen) -> Backdrop:
    density = chance.log((0.04, 0.14), (0.02, 0.25)) * chance.field(chance.log((120, 300), (50, 250)))
    density += chance.log((0.003, 0.012), (0.003, 0.04)) * chance.field(chance.log((4, 25)))
    glare, hidden = chance.blank(), chance.blank()
    for tubes in (lumen, _crossing_tubes(chance, 1.2 if chance.wide else 0.1)):
        if not tubes.tubes:
            continue
        density += chance.linear((0.02, 0.12), (-0.12, 0.25)) * tubes.inside(chance.log((1, 5)))
        outer = chance.linear((-6, -3), (-7, -1.5))
        for offset in (0.0, outer):
            line = tubes.rim(offset, chance.linear((1, 2.2), (0.9, 3.5)))
            broken = chance.patches(chance.log((15, 60), (7, 60)), chance.linear((-1.2, 0.3)), 0.6)
            density += chance.log((0.08, 0.3), (0.05, 0.7)) * line * broken
        density += chance.linear((0, 0.08)) * tubes.rim(outer / 2, 1 - outer / 2)
        for offset in (outer / 2, chance.linear((2, 9))):
            line = tubes.rim(offset, chance.linear((1, 3)))
            glare += chance.linear((0.2, 1)) * line * chance.patches(chance.log((10, 50)), 0.2)
    glare += chance.patches(chance.log((12, 30)), chance.linear((2.0, 2.6), (1.4, 2.8)), 1.5) * lumen.inside()
    density += clutter.specks(chance, 1.5, chance.log((0.2, 0.6), (0.2, 1.3)))
    density += clutter.fittings(chance, 0.7) * 0.5
    if chance.of(0.5, 0.6):
        density += clutter.streaks(chance, 3 if chance.wide else 1, chance.log((0.05, 0.15), (0.05, 0.35)))
        glare += clutter.streaks(chance, 2, 0.8)
    if chance.of(0, 0.25):
        density += chance.sign() * clutter.trabeculae(chance)
    if chance.of(0, 0.2):  # the edge of a board or a clamp
        hidden = chance.patches(130, 0.8, 80)
        density += chance.linear((0.4, 2)) * hidden
    if chance.of(0, 0.05):
        density += clutter.lettering(chance)
    glare = np.minimum(glare, 1)
    density -= chance.linear((0.2, 0.45), (0.1, 0.7)) * glare
    # Refraction at uneven walls breaks the shaft.
    breaks = chance.patches(chance.log((7, 12), (6, 25)), chance.linear((1.3, 1.9), (0.3, 2.2)), 1.5)
    clarity = (1 - 0.7 * glare) * (1 - chance.linear((0.7, 0.95), (0.5, 1)) * breaks) * (1 - hidden)
    clarity *= np.exp(chance.linear((0, 0.15), (0, 0.4)) * chance.field(chance.log((8, 50))))
    light, liquid = 1 + 0.05 * chance.rng.standard_normal((2, 3), np.float32)
    inside = lumen.inside(4)
    tint = np.dstack([a + (a * b - a) * inside for a, b in zip(light, liquid, strict=True)])
    return Backdrop(density, clarity, hidden, tint)


def drawing(chance: Chance, lumen: Lumen) -> Backdrop:
    """Flat colours, as other simulators draw them. For training only."""
    density = chance.linear((-0.8, 0.8)) * lumen.inside() + chance.log((0.001, 0.1)) * chance.field(200)
    if chance.of(0.3):
        density += clutter.fittings(chance, 1.5)
    return Backdrop(density, chance.blank() + 1, chance.blank())


BACKDROPS: dict[str, Callable[[Chance, Lumen], Backdrop]] = {
    "fluoro": fluoro,
    "camera": camera,
    "drawing": drawing,
}
