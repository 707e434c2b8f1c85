"""What the serial drivers share."""

import time

import numpy as np
import serial

from cathgym.testbed.config import RobotSettings

BOOT_S = 4.0  # opening the port restarts an Arduino


class SerialRobot:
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
