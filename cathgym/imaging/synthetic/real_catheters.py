"""Real catheters beside real arteries: those of the backgrounds whose centrelines are given."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from cathgym.errors import UserError
from cathgym.imaging.backgrounds import Background
from cathgym.imaging.sampler import Sampler, blur
from cathgym.storage.csv import read_table
from cathgym.trackers.learning.outlines import sample_from_lines
from cathgym.trackers.types import CATHETER_LABEL, Clip, Sample

NEAR_TIP_PX, BESIDE_PX = 80, 21  # so near the tip and the shaft, the labels are complete
OTHER_DOUBT = 0.5  # elsewhere the same catheter may show lower in the aorta
AT_TIP_SHARE, JUST_IN_VIEW_SHARE = 0.7, 0.3
CLIP_PX = 384  # from the top left, where the catheter lies


def read_catheters(table: Path, backgrounds: Sequence[Background]) -> list[Sample]:
    """The table has the columns file, x_px and y_px: each picture's centreline in order, ending at the tip."""
    lines = defaultdict(list)
    for row in read_table(table, ["file", "x_px", "y_px"]):
        lines[row.cells["file"].strip()].append((row.number("x_px"), row.number("y_px")))
    samples = []
    for background in (each for each in backgrounds if each.angiogram and len(lines[each.path.name]) > 1):
        line = np.array(lines[background.path.name])
        sample = sample_from_lines(background.load(), {CATHETER_LABEL: line})
        doubt = np.full(sample.mask.shape, round(255 * OTHER_DOUBT), np.uint8)
        cv2.polylines(doubt, [line.astype(np.int32)], False, 0, BESIDE_PX)
        cv2.circle(doubt, line[-1].astype(int).tolist(), NEAR_TIP_PX, 0, -1)
        samples.append(replace(sample, doubt=doubt))
    if not samples:
        raise UserError(f"{table} names no picture in a folder of angiograms under --backgrounds")
    return samples


def real_catheter(catheters: Sequence[Sample], seed: int, size: int) -> Sample:
    """A square round one of them, turned, scaled, and sharper or smoother."""
    sampler = Sampler(np.random.default_rng(seed), (size, size), wide=True)
    sample = sampler.one_of(catheters)
    at_tip = sampler.of(AT_TIP_SHARE) and np.isfinite(sample.tips_px[1, 0])
    centre = sample.tips_px[1] if at_tip else sampler.rng.choice(np.argwhere(sample.mask))[::-1]
    turn_deg = sampler.linear((-45, 45)) * sampler.of(0.6)
    matrix = cv2.getRotationMatrix2D(centre.astype(float).tolist(), turn_deg, sampler.log((0.55, 1.35)))
    matrix[:, 2] += size * sampler.rng.uniform(0.3, 0.7, 2) - centre
    return _warped(sample, matrix, size, _processing(sampler))


def real_clip(catheters: Sequence[Sample], seed: int) -> Clip:
    """One of them as a still, or swaying as with a heartbeat, with a random choice of a user's hints."""
    sampler = Sampler(np.random.default_rng(seed), (CLIP_PX, CLIP_PX), wide=True)
    sample, process = sampler.one_of(catheters), _processing(sampler)
    zoom, sway_px, samples = sampler.log((0.8, 1.15)), sampler.log((3, 20)), []
    rows, columns = np.nonzero(sample.mask)
    entry, shift = "top" if rows.min() <= columns.min() else "left", np.zeros(2)
    if sampler.of(JUST_IN_VIEW_SHARE):
        axis = int(entry == "top")
        shift[axis] = max(zoom * sample.tips_px[1, axis] - sampler.linear((25, 70)) - sway_px, 0)
    for _ in range(1 if sampler.of(0.4) else sampler.rng.integers(3, 6)):
        matrix = cv2.getRotationMatrix2D(sample.tips_px[1].tolist(), sampler.linear((-5, 5)), 1) * zoom
        matrix[:, 2] -= shift + sway_px * sampler.rng.random(2)
        samples.append(_warped(sample, matrix, CLIP_PX, process))
    tip = tuple(samples[0].tips_px[1].tolist())
    clicked = len(samples) > 1 and min(tip) > 0 and max(tip) < CLIP_PX and sampler.of(0.6)
    return Clip(samples, entry if sampler.of(0.65) else None, tip=tip if clicked else None)


def _processing(sampler: Sampler) -> Callable[[np.ndarray], np.ndarray]:
    """Another system's blur, edge enhancement and noise."""
    blur_px, halo, halo_px = sampler.linear((0, 1.3)), sampler.linear((0, 0.9)), sampler.log((2, 8))
    grain_px, noise = sampler.linear((0, 1)), sampler.log((0.003, 0.04))

    def process(image: np.ndarray) -> np.ndarray:
        level = blur(image.astype(np.float32), blur_px)
        level += halo * (level - blur(level, halo_px))
        return np.maximum(level * (1 + noise * blur(sampler.rng.standard_normal(level.shape, np.float32), grain_px)), 0)

    return process


def _warped(sample: Sample, matrix: np.ndarray, size: int, process: Callable[[np.ndarray], np.ndarray]) -> Sample:
    def warp(layer: np.ndarray | None, method: int, outside: int = 0) -> np.ndarray:
        return cv2.warpAffine(layer, matrix, (size, size), flags=method, borderValue=outside)

    image = cv2.warpAffine(sample.image, matrix, (size, size), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT)
    doubt = warp(sample.doubt, cv2.INTER_NEAREST, 255)  # the mirrored rim is not labelled
    tips = sample.tips_px @ matrix[:, :2].T + matrix[:, 2]
    return Sample(
        process(image), warp(sample.mask, cv2.INTER_NEAREST), tips, warp(sample.coverage, cv2.INTER_LINEAR), doubt
    )
