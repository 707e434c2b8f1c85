"""One random scene: a look, devices and their surroundings, through the simulator's renderer."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from cathgym.imaging.backdrops import clinical
from cathgym.imaging.backgrounds import Background
from cathgym.imaging.renderer import Renderer
from cathgym.imaging.sampler import Sampler, blur
from cathgym.imaging.shaft import Finish, Shaft
from cathgym.imaging.strokes import Lumen
from cathgym.imaging.synthetic.courses import draw_shaft, draw_vessels
from cathgym.imaging.synthetic.dye import injection
from cathgym.trackers.segmentation.preprocess import to_grey
from cathgym.trackers.types import Sample

BENCH_SHARE = 0.22  # of scenes that look as the simulator's do
REAL_SHARE = 0.55  # of the others that get a real background, where there are any
DIAGNOSTIC_SHARE = 0.65  # of the lone catheters on those
SURE_WITHIN_PX = 15  # of a drawn device, the labels are beyond doubt


def _plain(sampler: Sampler, catheter: Finish) -> Finish:
    """A diagnostic catheter: one even tube with no marker, cut off square or a little tapered."""
    density = max(min(catheter.density, 0.6), sampler.log((0.14, 0.35)))
    taper, taper_length = sampler.linear((0.75, 1.0)), catheter.radius * sampler.linear((1, 5))
    roundness = sampler.linear((0.4, 1.0))
    return Finish(catheter.radius, density, roundness, catheter.hollow, taper=taper, taper_length=taper_length)


class DrawnScene:
    """Without `wide` it looks as the simulator does. `real_share` of wide scenes stand on one of `backgrounds`."""

    def __init__(
        self,
        rng: np.random.Generator,
        size: int,
        wide: bool = True,
        backgrounds: Sequence[Background] = (),
        real_share: float = REAL_SHARE,
    ) -> None:
        self.sampler = sampler = Sampler(rng, (size, size), wide=wide and rng.random() > BENCH_SHARE)
        real = bool(backgrounds) and sampler.of(0, real_share)
        shares = [1, 0, 0] if real else [0.48, 0.45, 0.07] if sampler.wide else [0.6, 0.4, 0]
        self.kind = str(rng.choice(["fluoro", "camera", "drawing"], p=shares))
        self.real = real
        radius = sampler.log((2.0, 2.7), (1.0, 7.5) if sampler.of(0.4) else (1.4, 4.5) if real else (1.1, 3.5))
        wire_radius = max(radius * sampler.log((0.42, 0.52), (0.16, 0.55)), 0.3)
        lone_catheter = sampler.of(0.2, 0.48 if real else 0.15)
        diagnostic = real and lone_catheter and sampler.of(DIAGNOSTIC_SHARE)
        if diagnostic:
            radius = sampler.log((2.4, 4.6))
        lone_wire = not lone_catheter and sampler.of(0.1, 0.4)
        self.shaft = draw_shaft(sampler, radius, lone_wire, lone_catheter)
        lumen = Lumen(sampler.shape, [] if real else draw_vessels(sampler, self.shaft, radius))
        backdrop = clinical(sampler, sampler.one_of(backgrounds), radius) if real else None
        self.renderer = Renderer(self.kind, sampler, lumen, (wire_radius, radius), real=backdrop)
        wire, catheter = self.renderer.finishes
        if lone_wire and sampler.of(0, 0.25):
            self.renderer.finishes = replace(wire, visible_length=sampler.log((45, 220))), catheter
        if diagnostic:
            catheter = _plain(sampler, catheter)
            self.renderer.finishes = wire, catheter
        self._injection = None
        if lone_catheter and self.kind == "fluoro" and sampler.of(0, 0.6 if real else 0.25):
            behind, tip = self.shaft.points_px[[-4, -1], :2]
            stages = injection(sampler, tip, float(np.angle(complex(*(tip - behind)))), radius)
            self._injection = [stage * np.float32(catheter.density * (1 - 0.5 * catheter.hollow)) for stage in stages]
        self._denoising_px = sampler.linear((0.4, 1.0)) if radius > 2.2 and sampler.of(0, 0.25) else 0.0

    @property
    def injects(self) -> bool:
        return self._injection is not None

    def dye(self, progress: float) -> np.ndarray | None:
        """The contrast agent, if this scene has any: none at 0, a jet at 0.5 and filled arteries at 1."""
        if self._injection is None:
            return None
        jet, arteries = self._injection
        return jet * min(2 * progress, 1, 2.3 - 2 * progress) + arteries * max(2 * progress - 1, 0)

    def expose(self, shaft: Shaft, before: Shaft | None = None, dye: np.ndarray | None = None) -> Sample:
        frame = self.renderer.render(shaft, before, dye)
        grey = blur(to_grey(frame if frame.shape[2] == 3 else frame[..., 0]), self._denoising_px)
        mask, coverage, tips = self.renderer.masks(shaft)
        drawn = coverage > 0 if dye is None else (coverage > 0) | (dye > 0.02)
        doubt = None if self.renderer.doubt is None else doubt_beside(self.renderer.doubt, drawn)
        return Sample(grey, mask, tips, (coverage * 255).astype(np.uint8), doubt)


def doubt_beside(doubt: np.ndarray, drawn: np.ndarray) -> np.ndarray:
    """A sample's doubt, from a backdrop's: there is none where something was drawn."""
    near = cv2.dilate(drawn.view(np.uint8), np.ones((SURE_WITHIN_PX, SURE_WITHIN_PX), np.uint8))
    return (255 * doubt).astype(np.uint8) * (1 - near)
