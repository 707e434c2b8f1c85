"""What the serial drivers share."""

from typing import Protocol

import numpy as np

from cathgym.testbed.config import RobotSettings
from cathgym.testbed.drivers.robot import Clock


class Port(Protocol):
    """As pyserial's. A read waits only briefly."""

    @property
    def in_waiting(self) -> int: ...

    def open(self) -> None: ...

    def read(self, size: int, /) -> bytes: ...

    def write(self, data: bytes, /) -> object: ...

    def close(self) -> None: ...


class SerialRobot:
    def __init__(self, settings: RobotSettings, silent_s: float, port: Port, clock: Clock) -> None:
        self._settings, self._silent_s, self._port, self._clock = settings, silent_s, port, clock
        self._scales = np.array(settings.scales[: 2 * settings.devices])
        self._unread = b""

    def _line(self, wait_s: float) -> str | None:
        deadline = self._clock.monotonic() + wait_s
        while b"\n" not in self._unread:
            if self._clock.monotonic() > deadline:
                return None
            self._unread = self._unread[-4096:] + self._port.read(max(self._port.in_waiting, 1))
        line, _, self._unread = self._unread.partition(b"\n")
        return line.decode("ascii", "replace").strip()

    def close(self) -> None:
        self._port.close()
        self._unread = b""
