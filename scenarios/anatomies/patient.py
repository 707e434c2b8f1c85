"""Generated patients, from the femoral artery to the middle cerebral arteries.

Axes: x to the patient's left, y to the feet, z to the back. The origin is the apex of the arch's centreline.
"""

from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

import numpy as np

from cathgym.scenarios.anatomies.aorta import draw_aorta, drop_mm
from cathgym.scenarios.anatomies.head import SIPHONS, draw_head
from cathgym.scenarios.anatomies.neck import draw_great_vessels, draw_neck, draw_vertebral
from cathgym.scenarios.anatomies.sketch import SIDES, Misfit, Sketch, draw_physique
from cathgym.scenarios.tree import Branch

ArchType = Literal["I", "II", "III"]
BOVINE_SHARE = 0.2
HEART_FROM_ROOT_MM = np.array([22.0, 35.0, -8.0])


@dataclass(frozen=True, eq=False)
class Patient:
    number: int
    branches: tuple[Branch, ...]  # parents first
    arch_type: ArchType
    bovine: bool  # the left carotid leaves the brachiocephalic trunk
    age_years: float
    size: float  # 1 is an average adult
    tortuosity: float  # from 0 to 1
    obliquity_deg: float  # the LAO angle that opens the arch
    heart_mm: tuple[float, float, float]
    # Along each internal carotid: "left skull base", "left siphon", "left anterior bend", and the same on the right.
    landmarks_mm: dict[str, float]
    siphons: dict[str, str]  # by side: "U", "V", "C" or "S"


def generate_patient(number: int) -> Patient:
    """The same number always gives the same patient."""
    rng = np.random.default_rng(number)
    physique = draw_physique(rng)
    # These are drawn once, so that the shapes that are harder to fit are no rarer for it.
    bovine = bool(rng.random() < BOVINE_SHARE)
    drop_diameters = rng.uniform(0.1, 1.1) + rng.uniform(0.3, 2.8) * physique.tortuosity
    siphons = {side: _siphon_shape(rng, physique.tortuosity) for side in SIDES}
    while True:
        with suppress(Misfit):
            return _draw(number, Sketch(rng, physique), drop_diameters, bovine, siphons)


def _siphon_shape(rng: np.random.Generator, tortuosity: float) -> str:
    """The open V is commonest in the young, and the doubled S in the old."""
    odds = {"U": 1.0, "V": 1.1 - tortuosity, "C": 0.3 + 0.4 * tortuosity, "S": 0.05 + 0.7 * tortuosity}
    return max(SIPHONS, key=lambda shape: odds[shape] / rng.exponential())


def _draw(number: int, sketch: Sketch, drop_diameters: float, bovine: bool, siphons: dict[str, str]) -> Patient:
    body = sketch.physique
    arch, aorta = sketch.fit(draw_aorta)
    neck = draw_neck(sketch, arch)
    vessels = sketch.fit(draw_great_vessels, arch, neck, drop_diameters, bovine)
    landmarks: dict[str, float] = {}
    for side in SIDES:
        landmarks |= sketch.fit(draw_head, neck, side, vessels[f"{side} carotid"], siphons[side])
    dominant = "left" if sketch.between(0, 1) < 0.65 else "right"
    for side in SIDES:
        sketch.fit(draw_vertebral, neck, side, vessels[f"{side} subclavian"], side == dominant)
    drop = drop_mm(aorta, vessels["brachiocephalic"]) / (2 * neck.carotid_mm)
    x, y, z = (aorta[-1, :3] + body.size * HEART_FROM_ROOT_MM).tolist()
    return Patient(
        number=number,
        branches=sketch.branches(),
        arch_type="I" if drop < 1 else "II" if drop < 2 else "III",
        bovine=bovine,
        age_years=body.age_years,
        size=body.size,
        tortuosity=body.tortuosity,
        obliquity_deg=arch.obliquity_deg,
        heart_mm=(x, y, z),
        landmarks_mm=landmarks,
        siphons=siphons,
    )
