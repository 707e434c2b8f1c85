"""The virtual rig's bench: a drive with backlash, and a tilted, distorting camera. Each can be faulty."""

import math
from collections import deque
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple, cast

import cv2
import numpy as np

from cathgym.calibration import Calibration, Lens
from cathgym.envs.scene import Scene
from cathgym.envs.simulated import SimulatedEnv
from cathgym.imaging.degradation import Degradation
from cathgym.imaging.shaft import Shaft
from cathgym.physics.centreline import sample_curve
from cathgym.physics.engine import Engine
from cathgym.physics.randomisation import Drive, Randomisation
from cathgym.scenarios.tree import arc_lengths
from cathgym.testbed.camera_fit import Board

SIZE_PX, LATE_S, DROPPED = (800, 640), 0.06, 0.05
TILT_DEG, TURN_DEG, DISTANCE_MM, MM_PER_PX = 15.0, 100.0, 600.0, 0.4
BACKLASH = Randomisation(backlash_mm=(0.6, 0.6), backlash_rad=(0.1, 0.1))
HAND_STEP_MM = 4.0
REMEMBERED = 300  # poses, for a camera that is late


@dataclass(frozen=True)
class Faults:
    gains: tuple[float, ...] = (1.0, 1.0, 1.0, 1.0)  # of each axis: 0 slips, and -1 is reversed
    shift_px: tuple[float, float] = (0.0, 0.0)  # of the image
    zoom: float = 1.0
    late_s: float = 0.0
    hidden: bool = False
    decoy: bool = False  # in place of the devices, a still line that ends at the target
    stale: bool = False
    frozen: bool = False
    silent: bool = False
    garbled: bool = False
    unplugged: bool = False


class Pose(NamedTuple):
    """As much of an engine as a picture needs."""

    nodes_mm: np.ndarray
    arc_mm: np.ndarray
    inserted_mm: np.ndarray


@cache
def true_calibration() -> Calibration:
    tilt, turn = np.radians([TILT_DEG, TURN_DEG])
    centre, focal = (np.array(SIZE_PX) - 1) / 2, DISTANCE_MM / MM_PER_PX
    spin = np.array([[np.cos(turn), -np.sin(turn), 0], [np.sin(turn), np.cos(turn), 0], [0, 0, 1]])
    pose = np.array([[1, 0, 0], [0, np.cos(tilt), 0], [0, np.sin(tilt), DISTANCE_MM]])
    pinhole = np.array([[focal, 0, centre[0]], [0, focal, centre[1]], [0, 0, 1]])
    lens = Lens(
        centre_px=tuple(centre + np.array([6, -4])), half_diagonal_px=float(np.hypot(*SIZE_PX)) / 2, k1=0.08, k2=0.0
    )
    return Calibration(np.linalg.inv(pinhole @ pose @ spin), lens, SIZE_PX)


@cache
def _seen_mm() -> np.ndarray:
    """Where each of the camera's pixels looks."""
    return true_calibration().to_mm(np.indices(SIZE_PX[::-1])[::-1].transpose(1, 2, 0))


