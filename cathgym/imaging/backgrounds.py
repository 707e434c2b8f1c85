"""Real X-ray pictures to put behind drawn devices."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np

from cathgym.errors import UserError
from cathgym.imaging.sampler import Sampler
from cathgym.trackers.io.sources import IMAGE_SUFFIXES, list_images, read_images
from cathgym.trackers.segmentation.preprocess import BLACK_LEVEL, check_frame, to_grey, white_level

LONGEST_SIDE_PX = 768
USUAL_CATHETER_PX = 3.2  # the radius that one would have in these pictures
HELD_OUT_EVERY = 10
# How likely a line in the picture is to be a real device that nobody labelled.
USUAL_DOUBT, CATHETER_ZONE_DOUBT, ARTERY_ZONE_DOUBT = 0.3, 0.7, 0.05
CATHETER_ZONE = (0.45, 0.27)  # an angiogram's catheter lies within these shares of its top or its left
BANDS_PX = (3, 10, 31)  # a catheter's width lies between the first two, and a main artery's between the last
CATHETER_CONTRAST, ARTERY_CONTRAST = 0.045, 0.14
SHUTTER_LEVEL = 0.12  # of the white level
RADIOGRAPH_MM, FLUOROSCOPY_MM = 350.0, 200.0  # the usual longest side of each
MOSTLY_SHUT, RIM_SHARE = 0.5, 0.04  # of a row or column that counts as shuttered; of the rest, in the shutters' shade


@dataclass(frozen=True)
class Background:
    path: Path
    bone_is_bright: bool = False
    angiogram: bool = False

    def load(self) -> np.ndarray:
        return _read(self.path)

    def cut(self, sampler: Sampler, catheter_px: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A random part, scaled to suit a catheter of this radius: its density, what is shuttered, and the doubt."""
        picture = self.load()
        zoom = min(catheter_px / USUAL_CATHETER_PX * sampler.log((0.9, 1.1), (0.7, 1.7)), 2.0)
        zoom *= 1.25 if self.bone_is_bright else 0.9  # a radiograph shows more of the body
        zoom = max(zoom, *np.divide(sampler.shape, picture.shape))
        level, top, left = _random_part(sampler, picture, zoom, white_level(picture))
        doubt = np.full(sampler.shape, ARTERY_ZONE_DOUBT if self.angiogram else USUAL_DOUBT, np.float32)
        if self.angiogram:
            rows, columns = np.maximum((np.multiply(CATHETER_ZONE, picture.shape) - (top, left)) * zoom, 0).astype(int)
            doubt[:rows] = doubt[:, :columns] = CATHETER_ZONE_DOUBT
        density, shut = self._density(sampler, level), self._shut(level).astype(np.float32)
        if self.angiogram:
            narrow, wide = _dark_bands(level, zoom)
            doubt[narrow & (doubt > ARTERY_ZONE_DOUBT)] = 1  # or a catheter that is not yet seen never would be
            doubt[wide] = ARTERY_ZONE_DOUBT
        return density - np.percentile(density[::8, ::8], 10), shut, doubt

    def sheet(self, sampler: Sampler, mm_per_px: float) -> np.ndarray:
        """The density of a random part inside any shutters: at about life size, or enlarged to fill the shape."""
        picture = self.load()
        level = picture.astype(np.float32) / white_level(picture)
        life_size = (RADIOGRAPH_MM if self.bone_is_bright else FLUOROSCOPY_MM) / max(level.shape) / mm_per_px
        shut = self._shut(level)
        level = level[_unshuttered(shut.mean(axis=1)), _unshuttered(shut.mean(axis=0))]
        zoom = max(life_size, *np.divide(sampler.shape, level.shape))
        return self._density(sampler, _random_part(sampler, level, zoom)[0])

    def _density(self, sampler: Sampler, level: np.ndarray) -> np.ndarray:
        if self.bone_is_bright:
            return sampler.log((0.6, 1.0), (0.35, 1.6)) * level
        return -sampler.log((0.8, 1.1), (0.45, 1.2)) * np.log(level + BLACK_LEVEL)

    def _shut(self, level: np.ndarray) -> np.ndarray:
        return np.zeros(level.shape, bool) if self.bone_is_bright else cv2.blur(level, (9, 9)) < SHUTTER_LEVEL


def _random_part(sampler: Sampler, picture: np.ndarray, zoom: float, white: float = 1.0) -> tuple[np.ndarray, int, int]:
    """Its levels as shares of white, zoomed to the sampler's shape; and its top and left in the picture."""
    height, width = (min(math.ceil(side / zoom), most) for side, most in zip(sampler.shape, picture.shape, strict=True))
    top, left = (int(sampler.rng.integers(spare + 1)) for spare in np.subtract(picture.shape, (height, width)))
    method = cv2.INTER_AREA if zoom < 1 else cv2.INTER_CUBIC
    part = picture[top : top + height, left : left + width].astype(np.float32) / white
    return np.maximum(cv2.resize(part, sampler.shape[::-1], interpolation=method), 0), top, left


def _unshuttered(shut_shares: np.ndarray) -> slice:
    """Of the rows or the columns."""
    lit = np.flatnonzero(shut_shares < MOSTLY_SHUT)
    start, stop = (int(lit[0]), int(lit[-1]) + 1) if len(lit) else (0, len(shut_shares))
    rim = int(RIM_SHARE * (stop - start))
    return slice(start + rim, stop - rim)


def _dark_bands(level: np.ndarray, zoom: float) -> tuple[np.ndarray, np.ndarray]:
    """Masks of those that are as wide as a catheter, and of those that are too wide for one."""
    log = cv2.blur(np.log(level + np.float32(BLACK_LEVEL)), (3, 3))
    thin, narrow, wide = (
        cv2.morphologyEx(log, cv2.MORPH_CLOSE, np.ones((round(side * zoom) | 1,) * 2, np.uint8)) for side in BANDS_PX
    )
    masks = (cv2.blur(narrow - thin, (3, 3)) > CATHETER_CONTRAST, wide - narrow > ARTERY_CONTRAST)
    as_wide, wider = (cv2.dilate(mask.view(np.uint8), np.ones((7, 7), np.uint8)) > 0 for mask in masks)
    return as_wide, wider


@lru_cache(maxsize=1024)
def _read(path: Path) -> np.ndarray:
    grey = to_grey(check_frame(read_images(path)[0]))
    zoom = LONGEST_SIDE_PX / max(grey.shape)
    return cv2.resize(grey, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_AREA) if zoom < 1 else grey


def list_backgrounds(root: str | Path, held_out: bool = False) -> Sequence[Background]:
    """The pictures in a folder and its subfolders. Every tenth of each folder is held out of training."""
    root = Path(root)
    if not root.is_dir():
        raise UserError(f"backgrounds: {root} is not a folder")
    backgrounds = []
    for folder in sorted(path for path in (root, *root.rglob("*")) if path.is_dir()):
        name = folder.resolve().name.lower()
        kind = bool(re.search("chest|radiograph", name)), "angio" in name
        backgrounds += [
            Background(path, *kind)
            for number, path in enumerate(list_images(folder), 1)
            if (number % HELD_OUT_EVERY == 0) == held_out
        ]
    if not backgrounds and not held_out:
        raise UserError(f"backgrounds: {root} holds no images ({', '.join(IMAGE_SUFFIXES)})")
    return backgrounds
