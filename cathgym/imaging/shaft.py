"""A guidewire in a catheter, as a renderer sees it."""

from dataclasses import dataclass, replace

import numpy as np

from cathgym.imaging.sampler import Sampler
from cathgym.imaging.strokes import stroke

RIPPLE_STEP_PX = 4
COIL_MM, COIL_DENSITY = 30.0, (0.45, 0.7)  # of a microwire's radiopaque end
BRAID_SHARE, BAND_GAIN = (0.6, 0.9), (1.0, 2.0)  # a microcatheter's density, against that coil's; its marker's
MIN_MASK_RADIUS_PX = 0.8  # a thinner mask would fall apart into dots


@dataclass(frozen=True)
class Shaft:
    """The shared centreline from the entry, and how far each device (guidewire, catheter) runs along it."""

    points_px: np.ndarray  # (N, 3); z is depth
    lengths_px: tuple[float, float]

    def from_point(self, first: int) -> "Shaft":
        """Without the points before that one."""
        cut = float(np.linalg.norm(np.diff(self.points_px[: first + 1], axis=0), axis=1).sum())
        return Shaft(self.points_px[first:], (self.lengths_px[0] - cut, self.lengths_px[1] - cut))

    def course(self, device: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """One device's points in the image, their arc length behind its tip, and their foreshortening."""
        step = np.diff(self.points_px, axis=0)
        flat = np.hypot(step[:, 0], step[:, 1])
        full = np.hypot(flat, step[:, 2])
        arc = np.concatenate([[0], np.cumsum(full)])
        length = min(self.lengths_px[device], arc[-1])
        # Extra samples near the tip resolve its taper and marker.
        at = np.concatenate([arc[arc < length - 16.5], length - np.arange(min(16, int(length)), -1, -1)])
        points = np.column_stack([np.interp(at, arc, self.points_px[:, axis]) for axis in (0, 1)])
        return points, length - at, np.interp(at, arc[1:], full / np.maximum(flat, 0.4 * full + 1e-9))


@dataclass(frozen=True)
class Finish:
    """How one device looks. Lengths are in pixels, back from the tip."""

    radius: float
    density: float
    roundness: float = 1.0
    hollow: float = 0.0
    tip_length: float = 1.0
    tip_gain: float = 1.0  # a radiopaque or a faint distal section
    taper_length: float = 1.0
    taper: float = 1.0  # the radius at the very tip, as a share
    marker_at: float = 0.0
    marker_gain: float = 0.0
    sleeve_from: float = np.inf  # from here back a sheath, a filling or another material changes the look
    sleeve_gain: float = 1.0
    sleeve_width: float = 1.0
    visible_length: float = np.inf  # of a wire whose shaft does not show
    ripple: np.ndarray | None = None  # gains along the shaft, RIPPLE_STEP_PX apart

    def radii(self, behind: np.ndarray) -> np.ndarray:
        radii = self.radius * np.interp(behind, [0, self.taper_length], [self.taper, 1])
        return np.where(behind > self.sleeve_from, radii * self.sleeve_width, radii)

    def draw(self, layer: np.ndarray, points: np.ndarray, behind: np.ndarray, gain: np.ndarray) -> None:
        radii = self.radii(behind)
        value = self.density * (gain * radii / self.radius) ** self.roundness
        value *= np.interp(behind, [0.8 * self.tip_length, 1.2 * self.tip_length], [self.tip_gain, 1])
        value *= 1 + self.marker_gain * (np.abs(behind - self.marker_at) < 1.1)
        if self.sleeve_from < np.inf:
            value *= np.interp(behind, [0.9 * self.sleeve_from, 1.1 * self.sleeve_from], [1, self.sleeve_gain])
        if self.visible_length < np.inf:
            value *= np.interp(behind, [0.7 * self.visible_length, 1.15 * self.visible_length], [1, 0])
        if self.ripple is not None:
            ripple = np.interp(behind / RIPPLE_STEP_PX, np.arange(len(self.ripple)), self.ripple)
            value, radii = value * ripple, radii * ripple**0.6
        stroke(layer, points, radii, value, self.roundness, self.hollow)

    def cover(self, layer: np.ndarray, points: np.ndarray, behind: np.ndarray) -> None:
        radii = np.maximum(self.radii(behind), MIN_MASK_RADIUS_PX)
        stroke(layer, points, radii, 1.0 * (behind < self.visible_length), 0.0, 0.0)


def choose_finishes(
    sampler: Sampler, xray: bool, radii_px: tuple[float, float], faintest: float
) -> tuple[Finish, Finish]:
    """Looks for the guidewire and the catheter; `faintest` is the least density that the noise allows."""
    wire_radius, radius = radii_px
    wire = sampler.log((0.22, 0.5), (0.025, 0.6)) if xray else sampler.log((0.6, 1.3), (0.15, 1.8))
    wire = max(wire, faintest / min(2 * wire_radius, 1.5))
    sleeve = wire * sampler.log((0.6, 1.3), (0.4, 3.5 if wire < 0.15 else 1.6))
    if wire < 0.08:
        sleeve *= sampler.log((0.8, 2.2))
    roundness = 1.0 if xray else sampler.linear((0, 0.6))
    uneven = sampler.linear((0, 0.03), (0, 0.08 if xray else 0.4))
    ripple = np.exp(uneven * sampler.wave(128, sampler.log((2, 12)))) if sampler.wide else None
    guidewire = Finish(
        wire_radius,
        wire,
        roundness,
        tip_length=sampler.log((40, 90), (4, 120)),
        tip_gain=sampler.log((1, 1.6), (0.8, 2.8 if xray else 4)) if sampler.of(0.5, 0.4 if xray else 0.6) else 1.0,
        taper_length=sampler.linear((20, 50)),
        taper=sampler.linear((0.8, 0.8), (0.7, 1)),
        ripple=ripple,
    )
    catheter = Finish(
        radius,
        min(sleeve, 2.0),
        roundness,
        hollow=sampler.linear((0.2, 0.5), (0.2, 0.8)) if radius > 2 and sampler.of(0.4 * xray, 0.25) else 0.0,
        tip_length=sampler.log((6, 60)),
        tip_gain=sampler.log((0.7, 2.2)) if sampler.of(0, 0.4) else 1.0,
        taper_length=radius * sampler.linear((1, 2), (1, 6)),
        taper=sampler.linear((0.8, 1), (0.4, 0.9)) if sampler.of(0.5, 0.6) else 1.0,
        marker_at=sampler.linear((2, 5), (1, 15)),
        marker_gain=sampler.linear((0.5, 1.5), (0.5, 2.5)) if xray and sampler.of(0.4, 0.15) else 0.0,
        ripple=ripple,
    )
    return _diversify(sampler, xray, guidewire, catheter, faintest) if sampler.wide else (guidewire, catheter)


def with_platinum(sampler: Sampler, finishes: tuple[Finish, Finish], mm_per_px: float) -> tuple[Finish, Finish]:
    """Microdevices are too thin to show well in X-rays, so the wire ends in a coil and the catheter in a band."""
    wire, catheter = finishes
    coil = max(sampler.log(COIL_DENSITY) / wire.density, 1)
    wire = replace(wire, tip_length=COIL_MM / mm_per_px, tip_gain=coil, taper=1.0)
    density = max(catheter.density, sampler.linear(BRAID_SHARE) * wire.density * coil)
    return wire, replace(catheter, density=density, marker_at=2.0, marker_gain=sampler.linear(BAND_GAIN))


def _diversify(
    sampler: Sampler, xray: bool, guidewire: Finish, catheter: Finish, faintest: float
) -> tuple[Finish, Finish]:
    """What patients' devices show and the bench's do not: thin walls, and changes along one device."""
    if xray and catheter.radius > 1.5 and sampler.of(0.5):
        hollow = sampler.linear((0.2, 0.75)) * sampler.of(0.7)
        density = max(sampler.log((0.06, 0.55)), 0.65 * faintest, 0.5 * guidewire.density) / (1 - 0.55 * hollow)
        catheter = replace(catheter, hollow=hollow, density=density, taper=max(catheter.taper, 0.8))
    if sampler.of(0.35):
        width = sampler.linear((1.1, 1.45)) if sampler.of(0.4) else 1.0
        catheter = replace(
            catheter, sleeve_from=sampler.log((20, 220)), sleeve_gain=sampler.log((0.65, 2.2)), sleeve_width=width
        )
    if sampler.of(0.2):
        guidewire = replace(guidewire, sleeve_from=sampler.log((15, 200)), sleeve_gain=sampler.log((0.7, 1.8)))
    return guidewire, catheter
