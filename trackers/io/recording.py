"""A run on disk: JPEG frames, and one line of JSON for each. A crash costs at most the last few frames."""

import json
import queue
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import cv2
import numpy as np
from pydantic import Field

from cathgym.storage.manifest import MANIFEST, Stored

STEPS, FRAMES = "steps.jsonl", "frames"
BACKLOG = 64  # frames waiting for the disk
HINTS = ("entry", "mm_per_px", "tip", "roi", "expect", "point_spacing_mm")
SUFFIXES = {1: ".png", 2: ".jpg"}  # of the frames, by format version
BYTES_PER_S = 900_000  # for the frames, which leaves room for the rest within a megabyte
QUALITIES = (95, 90, 85, 80, 70, 60, 45, 30, 15)
ROOMY = 0.6  # after a frame under this share of its bytes, the next quality up is tried


class RecordingManifest(Stored):
    format_version: int = 2
    kind: Literal["recording"] = "recording"
    settings: dict[str, Any] = Field(default_factory=dict)
    stop_reason: str | None = None  # None while it runs, and after a crash


def is_recording(folder: Path) -> bool:
    return (folder / STEPS).is_file() and (folder / MANIFEST).is_file()


def recorded_hints(folder: Path) -> dict[str, Any]:
    """The settings with which `Tracker` gives a recording's tips again. Other footage has none."""
    hints = RecordingManifest.read(folder).settings.get("hints", {}) if is_recording(folder) else {}
    return {name: hints[name] for name in HINTS if hints.get(name) is not None}


def recorded_steps(folder: Path) -> Iterator[tuple[dict[str, Any], Path]]:
    """Each whole step, with the path of its frame."""
    suffix = SUFFIXES[RecordingManifest.read(folder).format_version]
    with (folder / STEPS).open("rb") as lines:
        for index, line in enumerate(lines):
            if line.endswith(b"\n"):
                yield json.loads(line), folder / FRAMES / f"{index:06d}{suffix}"


def _listed(array: np.ndarray) -> Any:
    """JSON has no NaN."""
    return np.where(np.isfinite(array), array.astype(object), np.array(None)).tolist()


class Compressor:
    """Gives an RGB frame as the best JPEG that fits a recording's rate, and as that JPEG reads back."""

    def __init__(self, period_s: float) -> None:
        self._most_bytes, self._level = BYTES_PER_S * period_s, 0

    def __call__(self, image: np.ndarray) -> tuple[bytes, np.ndarray]:
        bgr = cv2.cvtColor(image, cv2.COLOR_RGB2BGR)
        for level in range(self._level, len(QUALITIES)):
            data = cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, QUALITIES[level]])[1]
            if data.size <= self._most_bytes:
                break
        self._level = max(level - (data.size < ROOMY * self._most_bytes), 0)
        return data.tobytes(), cv2.cvtColor(cv2.imdecode(data, cv2.IMREAD_COLOR), cv2.COLOR_BGR2RGB)


class Recorder:
    """Writes on its own thread, so that the disk never delays a command."""

    def __init__(self, folder: Path, settings: dict[str, Any]) -> None:
        (folder / FRAMES).mkdir(parents=True)
        self.folder, self._settings = folder, settings
        self._lines = (folder / STEPS).open("x", encoding="utf-8", buffering=1)
        RecordingManifest(settings=settings).write(folder)
        self._waiting: queue.Queue[tuple[bytes, dict[str, Any]] | None] = queue.Queue()
        self._error: OSError | None = None
        self._thread = threading.Thread(target=self._write, name="recorder", daemon=True)
        self._thread.start()

    def add(self, jpeg: bytes, step: dict[str, Any]) -> None:
        if self._error or self._waiting.qsize() > BACKLOG:
            raise OSError(f"cannot record to {self.folder}: {self._error or 'the disk is too slow'}")
        self._waiting.put((jpeg, step))

    def close(self, stop_reason: str) -> None:
        self._waiting.put(None)
        self._thread.join()
        self._lines.close()
        RecordingManifest(settings=self._settings, stop_reason=stop_reason).write(self.folder)

    def _write(self) -> None:
        try:
            for index, (jpeg, step) in enumerate(iter(self._waiting.get, None)):
                (self.folder / FRAMES / f"{index:06d}.jpg").write_bytes(jpeg)
                self._lines.write(json.dumps(step, default=_listed) + "\n")
        except OSError as error:
            self._error = error
