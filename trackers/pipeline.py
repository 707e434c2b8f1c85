"""The paper's four threads: reader, preprocessor, inference and post-processor, joined by bounded queues."""

import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from cathgym.trackers.io.sources import Frame
from cathgym.trackers.loading import UserTracker, load_tracker
from cathgym.trackers.types import TipTracker, TrackResult

STAGES = ("read", "preprocess", "infer", "postprocess")
QUEUE_FRAMES = 4
POLL_S = 0.05


@dataclass
class _Job:
    frame: Frame
    value: Any
    arrived: float


class _Stopped(Exception):
    pass


def _unchanged(value: Any) -> Any:
    return value


class Pipeline:
    """Iterates over (frame, result), with the results of `tracker.update`.

    From a file every frame arrives, in order. From a `live` source each stage takes only the newest. An error
    in a stage is raised here after the frames before it; leaving the loop ends every thread.
    The user's own tracker does all its work in the inference stage.
    """

    def __init__(self, frames: Iterable[Frame], tracker: TipTracker, live: bool = False) -> None:
        self._frames, self._live = frames, live
        loaded = load_tracker(tracker)
        self._steps: tuple[Callable[[Any], Any], ...]
        if isinstance(loaded, UserTracker):
            self._steps, self._in_flight = (_unchanged, loaded.update, _unchanged), 2
        else:
            self._steps = loaded.preprocess, loaded.infer, loaded.postprocess
            # A tracker with memory places its windows by the last result, so inference waits for that.
            self._in_flight = 1 if loaded.has_memory else 2
        self._seconds: dict[str, deque[float]] = {name: deque(maxlen=10_000) for name in (*STAGES, "total")}

    def latency_ms(self) -> dict[str, dict[str, float]]:
        """The mean and 95th percentile of each stage, and of the way from the reader to the caller."""
        return {
            name: {"mean": 1000 * float(np.mean(seconds)), "p95": 1000 * float(np.percentile(seconds, 95))}
            for name, seconds in self._seconds.items()
            if seconds
        }

    def __iter__(self) -> Iterator[tuple[Frame, TrackResult]]:
        self._stop = threading.Event()
        self._turn = threading.Semaphore(self._in_flight)
        boxes: list[queue.Queue] = [queue.Queue(1 if self._live else QUEUE_FRAMES) for _ in STAGES]
        frames = iter(self._frames)  # this opens a camera, which macOS allows only on the main thread
        jobs = [self._read(frames), *map(self._work, STAGES[1:], self._steps, boxes)]
        threads = [
            threading.Thread(target=self._run, args=(name, stage, box), name=f"pipeline-{name}", daemon=True)
            for name, stage, box in zip(STAGES, jobs, boxes, strict=True)
        ]
        for thread in threads:
            thread.start()
        try:
            while job := self._take(boxes[-1]):
                self._seconds["total"].append(time.perf_counter() - job.arrived)
                yield job.frame, job.value
        finally:
            self._stop.set()
            for thread in threads:
                thread.join()

    def _read(self, frames: Iterator[Frame]) -> Iterator[_Job]:
        started = time.perf_counter()
        for frame in frames:
            now = time.perf_counter()
            self._seconds["read"].append(now - started)
            yield _Job(frame, frame.image, now)
            started = time.perf_counter()

    def _work(self, name: str, step: Callable[[Any], Any], inbox: queue.Queue) -> Iterator[_Job]:
        while True:
            while name == "infer" and not self._turn.acquire(timeout=POLL_S):
                self._check()
            if not (job := self._take(inbox)):
                return
            started = time.perf_counter()
            job.value = step(job.value)
            self._seconds[name].append(time.perf_counter() - started)
            if name == "postprocess":
                self._turn.release()
            yield job

    def _run(self, name: str, jobs: Iterator[_Job], outbox: queue.Queue) -> None:
        with suppress(_Stopped):
            try:
                for job in jobs:
                    if self._live and name != "infer":
                        with suppress(queue.Empty):
                            outbox.get_nowait()
                    self._give(outbox, job)
                self._give(outbox, None)
            except _Stopped:
                raise
            except BaseException as error:
                self._give(outbox, error)

    def _check(self) -> None:
        if self._stop.is_set():
            raise _Stopped

    def _give(self, box: queue.Queue, item: _Job | BaseException | None) -> None:
        while True:
            self._check()
            with suppress(queue.Full):
                return box.put(item, timeout=POLL_S)

    def _take(self, box: queue.Queue) -> _Job | None:
        while True:
            self._check()
            try:
                item = box.get(timeout=POLL_S)
            except queue.Empty:
                continue
            if isinstance(item, BaseException):
                raise item
            return item
