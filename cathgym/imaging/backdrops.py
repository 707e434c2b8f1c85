"""What lies behind the devices: an X-ray or camera view of the vessels and their surroundings."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from cathgym.imaging import clutter
from cathgym.imaging.backgrounds import Background
from cathgym.imaging.sampler import Range, Sampler, blur
from cathgym.imaging.strokes import Lumen

FULL_GLARE_PX = 40.0  # a radius; narrower tubes catch less light, or their highlights would cover all that is in them
FILLS, FILLS_ON_REAL = (0.08, 0.35), (0.25, 0.45)  # the density of a vessel; a faint one would vanish in real anatomy


@dataclass(frozen=True)
class Backdrop:
    density: np.ndarray  # minus log brightness
    clarity: np.ndarray  # the share of a device's contrast that reaches the sensor
    hidden: np.ndarray  # 1 behind opaque things, where the masks show no device
    tint: np.ndarray | None = None  # (H, W, 3) gains; None is grey
    doubt: np.ndarray | None = None  # where a real picture may hold a device of its own


def _crossing_tubes(sampler: Sampler, lumen: Lumen, per_tile: float) -> Lumen:
    """None where the vessels are drawn apart: still ones among them would pass for branches."""
    count = sampler.count(per_tile) if lumen.tubes else 0
    return Lumen(sampler.shape, [sampler.tube(sampler.log((8, 30), (5, 40))) for _ in range(count)])


def _framed(sampler: Sampler, density: np.ndarray, clarity: np.ndarray, hidden: np.ndarray) -> Backdrop:
    """Now and then with a collimator, or a caption."""
    if sampler.of(0.6, 0.25):
        shut = clutter.collimator(sampler)
        if sampler.of(0.3, 0.5):  # detectors brighten the rim of the field
            density -= sampler.linear((0.3, 1.2)) * blur(shut, sampler.linear((3.1, 9)))
        if sampler.of(0, 0.3):  # or darken it, in a line that runs beside the shutter
            edge = blur(shut, sampler.linear((1.5, 8)))
            density += sampler.sign() * sampler.linear((0.5, 3)) * edge * (1 - edge)
        density += sampler.linear((1.5, 4), (0.3, 4.5)) * shut
        hidden = np.maximum(hidden, shut)
    if sampler.of(0, 0.08):
        density += clutter.lettering(sampler)
    return Backdrop(density, clarity * (1 - hidden), hidden)


def clinical(sampler: Sampler, background: Background, catheter_px: float) -> Backdrop:
    """A real X-ray picture. No vessel shows in one without contrast."""
    density, shut, doubt = background.cut(sampler, catheter_px)
    for part, share in ((clutter.bowel_gas, 0.12), (clutter.spine, 0.08), (clutter.trabeculae, 0.05)):
        if sampler.of(0, share):
            density += part(sampler)
    if sampler.of(0, 0.12):
        density += clutter.streaks(sampler, 3, sampler.log((0.05, 0.3)))
    if sampler.of(0, 0.1):
        lead, cable = clutter.ecg_lead(sampler)
        density, doubt = density + lead, np.maximum(doubt * (lead < 0.01), cable)
    clarity = np.exp(sampler.linear((0, 0.3)) * sampler.field(sampler.log((40, 120))))  # scatter varies
    return replace(_framed(sampler, density, clarity, shut), doubt=doubt)


def shutters(kind: str, sampler: Sampler) -> Backdrop:
    """What stays with the frame when the view pans. A camera has none."""
    clear = sampler.blank(), sampler.blank() + 1, sampler.blank()
    return Backdrop(*clear) if kind == "camera" else _framed(sampler, *clear)


def _add_filling(sampler: Sampler, tubes: Lumen, thickest_px: float, fills: Range, density: np.ndarray) -> None:
    fill = sampler.linear(fills, (-0.15, 0.5))
    rounded = sampler.linear((0, 1))
    density += fill * (1 - rounded) * tubes.inside(sampler.log((1, 6)))
    density += fill * rounded / (thickest_px + 1) * tubes.chord
    if sampler.of(0.7, 0.6):
        wall = tubes.rim(sampler.linear((-3, -1), (-3, 3)), sampler.linear((2, 5), (1.5, 7)))
        density += sampler.log((0.02, 0.1), (0.02, 0.25)) * wall * (1 + 0.35 * sampler.field(40))
    if sampler.of(0, 0.3):  # thick silicone, seen edge-on, is a band as wide as a catheter
        width = sampler.linear((3, 10))
        band = blur(tubes.rim(width * sampler.linear((0.3, 1)), width), 1.0)
        density += sampler.log((0.08, 0.4)) * band * sampler.patches(sampler.log((40, 120)), -0.7, 0.7)


def fluoro_vessels(sampler: Sampler, lumen: Lumen, thickest_px: float, on_real: bool) -> Backdrop:
    """The vessels alone."""
    density = sampler.blank()
    _add_filling(sampler, lumen, thickest_px, FILLS_ON_REAL if on_real else FILLS, density)
    return Backdrop(density, sampler.blank() + 1, sampler.blank())


def fluoro(sampler: Sampler, lumen: Lumen) -> Backdrop:
    whole = _unframed_fluoro(sampler, lumen)
    return _framed(sampler, whole.density, whole.clarity, whole.hidden)


def _unframed_fluoro(sampler: Sampler, lumen: Lumen) -> Backdrop:
    density = sampler.log((0.02, 0.08), (0.02, 0.3)) * sampler.field(sampler.log((90, 200), (50, 200)))
    hidden, clarity = sampler.blank(), sampler.blank() + 1
    patient = sampler.of(0, 0.55)
    if not patient:
        for tubes in (lumen, _crossing_tubes(sampler, lumen, 0.8 if sampler.wide else 0.15)):
            if tubes.tubes:
                _add_filling(sampler, tubes, float(tubes.chord.max()), FILLS, density)
        density += clutter.fittings(sampler, 1.5)
        if sampler.wide and sampler.of(0.2):  # a phantom's narrow channels, filled with contrast
            channels = Lumen(sampler.shape, [sampler.tube(sampler.log((2.5, 9)), bend=0.03) for _ in range(4)])
            density += sampler.log((0.04, 0.3)) * channels.inside(2) * (1 + 0.25 * sampler.field(20))
    else:
        for grain in (30, 12, 5):
            density += sampler.log((0.004, 0.03)) * (grain / 12) ** 0.7 * sampler.field(grain)
        clarity = np.exp(sampler.linear((0, 0.3)) * sampler.field(sampler.log((40, 120))))  # scatter varies
    for part, bench, in_patient in (
        (clutter.ribs, 0.4, 0.4),
        (clutter.spine, 0.4, 0.4),
        (clutter.bowel_gas, 0, 0.45),
        (clutter.trabeculae, 0, 0.55),
        (clutter.angiogram, 0, 0.15),
    ):
        if sampler.of(bench, in_patient if patient else 0.03):
            density += part(sampler)
    if sampler.of(0, 0.6 if patient else 0.2):
        density += clutter.streaks(sampler, 4, sampler.log((0.06, 0.45)))
        density -= clutter.streaks(sampler, 1.5, 0.2)
    if sampler.of(0, 0.15):
        density += clutter.specks(sampler, 3, 0.7)
    if sampler.of(0, 0.12):
        metal, hidden = clutter.metal_hub(
            sampler, lumen.tubes[0][int(len(lumen.tubes[0]) * sampler.linear((0, 0.5))), :2]
        )
        density += metal
    return Backdrop(density, clarity, hidden)


def _add_walls(sampler: Sampler, tubes: Lumen, density: np.ndarray, glare: np.ndarray) -> None:
    density += sampler.linear((0.02, 0.12), (-0.12, 0.25)) * tubes.inside(sampler.log((1, 5)))
    outer = sampler.linear((-6, -3), (-7, -1.5))
    for offset in (0.0, outer):
        line = tubes.rim(offset, sampler.linear((1, 2.2), (0.9, 3.5)))
        broken = sampler.patches(sampler.log((15, 60), (7, 60)), sampler.linear((-1.2, 0.3)), 0.6)
        density += sampler.log((0.08, 0.3), (0.05, 0.7)) * line * broken
    density += sampler.linear((0, 0.08)) * tubes.rim(outer / 2, 1 - outer / 2)
    for offset in (outer / 2, sampler.linear((2, 9))):
        line = tubes.rim(offset, sampler.linear((1, 3)))
        glare += sampler.linear((0.2, 1)) * line * sampler.patches(sampler.log((10, 50)), 0.2)


def _glints(sampler: Sampler, lumen: Lumen) -> np.ndarray:
    return sampler.patches(sampler.log((12, 30)), sampler.linear((2.0, 2.6), (1.4, 2.8)), 1.5) * lumen.inside()


def _add_glare(sampler: Sampler, glare: np.ndarray, density: np.ndarray) -> np.ndarray:
    """Returns the clarity that it leaves."""
    glare = np.minimum(glare, 1)
    density -= sampler.linear((0.2, 0.45), (0.1, 0.7)) * glare
    return 1 - 0.7 * glare


def _tint(sampler: Sampler, lumen: Lumen, lit: bool = True) -> np.ndarray:
    """Of the liquid in the vessels, and if `lit` of the lamp too."""
    light, liquid = 1 + 0.05 * sampler.rng.standard_normal((2, 3), np.float32)
    inside = lumen.inside(4)
    return np.dstack([a + (a * b - a) * inside for a, b in zip(light if lit else (1, 1, 1), liquid, strict=True)])


def camera_vessels(sampler: Sampler, lumen: Lumen, thickest_px: float) -> Backdrop:
    """The vessels alone."""
    density, glare = sampler.blank(), _glints(sampler, lumen)
    _add_walls(sampler, lumen, density, glare)
    clarity = _add_glare(sampler, glare * min(thickest_px / FULL_GLARE_PX, 1), density)
    return Backdrop(density, clarity, sampler.blank(), _tint(sampler, lumen, lit=False))


def camera(sampler: Sampler, lumen: Lumen) -> Backdrop:
    density = sampler.log((0.04, 0.14), (0.02, 0.25)) * sampler.field(sampler.log((120, 300), (50, 250)))
    density += sampler.log((0.003, 0.012), (0.003, 0.04)) * sampler.field(sampler.log((4, 25)))
    glare, hidden = sampler.blank(), sampler.blank()
    if sampler.wide and sampler.of(0.4):
        density += clutter.glassware(sampler)
    for tubes in (lumen, _crossing_tubes(sampler, lumen, 1.2 if sampler.wide else 0.1)):
        if tubes.tubes:
            _add_walls(sampler, tubes, density, glare)
    glare += _glints(sampler, lumen)
    density += clutter.specks(sampler, 1.5, sampler.log((0.2, 0.6), (0.2, 1.3)))
    density += clutter.fittings(sampler, 0.7) * 0.5
    if sampler.of(0.5, 0.6):
        density += clutter.streaks(sampler, 3 if sampler.wide else 1, sampler.log((0.05, 0.15), (0.05, 0.35)))
        glare += clutter.streaks(sampler, 2, 0.8)
    if sampler.of(0, 0.25):
        density += sampler.sign() * clutter.trabeculae(sampler)
    if sampler.of(0, 0.2):  # the edge of a board or a clamp
        hidden = sampler.patches(130, 0.8, 80)
        density += sampler.linear((0.4, 2)) * hidden
    if sampler.of(0, 0.05):
        density += clutter.lettering(sampler)
    clarity = _add_glare(sampler, glare, density)
    # Refraction at uneven walls breaks the shaft.
    breaks = sampler.patches(sampler.log((7, 12), (6, 25)), sampler.linear((1.3, 1.9), (0.3, 2.2)), 1.5)
    clarity = clarity * (1 - sampler.linear((0.7, 0.95), (0.5, 1)) * breaks) * (1 - hidden)
    clarity *= np.exp(sampler.linear((0, 0.15), (0, 0.4)) * sampler.field(sampler.log((8, 50))))
    if sampler.wide and sampler.of(0.12):  # a thin wire in a thick clear wall shows only in pieces
        clarity *= 0.25 + 0.75 * sampler.patches(sampler.log((5, 14)), -0.6, 1.2)
    return Backdrop(density, clarity, hidden, _tint(sampler, lumen))


def surroundings(kind: str, sampler: Sampler) -> Backdrop:
    """A backdrop with neither vessels nor shutters."""
    return (camera if kind == "camera" else _unframed_fluoro)(sampler, Lumen(sampler.shape, []))


def drawing(sampler: Sampler, lumen: Lumen) -> Backdrop:
    """Flat colours, as other simulators draw them. For training only."""
    density = sampler.linear((-0.8, 0.8)) * lumen.inside() + sampler.log((0.001, 0.1)) * sampler.field(200)
    if sampler.of(0.3):
        density += clutter.fittings(sampler, 1.5)
    return Backdrop(density, sampler.blank() + 1, sampler.blank())


BACKDROPS: dict[str, Callable[[Sampler, Lumen], Backdrop]] = {
    "fluoro": fluoro,
    "camera": camera,
    "drawing": drawing,
}
