"""The course of a drawn device, and the vessels round it."""

import cv2
import numpy as np

from cathgym.imaging.sampler import Sampler
from cathgym.imaging.shaft import Shaft

STEP_PX = 1.5
TILE_PX = 192  # up to this size a picture is a close-up; a larger one is a whole frame


def _curls(sampler: Sampler, behind: np.ndarray, lead: float, radius: float) -> np.ndarray:
    """The curvature of shaped ends: angled, J-shaped or looped, and a diagnostic catheter's second bend."""
    bend = np.zeros(len(behind))
    for start, thickness in ((0.0, radius * (0.4 if lead > 0 else 1)), (lead, radius)):
        if start >= 0 and sampler.of(0.6 if start == 0 else 0.35, 0.7 if start == 0 else 0.35):
            way = sampler.sign()
            for _ in range(1 + sampler.of(0, 0.35)):
                curl_radius = max(sampler.log((14, 50), (2, 40)), 2.2 * thickness)
                angle = sampler.linear((0.4, 1.8)) if sampler.of(1, 0.72) else sampler.log((1.8, 6.5))
                start += sampler.linear((0, 8), (0, 4 + 4 * thickness))
                bend += way * ((behind >= start) & (behind < start + angle * curl_radius)) / curl_radius
                start += angle * curl_radius + sampler.linear((0, 40))
                way *= 1 if sampler.of(0.6) else -1
    return bend


def _hook(sampler: Sampler, behind: np.ndarray, radius: float) -> np.ndarray:
    """The curvature of a catheter that turns right back on itself, a little or a long way behind its tip."""
    start, curl_radius = radius * sampler.log((2, 24)), radius * sampler.log((1.8, 6))
    curled = (behind >= start) & (behind < start + sampler.linear((1.6, 3.2)) * curl_radius)
    end_curve = sampler.linear((-0.03, 0.1)) / radius * (behind < min(start, 8 * radius))
    return sampler.sign() * (curled / curl_radius + end_curve)


def _turned(sampler: Sampler, points: np.ndarray) -> np.ndarray:
    """Rolled about the shaft, so that a hook is seen from its side: as a narrow V with a dark point."""
    axis = points[min(70, len(points) - 1)] - points[min(45, len(points) - 2)]
    axis /= np.linalg.norm(axis) + 1e-9
    return points @ cv2.Rodrigues(axis * sampler.linear((0.5, 1.35)))[0]


def draw_shaft(sampler: Sampler, radius: float, lone_wire: bool, lone_catheter: bool) -> Shaft:
    """Grown backward from the tip until it has left the picture."""
    size = sampler.shape[0]
    whole = size > TILE_PX
    count = int(2.6 * size / STEP_PX)
    behind = np.arange(count) * STEP_PX
    lead = sampler.log((1.5, 150)) if sampler.of(0.6) else sampler.linear((15, 0.8 * size))
    if lone_catheter:
        lead = -sampler.log((1, 300)) if sampler.of(1, 0.35) else -np.inf
    bend = sampler.log((0.003, 0.02), (0.002, 0.025)) * sampler.wave(count, sampler.log((25, 70)))
    if whole and sampler.of(1, 0.8):  # most shafts are straighter than their ends
        bend *= np.interp(behind, [100, 200], [1, 0.3])
    hooked = lone_catheter and sampler.of(0, 0.3)
    bend += _hook(sampler, behind, radius) if hooked else _curls(sampler, behind, lead, radius)
    dive = np.zeros(count)
    if sampler.of(0, 0.25):
        dive = sampler.linear((0.6, 1.5)) * np.exp(-((behind / sampler.log((5, 30))) ** 2))
    heading = sampler.linear((0, 6.3)) + np.cumsum(bend) * STEP_PX
    steps = np.column_stack([np.cos(heading) * np.cos(dive), np.sin(heading) * np.cos(dive), np.sin(dive)])
    points = np.cumsum(STEP_PX * steps, axis=0)
    if sampler.of(0, 0.7 if hooked else 0.3):
        points = _turned(sampler, points)
    junction = max(lead, 0) * (not lone_wire)
    focus = 0 if whole else sampler.rng.choice([0, junction / 2, junction, 150], p=[0.44, 0.25, 0.23, 0.08])
    margin = 0.05 if whole else 0.25
    points[:, :2] += size * sampler.rng.uniform(margin, 1 - margin, 2) - points[int(focus / STEP_PX), :2]
    # End the shaft where it leaves the picture, so that its cut end is rarely seen.
    outside = np.flatnonzero((np.abs(points[:, :2] - size / 2) > size / 2 + 12).any(axis=1) & (behind > 160))
    points = points[: outside[0] + 1 if len(outside) else count][::-1].copy()
    length = (len(points) - 1) * STEP_PX
    return Shaft(points, (max(length + min(lead, 0), 0), 0.0 if lone_wire else max(length - junction, 0)))


def draw_vessels(sampler: Sampler, shaft: Shaft, device_radius: float) -> list[np.ndarray]:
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
