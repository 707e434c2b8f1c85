"""Image formation: backdrop and devices through optics, noise and compression."""

from dataclasses import replace

import cv2
import numpy as np
from numba import njit

from cathgym.imaging.backdrops import BACKDROPS, Backdrop
from cathgym.imaging.degradation import Degradation
from cathgym.imaging.sampler import Sampler, blur
from cathgym.imaging.shaft import Shaft, choose_finishes
from cathgym.imaging.strokes import Lumen
from cathgym.trackers.types import CATHETER_LABEL, GUIDEWIRE_LABEL

WIDE_MARGIN = 1.2  # a labelled device that cannot be seen would teach the network to guess
INTACT = Degradation()
NOISE_SLACK_PX = 96  # each frame cuts its noise from a sheet this much larger


@njit(cache=True)
def _expose(light: np.ndarray, shade: np.ndarray, noise: np.ndarray, top: int, left: int) -> np.ndarray:
    """One channel in grey levels. Photon noise grows as the root of the signal."""
    out = np.empty(light.shape, np.uint8)
    for y in range(light.shape[0]):
        grain = noise[top + y, left : left + light.shape[1]]
        for x in range(light.shape[1]):
            signal = light[y, x] * shade[y, x]
            level = signal + np.sqrt(signal) * grain[x] + np.float32(0.5)
            out[y, x] = np.uint8(min(max(level, np.float32(0)), np.float32(255)))
    return out


