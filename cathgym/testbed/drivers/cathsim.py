"""CathSim's open robot."""

import struct

import numpy as np

from cathgym.testbed.drivers.serial_port import SerialRobot


class CathSimRobot(SerialRobot):
    """CathSim's open one-device robot. It takes distances, not speeds, and repeats `done` whenever it is idle."""

    STEPS = np.array([100, 800 / (2 * np.pi)])  # in a mm and in a radian
    TOP_SPEED, ACCELERATION = 200.0, 800.0  # steps/s and steps/s^2, as its actuator_v2 firmware sets them

    def open(self) -> None:
        self._port.open()
        self._due = self._clock.monotonic() + self._settings.boot_s
        while not self._idle():
            pass

    def move(self, speeds: np.ndarray, duration_s: float) -> np.ndarray:
        if not self._idle():  # a new move would replace the rest of the last, and the count of steps would be lost
            return np.zeros(2)
        speeds = speeds / max(np.abs(speeds * self.STEPS * self._scales).max() / self.TOP_SPEED, 1)
        steps = (speeds * duration_s * self.STEPS * self._scales).round()
        self._send(steps)
        # The firmware runs its two axes one after the other.
        self._due = (
            self._clock.monotonic()
            + (2 * np.sqrt(np.abs(steps) / self.ACCELERATION) + np.abs(steps) / self.TOP_SPEED).sum()
        )
        return steps / self.STEPS / self._scales / duration_s

    def stop(self) -> None:
        self._send(np.zeros(2))

    def _send(self, steps: np.ndarray) -> None:
        self._port.write(struct.pack(">BBiiB", 0x81, 0x88, *steps.astype(int), 0x80))

    def _idle(self) -> bool:
        """Only a `done` that arrives after the old ones are dropped counts."""
        self._port.read(self._port.in_waiting)
        self._unread = b""
        if (self._line(0.005) or "").endswith("ne") or self._line(0.002) == "done":
            self._due = self._clock.monotonic()
            return True
        if self._clock.monotonic() > self._due + self._silent_s:
            raise TimeoutError(f"the robot was silent for {self._silent_s:g} s")
        return False
