"""The robot interface, and its drivers."""

import re
import struct
import sys
import time
from contextlib import suppress
from typing import Protocol

import numpy as np
import serial

from cathgym.testbed.config import RobotSettings

BOOT_S = 4.0  # opening the port restarts an Arduino


class RobotFault(OSError):
    """The robot is silent, unplugged or refusing."""


class Robot(Protocol):
    """Speeds are mm/s and rad/s: guidewire advance and rotation, then the catheter's if there is one."""

    def open(self) -> None:
        """Connect, without moving."""

    def move(self, speeds: np.ndarray, duration_s: float) -> np.ndarray:
        """Start a move that ends by itself, and return the speeds really commanded. Raise OSError on a fault."""

    def stop(self) -> None: ...

    def close(self) -> None: ...


class DryRun:
    """Prints what it would do."""

    def open(self) -> None:
        pass

    def move(self, speeds: np.ndarray, duration_s: float) -> np.ndarray:
        print(f"dry run: {speeds.round(2).tolist()} for {duration_s:.3f} s", file=sys.stderr)
        return speeds

    def stop(self) -> None:
        print("dry run: stop", file=sys.stderr)

    def close(self) -> None:
        pass


class _SerialRobot:
    def __init__(self, settings: RobotSettings, silent_s: float) -> None:
        self._settings, self._silent_s = settings, silent_s
        self._scales = np.array(settings.scales[: 2 * settings.devices])
        self._port = serial.Serial(None, settings.baud, timeout=0.02, write_timeout=silent_s, exclusive=True)
        self._unread = b""

    def _connect(self) -> None:
        self._port.port = self._settings.port
        self._port.open()

    def _line(self, wait_s: float) -> str | None:
        deadline = time.monotonic() + wait_s
        while b"\n" not in self._unread:
            if time.monotonic() > deadline:
                return None
            self._unread = self._unread[-4096:] + self._port.read(max(self._port.in_waiting, 1))
        line, _, self._unread = self._unread.partition(b"\n")
        return line.decode("ascii", "replace").strip()

    def close(self) -> None:
        self._port.close()


class Grbl(_SerialRobot):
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


class CathSimRobot(_SerialRobot):
    """CathSim's open one-device robot. It takes distances, not speeds, and repeats `done` whenever it is idle."""

    STEPS = np.array([-100, -800 / (2 * np.pi)])  # in a mm and in a radian; both motors are mounted in reverse
    TOP_SPEED, ACCELERATION = 1000.0, 500.0  # steps/s and steps/s^2, as its firmware sets them

    def open(self) -> None:
        self._connect()
        self._due = time.monotonic() + BOOT_S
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
            time.monotonic() + (2 * np.sqrt(np.abs(steps) / self.ACCELERATION) + np.abs(steps) / self.TOP_SPEED).sum()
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
            self._due = time.monotonic()
            return True
        if time.monotonic() > self._due + self._silent_s:
            raise TimeoutError(f"the robot was silent for {self._silent_s:g} s")
        return False


def make_robot(settings: RobotSettings, silent_s: float) -> Robot:
    if settings.driver == "dry-run":
        return DryRun()
    return Grbl(settings, silent_s) if settings.driver == "grbl" else CathSimRobot(settings, silent_s)


def halt(robot: Robot) -> None:
    """Stop a robot that may already be gone."""
    with suppress(OSError):
        robot.stop()
