"""What `cathgym track` writes: the table of tips and the overlay."""

from pathlib import Path
from typing import Any, TextIO

import cv2
import numpy as np
from PIL import Image

from cathgym.errors import UserError
from cathgym.trackers.io.sources import DEFAULT_FPS, Frame
from cathgym.trackers.types import DEVICES, TrackResult

CODECS = {".mp4": "mp4v", ".avi": "MJPG", ".mkv": "FFV1"}
STILLS = (".png", ".jpg", ".jpeg")
GIF_FRAMES, GIF_SIDE_PX, GIF_NOISE = 600, 384, 9


class TipsTable:
    """One row for each frame and device. The points of a device that was not found are empty."""

    def __init__(self, file: TextIO, mm_per_px: tuple[float, float] | None) -> None:
        self._file, self._mm_per_px = file, mm_per_px
        units = ("px", "mm") if mm_per_px else ("px",)
        names = [f"t{point}_{axis}_{unit}" for unit in units for point in range(3) for axis in "xy"]
        self._empty = "," * (len(names) - 1)
        file.write(f"frame,time_s,device,found,confidence,{','.join(names)}\n")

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


class Movie:
    """RGB frames as a video, a small GIF of the first frames, or a picture of the last."""

    def __init__(self, path: Path) -> None:
        check_movie_name(path)
        self._path, self._suffix = path, path.suffix.lower()
        self._held: list[np.ndarray] = []
        self._times: list[float] = []
        self._writer: Any = None

    def add(self, image: np.ndarray, time_s: float) -> None:
        if len(self._times) < 10:
            self._times.append(time_s)
        if self._suffix in STILLS:
            self._held = [image]
        elif self._suffix != ".gif":
            self._held.append(image)
            if len(self._times) == 10:  # enough to know the rate
                self._flush()
        elif len(self._held) < GIF_FRAMES:
            zoom = min(GIF_SIDE_PX / max(image.shape), 1)
            image = cv2.resize(image, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_AREA)
            if self._held and self._held[-1].shape == image.shape:  # noise would make every pixel differ
                still = cv2.absdiff(image, self._held[-1]).max(axis=2, keepdims=True) < GIF_NOISE
                image = np.where(still, self._held[-1], image)
            self._held.append(image)

    def close(self) -> None:
        if self._suffix in CODECS:
            self._flush()
            if self._writer:
                self._writer.release()
        elif self._held:
            first, *rest = map(Image.fromarray, self._held)
            extra = {"save_all": True, "append_images": rest, "duration": 1000 / self._fps(), "loop": 0} if rest else {}
            first.save(self._path, **extra)  # type: ignore[arg-type]

    def _fps(self) -> float:
        period = float(np.median(np.diff(self._times))) if len(self._times) > 1 else 0
        return round(1 / period, 2) if 1e-3 < period < 10 else DEFAULT_FPS

    def _flush(self) -> None:
        for image in self._held:
            if self._writer is None:
                self._size = image.shape[1::-1]
                codec = cv2.VideoWriter_fourcc(*CODECS[self._suffix])
                self._writer = cv2.VideoWriter(
                    str(self._path.resolve()), cv2.CAP_FFMPEG, codec, self._fps(), self._size
                )
                if not self._writer.isOpened():
                    raise UserError(f"cannot write {self._path}")
            fitted = image if image.shape[1::-1] == self._size else cv2.resize(image, self._size)
            self._writer.write(cv2.cvtColor(fitted, cv2.COLOR_RGB2BGR))
        self._held = []
