"""Image files, and folders of them."""

import warnings
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from natsort import natsorted, ns
from PIL import Image, ImageSequence

from cathgym.errors import UserError
from cathgym.trackers.io.readers.clip import Clip, Notes, Picture, as_rgb, check_size, is_square
from cathgym.trackers.io.readers.tiff import tiff_pictures
from cathgym.trackers.segmentation.preprocess import MAX_SIDE_PX, MIN_SIDE_PX

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".webp", ".pgm", ".ppm")
TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")  # the last two are BigTIFF
ANIMATED_FORMATS = ("PNG", "WEBP")  # a JPEG's further pictures are previews


def list_images(folder: Path) -> list[Path]:
    """In natural order, without hidden files."""
    files = (path for path in folder.iterdir() if path.suffix.lower() in IMAGE_SUFFIXES and path.name[0] != ".")
    return natsorted(files, key=lambda path: path.name, alg=ns.IGNORECASE)


def read_images(path: Path) -> list[np.ndarray]:
    """Every page of an image file, at its own bit depth."""
    return [picture.image for picture in _pictures(path, Notes()) if picture.image is not None]


def is_tiff(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) in TIFF_STARTS


def _pictures(path: Path, notes: Notes) -> Iterator[Picture]:
    try:
        with warnings.catch_warnings(action="ignore"):
            header = None if is_tiff(path) else Image.open(path)
    except (OSError, ValueError, Image.DecompressionBombError):
        raise UserError(f"{path} is not a readable image of up to {MAX_SIDE_PX} px a side") from None
    return tiff_pictures(path, notes) if header is None else _plain_pictures(header, path, notes)


def _plain_pictures(header: Image.Image, path: Path, notes: Notes) -> Iterator[Picture]:
    """OpenCV decodes a still, since Pillow cuts deep colour to 8 bits. It turns the picture as its EXIF says."""
    with header:
        check_size(path, *header.size)
        across, down = header.info.get("aspect") or header.info.get("jfif_density") or header.info.get("dpi") or (0, 0)
        if across and down and not is_square(down / across):
            # Writers disagree on which way round the ratio goes, so it cannot be corrected.
            notes.add("the images say that their pixels are not square, so one --mm-per-px cannot fit both axes")
        if header.format == "GIF" or (header.format in ANIMATED_FORMATS and getattr(header, "is_animated", False)):
            yield from _animation(header, path, notes)
            return
    image = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR)
    if image is None:
        raise UserError(f"{path} is cut short or damaged")
    yield Picture(as_rgb(image))


def _animation(animation: Image.Image, path: Path, notes: Notes) -> Iterator[Picture]:
    count, time_s, timed = 0, 0.0, True
    try:
        for frame in ImageSequence.Iterator(animation):
            image = np.array(frame if frame.mode in ("L", "I;16") else frame.convert("RGB"))
            duration_s = frame.info.get("duration", 0) / 1000
            timed = timed if count else duration_s > 0
            yield Picture(image, time_s if timed else None)
            count, time_s = count + 1, time_s + duration_s
    except Exception:  # each of Pillow's formats has errors of its own
        if not count:
            raise UserError(f"{path} is cut short or damaged") from None
        notes.add(f"{path} is cut short or damaged after {count} frames")


class ImageFile(Clip):
    takes_fps = True

    def __init__(self, path: Path, notes: Notes) -> None:
        self._path, self._notes = path, notes

    def pictures(self) -> Iterator[Picture]:
        return _pictures(self._path, self._notes)


class ImageFolder(Clip):
    def __init__(self, files: list[Path], notes: Notes) -> None:
        self._files, self._notes, self.count = files, notes, len(files)

    def pictures(self) -> Iterator[Picture]:
        for path in self._files:
            try:
                for image, *_ in _pictures(path, self._notes):
                    if (
                        image is not None and min(image.shape[:2]) < MIN_SIDE_PX
                    ):  # an icon, which takes no frame's place
                        self._notes.add(f"{path} was left out: it is under {MIN_SIDE_PX} px a side")
                    else:
                        yield Picture(image, file=path)
            except UserError as error:
                self._notes.add(f"a frame was skipped: {error}")
                yield Picture(None)
