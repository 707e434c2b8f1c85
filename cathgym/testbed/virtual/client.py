"""The virtual testbed from outside: start its process, calibrate it as a user would, and write its TOML."""

import json
import os
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from cathgym.errors import UserError
from cathgym.testbed.camera_fit import calibrate
from cathgym.testbed.virtual.files import write_testbed
from cathgym.trackers.io.camera import NewestFrame
from cathgym.trackers.io.sources import Source

SETTLE_S = 0.3  # for a change to pass through the camera's latency


class VirtualTestbed:
    """`config` is its testbed file, in `folder`."""

    def __init__(self, folder: Path, devices: int = 2) -> None:
        if os.name != "posix":
            raise UserError("the virtual testbed needs pseudo-terminals: use Linux, macOS or WSL")
        self._process = subprocess.Popen(
            [sys.executable, "-m", "cathgym.testbed.virtual.server"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,  # hardware does not hear Ctrl-C
        )
        try:
            addresses = self.ask("addresses")
            with closing(NewestFrame(Source(addresses["camera"]))) as camera:
                board, frame = (self._photograph(camera, shown) for shown in (True, False))
            points = np.array(self.ask("landmarks"))
            self.calibration = calibrate(frame, points[:, :2], points[:, 2:], board)
            settings = {"robot": {"devices": devices}}
            self.config = write_testbed(folder, self.calibration, addresses["camera"], addresses["port"], settings)
        except BaseException:
            self.close()
            raise

    def ask(self, request: str, **arguments: Any) -> Any:
        assert self._process.stdin and self._process.stdout
        print(json.dumps({"request": request, **arguments}), file=self._process.stdin, flush=True)
        if not (line := self._process.stdout.readline()):
            raise OSError("the virtual testbed has ended")
        return json.loads(line)

    def place(self, seed: int, target: tuple[str, float] | None = None) -> tuple[str, float]:
        """Put the devices back for an episode. Returns its target: a branch, and mm along it."""
        branch, along_mm = self.ask("place", seed=seed, target=target)
        time.sleep(SETTLE_S)
        return branch, along_mm

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()

    def _photograph(self, camera: NewestFrame, board: bool) -> np.ndarray:
        self.ask("board", shown=board)
        now = time.monotonic()
        if not (seen := camera.after(now + SETTLE_S, now + 10)):
            raise OSError("the virtual camera sends no frames")
        return seen[0]
