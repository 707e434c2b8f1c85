"""Frames from videos, images, folders, DICOM, recordings, cameras and streams."""

import os
import time
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from natsort import natsorted, ns
from PIL import Image

from cathgym.errors import UserError
from cathgym.trackers.io.dicom import dicom_frames, dicom_scale, is_dicom
from cathgym.trackers.io.recording import is_recording, recorded_steps
from cathgym.trackers.segmentation.preprocess import MAX_SIDE_PX

os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")  # read at first use; failures are reported once, by us

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".webp", ".pgm", ".ppm")
DEFAULT_FPS = 7.5  # for pictures that carry no clock


@dataclass(frozen=True)
class Frame:
    index: int
    time_s: float
    image: np.ndarray  # grey or RGB
    step: dict[str, Any] = field(default_factory=dict)  # what a recording holds beside the image


def is_live(name: str) -> bool:
    return "://" in name or name.startswith("/dev/") or (name.isdigit() and not Path(name).exists())


def read_images(path: Path) -> list[np.ndarray]:
    """Every page of an image file, at its own bit depth."""
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path) as header:
            size = header.size
    except (OSError, Image.DecompressionBombError):
        raise UserError(f"{path} is not a readable image of up to {MAX_SIDE_PX} px a side") from None
    if max(size) > MAX_SIDE_PX:
        raise UserError(f"{path} is {size[0]}x{size[1]}, past the limit of {MAX_SIDE_PX} px a side")
    ok, pages = cv2.imdecodemulti(np.fromfile(path, np.uint8), cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR)
    if not ok:
        raise UserError(f"{path} is cut short or damaged")
    return [_rgb(page) for page in pages]


def list_images(folder: Path) -> list[Path]:
    """In natural order, without hidden files."""
    files = (path for path in folder.iterdir() if path.suffix.lower() in IMAGE_SUFFIXES and path.name[0] != ".")
    return natsorted(files, key=lambda path: path.name, alg=ns.IGNORECASE)


def first_image(name: str | Path) -> np.ndarray:
    return next(iter(Source(name))).image


def _rgb(image: np.ndarray) -> np.ndarray:
    return image if image.ndim == 2 else cv2.cvtColor(image, cv2.COLOR_BGR2RGB)


