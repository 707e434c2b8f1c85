"""Whole frames that move: the devices, a heartbeat, breathing, a pan, a zoom and an injection."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from cathgym.imaging.backgrounds import USUAL_DOUBT, Background
from cathgym.imaging.sampler import Sampler, blur
from cathgym.imaging.shaft import RIPPLE_STEP_PX, Shaft
from cathgym.imaging.synthetic.courses import draw_shaft
from cathgym.imaging.synthetic.scenes import DrawnScene
from cathgym.trackers.hints import SIDES
from cathgym.trackers.types import CATHETER, Clip, Sample

SIZES_PX, SIZE_SHARES = (256, 352, 448), (0.15, 0.55, 0.3)
EMPTY_SHARE, JUST_IN_VIEW_SHARE = 0.15, 0.14
LATE_SHARE = 0.08  # of clips whose devices start out of view
BROKEN_SHARE = 0.35  # the network loses stretches of real shafts far more often than of drawn ones
DECOY_SHARE, TOLD_APART_AFTER = 0.15, 2
FITTING_SHARE = 0.3  # of stills
INJECTION_FRAMES, GONE_SHARE = 7, 0.12
EMPTY_SIDE_PX = 512
HEARTBEAT_FRAMES, BREATH_FRAMES = (4, 9), (20, 40)


@dataclass(frozen=True)
class Motion:
    """Amplitudes and speeds, in pixels and frames."""

    advance: tuple[float, float] = (0.0, 0.0)  # of guidewire and catheter
    heartbeat: float = 0.0  # of the tip; the anatomy moves a third as far
    breathing: float = 0.0
    pan: float = 0.0
    zoom: float = 0.0  # a share

    @classmethod
    def draw(cls, sampler: Sampler, patient: bool) -> "Motion":
        wire, catheter = (sampler.log((1, 12)) * sampler.linear((-0.6, 1)) * sampler.of(0.75) for _ in range(2))
        return cls(
            (wire, catheter),
            heartbeat=sampler.log((4, 28)) * sampler.of(0.7 * patient),
            breathing=sampler.log((3, 20)) * sampler.of(0.6 * patient),
            pan=sampler.log((1, 12)) * sampler.of(0.1),
            zoom=sampler.sign() * sampler.log((0.005, 0.03)) * sampler.of(0.08),
        )


def _moved(sample: Sample, matrix: np.ndarray) -> Sample:
    def warp(image: np.ndarray, method: int, border: int = cv2.BORDER_CONSTANT) -> np.ndarray:
        return cv2.warpAffine(image, matrix, image.shape[::-1], flags=method, borderMode=border)

    doubt = None if sample.doubt is None else warp(sample.doubt, cv2.INTER_NEAREST, cv2.BORDER_REPLICATE)
    image, mask = warp(sample.image, cv2.INTER_CUBIC, cv2.BORDER_REPLICATE), warp(sample.mask, cv2.INTER_NEAREST)
    return Sample(image, mask, sample.tips_px @ matrix[:, :2].T + matrix[:, 2], doubt=doubt)


def _hide_unseen_tips(sample: Sample) -> Sample:
    """A tip behind a shutter or outside the frame cannot be found. It is put where no answer can lie."""
    tips = sample.tips_px.copy()
    for tip in tips:
        if np.isfinite(tip[0]):
            x, y = tip.round().astype(int)
            if not sample.mask[max(y - 3, 0) : max(y + 4, 0), max(x - 3, 0) : max(x + 4, 0)].any():
                tip[:] = -1e4
    return replace(sample, tips_px=tips)


def play(
    scene: DrawnScene, motion: Motion, frames: int, present: bool = True, late: bool = False, decoy: bool = False
) -> list[Sample]:
    """The scene's own shaft is the deepest that the devices get. A `decoy` is a second device, which lies still."""
    sampler, full = scene.sampler, scene.shaft
    size = sampler.shape[0]
    beat_way, breath_way, pan_way = (np.array([math.cos(a), math.sin(a)]) for a in sampler.rng.uniform(0, 6.3, 3))
    beat, breath = (2 * math.pi / sampler.linear(period) for period in (HEARTBEAT_FRAMES, BREATH_FRAMES))
    dye_from, dye_rate = sampler.linear((-0.2, 0.6)), sampler.linear((0.08, 0.3))
    toward_tip = np.linspace(0.2, 1, len(full.points_px))[:, None] ** 2 * np.append(beat_way, 0)
    lone = min(full.lengths_px) == 0 or full.lengths_px[0] <= full.lengths_px[1]
    speeds = np.array((motion.advance[0],) * 2 if lone else motion.advance, float)
    if scene.injects:  # the dye leaves from one place
        speeds[:] = 0
    samples, before, frames_in_view = [], None, 0
    if decoy:
        lying = -np.log(scene.renderer.shade(draw_shaft(sampler, scene.renderer.finishes[1].radius, True, False)))
    for frame in range(frames):
        short = np.where(speeds > 0, speeds * (frames - 1 - frame), -speeds * frame)
        if late:
            short += max(full.lengths_px) * max(1 - frame / max(frames - 1, 1) * 1.3 + 0.3, 0) / 1.3
        wire, catheter = np.maximum(np.subtract(full.lengths_px, short), 0) * present
        sway = motion.heartbeat * math.sin(beat * frame)
        shaft = Shaft(full.points_px + 2 / 3 * sway * toward_tip, (wire, catheter))
        dye = scene.dye(min(max(dye_from + dye_rate * frame, 0), 1))
        if dye is not None:
            dye = cv2.warpAffine(dye, np.column_stack([np.eye(2), 2 / 3 * sway * beat_way]), (size, size))
        sample, before = scene.expose(shaft, before, lying if decoy else dye), shaft
        frames_in_view += bool(sample.mask.any())
        if decoy and frames_in_view <= TOLD_APART_AFTER:  # until the real one has moved, either could be the device
            doubt = 255 * cv2.dilate((lying > 0.2 * lying.max()).view(np.uint8), np.ones((9, 9), np.uint8))
            sample = replace(sample, doubt=doubt if sample.doubt is None else np.maximum(sample.doubt, doubt))
        shift = sway / 3 * beat_way + motion.breathing * math.sin(breath * frame) * breath_way
        shift += motion.pan * frame * pan_way
        scale = (1 + motion.zoom) ** frame
        if shift.any() or scale != 1:
            sample = _moved(sample, np.column_stack([scale * np.eye(2), shift + (1 - scale) * size / 2]))
        samples.append(_hide_unseen_tips(sample))
    return samples


