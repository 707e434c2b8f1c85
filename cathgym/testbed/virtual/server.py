"""The virtual rig in real time: Grbl on a pseudo-terminal, and motion JPEG on loopback.

As a process it takes one JSON request a line on stdin: what an operator would do, or see for themselves.
"""

import json
import sys
import threading
import time
from typing import Any

import cv2
import numpy as np

from cathgym.testbed.virtual.bench import Bench, Faults
from cathgym.testbed.virtual.grbl import GrblEmulator
from cathgym.testbed.virtual.terminal import Terminal
from cathgym.trackers.io.live_view import LiveView

FPS = 30.0


class VirtualRig:
    def __init__(self) -> None:
        self._bench, self._robot, self._view = Bench(), GrblEmulator(time), LiveView()
        self._terminal, self._lock = Terminal(self._robot), threading.Lock()
        self._board: np.ndarray | None = None
        self.place, self.landmarks = self._bench.place, self._bench.landmarks

    def run(self) -> None:
        bench, tick = self._bench, time.monotonic()
        while True:
            with self._lock:
                now = self._follow()
                if not bench.faults.frozen:
                    frame = bench.photograph(now) if self._board is None else self._board
                if bench.sends():
                    self._view.show(frame.view())
            tick = max(tick + 1 / FPS, time.monotonic() - 1 / FPS)
            time.sleep(max(tick - time.monotonic(), 0.001))

    def answer(self, request: str, **arguments: Any) -> Any:
        with self._lock:
            return getattr(self, request)(**arguments)

    def addresses(self) -> dict[str, str]:
        return {"camera": self._view.url, "port": self._terminal.port}

    def board(self, shown: bool) -> None:
        """Lay the calibration board on the phantom, or take it away."""
        self._board = self._bench.board() if shown else None

    def inject(self, **faults: Any) -> float:
        """Start these `Faults`, and end any others. Returns the moment."""
        self._bench.faults = started = Faults(**faults)
        self._robot.silent, self._robot.garbled = started.silent, started.garbled
        if started.unplugged:
            self._terminal.close()
        return time.monotonic()

    def truth(self) -> dict[str, Any]:
        self._follow()
        return self._bench.truth() | {"moved_at": self._robot.planner.moved_at}

    def _follow(self) -> float:
        with self._terminal.lock:
            now, axes = time.monotonic(), self._robot.position()
        self._bench.follow(axes, now)
        return now


def serve() -> None:
    cv2.setNumThreads(1)
    rig = VirtualRig()
    threading.Thread(target=rig.run, daemon=True).start()
    for line in sys.stdin:  # it ends with the process that started it
        print(json.dumps(rig.answer(**json.loads(line))), flush=True)


if __name__ == "__main__":
    serve()
