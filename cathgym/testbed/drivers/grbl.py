"""Grbl, grblHAL and FluidNC."""

import re
from collections.abc import Iterator

import numpy as np

from cathgym.testbed.drivers.robot import ReportingRobot, RobotFault
from cathgym.testbed.drivers.serial_port import SerialRobot

AXES = "XYZABCUVW"
STEPS, RATES, ACCELERATIONS = 100, 110, 120  # the numbers of the X axis's settings
INCHES, ROTARY_AXES, ROTARY_OPTIONS = 13, 376, 701
RUN_ON = np.array([2.9, 0.5, 2.9, 0.5])  # mm and rad that may wait in the planner, and so outlive this process
RUN_ON_S = 1.0  # nor may it take a slow machine longer than about this
UNTOLD = np.array([3.0, 1.0, 3.0, 1.0])  # a report may run this far ahead of the count of jogs
JOINING_S = 60.0  # for a controller that talks while it starts, as FluidNC does while it joins a network
FRESH_S, RETRY_S = 0.05, 0.25
NUMBER = r"-?\d+(?:\.\d*)?"
STATUS = re.compile(rf"<(\w+)[^>]*?[MW]Pos:({NUMBER}(?:,{NUMBER})*)(?:\|[^>]*)?>")


class Grbl(SerialRobot, ReportingRobot):
    """Jogging on Grbl 1.1, grblHAL and FluidNC. Each move is one finite `$J=` line."""

    def open(self) -> None:
        self._port.open()
        self._axes = [AXES.index(axis) for axis in self._settings.axes[: len(self._scales)]]
        if self._wait_for_boot() == "Alarm":
            if not self._settings.unlock:
                raise RobotFault(
                    "Grbl is in the state Alarm, as it is after every start when homing is on ($22=1): "
                    "set robot.unlock = true to clear that when the port opens"
                )
            self._ask("$X")
        self._read_settings()
        self._queued = np.zeros(len(self._axes))  # the way that each axis still has to go, there and back
        self._position = self._status()[1]
        self.position()

    def position(self) -> np.ndarray:
        state, position = self._status()
        if state not in ("Idle", "Jog"):
            raise RobotFault(f"Grbl is in the state {state}: clear that first")
        done = np.abs(position - self._position)
        if (done > self._queued + UNTOLD[: len(done)]).any():
            raise RobotFault("Grbl reports a position that it was not sent to: it has restarted, or the line is noisy")
        self._queued = np.maximum(self._queued - done, 0) * (state == "Jog")
        self._position, self._reported_at = position, self._clock.monotonic()
        return position

    def move(self, speeds: np.ndarray, duration_s: float) -> np.ndarray:
        if self._clock.monotonic() > self._reported_at + FRESH_S:
            self.position()
        speeds = speeds / max(np.abs(speeds / self._rates).max(), 1)
        wanted = np.abs(speeds) * duration_s
        # A machine that is slow to speed up would queue jogs, and work them off after this process has died.
        run_on = np.minimum(
            RUN_ON[: len(wanted)], np.minimum(self._rates, self._accelerations * RUN_ON_S / 2) * RUN_ON_S
        )
        room = np.maximum(np.maximum(run_on, wanted) - self._queued, 0)
        share = (room[wanted > 0] / wanted[wanted > 0]).min(initial=1)
        distances = (speeds * duration_s * share * self._scales).round(3)
        feeding = self._feeding(distances)
        if distances.any():
            words = " ".join(f"{AXES[axis]}{value:.3f}" for axis, value in zip(self._axes, distances, strict=True))
            feed = 60 * np.linalg.norm(distances[feeding]) / (duration_s * share)
            self._ask(f"$J=G91 G21 {words} F{feed:.3f}")
            self._queued += np.abs(distances / self._scales)
        return distances / self._scales / duration_s

    def stop(self) -> None:
        self._port.write(b"\x85")

    def _feeding(self, distances: np.ndarray) -> np.ndarray:
        """The axes that F counts. Where those are the linear ones, any that would move under two steps is dropped.

        Otherwise the planner might round it away, and take the tiny F for the rotary axes.
        """
        if self._rotary.any():
            distances[~self._rotary & (np.abs(distances) * self._steps < 2)] = 0
        return ~self._rotary if distances[~self._rotary].any() else self._rotary

    def _wait_for_boot(self) -> str:
        """Returns the first state that the controller reports."""
        started, talked = self._clock.monotonic(), ""
        while self._clock.monotonic() - started < max(self._settings.boot_s, JOINING_S * talked.startswith("[MSG")):
            self._port.write(b"?")
            for line in self._lines(RETRY_S):
                if (status := STATUS.match(line)) and status[1] != "Starting":
                    return status[1]
                talked = line if line.startswith(("[MSG", "<")) else talked
        if talked:
            raise RobotFault(f"Grbl sends no readable status; its last words were {talked!r:.80}")
        raise RobotFault(f"no Grbl answers on {self._settings.port}: check the port, robot.baud and robot.boot_s")

    def _read_settings(self) -> None:
        """Older FluidNC lists few of them. The planner's queue is then kept short by its reports alone."""
        try:
            lines = self._ask("$$", 2 * self._silent_s)
        except (RobotFault, TimeoutError):
            lines = []
        stored = {int(found[1]): float(found[2]) for line in lines if (found := re.match(rf"\$(\d+)=({NUMBER})", line))}
        if stored.get(INCHES):
            raise RobotFault("Grbl reports in inches: set $13=0")
        self._steps, rates, accelerations = (
            np.array([stored.get(first + axis) or np.inf for axis in self._axes])
            for first in (STEPS, RATES, ACCELERATIONS)
        )
        self._steps = np.minimum(self._steps, 1000)  # as fine as a jog is written
        self._rates, self._accelerations = rates / 60 / np.abs(self._scales), accelerations / np.abs(self._scales)
        # With grblHAL's rotary fix, F covers the linear axes alone. Builds with no setting for it may have it too.
        fixed = int(stored.get(ROTARY_OPTIONS, ROTARY_AXES in stored)) & 1
        rotary = int(stored.get(ROTARY_AXES, 0b111)) << AXES.index("A")
        self._rotary = np.array([bool(fixed and rotary >> axis & 1) for axis in self._axes])

    def _status(self) -> tuple[str, np.ndarray]:
        self._port.write(b"?")
        line = self._until("<", self._silent_s)[-1]
        if not (status := STATUS.fullmatch(line)):
            raise RobotFault(f"Grbl sent a garbled status, {line!r:.80}: check the cable")
        positions = np.array(status[2].split(","), float)
        if max(self._axes) >= len(positions):
            raise RobotFault(f"Grbl reports {len(positions)} axes, too few for robot.axes = {self._settings.axes!r}")
        return status[1], positions[self._axes] / self._scales

    def _ask(self, command: str, wait_s: float | None = None) -> list[str]:
        self._port.write(f"{command}\n".encode())
        return self._until("ok", wait_s or self._silent_s)

    def _until(self, start: str, wait_s: float) -> list[str]:
        lines = []
        for line in self._lines(wait_s):
            lines.append(line)
            if line.startswith(start):
                return lines
            if line.lower().startswith(("error", "alarm")):
                raise RobotFault(f"Grbl answered {line!r:.80}")
        if lines := [line for line in lines if line and not line.startswith("[")]:
            raise RobotFault(f"Grbl sent a garbled answer, {lines[-1]!r:.80}: check the cable")
        raise TimeoutError(f"the robot was silent for {wait_s:g} s")

    def _lines(self, wait_s: float) -> Iterator[str]:
        deadline = self._clock.monotonic() + wait_s
        while (line := self._line(deadline - self._clock.monotonic())) is not None:
            yield line
