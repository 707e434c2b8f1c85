"""A run on disk: lossless frames, and one line of JSON for each. A crash costs at most the last few frames."""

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


class RecordingManifest(Stored):
    kind: Literal["recording"] = "recording"
    settings: dict[str, Any] = Field(default_factory=dict)
    stop_reason: str | None = None  # None while it runs, and after a crash


def is_recording(folder: Path) -> bool:
    return (folder / STEPS).is_file() and (folder / MANIFEST).is_file()


def recorded_steps(folder: Path) -> Iterator[tuple[dict[str, Any], Path]]:
    """Each whole step, with the path of its frame."""
    RecordingManifest.read(folder)
    with (folder / STEPS).open("rb") as lines:
        for index, line in enumerate(lines):
            if line.endswith(b"\n"):
                yield json.loads(line), folder / FRAMES / f"{index:06d}.png"


def _listed(array: np.ndarray) -> Any:
    """JSON has no NaN."""
    return np.where(np.isfinite(array), array.astype(object), np.array(None)).tolist()


class Recorder:
    """Writes on its own thread, so that the disk never delays a command."""

    def __init__(self, folder: Path, settings: dict[str, Any]) -> None:
        (folder / FRAMES).mkdir(parents=True)
        self.folder, self._settings = folder, settings
        self._lines = (folder / STEPS).open("x", encoding="utf-8", buffering=1)
        RecordingManifest(settings=settings).write(folder)
        self._waiting: queue.Queue[tuple[np.ndarray, dict[str, Any]] | None] = queue.Queue()
        self._error: OSError | None = None
        self._thread = threading.Thread(target=self._write, name="recorder", daemon=True)
        self._thread.start()

    def add(self, image: np.ndarray, step: dict[str, Any]) -> None:
        if self._error or self._waiting.qsize() > BACKLOG:
            raise OSError(f"cannot record to {self.folder}: {self._error or 'the disk is too slow'}")
        self._waiting.put((image, step))

    def close(self, stop_reason: str) -> None:
        self._waiting.put(None)
        self._thread.join()
        self._lines.close()
        RecordingManifest(settings=self._settings, stop_reason=stop_reason).write(self.folder)

    def _write(self) -> None:
        try:
            for index, (image, step) in enumerate(iter(self._waiting.get, None)):
                data = cv2.imencode(".png", image[..., ::-1] if image.ndim == 3 else image)[1]
                (self.folder / FRAMES / f"{index:06d}.png").write_bytes(data.tobytes())
                self._lines.write(json.dumps(step, default=_listed) + "\n")
        except OSError as error:
            self._error = error
