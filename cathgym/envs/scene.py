"""The simulator's frames: one episode's scenario and appearance, and the engine's devices in it."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from cathgym.imaging.backdrops import clinical
from cathgym.imaging.backgrounds import Background
from cathgym.imaging.degradation import Degradation
from cathgym.imaging.renderer import Renderer
from cathgym.imaging.sampler import Sampler
from cathgym.imaging.shaft import Shaft
from cathgym.imaging.strokes import Lumen
from cathgym.imaging.viewport import Viewport
from cathgym.physics.centreline import sample_curve
from cathgym.physics.engine import Engine
from cathgym.scenarios import Scenario
from cathgym.scenarios.tree import arc_lengths

SAMPLE_PX = 3.0


@lru_cache(maxsize=1)
def _lumen(viewport: Viewport) -> Lumen:
    return Lumen(viewport.shape, viewport.tubes_px())


class Scene:
    def __init__(
        self,
        scenario: Scenario,
        viewport: Viewport,
        imaging: str,
        rng: np.random.Generator,
        degrade: Degradation,
        backgrounds: Sequence[Background] = (),
    ) -> None:
        wire, catheter = (device.diameter_mm / 2 / viewport.mm_per_px for device in scenario.devices)
        sampler = Sampler(rng, viewport.shape, wide=False)
        real = clinical(sampler, sampler.one_of(backgrounds), catheter) if backgrounds else None
        self.renderer = Renderer(imaging, sampler, _lumen(viewport), (wire, catheter), degrade, real)
        self._viewport = viewport
        self.shaft: Shaft | None = None

    def expose(self, engine: Engine) -> np.ndarray:
        """The next frame, blurred by the motion since the last."""
        viewport, inserted = self._viewport, engine.inserted_mm
        at = np.arange(0, inserted.max() - 0.1, SAMPLE_PX * viewport.mm_per_px)
        at = np.append(at, inserted.max())
        curve = np.vstack([viewport.behind_entry_mm, sample_curve(engine.nodes_mm, engine.arc_mm, at)])
        points = viewport.to_px(curve)
        wire, catheter = np.interp(inserted, at, arc_lengths(points)[1:])
        before, self.shaft = self.shaft, Shaft(points, (wire, catheter))
        return self.renderer.render(self.shaft, before)

    def mask(self) -> np.ndarray:
        """The exact labels of the last frame."""
        assert self.shaft is not None, "expose a frame first"
        return self.renderer.masks(self.shaft)[0]
