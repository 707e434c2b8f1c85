"""Guidewires and catheters, as both engines read them."""

import math
from itertools import accumulate, pairwise
from typing import Self

import numpy as np
from pydantic import Field

from cathgym.storage.settings import Settings

MIN_INSERTION_MM = 8.0  # neither device can be drawn back out of the introducer
MAX_SECTIONS = 200
SHAFT_MM = 10.0  # a length for a straight last section, which runs on in any case


class Section(Settings):
    """A stretch of a device. All of a device's bends lie in one plane, and a negative one turns the other way."""

    length_mm: float = Field(gt=0, le=3000)
    diameter_mm: float = Field(gt=0, le=10)
    stiffness_n_mm2: float = Field(gt=0)  # in bending, EI
    bend_deg: float = Field(default=0.0, ge=-3600, le=3600)
    tapered: bool = False  # the stiffness changes along it, geometrically, to that of the next section


class Device(Settings):
    """Sections from the tip. Behind the last one the device runs on straight, as thick and as stiff."""

    length_mm: float = Field(gt=0, le=3000)  # the most that can be inserted
    start_mm: float = Field(ge=MIN_INSERTION_MM)  # inserted at reset
    sections: tuple[Section, ...] = Field(min_length=1, max_length=MAX_SECTIONS)
    # Added to the scenario's friction at the tip, while it is pushed along a wall with no other device ahead of it.
    tip_friction: float = Field(default=0.0, ge=0, le=5)

    @property
    def diameter_mm(self) -> float:
        """The largest."""
        return max(section.diameter_mm for section in self.sections)

    @property
    def stiffness_n_mm2(self) -> float:
        """Of the shaft."""
        return self.sections[-1].stiffness_n_mm2

    @property
    def ends_mm(self) -> list[float]:
        """How far behind the tip each section ends."""
        return list(accumulate(section.length_mm for section in self.sections))

    @property
    def shaped_mm(self) -> float:
        """The length behind the tip that holds all its bends."""
        return max((end for end, s in zip(self.ends_mm, self.sections, strict=True) if s.bend_deg), default=0.0)

    @property
    def growths(self) -> list[float]:
        """By how much the logarithm of each section's stiffness rises in each mm."""
        pairs = pairwise([*self.sections, self.sections[-1]])
        return [math.log(b.stiffness_n_mm2 / a.stiffness_n_mm2) / a.length_mm if a.tapered else 0.0 for a, b in pairs]

    def stiffness_at(self, behind_mm: np.ndarray) -> np.ndarray:
        at = np.searchsorted(self.ends_mm[:-1], behind_mm)
        stiffnesses, starts_mm = np.array([s.stiffness_n_mm2 for s in self.sections]), np.array([0, *self.ends_mm])
        return stiffnesses[at] * np.exp(np.array(self.growths)[at] * (behind_mm - starts_mm[at]))

    def diameter_at(self, behind_mm: np.ndarray) -> np.ndarray:
        diameters = np.array([section.diameter_mm for section in self.sections])
        return diameters[np.searchsorted(self.ends_mm[:-1], behind_mm)]

    def placed(self, length_mm: float, start_mm: float) -> Self:
        return self.model_copy(update={"length_mm": float(length_mm), "start_mm": float(start_mm)})

    def scaled(self, stiffness: float = 1.0, bend: float = 1.0) -> Self:
        """With every section's stiffness and bend multiplied."""
        sections = tuple(
            s.model_copy(update={"stiffness_n_mm2": s.stiffness_n_mm2 * stiffness, "bend_deg": s.bend_deg * bend})
            for s in self.sections
        )
        return self.model_copy(update={"sections": sections})


class OneBendDevice(Settings):
    """The short way to give a device. From its tip: a straight end, a circular bend, then the shaft."""

    length_mm: float = Field(gt=0, le=3000)
    start_mm: float = Field(ge=MIN_INSERTION_MM)
    diameter_mm: float = Field(gt=0, le=10)
    stiffness_n_mm2: float = Field(gt=0)  # of the shaft
    tip_stiffness_n_mm2: float = Field(gt=0)
    soft_mm: float = Field(default=20.0, ge=0)  # the length with the tip's stiffness
    transition_mm: float = Field(default=30.0, gt=0)  # over which it rises to the shaft's
    bend_deg: float = Field(default=0.0, ge=0, le=360)
    bend_radius_mm: float = Field(default=12.0, ge=1)
    straight_end_mm: float = Field(default=0.0, ge=0)

    def in_sections(self) -> Device:
        """A new section begins wherever the bend or the taper begins or ends."""
        bend = self.straight_end_mm, self.straight_end_mm + math.radians(self.bend_deg) * self.bend_radius_mm
        taper = self.soft_mm, self.soft_mm + self.transition_mm
        cuts = sorted({min(cut, self.length_mm) for cut in (0, *bend, *taper)})
        sections = []
        for near, far in pairwise([*cuts, cuts[-1] + SHAFT_MM]):
            risen = min(max((near - self.soft_mm) / self.transition_mm, 0), 1)
            section = Section(
                length_mm=far - near,
                diameter_mm=self.diameter_mm,
                stiffness_n_mm2=self.tip_stiffness_n_mm2 ** (1 - risen) * self.stiffness_n_mm2**risen,
                bend_deg=math.degrees((far - near) / self.bend_radius_mm) if bend[0] <= near < bend[1] else 0,
                tapered=taper[0] <= near < taper[1],
            )
            sections.append(section)
        return Device(length_mm=self.length_mm, start_mm=self.start_mm, sections=tuple(sections))


DEFAULT_GUIDEWIRE = OneBendDevice(
    length_mm=320,
    start_mm=34,
    diameter_mm=0.89,
    stiffness_n_mm2=600,
    tip_stiffness_n_mm2=50,
    soft_mm=16,
    bend_deg=72,
    bend_radius_mm=12,
)
DEFAULT_CATHETER = OneBendDevice(
    length_mm=300,
    start_mm=16,
    diameter_mm=1.8,
    stiffness_n_mm2=900,
    tip_stiffness_n_mm2=300,
    bend_deg=60,
    bend_radius_mm=16,
    straight_end_mm=3,
)
