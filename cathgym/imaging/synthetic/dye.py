"""Contrast agent that leaves a catheter's tip, as optical density."""

import numpy as np

from cathgym.imaging.sampler import Sampler, blur
from cathgym.imaging.strokes import stroke

STEP_PX = 3.0


def _flow(sampler: Sampler, start: np.ndarray, heading: float, length_px: float, bend: float) -> np.ndarray:
    count = max(int(length_px / STEP_PX), 4)
    headings = heading + np.cumsum(STEP_PX * bend * sampler.wave(count, sampler.linear((5, 14))))
    steps = STEP_PX * np.column_stack([np.cos(headings), np.sin(headings)])
    return start + np.cumsum(steps, axis=0) - steps[0]


def _jet(sampler: Sampler, tip: np.ndarray, heading: float, radius: float) -> np.ndarray:
    """The first of an injection: streaks that swell, waver and fade. They are easily taken for a wire."""
    layer = sampler.blank()
    for _ in range(sampler.rng.integers(1, 4)):
        points = _flow(
            sampler, tip, heading + sampler.linear((-0.3, 0.3)), radius * sampler.log((4, 60)), 0.04 / radius
        )
        along = np.linspace(0, 1, len(points))
        swell = np.exp(0.35 * sampler.wave(len(points), sampler.linear((2, 6))))
        radii = radius * sampler.linear((0.15, 0.6)) * (1 + sampler.log((0.3, 3)) * along) * swell
        fade = (1 - along) ** sampler.linear((0.4, 1.2)) * np.exp(0.4 * sampler.wave(len(points), 4))
        fade *= np.minimum(np.arange(len(points)) * STEP_PX / (1.5 * radius) + 0.2, 1)  # it does not darken the tip
        stroke(layer, points, radii + 0.2, sampler.log((0.4, 1.5)) * fade, 1.0, 0.0)
    return blur(layer, radius * sampler.linear((0.0, 0.25)))


def _artery(sampler: Sampler, tip: np.ndarray, heading: float, radius: float) -> np.ndarray:
    """A filled tree. It is wider than the catheter, and may reach back over the tip."""
    layer, width = sampler.blank(), radius * sampler.log((1.3, 3.0))
    start = tip + np.array([np.cos(heading), np.sin(heading)]) * width * sampler.linear((-1.5, 1))
    vessels = [(_flow(sampler, start, heading, radius * sampler.log((35, 130)), 0.07 / width), width)]
    for _ in range(sampler.rng.integers(1, 8)):
        parent, parent_width = vessels[sampler.rng.integers(len(vessels))]
        at = int(len(parent) * sampler.linear((0.08, 0.6)))
        onward = np.angle(complex(*(parent[at + 1] - parent[at]))) + sampler.sign() * sampler.linear((0.4, 1.4))
        branch_width = parent_width * sampler.linear((0.25, 0.75))
        bend = 0.06 / max(branch_width, 1.3)
        vessels.append((_flow(sampler, parent[at], onward, radius * sampler.log((12, 70)), bend), branch_width))
    mouth_px = width * sampler.linear((1, 4)) if sampler.of(0.5) else 0.1  # over which the trunk reaches its width
    for points, vessel_width in vessels:
        taper = np.linspace(1, 0.05, len(points)) ** 0.4 * np.exp(0.08 * sampler.wave(len(points), 4))
        if vessel_width == width:
            taper *= np.interp(np.arange(len(points)) * STEP_PX, [0, mouth_px], [radius / width, 1])
        stroke(layer, points, vessel_width * taper + 0.3, taper * (vessel_width / width) ** 0.7, 1.0, 0.0)
    streaming = np.exp(sampler.linear((0, 0.25)) * sampler.field(sampler.log((1, 4)) * width))
    return blur(layer * streaming, radius * sampler.linear((0, 0.2))) * sampler.log((0.7, 3.8))


def _puff(sampler: Sampler, tip: np.ndarray, radius: float) -> np.ndarray:
    """Dye that spills back into the aorta."""
    size = radius * sampler.log((2.5, 9))
    x, y = tip + size * sampler.rng.normal(0, 0.8, 2)
    rows, columns = np.indices(sampler.shape, np.float32)
    inside = 1 - np.hypot(columns - x, rows - y) / size + 0.3 * sampler.field(size)
    return (sampler.log((0.25, 1.3)) * np.clip(inside * sampler.log((1, 5)), 0, 1)).astype(np.float32)


def injection(sampler: Sampler, tip: np.ndarray, heading: float, radius: float) -> tuple[np.ndarray, np.ndarray]:
    """Its start and its full extent, in units of the catheter's own density."""
    turn = sampler.linear((-1.6, 1.6))  # the tip rests against the wall, which turns the flow
    full, heading = _artery(sampler, tip, heading + turn * sampler.linear((0.3, 1)), radius), heading + turn
    if sampler.of(0.3):
        full += _puff(sampler, tip, radius)
    return _jet(sampler, tip, heading, radius), full