def _entry(scene: DrawnScene) -> tuple[str, tuple[float, float]]:
    """The side and the pixel at which the shaft comes into view."""
    size, points = scene.sampler.shape[0], scene.shaft.points_px[:, :2]
    x, y = points[((points >= 0) & (points < size)).all(axis=1).argmax()].tolist()
    return min((x, "left"), (y, "top"), (size - x, "right"), (size - y, "bottom"))[1], (x, y)


def _break_shaft(scene: DrawnScene) -> None:
    """Fades a few stretches of the shaft, and now and then all of a lone wire but its end."""
    sampler, (wire, catheter) = scene.sampler, scene.shaft.lengths_px
    along, gains = RIPPLE_STEP_PX * np.arange(400), np.ones(400)  # back from the foremost tip
    for _ in range(sampler.rng.integers(1, 5)):
        start = sampler.log((20, 400))
        gains[(along > start) & (along < start + sampler.log((6, 45)))] = sampler.linear((0.001, 0.35))
    if not catheter and sampler.of(0.3):
        gains[along > sampler.log((60, 220))] = 0.001
    guidewire, sleeve = (
        replace(finish, ripple=gains[round((max(wire, catheter) - length) / RIPPLE_STEP_PX) :])
        for finish, length in zip(scene.renderer.finishes, (wire, catheter), strict=True)
    )
    scene.renderer.finishes = guidewire, sleeve


def _behind_fitting(sample: Sample, scene: DrawnScene) -> Sample:
    """A dark disc hides a long stretch of the shaft, but no tip."""
    sampler = scene.sampler
    centre, radius = sampler.rng.choice(scene.shaft.points_px[:, :2]), sampler.log((25, 110))
    if (np.linalg.norm(sample.tips_px - centre, axis=1) < radius + 30).any():
        return sample
    disc = cv2.circle(sampler.blank(), centre.astype(int).tolist(), round(radius), 1.0, -1)
    metal = np.median(sample.image) * sampler.log((0.12, 0.45)) * np.exp(0.25 * sampler.field(12))
    return replace(sample, image=(sample.image + blur(disc, 1.0) * (metal - sample.image)).astype(np.float32))


