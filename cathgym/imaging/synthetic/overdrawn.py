"""Drawn devices over the user's own frames, which otherwise stay as they are."""

import numpy as np

from cathgym.imaging.backdrops import Backdrop
from cathgym.imaging.renderer import Renderer
from cathgym.imaging.sampler import Sampler
from cathgym.imaging.shaft import Shaft
from cathgym.imaging.strokes import Lumen
from cathgym.imaging.synthetic.courses import draw_shaft
from cathgym.imaging.synthetic.scenes import doubt_beside
from cathgym.trackers.segmentation.preprocess import BLACK_LEVEL, white_level
from cathgym.trackers.types import Sample

EMPTY_SHARE = 0.15
SHUTTER_LEVEL = 0.1  # of the white level; a device cannot show in anything darker


def overdrawn(frame: Sample, seed: int, size: int) -> Sample:
    """A random square of an unlabelled frame that has a `doubt`, mostly with devices drawn on it."""
    assert frame.doubt is not None
    rng, size = np.random.default_rng(seed), min(size, *frame.image.shape)
    top, left = rng.integers(np.subtract(frame.image.shape, size) + 1)
    part = np.s_[top : top + size, left : left + size]
    level = frame.image[part] / np.float32(white_level(frame.image))
    sampler, shut = Sampler(rng, (size, size), wide=True), (level < SHUTTER_LEVEL).astype(np.float32)
    radius = sampler.log((1.3, 5.0))
    lone_catheter = sampler.of(0.25)
    shaft = draw_shaft(sampler, radius, not lone_catheter and sampler.of(0.35), lone_catheter)
    if sampler.of(EMPTY_SHARE):
        shaft = Shaft(shaft.points_px, (0.0, 0.0))
    radii = max(radius * sampler.log((0.25, 0.55)), 0.4), radius
    backdrop = Backdrop(-np.log(level + np.float32(BLACK_LEVEL)), 1 - shut, shut)
    kind = "fluoro" if sampler.of(0.65) else "camera"
    renderer = Renderer(kind, sampler, Lumen(sampler.shape, []), radii, real=backdrop)
    mask, coverage, tips = renderer.masks(shaft)
    doubt = doubt_beside(frame.doubt[part] / 255, coverage > 0)
    return Sample(level * renderer.shade(shaft), mask, tips, (255 * coverage).astype(np.uint8), doubt)
