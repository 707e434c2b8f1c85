"""The newest frame of a live source. Drivers queue stale frames unless something keeps reading."""

import threading
import time
from collections import deque
from collections.abc import Iterator

import numpy as np

from cathgym.errors import UserError
from cathgym.trackers.io.sources import Frame, Source

OPEN_S = 15.0


class NewestFrame:
    def __init__(self, source: Source) -> None:
        self._source = source
        frames = iter(source)  # here, since macOS asks for permission to use a camera only from the main thread
        self._changed = threading.Condition()
        self._closing, self._error = False, ""
        self._image: np.ndarray | None = None
        self._arrivals: deque[float] = deque(maxlen=60)
        self._differed = 0.0
        self._thread = threading.Thread(target=self._read, args=(frames,), name="camera", daemon=True)
        self._thread.start()
        if self.after(0.0, time.monotonic() + OPEN_S) is None:
            self.close()
            raise UserError(self._error or f"camera {source.name} gave no frame in {OPEN_S:g} s")

    def after(self, moment: float, deadline: float) -> tuple[np.ndarray, float] | None:
        """The newest frame and its arrival, once one has arrived after `moment`. None if none has by the deadline."""

        def fresh() -> bool:
            return bool(self._arrivals) and self._arrivals[-1] > moment

        with self._changed:
            self._changed.wait_for(lambda: fresh() or self._error, deadline - time.monotonic())
            return (self._image, self._arrivals[-1]) if fresh() and self._image is not None else None

    @property
    def period_s(self) -> float:
        with self._changed:
            return (self._arrivals[-1] - self._arrivals[0]) / max(len(self._arrivals) - 1, 1)

    @property
    def unchanged_s(self) -> float:
        """For how long the frames have been exact copies. A live sensor's noise never repeats."""
        with self._changed:
            return self._arrivals[-1] - self._differed

    def close(self) -> None:
        self._closing = True
        self._thread.join(6)

    def _read(self, frames: Iterator[Frame]) -> None:
        error = f"camera {self._source.name} stopped sending"
        try:
            for frame in frames:
                arrived = time.monotonic()
                if self._closing:
                    break
                same = self._image is not None and np.array_equal(frame.image[::4, ::4], self._image[::4, ::4])
                with self._changed:
                    self._image, self._differed = frame.image, self._differed if same else arrived
                    self._arrivals.append(arrived)
                    self._changed.notify_all()
        except ValueError as problem:
            error = str(problem)
        with self._changed:
            self._error = error
            self._changed.notify_all()