class Bench:
    """`look` seeds the phantom's appearance, which then stays as a real one's does."""

    def __init__(self, look: int = 0) -> None:
        self._env = env = SimulatedEnv(engine="pymunk", imaging="camera")
        self._rng = np.random.default_rng(look)
        self._scene = Scene(env.scenario, env.viewport, "camera", self._rng, Degradation())
        self._maps = cv2.convertMaps(env.viewport.calibration.to_px(_seen_mm()).astype(np.float32), None, cv2.CV_16SC2)
        self.faults, self._axes = Faults(), np.zeros(4)
        self._poses: deque[tuple[float, Pose]] = deque(maxlen=REMEMBERED)
        self.place(0)

    def place(self, seed: int, target: tuple[str, float] | None = None) -> tuple[str, float]:
        """Put the devices back, as in the simulator's episode of this seed. Returns its target."""
        env = self._env
        env.reset(seed=seed, options={"target": target})
        env.step(np.zeros(4))
        self._drive, self._arrived, self._scene.shaft = Drive(BACKLASH, self._rng), False, None
        self._poses.clear()
        self.follow(self._axes, -np.inf)
        return env.task.branch, float(env.scenario.tree.along_mm[env.task.node])

    def push_by_hand(self, wire_mm: float, catheter_mm: float) -> None:
        """Advance the devices without the robot."""
        steps = math.ceil(max(abs(wire_mm), abs(catheter_mm), 1) / HAND_STEP_MM)
        for _ in range(steps):
            self._env.move(np.array([wire_mm, 0, catheter_mm, 0]) / steps)
        self._poses.clear()
        self.follow(self._axes, -np.inf)

    def follow(self, axes: np.ndarray, now_s: float) -> None:
        """Move the devices with the robot's axes."""
        move, self._axes = (axes - self._axes) * self.faults.gains, axes
        if move.any():
            self._arrived |= self._env.move(self._drive.transmit(move))[0]
        engine = self._env.engine
        self._poses.append((now_s, Pose(engine.nodes_mm.copy(), engine.arc_mm.copy(), engine.inserted_mm.copy())))

    def sends(self) -> bool:
        """Whether the camera's next frame gets through."""
        return not self.faults.stale and self._rng.random() > DROPPED

    def photograph(self, now_s: float) -> np.ndarray:
        faults = self.faults
        taken_s = now_s - LATE_S - faults.late_s
        pose = next((pose for moment, pose in reversed(self._poses) if moment <= taken_s), self._poses[0][1])
        if faults.hidden:
            frame = self._scene.renderer.render(Shaft(np.eye(3), (0, 0)))
        else:
            frame = self._scene.expose(cast(Engine, self._decoy() if faults.decoy else pose))
        frame = cv2.remap(frame, *self._maps, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        if faults.zoom == 1 and not any(faults.shift_px):
            return frame
        warp = cv2.getRotationMatrix2D(np.divide(SIZE_PX, 2).tolist(), 0, faults.zoom)
        warp[:, 2] += faults.shift_px
        return cv2.warpAffine(frame, warp, SIZE_PX, borderMode=cv2.BORDER_REPLICATE)

    def board(self) -> np.ndarray:
        """A frame of the calibration board, lying a little askew on the phantom."""
        board, turn = Board(), np.array([[0.995, -0.0998], [0.0998, 0.995]])
        at = (_seen_mm() @ turn / board.square_mm + np.array(board.squares) / 2) * 60 - 0.5
        picture = cv2.remap(board.picture(60), at.astype(np.float32), None, cv2.INTER_LINEAR, borderValue=255)
        grey = cv2.GaussianBlur(picture * 0.7 + 30, (0, 0), 0.8) + self._rng.normal(0, 2, picture.shape)
        return cv2.cvtColor(np.clip(grey, 0, 255).astype(np.uint8), cv2.COLOR_GRAY2RGB)

    def landmarks(self) -> list[list[float]]:
        """The vessels' ends as x_px, y_px, x_mm and y_mm, clicked to about half a pixel."""
        points = np.array([branch.rows_mm[-1, :2] for branch in self._env.scenario.tree.branches])
        clicked = true_calibration().to_px(points) + self._rng.normal(0, 0.5, points.shape)
        return np.column_stack([clicked, points]).tolist()

    def truth(self) -> dict[str, Any]:
        engine = self._env.engine
        tip_mm = sample_curve(engine.nodes_mm, engine.arc_mm, engine.inserted_mm[:1])[0, :2]
        return {
            "arrived": self._arrived,
            "to_target_mm": float(np.linalg.norm(tip_mm - self._env.task.target_mm)),
            "inserted_mm": engine.inserted_mm.tolist(),
            "position": self._axes.tolist(),
        }

    def _decoy(self) -> Pose:
        tree = self._env.scenario.tree
        nodes = tree.nodes_mm[tree.route(self._env.task.node), :3]
        arc = arc_lengths(nodes)
        return Pose(nodes, arc, np.array([arc[-1], 0.0]))
