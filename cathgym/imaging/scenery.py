"""A backdrop that is fixed to the anatomy, for a view that pans, vessels that move, or a real picture behind them.

It has two layers: a still sheet, mirrored beyond its edges, and the vessels, drawn a tile at a time as they come
into view. So it costs no more for a whole patient than for one frame.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np
from numba import njit

from cathgym.imaging import backdrops
from cathgym.imaging.backdrops import Backdrop
from cathgym.imaging.sampler import Sampler
from cathgym.imaging.strokes import Lumen
from cathgym.scenarios.tree import arc_lengths

TILE_PX = 128
TILE_RIM_PX = 12  # drawn and cut off again, so that the optics' blur leaves no seam
TEXTURE_GRAINS, GRAIN_SPREAD = 32, 0.55  # a tile's textures repeat after so many grains; how far each reaches
CHORD_RADII = 0.45  # a vessel is drawn in straight pieces of about this length, or from row to row
BLOCK_PX, UNSEEN_SHADOW = 8, 1e-3  # blocks with no more shadow than this are not worth moving
Place = tuple[int, int]  # x and y in pixels of the anatomy


class Sway(NamedTuple):
    """The vessels at the frame's pixel (x, y) have come by `across[x] * down[y]` times (`x_px`, `y_px`)."""

    across: np.ndarray
    down: np.ndarray
    x_px: float
    y_px: float


