"""Frames from videos, images, folders, DICOM, recordings, cameras and streams, as one kind of sequence."""

import os
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from natsort import natsorted

from cathgym.errors import UserError
from cathgym.trackers.io.readers.clip import Clip, Notes, Picture
from cathgym.trackers.io.readers.dicom import DicomRun, is_dicom, is_dicomdir, listed_files
from cathgym.trackers.io.readers.images import IMAGE_SUFFIXES, ImageFile, ImageFolder, is_tiff, list_images, read_images
from cathgym.trackers.io.readers.webcam import Webcam
from cathgym.trackers.io.recording import is_recording, recorded_steps

__all__ = ["DEFAULT_FPS", "IMAGE_SUFFIXES", "Frame", "Source", "first_image", "is_live", "list_images", "read_images"]

os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")  # read at first use; failures are reported once, by us

DEFAULT_FPS = 7.5  # for pictures that carry no clock


@dataclass(frozen=True)
class Frame:
    index: int
    time_s: float
    image: np.ndarray  # grey or RGB
    step: dict[str, Any] = field(default_factory=dict)  # what a recording holds beside the image


def is_live(name: str) -> bool:
    if "://" in name:
        return True
    return (name.startswith("/dev/") or name.isdigit()) and not (os.path.isfile(name) or os.path.isdir(name))


def first_image(name: str | Path) -> np.ndarray:
    return next(iter(Source(name))).image


def _open_folder(folder: Path, notes: Notes) -> Clip:
    """Its images or its DICOM files, whichever hold more frames: an export often has a preview beside it."""
    images = list_images(folder)
    others = natsorted(path for path in set(folder.iterdir()) - set(images) if path.name[0] != ".")
    dicoms = [path for path in others if os.access(path, os.R_OK) and is_dicom(path)]
    if not dicoms and (index := next(filter(is_dicomdir, others), None)):
        dicoms = listed_files(index)
    if not images and not dicoms:
        raise UserError(f"{folder} holds no images ({', '.join(IMAGE_SUFFIXES)}) and no DICOM files")
    if dicoms:
        try:
            run = DicomRun(folder, dicoms, notes)
        except UserError:
            if len(images) <= len(dicoms):
                raise
            run = None  # a stray file does not spoil a folder of frames
        if run and run.count >= len(images):
            if images:
                notes.add(f"the DICOM in {folder} is read, and not its images, such as {images[0].name}")
            return run
        notes[:] = [f"the images in {folder} are read, and not its DICOM, such as {dicoms[0].name}"]
    return ImageFolder(images, notes) if len(images) > 1 else ImageFile(images[0], notes)


def _open_path(path: Path, notes: Notes) -> Clip:
    if not path.exists():
        raise UserError(f"{path} does not exist")
    if path.is_dir():
        return _open_folder(path, notes)
    if is_dicomdir(path):
        return DicomRun(path, listed_files(path), notes)
    if is_dicom(path):
        return DicomRun(path, [path], notes)
    if path.suffix.lower() in (*IMAGE_SUFFIXES, ".gif") or (path.is_file() and is_tiff(path)):
        return ImageFile(path, notes)
    from cathgym.trackers.io.readers.video import VideoFile  # FFmpeg is loaded only for a video

    return VideoFile(path, notes)


class Source:
    """Iterates over frames. `notes` gathers what the user should know, such as that a file was cut.

    Args:
        name: a path, a camera's number or device, or a stream's URL. Of a URL, `self.name` keeps only the host.
        fps: the rate of frames that carry no clock, or the rate to ask of a camera.
        size_px: the width and height to ask of a camera.
        mm_per_px: a pixel's height, in place of the file's own. With any scale, frames must keep their size.
    """

    def __init__(
        self,
        name: str | Path,
        fps: float | None = None,
        size_px: tuple[int, int] | None = None,
        mm_per_px: float | None = None,
    ) -> None:
        for setting, value in (("fps", fps), ("mm_per_px", mm_per_px)):
            if value is not None and not 0 < value < np.inf:
                raise UserError(f"{setting} must be a positive number, not {value}")
        cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
        self.name, self._fps, self.notes = str(name), fps, Notes()
        self.live = is_live(self.name)
        self._clip: Clip | None = None  # a recording has none
        if "://" in self.name:
            from cathgym.trackers.io.readers.video import Stream, without_secrets

            self._clip, self.name = Stream(self.name, self.notes), without_secrets(self.name)
        elif self.live:
            self._clip = Webcam(self.name, fps, size_px)
        elif not is_recording(Path(name)):
            self._clip = _open_path(Path(name), self.notes)
        self.mm_per_px = self._clip.mm_per_px if self._clip else None  # x, y
        if mm_per_px is not None:
            own_x, own_y = self.mm_per_px or (1, 1)
            self.mm_per_px = mm_per_px * (own_x / own_y), mm_per_px

    @property
    def count(self) -> int | None:
        """The number of frames, once known. A video's is an estimate."""
        return self._clip.count if self._clip else None

    def __iter__(self) -> Iterator[Frame]:
        """Opens a camera at once, so call this on the main thread. Any thread may then take the frames."""
        if self._clip is None:
            return self._at_least_one(self._from_recording())
        return self._at_least_one(self._from_pictures(self._clip.pictures(), self._clip.takes_fps))

    def _at_least_one(self, frames: Iterator[Frame]) -> Iterator[Frame]:
        count = 0
        for frame in frames:
            count += 1
            yield frame
        if not count:
            raise UserError(f"{self.name} gave no frames: it is empty, cut short or not a video")
        if self.live:
            self.notes.add(f"{self.name} stopped sending after {count} frames")

    def _from_recording(self) -> Iterator[Frame]:
        for index, (step, path) in enumerate(recorded_steps(Path(self.name))):
            yield Frame(index, step["time_s"], read_images(path)[0], step)

    def _from_pictures(self, pictures: Iterator[Picture], takes_fps: bool) -> Iterator[Frame]:
        started, first_size = None, None
        for index, (image, own_s, file) in enumerate(pictures):
            if image is None:
                continue
            size = f"{image.shape[1]}x{image.shape[0]}"
            first_size = first_size or size
            if size != first_size:
                self._size_changed(file or f"frame {index} of {self.name}", size, first_size)
            if self.live:
                started = started or time.monotonic()
                yield Frame(index, time.monotonic() - started, image)
            else:
                yield Frame(index, self._time_s(index, None if takes_fps and self._fps else own_s), image)

    def _time_s(self, index: int, own_s: float | None) -> float:
        if own_s is not None:
            if index and self._fps:
                self.notes.add(f"{self.name} has times of its own, so --fps is not used")
            return own_s
        if index and not self._fps:
            self.notes.add(f"the frames carry no clock, so times assume {DEFAULT_FPS} frames a second; --fps sets it")
        return index / (self._fps or DEFAULT_FPS)

    def _size_changed(self, where: Path | str, size: str, first_size: str) -> None:
        if self.mm_per_px:
            raise UserError(f"{where} is {size} and the first frame {first_size}: one scale cannot fit both sizes")
        self.notes.add(f"the frames of {self.name} differ in size, so no one scale fits them all")
