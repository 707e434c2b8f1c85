"""The Grbl emulator on a pseudo-terminal, which the real serial driver can open."""

import os
import select
import threading
import tty

from cathgym.testbed.virtual.grbl import GrblEmulator

POLL_S = 0.005


class Terminal:
    """Hold `lock` to use the emulator from another thread."""

    def __init__(self, emulator: GrblEmulator) -> None:
        self._master, self._slave = os.openpty()
        tty.setraw(self._slave)
        self.port, self.lock = os.ttyname(self._slave), threading.Lock()
        self._emulator, self._plugged = emulator, True
        self._thread = threading.Thread(target=self._serve, name="grbl", daemon=True)
        self._thread.start()

    def close(self) -> None:
        """As if the cable were pulled."""
        if self._plugged:
            self._plugged = False
            self._thread.join()
            os.close(self._master)
            os.close(self._slave)

    def _serve(self) -> None:
        while self._plugged:
            received = os.read(self._master, 1024) if select.select([self._master], [], [], POLL_S)[0] else b""
            with self.lock:
                answer = self._emulator.exchange(received)
            os.write(self._master, answer)
