"""A Grbl controller on a pseudo-terminal, for the virtual testbed."""

import os
import re
import select
import threading
import time
import tty
from collections import deque

import numpy as np

AXES = "XYZA"


class GrblEmulator:
    """Takes jogs, their cancel and status requests. `top_speed` is in units a second along a move."""

    def __init__(self, top_speed: float = 100.0) -> None:
        self._master, self._slave = os.openpty()
        tty.setraw(self._slave)
        self.port = os.ttyname(self._slave)
        self.silent, self.top_speed = False, top_speed
        self.moved_at = 0.0  # on the monotonic clock
        self._position = np.zeros(4)
        self._jogs: deque[tuple[np.ndarray, float]] = deque()  # velocity, and the time left
        self._clock, self._lock, self._plugged = time.monotonic(), threading.RLock(), True
        self._thread = threading.Thread(target=self._serve, name="grbl", daemon=True)
        self._thread.start()

    def position(self) -> np.ndarray:
        with self._lock:
            now = time.monotonic()
            while self._jogs and self._clock < now:
                velocity, left = self._jogs.popleft()
                span = min(left, now - self._clock)
                self._position += velocity * span
                self.moved_at = self._clock = self._clock + span
                if span < left:
                    self._jogs.appendleft((velocity, left - span))
                    break
            self._clock = now
            return self._position.copy()

    def unplug(self) -> None:
        if self._plugged:
            self._plugged = False
            self._thread.join()
            os.close(self._master)
            os.close(self._slave)

    def _serve(self) -> None:
        line = bytearray()
        while self._plugged:
            if not select.select([self._master], [], [], 0.02)[0]:
                continue
            for byte in os.read(self._master, 1024):
                with self._lock:
                    position, answer = self.position(), ""
                    if self.silent:
                        continue
                    if byte == 0x85:
                        self._jogs.clear()
                    elif byte == ord("?"):
                        answer = (
                            f"<{'Jog' if self._jogs else 'Idle'}|MPos:{','.join(f'{v:.3f}' for v in position)}|FS:0,0>"
                        )
                    elif byte == ord("\n"):
                        answer, line = self._jog(line.decode("ascii", "replace")), bytearray()
                    else:
                        line.append(byte)
                if answer:
                    os.write(self._master, f"{answer}\r\n".encode())

    def _jog(self, line: str) -> str:
        jog = re.fullmatch(rf"\$J=G91G21((?:[{AXES}]-?\d+\.?\d*)+)F(\d+\.?\d*)", "".join(line.split()))
        if not jog or not float(jog[2]):
            return "error:16"
        words = dict(re.findall(r"([A-Z])([-\d.]+)", jog[1]))
        distance = np.array([float(words.get(axis, 0)) for axis in AXES])
        if duration := float(np.linalg.norm(distance)) / min(float(jog[2]) / 60, self.top_speed):
            self._jogs.append((distance / duration, duration))
        return "ok"
