"""TIFF stacks, a page at a time."""

import logging
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from tifffile import PHOTOMETRIC

from cathgym.errors import UserError
from cathgym.trackers.io.readers.clip import Notes, Picture, check_size, squared, upright

logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # failures are reported once, by us

IMAGEJ_TIME_UNITS_S = {"ms": 1e-3, "msec": 1e-3, "s": 1.0, "sec": 1.0, "min": 60.0}
IMAGEJ_AXES = ("frames", "slices", "channels")
# The values of the Orientation tag, by what makes the page upright.
TRANSPOSED, FLIPPED_IN_X, FLIPPED_IN_Y = (5, 6, 7, 8), (2, 3, 6, 7), (3, 4, 7, 8)
GREYS = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
RGB_ONCE_DECODED = (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR)


def tiff_pictures(path: Path, notes: Notes) -> Iterator[Picture]:
    count = 0
    try:
        with tifffile.TiffFile(path) as tiff:
            period_s = _period_s(tiff)
            if (tiff.imagej_metadata or {}).get("unit", "pixel") not in ("pixel", "pixels"):
                notes.add(f"the scale in {path} is not used, since it may be the detector's; --mm-per-px gives one")
            for page, samples in _planes(tiff, path):
                image = squared(_grey_or_rgb(page, samples, path), _aspect(page), path, notes)
                turn = page.tags.valueof("Orientation")
                image = upright(image, turn in TRANSPOSED, turn in FLIPPED_IN_X, turn in FLIPPED_IN_Y)
                yield Picture(image, count * period_s if period_s else None)
                count += 1
    except UserError:
        raise
    except Exception:  # tifffile and each codec have errors of their own
        if count:
            notes.add(f"{path} is cut short or damaged after {count} frames")
    if not count:
        raise UserError(f"{path} is not a readable image: it is cut short or damaged")


def _period_s(tiff: Any) -> float | None:
    """ImageJ's frame interval. Its `fps` is only the speed of playback."""
    imagej = tiff.imagej_metadata or {}
    interval, unit_s = imagej.get("finterval"), IMAGEJ_TIME_UNITS_S.get(imagej.get("tunit", "sec"))
    return interval * unit_s if unit_s and isinstance(interval, int | float) and 0 < interval < math.inf else None


def _stack_shape(tiff: Any) -> list[int]:
    """The lengths of the axes along which the file says that its pages lie."""
    if tiff.is_imagej:
        lengths = [tiff.imagej_metadata.get(axis, 1) for axis in IMAGEJ_AXES]
        lengths = lengths if max(lengths) > 1 else [tiff.imagej_metadata.get("images", 1)]
        return [length for length in lengths if length > 1]
    if tiff.is_ome or tiff.is_shaped or tiff.is_stk:
        series = tiff.series[0]
        page_axes = sum(length > 1 for length in series.keyframe.shape)
        return [length for length in series.shape if length > 1][:-page_axes]
    return []


def _planes(tiff: Any, path: Path) -> Iterator[tuple[Any, np.ndarray]]:
    """Each frame's samples, with the page that describes them. Raises EOFError where the file is cut."""
    first, shape = tiff.pages.first, _stack_shape(tiff)
    if len(shape) > 1:
        sizes = " by ".join(map(str, shape))
        raise UserError(f"{path} is a hyperstack of {sizes} pages: save one channel and slice as a stack of its own")
    promised = math.prod(shape)
    if len(tiff.pages) == 1 < promised and first.is_final:
        # ImageJ writes one directory for a large stack, and the frames end to end.
        check_size(path, first.imagewidth, first.imagelength)
        tiff.filehandle.seek(first.dataoffsets[0])
        for _ in range(promised):
            samples = np.frombuffer(tiff.filehandle.read(first.nbytes), tiff.byteorder + first.dtype.char)
            yield first, samples.astype(first.dtype).reshape(first.shaped)
        return
    for index in range(len(tiff.pages)):
        page = tiff.pages.get(index)
        if not (page.is_reduced or page.is_mask):  # a thumbnail or a mask is no frame
            check_size(path, page.imagewidth, page.imagelength)
            yield page, page.asarray(squeeze=False, maxworkers=1)
    tiff.filehandle.seek(tiff.pages.next_page_offset)
    if any(tiff.filehandle.read(tiff.tiff.offsetsize)) or len(tiff.pages) < promised:
        raise EOFError


def _grey_or_rgb(page: Any, samples: np.ndarray, path: Path) -> np.ndarray:
    planes, depth, height, width, interleaved = samples.shape
    kind, channels = page.photometric, planes * interleaved
    undecoded = kind == PHOTOMETRIC.YCBCR and page.compression != tifffile.COMPRESSION.JPEG
    known = kind in (*GREYS, *RGB_ONCE_DECODED, PHOTOMETRIC.PALETTE, PHOTOMETRIC.SEPARATED) and not undecoded
    if not known or depth > 1 or channels > 4 or samples.dtype.kind == "c":
        raise UserError(f"{path} is not grey, RGB, palette or CMYK, with one frame to a page")
    image = np.moveaxis(samples, 0, -1).reshape(height, width, channels)
    white = 2**page.bitspersample - 1
    if kind == PHOTOMETRIC.PALETTE:
        colours = page.colormap.T
        return (colours >> 8 if colours.max() > 255 else colours).astype(np.uint8)[image[..., 0].astype(int)]
    if kind == PHOTOMETRIC.SEPARATED:
        return ((white - image[..., :3]) * (1 - image[..., 3:] / white)).round().astype(image.dtype)
    if kind == PHOTOMETRIC.MINISWHITE:
        image = white - image if image.dtype.kind == "u" else ~image if image.dtype.kind in "bi" else -image
    if image.dtype == bool:
        image = image * np.uint8(255)
    return image[..., :3] if channels >= 3 else image[..., 0]


def _aspect(page: Any) -> float:
    across, down = page.resolution  # pixels to a unit of length
    return down / across if across > 0 and down > 0 else 1.0
