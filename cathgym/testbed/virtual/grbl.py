"""A Grbl controller's side of the protocol, for the virtual testbed."""

import re
from collections import deque

import numpy as np

from cathgym.testbed.drivers.robot import Clock
from cathgym.testbed.virtual.planner import Planner

AXES = "XYZA"
HOMING, ROTARY_AXES, ROTARY_OPTIONS = 22, 376, 701
JOG = re.compile(rf"\$J=G91G21((?:[{AXES}]-?\d+\.?\d*)+)F(\d+\.?\d*)")
STATUS, CANCEL = ord("?"), 0x85


def machine(rate: float, acceleration: float) -> dict[int, float]:
    """Settings by number: steps a unit, units a minute, and units a second squared."""
    return {first + axis: value for first, value in ((100, 250), (110, rate), (120, acceleration)) for axis in range(4)}


QUICK, FACTORY = machine(6000, 2000), machine(500, 10)


class GrblEmulator:
    """Takes jogs, their cancel, status requests, `$$` and `$X`. With homing on it starts in Alarm."""

    def __init__(self, clock: Clock, settings: dict[int, float] = QUICK, boot_s: float = 0.0) -> None:
        self._clock, self._settings, self._booted_at = clock, settings, clock.monotonic() + boot_s
        rates, accelerations = (np.array([settings[first + axis] for axis in range(4)]) for first in (110, 120))
        self.planner = Planner(rates / 60, accelerations, clock.monotonic())
        self.silent = self.garbled = False
        self._alarm = bool(settings.get(HOMING))
        self._line, self._waiting = bytearray(), deque[str]()

    def position(self) -> np.ndarray:
        self.planner.run_until(self._clock.monotonic())
        return self.planner.position

    def exchange(self, received: bytes) -> bytes:
        """Returns what it has to say now. A line is answered only once the planner has room for it."""
        self.position()
        if self.silent:
            return b""
        if self._clock.monotonic() < self._booted_at:
            return b"[MSG:INFO: Connecting.]\r\n" * bool(received)
        answers = self._work()
        for byte in received:
            if byte == CANCEL:
                self.planner.cancel()
            elif byte == STATUS:
                answers.append(self._status())
            elif byte == ord("\n"):
                self._waiting.append("".join(self._line.decode("ascii", "replace").split()))
                self._line.clear()
                answers += self._work()
            else:
                self._line.append(byte)
        return "".join(f"{answer}\r\n" for answer in answers).encode()

    def _status(self) -> str:
        state = "Alarm" if self._alarm else "Jog" if self.planner.busy else "Idle"
        positions = ",".join(f"{value:.3f}" for value in self.planner.position)
        return f"<{state}|MPos:{positions.replace(',', '.-', self.garbled)}|FS:0,0>"

    def _listing(self) -> list[str]:
        return [f"${number}={value:g}" for number, value in self._settings.items()]

    def _work(self) -> list[str]:
        answers = []
        while self._waiting and not self.planner.full:
            line = self._waiting.popleft()
            if line == "$$":
                answers += self._listing()
            self._alarm &= line != "$X"
            answers.append("ok" if line in ("$$", "$X") else self._jog(line))
        return answers

    def _jog(self, line: str) -> str:
        if self._alarm:
            return "error:8"
        if not (jog := JOG.fullmatch(line)) or not (speed := float(jog[2]) / 60):
            return "error:16"
        words = dict(re.findall(r"([A-Z])([-\d.]+)", jog[1]))
        distance = np.array([float(words.get(axis, 0)) for axis in AXES])
        if self._settings.get(ROTARY_OPTIONS) and self._settings.get(ROTARY_AXES) and distance[:3].any():
            speed *= float(np.linalg.norm(distance) / np.linalg.norm(distance[:3]))  # as grblHAL: F leaves A out
        self.planner.add(distance, speed)
        return "ok"
