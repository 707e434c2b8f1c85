"""The virtual rig on a simulated clock, in this process. A run takes only as long as its computing."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from cathgym.testbed.config import read_config
from cathgym.testbed.drivers.grbl import Grbl
from cathgym.testbed.env import Hardware
from cathgym.testbed.supervision.view import picture_of
from cathgym.testbed.virtual.bench import Bench, Faults, true_calibration
from cathgym.testbed.virtual.files import write_testbed
from cathgym.testbed.virtual.grbl import QUICK, GrblEmulator

FPS = 15.0
READ_S = 0.02  # that an empty port waits


class SimulatedClock:
    def __init__(self) -> None:
        self._now_s = 1.0

    def monotonic(self) -> float:
        return self._now_s

    def sleep(self, seconds: float) -> None:
        self._now_s += seconds


class SimulatedPort:
    """A cable to the emulator."""

    def __init__(self, emulator: GrblEmulator, clock: SimulatedClock) -> None:
        self._emulator, self._clock, self._unread = emulator, clock, b""
        self.plugged = True

    @property
    def in_waiting(self) -> int:
        return len(self._unread)

    def open(self) -> None:
        self._unread = b""

    def read(self, size: int) -> bytes:
        if not self._unread:
            self._clock.sleep(READ_S)
            self.write(b"")
        data, self._unread = self._unread[:size], self._unread[size:]
        return data

    def write(self, data: bytes) -> None:
        if not self.plugged:
            raise OSError("the port is gone")
        self._unread += self._emulator.exchange(data)

    def close(self) -> None:
        pass


class SimulatedTestbed(SimulatedClock):
    """The clock, the camera and the Grbl machine of a testbed whose file is `config`.

    Pass `hardware()` as that environment's `robot`. `settings` are further entries of the file.
    """

    period_s = 1 / FPS

    def __init__(self, folder: Path, look: int = 0, machine: dict[int, float] = QUICK, **settings: Any) -> None:
        super().__init__()
        self.bench, self.emulator = Bench(look), GrblEmulator(self, machine)
        self._port = SimulatedPort(self.emulator, self)
        self._exposed_s = self._arrived_s = self._changed_s = self.monotonic()
        self._frame, self._frame_s = self.bench.photograph(self._changed_s), self._changed_s
        calibration = replace(true_calibration(), picture=picture_of(self._frame))
        self.config = write_testbed(folder, calibration, "simulated", "simulated", settings)
        self.place, self.push_by_hand, self.truth = self.bench.place, self.bench.push_by_hand, self.bench.truth

    def hardware(self) -> Hardware:
        config = read_config(self.config)
        return Hardware(Grbl(config.robot, config.limits.silent_s, self._port, self), lambda: self, self)

    def inject(self, **faults: Any) -> None:
        """Start these `Faults`, and end any others."""
        self.bench.faults = started = Faults(**faults)
        self.emulator.silent, self.emulator.garbled = started.silent, started.garbled
        self._port.plugged = not started.unplugged

    def sleep(self, seconds: float) -> None:
        until_s = self._now_s + seconds
        while self._exposed_s + self.period_s <= until_s + 1e-9:
            self._now_s = self._exposed_s = self._exposed_s + self.period_s
            self.bench.follow(self.emulator.position(), self._now_s)
            if self.bench.sends():
                self._arrived_s = self._now_s
                self._changed_s = self._changed_s if self.bench.faults.frozen else self._now_s
        self._now_s = max(until_s, self._now_s)

    @property
    def unchanged_s(self) -> float:
        return self._arrived_s - self._changed_s

    def after(self, moment: float, deadline: float) -> tuple[np.ndarray, float] | None:
        """As a camera's. Only a frame that is waited for is drawn."""
        while self._arrived_s <= moment and self._now_s < deadline:
            self.sleep(min(self._exposed_s + self.period_s, deadline) - self._now_s)
        if self._arrived_s <= moment:
            return None
        if deadline and self._frame_s < self._changed_s:
            self._frame, self._frame_s = self.bench.photograph(self._changed_s), self._changed_s
        return self._frame, self._arrived_s

    def close(self) -> None:
        pass
