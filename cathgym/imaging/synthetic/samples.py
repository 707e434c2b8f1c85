"""The segmenter's training data: one exposure of each of endless random scenes."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from cathgym.imaging.backgrounds import Background, list_backgrounds
from cathgym.imaging.shaft import Shaft
from cathgym.imaging.synthetic.scenes import REAL_SHARE, DrawnScene
from cathgym.trackers.types import Data, Sample

SYNTHETIC = {"synthetic": True, "synthetic-bench": False}  # whether the ranges are wide
VALIDATION_SAMPLES = 128


def synthetic_data(name: str, backgrounds: Path | None = None) -> Data:
    """Endless training pictures, and fixed ones for validation. Seeds under 2**31 are left for evaluation."""
    pictures = list_backgrounds(backgrounds) if backgrounds else ()
    draw = partial(synthetic_sample, wide=SYNTHETIC[name], backgrounds=pictures)
    described = f"{name} on {len(pictures)} real backgrounds" if pictures else name
    return Data(described, draw, [draw(2**31 + i) for i in range(VALIDATION_SAMPLES)], varied=True)


def synthetic_sample(
    seed: int,
    size: int = 160,
    wide: bool = True,
    backgrounds: Sequence[Background] = (),
    real_share: float = REAL_SHARE,
) -> Sample:
    """One labelled picture; a seed always gives the same one. Without `wide` it looks as the simulator does."""
    rng = np.random.default_rng(seed)
    scene = DrawnScene(rng, size, wide, backgrounds, real_share)
    sampler, shaft, before = scene.sampler, scene.shaft, None
    if sampler.of(0.05, 0.1):
        shaft = Shaft(shaft.points_px, (0.0, 0.0))
    elif sampler.of(0.8, 0.35):
        sway = np.linspace(0, 1, len(shaft.points_px))[:, None] ** 2 * rng.normal(0, sampler.log((2, 14), (1, 6)), 3)
        wire, catheter = (n and n + sampler.linear((-12, 12), (-7, 7)) for n in shaft.lengths_px)
        before = Shaft(shaft.points_px + sway, (wire, catheter))
    return scene.expose(shaft, before, scene.dye(rng.choice([0.4, 0.5, 0.5, 0.6, 0.75, 1, 1])))
