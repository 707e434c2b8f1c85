"""Guidewires and catheters, as both engines read them."""

import math

from pydantic import Field

from cathgym.storage.settings import Settings

MIN_INSERTION_MM = 8.0  # neither device can be drawn back out of the introducer


class Device(Settings):
    """From its tip: a straight end, a circular bend, then the shaft.

    A `bend_deg` of 0 is a straight tip, about 70 an angled one and 180 a J.
    """

    length_mm: float = Field(gt=0, le=3000)  # the most that can be inserted
    start_mm: float = Field(ge=MIN_INSERTION_MM)  # inserted at reset
    diameter_mm: float = Field(gt=0, le=10)
    stiffness_n_mm2: float = Field(gt=0)  # bending stiffness of the shaft, EI
    tip_stiffness_n_mm2: float = Field(gt=0)
    soft_mm: float = Field(default=20.0, ge=0)  # the length with the tip's stiffness
    transition_mm: float = Field(default=30.0, gt=0)  # over which it rises to the shaft's
    bend_deg: float = Field(default=0.0, ge=0, le=360)
    bend_radius_mm: float = Field(default=12.0, ge=1)
    straight_end_mm: float = Field(default=0.0, ge=0)

    @property
    def bend_mm(self) -> float:
        return math.radians(self.bend_deg) * self.bend_radius_mm


DEFAULT_GUIDEWIRE = Device(
    length_mm=320,
    start_mm=34,
    diameter_mm=0.89,
    stiffness_n_mm2=600,
    tip_stiffness_n_mm2=50,
    soft_mm=16,
    bend_deg=72,
    bend_radius_mm=12,
)
DEFAULT_CATHETER = Device(
    length_mm=300,
    start_mm=16,
    diameter_mm=1.8,
    stiffness_n_mm2=900,
    tip_stiffness_n_mm2=300,
    bend_deg=60,
    bend_radius_mm=16,
    straight_end_mm=3,
)