@njit(cache=True, fastmath=True)
def _multiply_swayed(out: np.ndarray, vessels: np.ndarray, busy: np.ndarray, left: int, top: int, sway: Sway) -> None:
    """`out` begins at (`left`, `top`) of `vessels`. Only near its `busy` blocks is there anything to multiply by."""
    planes, height, width = out.shape
    for y in range(height):
        dx, dy = np.float32(sway.x_px * sway.down[y]), np.float32(sway.y_px * sway.down[y])
        for start in range(0, width, BLOCK_PX):
            share = sway.across[start]
            if not busy[int(top + y - share * dy) // BLOCK_PX, int(left + start - share * dx) // BLOCK_PX]:
                continue
            for x in range(start, min(start + BLOCK_PX, width)):
                from_x, from_y = np.float32(left + x) - sway.across[x] * dx, np.float32(top + y) - sway.across[x] * dy
                i, j = np.uint32(from_y), np.uint32(from_x)  # unsigned, so that indexing checks no sign
                u, v, one = from_x - np.float32(j), from_y - np.float32(i), np.uint32(1)
                for k in range(planes):
                    upper = vessels[k, i, j] + u * (vessels[k, i, j + one] - vessels[k, i, j])
                    lower = vessels[k, i + one, j] + u * (vessels[k, i + one, j + one] - vessels[k, i + one, j])
                    out[k, y, np.uint32(x)] *= upper + v * (lower - upper)


@lru_cache(maxsize=128)
def _grain_weights(start_px: int, count: int, grain_px: float) -> np.ndarray:
    """How much each grain of a texture counts at each pixel along one axis."""
    gaps = np.subtract.outer((start_px + np.arange(count)) / grain_px, np.arange(TEXTURE_GRAINS)) % TEXTURE_GRAINS
    spreads = np.minimum(np.abs(gaps - TEXTURE_GRAINS / 2) / GRAIN_SPREAD, 8)  # farther ones would be slow denormals
    weights = np.exp(-0.5 * spreads.astype(np.float32) ** 2)
    return weights / np.linalg.norm(weights, axis=1, keepdims=True)


class _TileSampler(Sampler):
    """Every tile draws the same numbers, and gets its own part of the same textures."""

    def __init__(self, seed: int, corner: Place, side: int) -> None:
        super().__init__(np.random.default_rng(seed), (side, side), wide=False)
        self._corner = corner

    def field(self, grain_px: float) -> np.ndarray:
        across, down = (_grain_weights(start, self.shape[0], grain_px) for start in self._corner)
        return down @ self.rng.standard_normal((TEXTURE_GRAINS,) * 2, np.float32) @ across.T


def _mirrored(sheet: np.ndarray, corner: Place, shape: tuple[int, int]) -> np.ndarray:
    """A part of the endless pattern that has the sheet's middle at (0, 0)."""
    for axis, start, count in zip((1, 2), corner[::-1], shape, strict=True):
        side = sheet.shape[axis]
        at = (np.arange(count) + start + side // 2) % (2 * side)
        sheet = sheet.take(np.minimum(at, 2 * side - 1 - at), axis)
    return sheet


def _thinned(tube: np.ndarray) -> np.ndarray:
    steps = np.diff(arc_lengths(tube[:, :2]), prepend=0) / (CHORD_RADII * tube[:, 2])
    kept = np.diff(np.floor(np.cumsum(steps)), prepend=-1) > 0
    kept[-1] = True
    return tube[kept]


class Scenery:
    """A layer is planes of the share of light that is passed: one, or a camera's red, green, blue and clarity.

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
        self._kind, self._on_real, self._thickest_px, self._optics = kind, real is not None, thickest_px, optics
        self._shape, self._seed = sampler.shape, int(sampler.rng.integers(2**63))
        self._slack_px = math.ceil(sway_px) + 2 if sway_px else 0
        still = real or backdrops.surroundings(kind, sampler)
        self._sheet = self._layer(still, float(np.percentile(still.density[::8, ::8], 10)))
        self._tubes = [_thinned(tube) for tube in tubes]
        rows = np.vstack(tubes)
        self._tube_of = np.repeat(np.arange(len(tubes)), [len(tube) for tube in tubes])
        gap = max(float(np.abs(np.diff(tube[:, :2], axis=0)).max()) for tube in tubes)
        self._points, self._reach = rows[:, :2].T.copy(), rows[:, 2] + gap + Lumen.MARGIN_PX + TILE_PX / 2
        self._tiles: dict[Place, np.ndarray | None] = {}
        self._window = range(0), range(0)  # the columns and rows of tiles that are at hand

    def at(self, corner: Place, sway: Sway | None = None) -> np.ndarray:
        """Both layers together, in the frame that has this top left pixel."""
        height, width = self._shape
        columns, rows = (
            range((start - self._slack_px) // TILE_PX, (start + side + self._slack_px - 1) // TILE_PX + 1)
            for start, side in zip(corner, (width, height), strict=True)
        )
        if not (set(columns) <= set(self._window[0]) and set(rows) <= set(self._window[1])):
            self._cover(columns, rows)
        left, top = (start - tiles.start * TILE_PX for start, tiles in zip(corner, self._window, strict=True))
        frame = np.s_[:, top : top + height, left : left + width]
        if sway is None:
            return self._still[frame] * self._vessels[frame]
        planes = self._still[frame].copy()
        _multiply_swayed(planes, self._vessels, self._busy, left, top, sway)
        return planes

    def _cover(self, columns: range, rows: range) -> None:
        self._window = columns, rows
        corner = columns.start * TILE_PX, rows.start * TILE_PX
        self._still = _mirrored(self._sheet, corner, (len(rows) * TILE_PX, len(columns) * TILE_PX))
        self._vessels = np.ones_like(self._still)
        for place in ((column * TILE_PX, row * TILE_PX) for column in columns for row in rows):
            if place not in self._tiles:
                self._tiles[place] = self._tile(place)
            if (tile := self._tiles[place]) is not None:
                self._vessels[:, place[1] - corner[1] :, place[0] - corner[0] :][:, :TILE_PX, :TILE_PX] = tile
        if self._slack_px:
            # Each block's corner learns of any shadow that a run of pixels which starts in that block could reach.
            shadow = (np.abs(self._vessels[0] - 1) > UNSEEN_SHADOW).view(np.uint8)
            reach = np.ones((2 * BLOCK_PX, 3 * BLOCK_PX), np.uint8)
            self._busy = cv2.dilate(shadow, reach, anchor=(BLOCK_PX // 2,) * 2)[::BLOCK_PX, ::BLOCK_PX].copy()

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
            vessels = backdrops.camera_vessels(sampler, lumen, self._thickest_px)
        else:
            vessels = backdrops.fluoro_vessels(sampler, lumen, self._thickest_px, self._on_real)
        return self._layer(vessels)[:, TILE_RIM_PX:-TILE_RIM_PX, TILE_RIM_PX:-TILE_RIM_PX]

    def _layer(self, backdrop: Backdrop, brightest: float = 0.0) -> np.ndarray:
        passed = cv2.exp(brightest - self._optics(backdrop.density))
        if backdrop.tint is None:
            return passed[None]
        return np.stack([*(passed * gain for gain in cv2.split(backdrop.tint)), backdrop.clarity])
