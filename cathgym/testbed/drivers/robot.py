"""What the testbed asks of a robot."""

import sys
from abc import ABC, abstractmethod
from contextlib import suppress
from typing import Protocol

import numpy as np

from cathgym.errors import UserError


class RobotFault(OSError):
    """The robot is silent, unplugged or refusing."""


class RobotStopped(UserError):
    """The supervisor has stopped the robot in the middle of a job. The message is its reason."""


class Clock(Protocol):
    """The `time` module, or the virtual rig's."""

    def monotonic(self) -> float: ...

    def sleep(self, seconds: float, /) -> None: ...


class Robot(Protocol):
    """Speeds are mm/s and rad/s: guidewire advance and rotation, then the catheter's if there is one."""

    def open(self) -> None:
        """Connect, without moving."""

    def move(self, speeds: np.ndarray, duration_s: float) -> np.ndarray:
        """Start a move that ends by itself, and return the speeds really commanded. Raise OSError on a fault."""

    def stop(self) -> None: ...

    def close(self) -> None: ...


class ReportingRobot(ABC):
    @abstractmethod
    def position(self) -> np.ndarray:
        """Each axis in mm or rad, as the machine reports it."""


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


class Drives:
    """A robot, with a count of what it has taken on and what it has done."""

    def __init__(self, robot: Robot, axes: int) -> None:
        for method in ("open", "move", "stop", "close"):
            if not callable(getattr(robot, method, None)):
                raise UserError(f"robot {type(robot).__name__} has no {method} method")
        self._robot, self._ordered, self._moved = robot, np.zeros(axes), np.zeros(axes)
        # A user's robot may have a `position` that means something else, so only our own are asked.
        self._reporting = robot if isinstance(robot, ReportingRobot) else None

    def open(self) -> None:
        self._robot.open()
        self.changes()
        if self._reporting:
            self._position = self._reporting.position()

    def move(self, speeds: np.ndarray, duration_s: float) -> np.ndarray:
        sent = self._robot.move(speeds.copy(), duration_s)
        try:
            sent = np.array(sent, float)
        except (TypeError, ValueError):
            sent = np.zeros(0)
        if sent.shape != speeds.shape or not np.isfinite(sent).all():
            raise RobotFault(f"its move() must return the {len(speeds)} speeds that it sent")
        self._ordered += sent * duration_s
        if not self._reporting:
            self._moved += sent * duration_s
        return sent

    def read(self) -> None:
        if self._reporting:
            before, self._position = self._position, self._reporting.position()
            self._moved += self._position - before

    def changes(self) -> tuple[np.ndarray, np.ndarray]:
        """The mm and rad taken on, and those done, since the last call."""
        changes = self._ordered, self._moved
        self._ordered, self._moved = np.zeros_like(changes)
        return changes

    def halt(self) -> None:
        """Stop a robot that may already be gone."""
        with suppress(OSError):
            self._robot.stop()

    def close(self) -> None:
        self.halt()
        self._robot.close()