class Source:
    """Iterates over frames. Afterwards `notes` says what the user should know, such as that a file was cut.

    Args:
        name: a path, a camera's number or device, or a stream's URL.
        fps: the rate of images that carry no clock, or the rate to ask of a camera.
        size_px: the width and height to ask of a camera.
    """

    def __init__(self, name: str | Path, fps: float | None = None, size_px: tuple[int, int] | None = None) -> None:
        if fps is not None and not 0 < fps < np.inf:
            raise UserError(f"fps must be a positive number, not {fps}")
        cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
        self.name, self._fps, self._size_px = str(name), fps, size_px
        self.live, self._path = is_live(self.name), Path(name)
        if not self.live and not self._path.exists():
            raise UserError(f"{name} does not exist")
        self.notes: list[str] = []
        self.count: int | None = None  # once known; a video's is an estimate
        self._files: list[Path] = []
        if not self.live and self._path.is_dir():
            self._files = list_images(self._path) or natsorted(p for p in self._path.iterdir() if is_dicom(p))
            if not self._files and not is_recording(self._path):
                raise UserError(f"{name} holds no images ({', '.join(IMAGE_SUFFIXES)}) and no DICOM files")
        elif not self.live and (self._path.suffix.lower() in IMAGE_SUFFIXES or is_dicom(self._path)):
            self._files = [self._path]
        self._dicom = bool(self._files) and self._files[0].suffix.lower() not in IMAGE_SUFFIXES
        self.mm_per_px = dicom_scale(self._files[0], self.notes) if self._dicom else None  # x, y

    def __iter__(self) -> Iterator[Frame]:
        if self._files:
            frames = self._from_files()
        elif not self.live and is_recording(self._path):
            frames = self._from_recording()
        else:
            frames = self._from_capture()
        empty = True
        for frame in frames:
            empty = False
            yield frame
        if empty:
            raise UserError(f"{self.name} gave no frames: it is empty, cut short or not a video")

    def _from_files(self) -> Iterator[Frame]:
        index, clocked = 0, False
        self.count = len(self._files) if len(self._files) > 1 else None
        for path in self._files:
            try:
                for image, time_s in (
                    dicom_frames(path, self.notes) if self._dicom else ((i, None) for i in read_images(path))
                ):
                    clocked = time_s is not None and len(self._files) == 1
                    yield Frame(index, time_s if clocked and time_s else index / (self._fps or DEFAULT_FPS), image)
                    index += 1
            except UserError as error:
                if len(self._files) == 1:
                    raise
                self.notes.append(f"frame {index} was skipped: {error}")
                index += 1
        if index > 1 and not clocked and not self._fps:
            self.notes.append(
                f"the images carry no clock, so times assume {DEFAULT_FPS} frames a second; --fps sets it"
            )

    def _from_recording(self) -> Iterator[Frame]:
        for index, (step, path) in enumerate(recorded_steps(self._path)):
            yield Frame(index, step["time_s"], read_images(path)[0], step)

    def _open_capture(self) -> Any:
        if self.name.isdigit() and self.live:
            capture = cv2.VideoCapture(int(self.name))
        elif self.name.startswith("/dev/"):
            capture = cv2.VideoCapture(self.name)
        else:
            waits = [cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, 10_000, cv2.CAP_PROP_READ_TIMEOUT_MSEC, 5000]
            # Decoder threads hold frames back, and an absolute path cannot be read as a protocol.
            options = [*waits, cv2.CAP_PROP_N_THREADS, 1] if self.live else []
            capture = cv2.VideoCapture(self.name if self.live else str(self._path.resolve()), cv2.CAP_FFMPEG, options)
        if not capture.isOpened():
            problem = (
                "gives no picture: check that it is connected and free" if self.live else "is cut short or not a video"
            )
            raise UserError(f"{'camera ' * self.live}{self.name} {problem}")
        if self.live:
            asked = (cv2.CAP_PROP_FRAME_WIDTH, cv2.CAP_PROP_FRAME_HEIGHT, cv2.CAP_PROP_FPS)
            for setting, value in zip(asked, (*(self._size_px or (0, 0)), self._fps), strict=True):
                if value:
                    capture.set(setting, value)
        elif int(capture.get(cv2.CAP_PROP_CODEC_PIXEL_FORMAT)) & 0xFFFFFF == int.from_bytes(b"Y1\0", "little"):
            capture.set(cv2.CAP_PROP_CONVERT_RGB, 0)  # deep grey, which conversion would cut to a few levels
        return capture

    def _from_capture(self) -> Iterator[Frame]:
        capture = self._open_capture()
        try:
            promised, fps = capture.get(cv2.CAP_PROP_FRAME_COUNT), capture.get(cv2.CAP_PROP_FPS)
            self.count = int(promised) if 0 < promised < 1e9 and not self.live else None
            index, time_s, gap_s, started = 0, 0.0, 0.0, time.monotonic()
            while (image := capture.read()[1]) is not None:
                now_s = time.monotonic() - started if self.live else capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
                gap_s, time_s = max(gap_s, now_s - time_s), now_s
                yield Frame(index, time_s, _rgb(image))
                index += 1
        finally:
            capture.release()
        if self.live:
            self.notes.append(f"{self.name} stopped sending after {index} frames")
        elif self.count and fps > 0 and index < self.count and self.count / fps - time_s > 1.5 * max(gap_s, 1 / fps):
            self.notes.append(
                f"{self.name} is cut short: it ends after {index} frames, at {time_s:.2f} of {self.count / fps:.2f} s"
            )
