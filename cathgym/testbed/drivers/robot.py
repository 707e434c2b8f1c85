"""What the testbed asks of a robot."""

import sys
from contextlib import suppress
from typing import Protocol

import numpy as np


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


def halt(robot: Robot) -> None:
    """Stop a robot that may already be gone."""
    with suppress(OSError):
        robot.stop()
