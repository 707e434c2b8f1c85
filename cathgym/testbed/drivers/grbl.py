"""Grbl, grblHAL and FluidNC."""

import re
import time

import numpy as np

from cathgym.testbed.drivers.robot import RobotFault
from cathgym.testbed.drivers.serial_port import BOOT_S, SerialRobot


class Grbl(SerialRobot):
    """Jogging on Grbl 1.1, grblHAL and FluidNC. Each move is one finite `$J=` line."""

    def open(self) -> None:
        self._connect()
        deadline = time.monotonic() + BOOT_S
        self._commanded = np.zeros(len(self._scales))
        while True:
            try:
                self._poll(np.zeros(len(self._scales)), 0.25)
                return
            except TimeoutError:
                if time.monotonic() > deadline:
                    raise RobotFault(
                        f"no Grbl answers on {self._settings.port}: check the port and robot.baud"
                    ) from None

    def move(self, speeds: np.ndarray, duration_s: float) -> np.ndarray:
        # A machine slower than it is asked to be would queue jogs, and run on after a crash.
        distances = (speeds * duration_s * self._scales).round(3) * (not self._behind)
        if distances.any():
            words = " ".join(f"{axis}{value:.3f}" for axis, value in zip(self._settings.axes, distances, strict=False))
            self._port.write(f"$J=G91 G21 {words} F{60 * np.linalg.norm(distances) / duration_s:.2f}\n".encode())
            self._await("ok", self._silent_s)
        self._poll(distances, self._silent_s)
        return distances / self._scales / duration_s

    def stop(self) -> None:
        self._port.write(b"\x85")

    def _await(self, start: str, wait_s: float) -> str:
        deadline = time.monotonic() + wait_s
        while (line := self._line(deadline - time.monotonic())) is not None:
            if line.startswith(start):
                return line
            if line.lower().startswith(("error", "alarm")):
                raise RobotFault(f"Grbl answered {line}")
        raise TimeoutError(f"the robot was silent for {wait_s:g} s")

    def _poll(self, distances: np.ndarray, wait_s: float) -> None:
        self._port.write(b"?")
        status = re.match(r"<(\w+).*?[MW]Pos:([-\d.,]+)", self._await("<", wait_s))
        if not status or status[1] not in ("Idle", "Jog"):
            raise RobotFault(f"Grbl is in the state {status[1] if status else 'unknown'}: unlock or home it first")
        positions = np.array(status[2].split(","), float)
        places = ["XYZABCUVW".index(axis) for axis in self._settings.axes[: len(self._scales)]]
        if max(places) >= len(positions):
            raise RobotFault(
                f"the controller has {len(positions)} axes, too few for robot.axes = {self._settings.axes!r}"
            )
        if status[1] == "Idle":
            self._commanded = positions[places]
        # Left over from earlier moves, in mm and rad.
        self._behind = (
            np.abs((self._commanded - positions[places]) / self._scales).max()
            > np.abs(distances / self._scales).max() + 1
        )
        self._commanded = self._commanded + distances
