"""The simulator's frames: one episode's scenario and appearance, and the engine's devices in it."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from cathgym.envs.view.motion import Motion
from cathgym.imaging.backdrops import Backdrop, shutters
from cathgym.imaging.backgrounds import Background
from cathgym.imaging.degradation import Degradation
from cathgym.imaging.renderer import Renderer
from cathgym.imaging.sampler import Sampler
from cathgym.imaging.scenery import Scenery, Sway
from cathgym.imaging.shaft import Shaft, with_platinum
from cathgym.imaging.strokes import Lumen
from cathgym.imaging.viewport import Viewport
from cathgym.physics.centreline import sample_curve
from cathgym.physics.engine import Engine
from cathgym.scenarios import Scenario
from cathgym.scenarios.tree import arc_lengths

SAMPLE_PX = 3.0
MICROWIRE_MM = 0.5  # a thinner wire is one
PANNED_SHEET = 2  # frames a side, of a real picture behind a view that pans
BEYOND_VIEW_PX, SHORTEST_SHAFT = 32, 8  # a shaft is drawn from this far outside, and with at least so many points
UNSEEN_PX = 0.1  # vessels that move less are drawn at rest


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
        motion: Motion | None = None,
    ) -> None:
        wire, catheter = (device.diameter_mm / 2 / viewport.mm_per_px for device in scenario.devices)
        sampler = Sampler(rng, viewport.shape, wide=False)
        self._viewport, self._motion = viewport, motion
        self.shaft: Shaft | None = None
        self._scenery: Scenery | None = None
        self._panned_px: tuple[int, int] | None = None  # of the last frame
        if not (viewport.pans or motion or backgrounds):
            self.renderer = Renderer(imaging, sampler, _lumen(viewport), (wire, catheter), degrade)
            return
        real = _real(sampler, backgrounds, viewport) if backgrounds else None
        empty, shut = Lumen(viewport.shape, []), shutters(imaging, sampler)
        self.renderer = Renderer(imaging, sampler, empty, (wire, catheter), degrade, real, shut)
        if imaging == "fluoro" and scenario.guidewire.diameter_mm < MICROWIRE_MM:
            self.renderer.finishes = with_platinum(sampler, self.renderer.finishes, viewport.mm_per_px)
        # Pixels of the anatomy count from the middle of the view before any pan.
        self._middle = np.array(viewport.shape[::-1]) // 2
        tubes = [np.add(tube, (*(viewport.panned_px - self._middle), 0)) for tube in viewport.tubes_px()]
        thickest_px = _thickest_mm(scenario) / viewport.mm_per_px
        sway_px = motion.reach_mm / viewport.mm_per_px if motion else 0.0
        self._scenery = Scenery(imaging, real, tubes, thickest_px, sway_px, self.renderer.optics, sampler)

    def expose(self, engine: Engine) -> np.ndarray:
        """The next frame, blurred by the motion since the last."""
        viewport, inserted = self._viewport, engine.inserted_mm
        at = np.arange(0, inserted.max() - 0.1, SAMPLE_PX * viewport.mm_per_px)
        at = np.append(at, inserted.max())
        curve = np.vstack([viewport.behind_entry_mm, sample_curve(engine.nodes_mm, engine.arc_mm, at)])
        points = viewport.to_px(curve)
        if self._motion:
            calibration = viewport.calibration
            points[:, :2] = calibration.to_px(self._motion.moved(calibration.to_mm(points[:, :2])))
        wire, catheter = np.interp(inserted, at, arc_lengths(points)[1:])
        before, self.shaft = self.shaft, Shaft(points, (wire, catheter))
        if before and self._panned_px:  # the table moves between exposures, and blurs nothing
            pan = np.subtract(viewport.panned_px, self._panned_px)
            before = Shaft(before.points_px - (*pan, 0), before.lengths_px)
        if self._scenery:
            self._set_scenery(self._scenery)
        shaft, before = _from_view(self.shaft, before, viewport.shape) if viewport.pans else (self.shaft, before)
        return self.renderer.render(shaft, before)

    def mask(self) -> np.ndarray:
        """The exact labels of the last frame."""
        assert self.shaft is not None, "expose a frame first"
        return self.renderer.masks(self.shaft)[0]

    def _set_scenery(self, scenery: Scenery) -> None:
        viewport, sway = self._viewport, self._sway()
        if sway or self._panned_px != viewport.panned_px:
            left, top = (viewport.panned_px - self._middle).tolist()
            self.renderer.put_behind(scenery.at((left, top), sway))
        self._panned_px = viewport.panned_px

    def _sway(self) -> Sway | None:
        """None where the view is too far from the heart to show any."""
        viewport, motion, scale = self._viewport, self._motion, self._viewport.mm_per_px
        if not motion:
            return None
        across, down = (
            motion.shares(axis, viewport.edges_mm[axis] + (np.arange(side) + 0.5) * scale)
            for axis, side in enumerate(viewport.shape[::-1])
        )
        if across.max() * down.max() * motion.reach_mm < UNSEEN_PX * scale:
            return None
        return Sway(across, down, motion.shift_mm[0] / scale, motion.shift_mm[1] / scale)


def _from_view(shaft: Shaft, before: Shaft | None, shape: tuple[int, int]) -> tuple[Shaft, Shaft | None]:
    """Both without the start that lies behind a view that has panned on. It may be many frames long."""
    gaps = np.abs(shaft.points_px[:, :2] - np.divide(shape[::-1], 2)) - np.divide(shape[::-1], 2)
    shortest = min(len(each.points_px) for each in (shaft, before or shaft))
    first = max(min(int((gaps.max(axis=1) < BEYOND_VIEW_PX).argmax()), shortest - SHORTEST_SHAFT), 0)
    return shaft.from_point(first), before and before.from_point(first)


def _real(sampler: Sampler, backgrounds: Sequence[Background], viewport: Viewport) -> Backdrop:
    height, width = (side * (PANNED_SHEET if viewport.pans else 1) for side in viewport.shape)
    density = sampler.one_of(backgrounds).sheet(Sampler(sampler.rng, (height, width), False), viewport.mm_per_px)
    return Backdrop(density, np.ones_like(density), np.zeros_like(density))


def _thickest_mm(scenario: Scenario) -> float:
    """The largest radius where the devices work, so that an aorta far away does not make the brain's vessels faint."""
    nodes, (left, top, right, bottom) = scenario.tree.nodes_mm, scenario.box_mm
    x, y, _ = scenario.project(nodes).T
    radii = nodes[(left <= x) & (x <= right) & (top <= y) & (y <= bottom), 3]
    return float(radii.max() if len(radii) else nodes[:, 3].max())
