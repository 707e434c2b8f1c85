"""What `cathgym track` writes: the table of tips and the overlay."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image

from cathgym.errors import UserError
from cathgym.storage.claims import Inputs
from cathgym.storage.folders import locked_file
from cathgym.storage.growing import Lines, unfinished_name
from cathgym.storage.marks import mark
from cathgym.storage.output import drafting, settle, stderr_discarded, writing_to
from cathgym.trackers.io.sources import DEFAULT_FPS, Frame
from cathgym.trackers.types import DEVICES, TrackResult

CODECS = {".mp4": "mp4v", ".avi": "MJPG", ".mkv": "FFV1", ".webm": "VP80"}
STILLS = (".png", ".jpg", ".jpeg")
GIF_FRAMES, GIF_SIDE_PX, GIF_NOISE = 600, 384, 9
TIMED_FRAMES = 10  # enough to know the rate
UNDECODED = -1  # as a capture's format, it gives packets


def _columns(units: tuple[str, ...]) -> list[str]:
    return [f"t{point}_{axis}_{unit}" for unit in units for point in range(3) for axis in "xy"]


def _header(units: tuple[str, ...]) -> str:
    return f"frame,time_s,device,found,confidence,{','.join(_columns(units))}\n"


def is_tips_table(path: Path) -> bool:
    headers = [_header(units).encode() for units in (("px",), ("px", "mm"))]
    with path.open("rb") as file:
        return file.readline(len(headers[-1])) in headers


class TipsTable:
    """One row for each frame and device. The points of a device that was not found are empty."""

    def __init__(self, file: Lines, mm_per_px: tuple[float, float] | None) -> None:
        self._file, self._mm_per_px = file, mm_per_px
        units = ("px", "mm") if mm_per_px else ("px",)
        self._empty = "," * (len(_columns(units)) - 1)
        file.write(_header(units))

    def add(self, frame: Frame, result: TrackResult) -> None:
        rows = []
        for name, found, confidence, points in zip(
            DEVICES, result.found, result.confidence, result.points_px, strict=True
        ):
            numbers = np.vstack([points, points * self._mm_per_px]) if self._mm_per_px else points
            cells = ",".join(f"{value:.3f}" for value in numbers.ravel().tolist()) if found else self._empty
            rows.append(f"{frame.index},{frame.time_s:.4f},{name},{found:d},{confidence:.3f},{cells}\n")
        self._file.write("".join(rows))


def check_movie_name(path: Path) -> None:
    if path.suffix.lower() not in (*CODECS, *STILLS, ".gif"):
        raise UserError(f"{path} must end in one of {', '.join((*CODECS, '.gif', *STILLS))}")


@contextmanager
def filming(path: Path, kind: str, inputs: Inputs = ()) -> Iterator["Movie"]:
    """If the block stops early, an earlier file stays, and the frames so far go beside it."""
    check_movie_name(path)
    with locked_file(path), drafting(path) as draft:
        movie, finished = Movie(draft, path), False
        try:
            yield movie
            finished = True
        finally:
            if movie.count:
                with writing_to(path):
                    movie.close(kind)
                    settle(draft, path if finished else unfinished_name(path, kind, inputs))


class Movie:
    """RGB frames as a video, a small GIF of the first frames, or a picture of the last. `filming` makes one."""

    def __init__(self, draft: Path, path: Path) -> None:
        self._draft, self._path, self._suffix = draft, path, path.suffix.lower()
        self._held: list[np.ndarray] = []
        self._times: list[float] = []
        self._writer: Any = None
        self.count = 0

    def add(self, image: np.ndarray, time_s: float) -> None:
        if len(self._times) < TIMED_FRAMES:
            self._times.append(time_s)
        if self._suffix in STILLS:
            self._held = [image]
        elif self._suffix != ".gif":
            self._held.append(image)
        elif len(self._held) < GIF_FRAMES:
            zoom = min(GIF_SIDE_PX / max(image.shape), 1)
            image = cv2.resize(image, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_AREA)
            self._held.append(steadied(image, self._held[-1], GIF_NOISE) if self._held else image)
        self.count += 1
        if self._suffix in CODECS and self.count >= TIMED_FRAMES:
            with writing_to(self._path):
                self._flush()

    def close(self, kind: str) -> None:
        if self._suffix in CODECS:
            self._flush()
            self._writer.release()
        else:
            first, *rest = map(Image.fromarray, self._held)
            extra = {"save_all": True, "append_images": rest, "duration": 1000 / self._fps(), "loop": 0} if rest else {}
            encoded = io.BytesIO()
            first.save(encoded, Image.registered_extensions()[self._suffix], **extra)
            self._draft.write_bytes(encoded.getvalue())
        mark(self._draft, kind)
        if self._suffix in CODECS and _frames_in(self._draft) < self.count:  # OpenCV reports no failed write
            raise OSError("frames are missing from it, so the disk may be full")

    def _fps(self) -> float:
        period = float(np.median(np.diff(self._times))) if len(self._times) > 1 else 0
        return round(1 / period, 2) if 1e-3 < period < 10 else DEFAULT_FPS

    def _flush(self) -> None:
        for image in self._held:
            if self._writer is None:
                self._open(image.shape[1::-1])
            fitted = image if image.shape[1::-1] == self._size else cv2.resize(image, self._size)
            self._writer.write(cv2.cvtColor(fitted, cv2.COLOR_RGB2BGR))
        self._held = []

    def _open(self, size: tuple[int, ...]) -> None:
        self._draft.touch()  # where the folder is at fault, this says why
        cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)  # it would print each frame that fails
        codec = cv2.VideoWriter_fourcc(*CODECS[self._suffix])
        with stderr_discarded():  # OpenCV complains that WebM has no codec tags, and then writes it correctly
            writer = cv2.VideoWriter(str(self._draft.resolve()), cv2.CAP_FFMPEG, codec, self._fps(), size)
        if not writer.isOpened():
            raise OSError(f"OpenCV cannot start a {CODECS[self._suffix]} video of {size[0]}x{size[1]} px there")
        self._writer, self._size = writer, size


def steadied(image: np.ndarray, before: np.ndarray, noise: int) -> np.ndarray:
    """Keeps the last frame's pixels where the change is under `noise` levels. Noise would defeat compression."""
    if image.shape != before.shape:
        return image
    return np.where(cv2.absdiff(image, before).max(axis=2, keepdims=True) < noise, before, image)


def _frames_in(path: Path) -> int:
    capture = cv2.VideoCapture(str(path.resolve()), cv2.CAP_FFMPEG, [cv2.CAP_PROP_FORMAT, UNDECODED])
    frames = sum(1 for _ in iter(capture.grab, False))
    capture.release()
    return frames
