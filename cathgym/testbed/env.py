"""The innermost layer of the testbed: a camera and a robot, with finite moves and a latched stop."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box

from cathgym import RENDER_METADATA
from cathgym.calibration import Calibration
from cathgym.envs.observation import CONTROL_HZ, FULL_MOVE, POINT_SPACING_MM
from cathgym.envs.options import checked_options, tracking_defaults
from cathgym.envs.task import Task
from cathgym.errors import UserError
from cathgym.imaging.viewport import entry_in_view
from cathgym.scenarios import load_scenario
from cathgym.testbed.config import TestbedConfig
from cathgym.testbed.drivers.factory import make_robot
from cathgym.testbed.drivers.robot import Clock, Drives, Robot
from cathgym.trackers.io.camera import NewestFrame
from cathgym.trackers.io.overlay import displayable
from cathgym.trackers.io.recording import Compressor
from cathgym.trackers.io.sources import Source

RESET_OPTIONS = ("home", "clear_stop", "target")
SLOW_STEPS = 3  # in a row; one alone may be a first call, or a long search
NOISY_SHARE = 0.2  # of the pixels, which differ between two frames of a real sensor


class Camera(Protocol):
    """As `NewestFrame`."""

    @property
    def period_s(self) -> float: ...

    @property
    def unchanged_s(self) -> float: ...

    def after(self, moment: float, deadline: float) -> tuple[np.ndarray, float] | None: ...

    def close(self) -> None: ...


@dataclass(frozen=True)
class Hardware:
    robot: Robot
    open_camera: Callable[[], Camera]
    clock: Clock = time


def _real_hardware(config: TestbedConfig, robot: Robot | None, size_px: tuple[int, int]) -> Hardware:
    source = Source(str(config.camera.source), config.camera.fps, size_px)
    if not source.live:
        raise UserError(f"camera.source {config.camera.source!r} is a file: use CathTrack-Video-v0 for recordings")
    robot = make_robot(config.robot, config.limits.silent_s) if robot is None else robot
    return Hardware(robot, lambda: NewestFrame(source))


class CameraRobotEnv(gym.Env[np.ndarray, np.ndarray]):
    """Hardware opens at the first `reset`. A step moves nothing unless the supervisor has just `permitted` it.

    After a fault every step is truncated and moves nothing, until `reset(options={"clear_stop": True})`.
    """

    metadata = RENDER_METADATA
    moves_a_robot = True

    def __init__(
        self,
        config: TestbedConfig,
        robot: Robot | Hardware | None = None,
        roadmap: bool = False,
        point_spacing_mm: float = POINT_SPACING_MM,
        render_mode: str | None = None,
    ) -> None:
        self.config, self.limits, self.devices = config, config.limits, config.robot.devices
        self.roadmap, self.point_spacing_mm, self.render_mode = roadmap, point_spacing_mm, render_mode
        self.tracking_defaults = tracking_defaults(roadmap, self.devices, point_spacing_mm)
        self.scenario, self.calibration = load_scenario(config.scenario), Calibration.of(config.calibration)
        if self.scenario.goal.index >= self.devices:
            raise UserError(
                "the robot drives a lone guidewire, and in this scenario the catheter must reach the target"
            )
        if not (size_px := self.calibration.size_px):
            raise UserError(f"{config.calibration} has no size_px: make it with 'cathgym testbed calibrate'")
        hardware = robot if isinstance(robot, Hardware) else _real_hardware(config, robot, size_px)
        self._open_camera, self.clock = hardware.open_camera, hardware.clock
        self.drives = Drives(hardware.robot, 2 * self.devices)
        self.observation_space = Box(0, 255, (*size_px[::-1], 3), np.uint8)
        self.action_space = Box(-1, 1, (2 * self.devices,), np.float32)
        self.period_s = config.slowdown / CONTROL_HZ
        self.camera: Camera | None = None
        self.permitted = False
        self.stop_reason = ""
        self.latency_s = 0.0  # from the last frame's arrival to the last command
        self._compressor = Compressor(self.period_s)
        self._commanded_at = math.inf  # the first move since the picture last changed

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        options = checked_options(options, RESET_OPTIONS)  # homing is the supervisor's
        node = self.scenario.choose_target(options.get("target"), self.np_random)
        if options.get("clear_stop") and self.stop_reason:
            self.close()  # what failed may need opening anew
            self.stop_reason = ""
        if self.camera is None:
            self._open()
        self._started, self._slow_steps = self.clock.monotonic(), 0
        self._look(self._started)
        self.task = Task(self.scenario, node, np.tile(self.scenario.tree.entry_mm, (2, 1)))
        self._geometry = {
            "entry_px": entry_in_view(self.scenario, self.calibration, self._frame.shape[:2]),
            "target_px": self.calibration.to_px(self.task.target_mm),
            "target_mm": self.task.target_mm,
            "route_mm": self.task.route_mm(),
        }
        self._tick = self.clock.monotonic()
        return self._frame, self._info(np.zeros(2 * self.devices), "")

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        """One control period."""
        if self.camera is None:
            raise UserError("the testbed is not open: call reset first")
        permitted, self.permitted = self.permitted, False
        applied, held, now = np.zeros(2 * self.devices), "", self.clock.monotonic()
        if not self.stop_reason:
            self.latency_s = now - self.frame_arrived
            held = self._too_old() if permitted else "only the supervisor may move the robot"
            full = FULL_MOVE[: len(applied)] / self.period_s
            try:
                applied = self.drives.move(applied if held else action * full, self.period_s) / full
            except OSError as error:
                self.stop(f"robot fault: {error}")
            if (taken_s := self.clock.monotonic() - now) > self.period_s + 2 * self.limits.silent_s:
                self.stop(f"robot fault: it was silent for {taken_s:.1f} s, within one move")
        if not self.stop_reason:
            if applied.any():
                self._commanded_at = min(self._commanded_at, now)
            # Ticks keep to one grid, so the rate cannot drift; after a long pause the grid starts anew.
            self._tick = max(self._tick, now - self.period_s / 2) + self.period_s
            self._look(self._tick - min(self.camera.period_s, self.period_s) / 2)
        return self._frame, 0.0, False, bool(self.stop_reason), self._info(applied, held)

    def stop(self, reason: str) -> None:
        """Halt the robot and latch the first reason."""
        self.stop_reason = self.stop_reason or reason
        self.halt()

    def halt(self) -> None:
        if self.camera is not None:
            self.drives.halt()

    def render(self) -> np.ndarray | None:  # type: ignore[override]
        return self._frame.copy() if self.render_mode else None

    def close(self) -> None:
        if (camera := self.camera) is not None:
            self.camera = None
            try:
                self.drives.close()
            finally:
                camera.close()

    def _open(self) -> None:
        self.camera = self._open_camera()
        try:
            self.drives.open()
        except BaseException:
            self.close()
            raise
        self._raw = np.zeros(self.observation_space.shape or (), np.uint8)
        self.jpeg, self._frame = self._compressor(self._raw)
        self.frame_arrived, self._frames = self.clock.monotonic(), 0
        self._noisy, self._commanded_at = False, math.inf

    def _too_old(self) -> str:
        """An action that was decided on an old picture is not carried out."""
        allowed_s = self.limits.stale_s + self.period_s
        self._slow_steps = (self._slow_steps + 1) * (self.latency_s > allowed_s)
        if not self._slow_steps:
            return ""
        reason = (
            f"slow policy or tracker: the action came {self.latency_s:.2f} s after its frame, "
            f"and {allowed_s:.2f} s are allowed. Make them faster, or raise slowdown"
        )
        if self._slow_steps >= SLOW_STEPS:
            self.stop(reason)
        return reason

    def _look(self, moment: float) -> None:
        """Wait for a frame that arrives after `moment`, while watching for a camera that has failed."""
        assert self.camera is not None
        camera, clock, stale_s = self.camera, self.clock, self.limits.stale_s
        while True:
            _, newest = camera.after(0.0, 0.0) or (None, 0.0)
            if seen := camera.after(moment, min(newest + stale_s, clock.monotonic() + self.period_s / 4)):
                break
            if clock.monotonic() >= newest + stale_s and not camera.after(newest, 0.0):
                return self.stop(f"stale frame: none for {stale_s:g} s")
            clock.sleep(0.001)  # a source that has ended no longer blocks
        self.calibration.check_size(seen[0])
        raw, self.frame_arrived = displayable(seen[0]), seen[1]
        self._check_frozen(raw, camera.unchanged_s)
        # The tracker gets the frame as it is recorded, so that a replay gives the same tips.
        self.jpeg, self._frame = self._compressor(raw)
        try:
            self.drives.read()
        except OSError as error:
            self.stop(f"robot fault: {error}")

    def _check_frozen(self, raw: np.ndarray, unchanged_s: float) -> None:
        """A sensor's noise never repeats. A drawn picture, which has none, need only change when the robot moves."""
        changed = np.mean(raw[::8, ::8] != self._raw[::8, ::8])
        self._noisy |= bool(self._frames) and changed > NOISY_SHARE
        self._raw, self._frames = raw, self._frames + 1
        if self._commanded_at < self.frame_arrived - unchanged_s:
            self._commanded_at = math.inf
        if (unchanged_s if self._noisy else self.frame_arrived - self._commanded_at) > self.limits.frozen_s:
            self.stop(f"frozen frame: no change for {self.limits.frozen_s:g} s")

    def _info(self, applied: np.ndarray, held: str) -> dict[str, Any]:
        info: dict[str, Any] = {name: value.copy() for name, value in self._geometry.items()}
        time_s = (self.frame_arrived - self._started) / self.config.slowdown  # on the policy's clock
        return info | {"applied_action": applied, "time_s": time_s, "held": held, "stop_reason": self.stop_reason}
