"""Simulated hardware in real time: a Grbl robot with backlash, and a tilted, distorting, late and lossy camera.

As a process it takes one JSON request a line on stdin: what an operator would do, or see for themselves.
"""

import json
import sys
import threading
import time
from collections import deque
from typing import Any

import cv2
import numpy as np

from cathgym.calibration import Calibration, Lens
from cathgym.envs.simulated import SimulatedEnv
from cathgym.imaging.shaft import Shaft
from cathgym.physics.randomisation import Drive, Randomisation
from cathgym.testbed.camera_fit import Board
from cathgym.testbed.virtual.grbl import GrblEmulator
from cathgym.trackers.io.live_view import LiveView

SIZE_PX, FPS, LATE_FRAMES, DROPPED = (800, 640), 30.0, 2, 0.05
TILT_DEG, TURN_DEG, DISTANCE_MM, MM_PER_PX = 15.0, 100.0, 600.0, 0.4
BACKLASH = Randomisation(backlash_mm=(0.6, 0.6), backlash_rad=(0.1, 0.1))


def true_calibration() -> Calibration:
    tilt, turn = np.radians([TILT_DEG, TURN_DEG])
    centre, focal = (np.array(SIZE_PX) - 1) / 2, DISTANCE_MM / MM_PER_PX
    spin = np.array([[np.cos(turn), -np.sin(turn), 0], [np.sin(turn), np.cos(turn), 0], [0, 0, 1]])
    pose = np.array([[1, 0, 0], [0, np.cos(tilt), 0], [0, np.sin(tilt), DISTANCE_MM]])
    pinhole = np.array([[focal, 0, centre[0]], [0, focal, centre[1]], [0, 0, 1]])
    lens = Lens(
        centre_px=tuple(centre + np.array([6, -4])),
        half_diagonal_px=float(np.hypot(*SIZE_PX)) / 2,
        k1=0.08,
        k2=0.0,
    )
    return Calibration(np.linalg.inv(pinhole @ pose @ spin), lens, SIZE_PX)


class VirtualRig:
    def __init__(self) -> None:
        self._env = SimulatedEnv(engine="pymunk", imaging="camera")
        self._robot, self._view, self._camera = GrblEmulator(), LiveView(), true_calibration()
        self._seen_mm = self._camera.to_mm(np.indices(SIZE_PX[::-1])[::-1].transpose(1, 2, 0))
        self._maps = cv2.convertMaps(
            self._env.viewport.calibration.to_px(self._seen_mm).astype(np.float32), None, cv2.CV_16SC2
        )
        self._rng, self._lock = np.random.default_rng(0), threading.Lock()
        self._fault, self._board = "", None
        self.place(0)

    def run(self) -> None:
        late: deque[np.ndarray] = deque(maxlen=LATE_FRAMES + 1)
        tick = time.monotonic()
        while True:
            with self._lock:
                self._move()
                late.append(late[-1] if self._fault == "frozen" else self._photograph())
            if self._fault != "stale" and self._rng.random() > DROPPED:
                self._view.show((late[-1] if self._fault == "frozen" else late[0]).view())
            tick = max(tick + 1 / FPS, time.monotonic() - 1 / FPS)
            time.sleep(max(tick - time.monotonic(), 0))

    def answer(self, request: str, **arguments: Any) -> Any:
        with self._lock:
            return getattr(self, request)(**arguments)

    def addresses(self) -> dict[str, str]:
        return {"camera": self._view.url, "port": self._robot.port}

    def place(self, seed: int) -> tuple[str, float]:
        """Put the devices back, as in the simulator's episode of this seed. Returns its target."""
        env = self._env
        env.reset(seed=seed)
        env.step(np.zeros(4))
        self._drive, self._position, self._arrived = Drive(BACKLASH, self._rng), self._robot.position(), False
        self._photograph()
        return env.task.branch, float(env.scenario.tree.along_mm[env.task.node])

    def board(self, shown: bool) -> None:
        """Lay the calibration board on the phantom, a little askew, or take it away."""
        board, turn = Board(), np.array([[0.995, -0.0998], [0.0998, 0.995]])
        at = (self._seen_mm @ turn / board.square_mm + np.array(board.squares) / 2) * 60 - 0.5
        picture = cv2.remap(board.picture(60), at.astype(np.float32), None, cv2.INTER_LINEAR, borderValue=255)
        self._board = cv2.GaussianBlur(picture * 0.7 + 30, (0, 0), 0.8) if shown else None

    def landmarks(self) -> list[list[float]]:
        """The vessels' ends as x_px, y_px, x_mm and y_mm, clicked to about half a pixel."""
        points = np.array([branch.rows_mm[-1, :2] for branch in self._env.scenario.tree.branches])
        return np.column_stack([self._camera.to_px(points) + self._rng.normal(0, 0.5, points.shape), points]).tolist()

    def inject(self, fault: str) -> float:
        """Start a fault: stale, frozen, hidden, slipping, silent or unplugged. "" ends it. Returns the moment."""
        self._fault, self._robot.silent = fault, fault == "silent"
        if fault == "unplugged":
            self._robot.unplug()
        return time.monotonic()

    def truth(self) -> dict[str, Any]:
        position, inserted = self._robot.position().tolist(), self._env.engine.inserted_mm.tolist()
        return {
            "arrived": self._arrived,
            "moved_at": self._robot.moved_at,
            "position": position,
            "inserted_mm": inserted,
        }

    def _move(self) -> None:
        position = self._robot.position()
        move, self._position = position - self._position, position
        if move.any() and self._fault != "slipping":
            self._arrived |= self._env.move(self._drive.transmit(move))[0]

    def _photograph(self) -> np.ndarray:
        if self._board is not None:
            return cv2.cvtColor(
                np.clip(self._board + self._rng.normal(0, 2, self._board.shape), 0, 255).astype(np.uint8),
                cv2.COLOR_GRAY2RGB,
            )
        scene = self._env.scene
        frame = (
            scene.renderer.render(Shaft(np.eye(3), (0, 0)))
            if self._fault == "hidden"
            else scene.expose(self._env.engine)
        )
        return cv2.remap(frame, *self._maps, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


def serve() -> None:
    cv2.setNumThreads(1)
    rig = VirtualRig()
    threading.Thread(target=rig.run, daemon=True).start()
    for line in sys.stdin:  # it ends with the process that started it
        print(json.dumps(rig.answer(**json.loads(line))), flush=True)


if __name__ == "__main__":
    serve()
