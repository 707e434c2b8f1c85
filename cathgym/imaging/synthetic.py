"""The segmenter's training data: random devices in random scenes, through the simulator's renderer."""

from functools import partial

import cv2
import numpy as np

from cathgym.imaging.renderer import Renderer
from cathgym.imaging.sampler import Sampler
from cathgym.imaging.shaft import Shaft
from cathgym.imaging.strokes import Lumen
from cathgym.trackers.types import Data, Sample

STEP_PX = 1.5
SYNTHETIC = {"synthetic": True, "synthetic-bench": False}  # whether the ranges are wide


def synthetic_data(name: str) -> Data:
    """Endless training pictures, and fixed ones for validation. Seeds under 2**31 are left for evaluation."""
    draw = partial(synthetic_sample, wide=SYNTHETIC[name])
    return Data(name, draw, [draw(2**31 + i) for i in range(128)], varied=True)


def synthetic_sample(seed: int, size: int = 160, wide: bool = True) -> Sample:
    """One labelled picture; a seed always gives the same one. Without `wide` it looks as the simulator does."""
    rng = np.random.default_rng(seed)
    sampler = Sampler(rng, (size, size), wide=rng.random() < 0.72 and wide)
    kind = str(rng.choice(["fluoro", "camera", "drawing"], p=[0.62, 0.32, 0.06] if sampler.wide else [0.5, 0.5, 0]))
    radius = sampler.log((2.0, 2.7), (1.0, 7.5) if sampler.of(0.6) else (1.1, 3.5))
    wire_radius = max(radius * sampler.log((0.42, 0.52), (0.16, 0.55)), 0.3)
    shaft = _shaft(sampler, radius)
    lumen = Lumen(sampler.shape, _vessels(sampler, shaft, radius))
    renderer = Renderer(kind, sampler, lumen, (wire_radius, radius))
    before = None
    if sampler.of(0.05, 0.12):
        shaft = Shaft(shaft.points_px, (0.0, 0.0))
    elif sampler.of(0.8, 0.4):
        sway = np.linspace(0, 1, len(shaft.points_px))[:, None] ** 2 * rng.normal(0, sampler.log((2, 14), (1, 6)), 3)
        wire, catheter = (n and n + sampler.linear((-12, 12), (-7, 7)) for n in shaft.lengths_px)
        before = Shaft(shaft.points_px + sway, (wire, catheter))
    frame = renderer.render(shaft, before)
    grey = cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) if frame.shape[2] == 3 else frame[..., 0]
    mask, coverage, tips = renderer.masks(shaft)
    return Sample(grey, mask, tips, (coverage * 255).astype(np.uint8))


def _shaft(sampler: Sampler, radius: float) -> Shaft:
    """Grown backward from the tip: straight, angled, J-shaped or looped, and turned out of the plane."""
    size = sampler.shape[0]
    n = int(2.6 * size / STEP_PX)
    behind = np.arange(n) * STEP_PX
    lead = sampler.log((1.5, 150)) if sampler.of(0.6) else sampler.linear((15, 130))
    lone_wire, lone_catheter = sampler.of(0.1, 0.3), sampler.of(0.2)
    if lone_catheter and not lone_wire:
        lead = -sampler.log((1, 300))
    bend = sampler.log((0.003, 0.02), (0.002, 0.025)) * sampler.wave(n, sampler.log((25, 70)))
    dive = np.zeros(n)
    for start, thickness in ((0.0, radius * (0.4 if lead > 0 else 1)), (lead, radius)):
        if start >= 0 and sampler.of(0.6 if start == 0 else 0.35):
            curl_radius = max(sampler.log((14, 50), (2, 40)), 2.2 * thickness)
            angle = sampler.linear((0.4, 1.8)) if sampler.of(1, 0.7) else sampler.linear((1.8, 6.5))
            start += sampler.linear((0, 8))
            curled = (behind >= start) & (behind < start + angle * curl_radius)
            bend += sampler.sign() * curled / curl_radius
    if sampler.of(0, 0.3):
        dive = sampler.linear((0.6, 1.5)) * np.exp(-((behind / sampler.log((5, 30))) ** 2))
    heading = sampler.linear((0, 6.3)) + np.cumsum(bend) * STEP_PX
    steps = np.column_stack([np.cos(heading) * np.cos(dive), np.sin(heading) * np.cos(dive), np.sin(dive)])
    points = np.cumsum(STEP_PX * steps, axis=0)
    focus = sampler.rng.choice([0, max(lead, 0) / 2, max(lead, 0), 150], p=[0.4, 0.25, 0.22, 0.13])
    points[:, :2] += size * sampler.rng.uniform(0.27, 0.73, 2) - points[int(focus / STEP_PX), :2]
    # End the shaft where it last leaves the picture, so that its cut end is rarely seen.
    outside = np.flatnonzero((np.abs(points[:, :2] - size / 2) > size / 2 + 12).any(axis=1) & (behind > 160))
    points = points[: outside[0] + 1 if len(outside) else n][::-1].copy()
    length = (len(points) - 1) * STEP_PX
    return Shaft(points, (max(length + min(lead, 0), 0), 0.0 if lone_wire else length - max(lead, 0)))


def _vessels(sampler: Sampler, shaft: Shaft, device_radius: float) -> list[np.ndarray]:
    """A vessel that the shaft runs in, now and then against its wall, and a few branches."""
    radius = max(sampler.log((9, 35), (6, 50)), 2.5 * device_radius)
    line = shaft.points_px[::2, :2]
    tip, side = len(line), sampler.sign()
    onward = complex(*(line[-1] - line[-4]) / 3) * np.exp(1j * side * sampler.linear((0, 1.2)))
    line = np.vstack([line, line[-1] + np.outer(np.arange(1, 30), (onward.real, onward.imag))])
    line = cv2.blur(line, (1, 5), borderType=cv2.BORDER_REPLICATE)
    along = np.gradient(line, axis=0)
    normal = along[:, ::-1] * (1, -1) / (np.hypot(*along.T)[:, None] + 1e-6)
    pressed = -4 * side * sampler.of(0.6) * np.exp(-(((np.arange(len(line)) - tip) / 8) ** 2))  # the tip on the wall
    offset = np.tanh(1.6 * sampler.wave(len(line), 35) + pressed) * (radius - 0.7 * device_radius)
    line = cv2.blur(line + normal * offset[:, None], (1, 7), borderType=cv2.BORDER_REPLICATE)
    tubes = [np.column_stack([line, np.full(len(line), radius)])]
    for _ in range(sampler.rng.integers(3)):
        branch = sampler.tube(max(radius * sampler.linear((0.3, 0.9)), 5), sampler.linear((60, 240)))
        branch[:, :2] += line[sampler.rng.integers(len(line))] - branch[0, :2]
        tubes.append(branch)
    return tubes
