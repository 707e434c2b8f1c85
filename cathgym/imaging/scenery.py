"""A backdrop that is fixed to the anatomy, for a view that pans, vessels that move, or a real picture behind them.

It has two layers: a still sheet, mirrored beyond its edges, and the vessels, drawn a tile at a time as they come
into view. So it costs no more for a whole patient than for one frame.
"""

import math
from collections.abc import Callable

import cv2
import numpy as np

from cathgym.imaging import backdrops
from cathgym.imaging.backdrops import Backdrop
from cathgym.imaging.sampler import Sampler
from cathgym.imaging.strokes import Lumen

TILE_PX = 128
TILE_RIM_PX = 12  # drawn and cut off again, so that the optics' blur leaves no seam
TEXTURE_GRAINS, GRAIN_SPREAD = 32, 0.55  # a tile's textures repeat after so many grains; how far each reaches
Place = tuple[int, int]  # x and y in pixels of the anatomy


class _TileSampler(Sampler):
    """Every tile draws the same numbers, and gets its own part of the same textures."""

    def __init__(self, seed: int, corner: Place, side: int) -> None:
        super().__init__(np.random.default_rng(seed), (side, side), wide=False)
        self._corner = corner

    def field(self, grain_px: float) -> np.ndarray:
        along = np.add.outer(self._corner, np.arange(self.shape[0])) / grain_px
        gaps = (along[..., None] - np.arange(TEXTURE_GRAINS)) % TEXTURE_GRAINS - TEXTURE_GRAINS / 2
        weights = np.exp(-0.5 * np.minimum(np.abs(gaps) / GRAIN_SPREAD, 8).astype(np.float32) ** 2)
        across, down = weights / np.linalg.norm(weights, axis=2, keepdims=True)
        return down @ self.rng.standard_normal((TEXTURE_GRAINS,) * 2, np.float32) @ across.T


def _mirrored(sheet: np.ndarray, corner: Place, shape: tuple[int, int]) -> np.ndarray:
    """A part of the endless pattern that has the sheet's middle at (0, 0)."""
    for axis, (start, count) in enumerate(zip(corner[::-1], shape, strict=True)):
        side = sheet.shape[axis]
        at = (np.arange(count) + start + side // 2) % (2 * side)
        sheet = sheet.take(np.minimum(at, 2 * side - 1 - at), axis)
    return sheet


class Scenery:
    """Layers hold the share of light that is passed. A camera's have red, green and blue, and then the clarity.

    Args:
        real: a picture in place of the drawn surroundings.
        tubes: the vessels, as rows of x, y and radius in pixels of the anatomy.
        thickest_px: the radius of a vessel that has the full contrast.
        sway_px: the farthest that the vessels are ever displaced.
    """

    def __init__(
        self,
        kind: str,
        real: Backdrop | None,
        tubes: list[np.ndarray],
        thickest_px: float,
        sway_px: float,
        optics: Callable[[np.ndarray], np.ndarray],
        sampler: Sampler,
    ) -> None:
        self._tubes, self._thickest_px, self._optics, self._shape = tubes, thickest_px, optics, sampler.shape
        self._seed, self._slack_px = int(sampler.rng.integers(2**63)), math.ceil(sway_px) + 1 if sway_px else 0
        self._kind, self._on_real = kind, real is not None
        still = real or backdrops.surroundings(kind, sampler)
        self._sheet = self._layer(still, float(np.percentile(still.density[::8, ::8], 10)))
        rows = np.vstack(tubes)
        self._tube_of = np.repeat(np.arange(len(tubes)), [len(tube) for tube in tubes])
        gap = max(float(np.abs(np.diff(tube[:, :2], axis=0)).max()) for tube in tubes)
        self._points, self._reach = rows[:, :2].T.copy(), rows[:, 2] + gap + Lumen.MARGIN_PX + TILE_RIM_PX + TILE_PX / 2
        self._tiles: dict[Place, np.ndarray | None] = {}
        self._window: tuple[range, range] | None = None

    def at(self, corner: Place, sources: tuple[np.ndarray, np.ndarray] | None = None) -> np.ndarray:
        """Both layers in the frame with this top left pixel. `sources` are the x and y in it, where the vessels that
        are seen at each pixel lie at rest.
        """
        height, width = self._shape
        columns, rows = (
            range((start - self._slack_px) // TILE_PX, (start + side + self._slack_px - 1) // TILE_PX + 1)
            for start, side in zip(corner, (width, height), strict=True)
        )
        if self._window != (columns, rows):
            self._cover(columns, rows)
        left, top = corner[0] - columns.start * TILE_PX, corner[1] - rows.start * TILE_PX
        frame = np.s_[top : top + height, left : left + width]
        if sources is None:
            return cv2.multiply(self._still[frame], self._vessels[frame])
        moved = cv2.remap(self._vessels, sources[0] + left, sources[1] + top, cv2.INTER_LINEAR)
        return cv2.multiply(self._still[frame], moved)

    def _cover(self, columns: range, rows: range) -> None:
        self._window = columns, rows
        corner = columns.start * TILE_PX, rows.start * TILE_PX
        self._still = _mirrored(self._sheet, corner, (len(rows) * TILE_PX, len(columns) * TILE_PX))
        self._vessels = np.ones_like(self._still)
        places = [(column * TILE_PX, row * TILE_PX) for column in columns for row in rows]
        self._tiles = {place: self._tiles[place] if place in self._tiles else self._tile(place) for place in places}
        for (x, y), tile in self._tiles.items():
            if tile is not None:
                self._vessels[y - corner[1] :, x - corner[0] :][:TILE_PX, :TILE_PX] = tile

    def _tile(self, place: Place) -> np.ndarray | None:
        """None where there is no vessel."""
        near = (np.abs(self._points - np.add(place, TILE_PX / 2)[:, None]) < self._reach).all(axis=0)
        if not near.any():
            return None
        corner = place[0] - TILE_RIM_PX, place[1] - TILE_RIM_PX
        sampler = _TileSampler(self._seed, corner, TILE_PX + 2 * TILE_RIM_PX)
        tubes = [self._tubes[index] - (*corner, 0) for index in np.unique(self._tube_of[near])]
        lumen = Lumen(sampler.shape, tubes, exact=True)
        if self._kind == "camera":
            vessels = backdrops.camera_vessels(sampler, lumen)
        else:
            vessels = backdrops.fluoro_vessels(sampler, lumen, self._thickest_px, self._on_real)
        return self._layer(vessels)[TILE_RIM_PX:-TILE_RIM_PX, TILE_RIM_PX:-TILE_RIM_PX]

    def _layer(self, backdrop: Backdrop, brightest: float = 0.0) -> np.ndarray:
        passed = cv2.exp(brightest - self._optics(backdrop.density))
        if backdrop.tint is None:
            return passed
        return cv2.merge([*(passed * gain for gain in cv2.split(backdrop.tint)), backdrop.clarity])
