"""The innermost layer of the testbed: a camera and a robot, with limits, finite moves and a latched stop."""

import time
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box

from cathgym import RENDER_METADATA
from cathgym.calibration import Calibration
from cathgym.envs.observation import CONTROL_HZ, FULL_MOVE, POINT_SPACING_MM
from cathgym.envs.options import checked_options
from cathgym.envs.task import Task
from cathgym.errors import UserError
from cathgym.imaging.viewport import entry_in_view
from cathgym.scenarios import load_scenario
from cathgym.scenarios.devices import MIN_INSERTION_MM
from cathgym.testbed.config import TestbedConfig
from cathgym.testbed.drivers.factory import make_robot
from cathgym.testbed.drivers.robot import Robot, halt
from cathgym.trackers.io.camera import NewestFrame
from cathgym.trackers.io.overlay import displayable
from cathgym.trackers.io.sources import Source

SLACK_MM = 30.0  # a bowed device needs more length than the way to its tip


class CameraRobotEnv(gym.Env[np.ndarray, np.ndarray]):
    """Hardware opens at the first `reset`, which moves nothing unless `options={"home": True}`.

    After a fault every step is truncated and moves nothing, until `reset(options={"clear_stop": True})`.
    """

    metadata = RENDER_METADATA

    def __init__(
        self,
        config: TestbedConfig,
        robot: Robot | None = None,
        roadmap: bool = False,
        point_spacing_mm: float = POINT_SPACING_MM,
        render_mode: str | None = None,
    ) -> None:
        self.config, self.limits, self.devices = config, config.limits, config.robot.devices
        self.roadmap, self.point_spacing_mm, self.render_mode = roadmap, point_spacing_mm, render_mode
        self.tracking_defaults = {"roadmap": roadmap, "devices": self.devices, "point_spacing_mm": point_spacing_mm}
        self.scenario, self.calibration = load_scenario(config.scenario), Calibration.of(config.calibration)
        self._source = Source(str(config.camera.source), config.camera.fps, self.calibration.size_px)
        if not self._source.live:
            raise UserError(f"camera.source {config.camera.source!r} is a file: use CathTrack-Video-v0 for recordings")
        self._robot = robot or make_robot(config.robot, self.limits.silent_s)
        width, height = self.calibration.size_px or (0, 0)
        self.observation_space = Box(0, 255, (height, width, 3), np.uint8)
        self.action_space = Box(-1, 1, (2 * self.devices,), np.float32)
        self.period_s = config.slowdown / CONTROL_HZ
        scenario, tree = self.scenario, self.scenario.tree
        deepest = max(tree.depth_mm[scenario.target_nodes(target)].max() for target in scenario.targets)
        self._longest = np.minimum(
            self.limits.insertion_mm or deepest + SLACK_MM, [d.length_mm for d in scenario.devices]
        )
        self._home = np.array([device.start_mm for device in scenario.devices])[: self.devices]
        self.inserted_mm = self._home.copy()  # by dead reckoning; the supervisor corrects it from the image
        self.camera: NewestFrame | None = None
        self.stop_reason = ""
        self.latency_s = 0.0  # from the last frame's arrival to the last command

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        options = checked_options(options, ("home", "clear_stop", "target"))
        if options.get("clear_stop") and self.stop_reason:
            self.close()  # what failed may need opening anew
            self.stop_reason = ""
        if self.camera is None:
            self.camera = NewestFrame(self._source)
            try:
                self._robot.open()
            except BaseException:
                self.close()
                raise
            self._frame, self.frame_arrived = (
                np.zeros(self.observation_space.shape or (), np.uint8),
                time.monotonic(),
            )
        self._started = self._tick = time.monotonic()
        self._look(self._tick)
        while options.get("home") and not self.stop_reason and np.abs(self._home - self.inserted_mm).max() > 0.5:
            action = np.zeros(2 * self.devices)
            action[::2] = (self._home - self.inserted_mm) / FULL_MOVE[0]
            self._drive(action / max(np.abs(action).max(), 1))
        node = self.scenario.choose_target(options.get("target"), self.np_random)
        self.task = Task(self.scenario, node, self.scenario.tree.entry_mm)
        self._geometry = {
            "entry_px": entry_in_view(self.scenario, self.calibration, self._frame.shape[:2]),
            "target_px": self.calibration.to_px(self.task.target_mm),
            "target_mm": self.task.target_mm,
            "route_mm": self.task.route_mm(),
        }
        self._tick = time.monotonic()
        return self._frame, self._info(np.zeros(2 * self.devices))

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        try:
            applied = self._drive(np.asarray(action, float))
        except BaseException as error:
            self.stop(f"{type(error).__name__}: {error}")
            raise
        return self._frame, 0.0, False, bool(self.stop_reason), self._info(applied)

    def stop(self, reason: str) -> None:
        """Halt the robot and latch the first reason."""
        self.halt()
        self.stop_reason = self.stop_reason or reason

    def halt(self) -> None:
        if self.camera is not None:
            halt(self._robot)

    def render(self) -> np.ndarray | None:  # type: ignore[override]
        return self._frame.copy() if self.render_mode else None

    def close(self) -> None:
        if self.camera is not None:
            self.halt()
            self._robot.close()
            self.camera.close()
            self.camera = None

    def _drive(self, action: np.ndarray) -> np.ndarray:
        """One control period. Returns the action that the robot took."""
        applied, now = np.zeros(2 * self.devices), time.monotonic()
        if self.camera is None:
            raise UserError("the testbed is not open: call reset first")
        if action.shape != applied.shape or not np.isfinite(action).all():
            self.stop(f"the action is not {len(applied)} finite numbers")
        if self.stop_reason:
            return applied
        self.latency_s = now - self.frame_arrived
        full = FULL_MOVE[: len(applied)] / self.period_s
        # An action that was decided on an old picture is not carried out.
        speeds = self._limited(np.clip(action, -1, 1) * full) * (self.latency_s <= self.limits.stale_s + self.period_s)
        try:
            applied = self._robot.move(speeds, self.period_s) / full
        except OSError as error:
            self.stop(f"robot fault: {error}")
            return applied
        self.inserted_mm += applied[::2] * FULL_MOVE[0]
        # Ticks keep to one grid, so the rate cannot drift; after a long pause the grid starts anew.
        self._tick = max(self._tick, now - self.period_s / 2) + self.period_s
        self._look(self._tick - min(self.camera.period_s, self.period_s) / 2)
        return applied

    def _limited(self, speeds: np.ndarray) -> np.ndarray:
        """Too fast a move is slowed as a whole, which keeps its path. No limit starts a move of its own."""
        fastest = np.tile([self.limits.speed_mm_s, self.limits.rotation_rad_s], self.devices)
        speeds = speeds / max(np.abs(speeds / fastest).max(), 1)
        at, moves = self.inserted_mm, speeds[::2] * self.period_s
        moves = np.clip(moves, np.minimum(MIN_INSERTION_MM - at, 0), np.maximum(self._longest[: self.devices] - at, 0))
        if self.devices == 2:
            room = max(self.limits.lead_mm - (at[0] - at[1]), 0)
            moves[0] = min(moves[0], max(room + moves[1], 0))
            moves[1] = max(moves[1], min(moves[0] - room, 0))
        speeds[::2] = moves / self.period_s
        return speeds

    def _look(self, moment: float) -> None:
        """Wait for a frame that arrives after `moment`, while watching for a camera that has failed."""
        assert self.camera is not None
        while True:
            _, newest = self.camera.after(0.0, 0.0) or (None, 0.0)
            if seen := self.camera.after(
                moment, min(newest + self.limits.stale_s, time.monotonic() + self.period_s / 4)
            ):
                break
            if time.monotonic() >= newest + self.limits.stale_s and not self.camera.after(newest, 0.0):
                return self.stop(f"stale frame: none for {self.limits.stale_s:g} s")
            time.sleep(0.001)  # a source that has ended no longer blocks
        self.calibration.check_size(seen[0])
        self._frame, self.frame_arrived = seen[0] if seen[0].ndim == 3 else displayable(seen[0]), seen[1]
        if self.camera.unchanged_s > self.limits.frozen_s:
            self.stop(f"frozen frame: no change for {self.limits.frozen_s:g} s")

    def _info(self, applied: np.ndarray) -> dict[str, Any]:
        info = {name: value.copy() for name, value in self._geometry.items()}
        time_s = (self.frame_arrived - self._started) / self.config.slowdown  # on the policy's clock
        return info | {"applied_action": applied, "time_s": time_s, "stop_reason": self.stop_reason}