class Renderer:
    """One random appearance of a set of vessels, and the frames of devices moving through it."""

    def __init__(
        self,
        kind: str,
        sampler: Sampler,
        lumen: Lumen,
        radii_px: tuple[float, float],
        degrade: Degradation = INTACT,
        real: Backdrop | None = None,
        shutters: Backdrop | None = None,
    ) -> None:
        """A backdrop made from a `real` picture takes the place of the drawn one.

        With `shutters`, only they stay with the frame, and all else is left to `put_behind`.
        """
        self._degrade = degrade
        self._rng = sampler.rng
        self.shape = sampler.shape
        xray = kind == "fluoro"
        self._backdrop = backdrop = shutters or real or BACKDROPS[kind](sampler, lumen)
        self.doubt = backdrop.doubt
        self._blur_px = sampler.linear((0.5, 0.9), (0.3, 1.0 + 0.25 * min(radii_px[1], 3)))
        self._halo_px = sampler.log((1.5, 3), (1.3, 10))
        self._halo = sampler.linear((0.1, 0.4), (0.1, 1.2)) if sampler.of(0.5) else 0.0
        self._lag = sampler.linear((0.02, 0.12), (0.05, 0.5))  # the exposure, as a share of the frame period
        self._ghost = sampler.linear((0.05, 0.25)) if xray and sampler.of(0, 0.12) else 0.0
        noise = sampler.log((0.02, 0.05), (0.005, 0.1)) if xray else sampler.log((0.008, 0.025), (0.003, 0.05))
        if real:  # it has noise of its own, or is to look denoised
            noise *= sampler.linear((0.4, 0.8))
        compressed = sampler.of(0.0 if xray else 1.0, 0.45 if xray else 0.75)
        self._quality = int(sampler.linear((65, 92), (30, 95))) if compressed else 0
        if kind == "drawing" and sampler.of(0.6):
            self._blur_px = self._halo = noise = self._quality = 0

        density = self.optics(backdrop.density)
        level = sampler.linear((130, 200), (70, 220))
        exposed = density[::8, ::8] + 9 * backdrop.hidden[::8, ::8]  # automatic exposure ignores shutters
        light = level * cv2.exp(min(float(np.percentile(exposed, 10)), 1.0) - density)
        if sampler.wide:
            light += sampler.linear((0, 8))  # scatter and glare lift the blacks
        self._lights = [light] if backdrop.tint is None else [light * c for c in cv2.split(backdrop.tint)]
        grain_px = sampler.linear((0.4, 0.8), (0, 1.3))
        sheet = sampler.rng.standard_normal(np.add(self.shape, NOISE_SLACK_PX), np.float32)
        sheet = blur(sheet, grain_px)
        self._noise = sheet * np.float32(noise * (level / degrade.dose) ** 0.5 / sheet[::4, ::4].std())
        faintest = (sampler.linear((2, 2), (1.1, 2.2)) + grain_px) * noise + (4.0 if compressed else 2.5) / level
        if sampler.wide:  # a wire must also stand out from the texture
            faintest += sampler.linear((0.5, 2.5)) * float(np.median(np.abs(density - blur(density, 2.5))[::4, ::4]))
            faintest *= WIDE_MARGIN
        self.finishes = choose_finishes(sampler, xray, radii_px, faintest * max(self._blur_px + 0.3, 1))
        if real:  # and a catheter from anatomy of its own width
            wire, catheter = self.finishes
            density = self.optics(real.density) if shutters else density
            anatomy = float(np.median(np.abs(density - blur(density, 3 * catheter.radius))[::4, ::4]))
            least = (sampler.linear((3, 6)) * anatomy + 1.5 * noise) / (1 - 0.55 * catheter.hollow)
            self.finishes = wire, replace(catheter, density=max(catheter.density, least))
        self._wobble_px = 0.0 if kind != "camera" else sampler.linear((0.05, 0.2), (0, 1.3))
        self._wobble = [sampler.field(sampler.log((8, 25))) for _ in range(2 * (kind == "camera"))]
        if degrade.occlusion:  # drawn last, so that the rest of the appearance stays the same
            field = sampler.field(25)
            behind = blur((field <= np.quantile(field, degrade.occlusion)).astype(np.float32), 1.0)
            self._lights = [light * (1 - 0.7 * behind) for light in self._lights]
            hidden = np.maximum(backdrop.hidden, behind)
            self._backdrop = replace(backdrop, clarity=backdrop.clarity * (1 - behind), hidden=hidden)
        self._bare_lights, self._clarity = self._lights, self._backdrop.clarity

    def put_behind(self, planes: np.ndarray) -> None:
        """For the frames to come: what lies behind the devices, as `Scenery` gives it. It changes the planes."""
        lights, clarities = planes[:3], planes[3:]
        lights *= self._bare_lights[0]
        clarities *= self._backdrop.clarity
        self._lights, self._clarity = list(lights), clarities[0] if len(clarities) else self._backdrop.clarity

    def shade(self, shaft: Shaft, before: Shaft | None = None, dye: np.ndarray | None = None) -> np.ndarray:
        """The share of light that the devices pass. `before` is the last frame's shaft, for motion blur."""
        shade = np.ones(self.shape, np.float32)
        exposures = [(shaft, 1.0)]
        if before is not None:
            # A frame's moment is the middle of its exposure.
            exposures = [(_between(shaft, before, way * self._lag), (1 - self._ghost) / 2) for way in (-0.5, 0.5)]
            exposures += [(before, self._ghost)] * (self._ghost > 0)
        extent = np.vstack([exposed.points_px[:, :2] for exposed, _ in exposures])
        reach = self.finishes[1].radius * self.finishes[1].sleeve_width + 3 * self._halo_px + 4
        left, top = np.clip(extent.min(axis=0) - reach, 0, self.shape[::-1]).astype(int)
        right, bottom = np.clip(extent.max(axis=0) + reach, 0, self.shape[::-1]).astype(int)
        if left < right and top < bottom:
            density = np.zeros((bottom - top, right - left), np.float32)
            for exposed, weight in exposures:
                for device, finish in enumerate(self.finishes):
                    if exposed.lengths_px[device] > 0:
                        points, behind, gain = exposed.course(device)
                        layer = np.zeros_like(density)
                        finish.draw(layer, self._refract(points) - (left, top), behind, gain)
                        cv2.scaleAdd(layer, weight * self._degrade.contrast, density, density)
            density *= self._clarity[top:bottom, left:right]
            shade[top:bottom, left:right] = cv2.exp(-self.optics(density))
        if dye is not None:
            shade *= cv2.exp(-self.optics(dye * self._clarity))
        return shade

    def render(self, shaft: Shaft, before: Shaft | None = None, dye: np.ndarray | None = None) -> np.ndarray:
        """A uint8 frame, (H, W, 1) or RGB. `dye` is the density of a contrast agent."""
        shade = self.shade(shaft, before, dye)
        offset = self._rng.integers(NOISE_SLACK_PX, size=2)
        frame = cv2.merge([_expose(light, shade, self._noise, *offset) for light in self._lights])
        if self._degrade.resolution < 1:
            share = self._degrade.resolution
            frame = cv2.resize(
                cv2.resize(frame, None, fx=share, fy=share, interpolation=cv2.INTER_AREA), self.shape[::-1]
            )
        if self._quality:
            _, data = cv2.imencode(".jpg", frame, [cv2.IMWRITE_JPEG_QUALITY, self._quality])
            frame = cv2.imdecode(data, cv2.IMREAD_UNCHANGED)
        return frame.reshape(*self.shape, -1)

    def masks(self, shaft: Shaft) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Class labels, the share of each pixel that a device covers, and both tips (NaN if unseen)."""
        covers = np.zeros((2, *self.shape), np.float32)
        tips = np.full((2, 2), np.nan)
        for device, finish in enumerate(self.finishes):
            if shaft.lengths_px[device] > 0:
                points, behind, _ = shaft.course(device)
                points = self._refract(points)
                finish.cover(covers[device], points, behind)
                tips[device] = points[-1]
        if shaft.lengths_px[0] < shaft.lengths_px[1] + 2:
            tips[0] = np.nan
        coverage = covers.max(axis=0) * (self._backdrop.hidden < 0.5)
        labels = np.where(covers[1] >= 0.5 * coverage, CATHETER_LABEL, GUIDEWIRE_LABEL) * (coverage >= 0.5)
        return labels.astype(np.uint8), coverage, tips

    def optics(self, density: np.ndarray) -> np.ndarray:
        density = blur(density, self._blur_px)
        if self._halo:  # edge enhancement
            density = cv2.addWeighted(density, 1 + self._halo, blur(density, self._halo_px), -self._halo, 0)
        return density

    def _refract(self, points: np.ndarray) -> np.ndarray:
        if not self._wobble:
            return points
        x, y = np.clip(points, 0, np.subtract(self.shape[::-1], 1)).astype(int).T
        return points + self._wobble_px * np.column_stack([field[y, x] for field in self._wobble])


def _between(shaft: Shaft, before: Shaft, share: float) -> Shaft:
    """The shaft a little earlier, or with a negative share later: shorter or longer, and swung aside."""
    points = shaft.points_px.copy()
    n = min(len(points), len(before.points_px)) - 1  # the last points are the tips, at different lengths
    shift = share * (before.points_px[:n] - points[:n])
    points[:n] += shift
    points[n:] += shift[-1]
    wire, catheter = (a + share * (b - a) for a, b in zip(shaft.lengths_px, before.lengths_px, strict=True))
    onward = points[-1] - points[-2]
    return Shaft(np.vstack([points, points[-1] + 8 * onward / (np.linalg.norm(onward) + 1e-9)]), (wire, catheter))