def drawn_clip(seed: int, backgrounds: Sequence[Background] = ()) -> Clip:
    """A still or a short clip, with a random choice of the hints that a user might give."""
    rng = np.random.default_rng(seed)
    scene = DrawnScene(rng, int(rng.choice(SIZES_PX, p=SIZE_SHARES)), backgrounds=backgrounds)
    sampler = scene.sampler
    if sampler.of(BROKEN_SHARE):
        _break_shaft(scene)
    if not scene.injects and sampler.of(JUST_IN_VIEW_SHARE):
        withdrawn = max(max(scene.shaft.lengths_px) - sampler.linear((40, 100)), 0)
        wire, catheter = np.maximum(np.subtract(scene.shaft.lengths_px, withdrawn), 0)
        scene.shaft = Shaft(scene.shaft.points_px, (wire, catheter))
    present = not sampler.of(EMPTY_SHARE)
    frames = 1 if sampler.of(0.55 if present else 0.8) else int(rng.integers(3, 8))
    if frames > 1 and present and not scene.injects and sampler.of(DECOY_SHARE):
        samples = play(scene, Motion((sampler.linear((4, 14)),) * 2), frames + 3, True, sampler.of(0.5), True)
    else:
        samples = play(scene, Motion.draw(sampler, scene.real), frames, present, frames > 1 and sampler.of(LATE_SHARE))
    if frames == 1 and sampler.of(FITTING_SHARE):
        samples = [_behind_fitting(samples[0], scene)]
    side, pixel = _entry(scene)
    catheter_mm = sampler.log((1.6, 2.1), (1.0, 2.6))
    return Clip(
        samples,
        entry=side if sampler.of(0.55) else pixel if sampler.of(0.3) else None,
        mm_per_px=catheter_mm / (2 * scene.renderer.finishes[1].radius) if sampler.of(0.7, 0.25) else None,
        expect="both" if min(scene.shaft.lengths_px) > 0 and sampler.of(0.25) else None,
    )


def injection_clip(seed: int, backgrounds: Sequence[Background] = ()) -> Clip:
    """A lone catheter in a beating heart, as contrast buries its tip. Now and then it is gone at the end."""
    rng = np.random.default_rng(seed)
    scenes = (DrawnScene(rng, SIZES_PX[0], backgrounds=backgrounds, real_share=1) for _ in itertools.count())
    scene = next(scene for scene in scenes if scene.injects)
    sampler = scene.sampler
    samples = play(scene, Motion(heartbeat=sampler.log((6, 28))), INJECTION_FRAMES)
    if sampler.of(GONE_SHARE):
        samples[-2:] = play(scene, Motion(), 2, present=False)
    first = samples[0].tips_px[CATHETER]
    clicked = 0 < first.min() <= first.max() < SIZES_PX[0] - 1 and sampler.of(0.6)
    return Clip(samples, _entry(scene)[0] if sampler.of(0.7) else None, tip=tuple(first.tolist()) if clicked else None)


def empty_clip(seed: int, radiographs: Sequence[Background]) -> Clip:
    """A whole real picture with nothing drawn on it: its letters, skin lines and edges are no device."""
    sampler = Sampler(np.random.default_rng(seed), (EMPTY_SIDE_PX,) * 2, wide=True)
    picture = sampler.one_of(radiographs).load()
    level = cv2.resize(picture, sampler.shape, interpolation=cv2.INTER_AREA) / np.float32(picture.max() or 1)
    image = np.exp(-sampler.log((0.7, 2.5)) * level) if sampler.of(0.7) else 1 - level
    doubt = np.full(sampler.shape, round(255 * USUAL_DOUBT), np.uint8)
    sample = Sample(image.astype(np.float32), 0 * doubt, np.full((2, 2), np.nan), doubt=doubt)
    return Clip([sample], sampler.one_of(list(SIDES)) if sampler.of(0.4) else None)
