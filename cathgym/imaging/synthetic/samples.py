"""The segmenter's training data: one exposure of each of endless random scenes."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from cathgym.imaging.backgrounds import Background, list_backgrounds
from cathgym.imaging.shaft import Shaft
from cathgym.imaging.synthetic.real_catheters import read_catheters, real_catheter
from cathgym.imaging.synthetic.scenes import REAL_SHARE, DrawnScene
from cathgym.trackers.types import Data, Sample

SYNTHETIC = {"synthetic": True, "synthetic-bench": False}  # whether the ranges are wide
VALIDATION_SAMPLES, SIDE_PX = 128, 160
REAL_CATHETER_EVERY = 11  # samples


def synthetic_data(name: str, backgrounds: Path | None = None, catheters: Path | None = None) -> Data:
    """Endless training pictures, and fixed ones for validation. Seeds under 2**31 are left for evaluation."""
    pictures = list_backgrounds(backgrounds) if backgrounds else ()
    real = read_catheters(catheters, pictures) if catheters else []

    def draw(seed: int) -> Sample:
        if real and seed % REAL_CATHETER_EVERY == 0:
            return real_catheter(real, seed, SIDE_PX)
        return synthetic_sample(seed, SIDE_PX, SYNTHETIC[name], pictures)

    described = f"{name} on {len(pictures)} real backgrounds" if pictures else name
    described += f", with {len(real)} real catheters" if real else ""
    return Data(described, draw, [draw(2**31 + i) for i in range(VALIDATION_SAMPLES)], varied=True)


def synthetic_sample(
    seed: int,
    size: int = SIDE_PX,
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
