"""The outermost layer of the testbed. Every move passes through it, and is compared with what the camera sees."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec

from cathgym import RENDER_METADATA
from cathgym.envs.observation import FULL_MOVE, POINT_SPACING_MM
from cathgym.envs.options import checked_options
from cathgym.envs.task import ARRIVAL_BONUS, STEP_COST
from cathgym.envs.wrapper import TrackedObservation
from cathgym.errors import UserError
from cathgym.storage.output import write_whole
from cathgym.testbed.config import read_config
from cathgym.testbed.drivers.robot import Robot
from cathgym.testbed.env import RESET_OPTIONS, CameraRobotEnv, Hardware
from cathgym.testbed.supervision.guard import Guard
from cathgym.testbed.supervision.homing import Homing
from cathgym.trackers.io.recording import HINTS, Recorder
from cathgym.trackers.tracker import Tracker

PATIENCE = 3  # times the scenario's steps, since limits slow the policy
RECORDED = ("time_s", "applied_action", "found", "points_mm", "held", "stop_reason")  # of each step's info


class Supervisor(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Success here is judged by the tracker, since a testbed has no truth."""

    def __init__(self, env: TrackedObservation) -> None:
        gym.utils.RecordConstructorArgs.__init__(self)
        gym.Wrapper.__init__(self, env)
        self._tracked = env
        self._rig: CameraRobotEnv = env.unwrapped  # type: ignore[assignment]
        self._recorder: Recorder | None = None
        self.guard = Guard(self._rig)
        self.aiming = True  # whether an episode ends at its target
        self.policy_name: str | None = None  # for the recordings

    @property
    def spec(self) -> EnvSpec | None:  # type: ignore[override]
        """Without Gymnasium's deep copy, which fails on a robot that holds a lock or a socket."""
        return copy.copy(self.env.spec)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        options = checked_options(options, RESET_OPTIONS)
        self._finish("reset")
        if options.get("clear_stop") and self._rig.stop_reason:
            self.guard.forget()
        if options.get("home"):
            self._home(seed, options)
            options = options | {"clear_stop": False}
        return self._begin(seed, options, "")

    def step(self, action: np.ndarray) -> tuple[np.ndarray, SupportsFloat, bool, bool, dict[str, Any]]:
        rig, ended = self._rig, self._recorder is None
        with self._stopping():
            observation, info = self._step(np.asarray(action, float))
        arrived = info["is_success"]
        truncated = not arrived and (ended or bool(rig.stop_reason) or self._steps >= self._most_steps)
        if arrived or truncated:
            self._finish(rig.stop_reason or ("arrived" if arrived else "out of time"))
        return observation, ARRIVAL_BONUS * (arrived and not ended) - STEP_COST, arrived, truncated, info

    def close(self) -> None:
        try:
            self._finish(self._rig.stop_reason or "closed")
        finally:
            self.env.close()

    @property
    def _most_steps(self) -> int:
        return PATIENCE * self._rig.scenario.max_steps

    @contextmanager
    def _stopping(self) -> Iterator[None]:
        """Any exception, and Ctrl-C, latches a stop."""
        try:
            yield
        except BaseException as error:
            self._rig.stop(f"{type(error).__name__}: {error}".removesuffix(": "))
            self._finish(self._rig.stop_reason)
            raise

    def _begin(self, seed: int | None, options: dict[str, Any], suffix: str) -> tuple[np.ndarray, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        rig, tracker = self._rig, self._tracked.tracker
        settings = rig.config.model_dump(exclude={"camera"})  # a URL may hold a password
        settings |= {name: info[name].tolist() for name in ("entry_px", "target_px", "route_mm")}
        settings |= {"policy": self.policy_name}
        if isinstance(tracker, Tracker):
            settings["hints"] = {name: getattr(tracker, name) for name in HINTS}
            tracker.tip = None  # it held for the first frame; the devices may be anywhere in the next episode
        self.recording = Path(rig.config.recordings) / f"{datetime.now():%Y%m%d-%H%M%S-%f}{suffix}"
        self._steps = 0
        with self._stopping():
            self._recorder = Recorder(self.recording, settings)
            write_whole(self.recording / "calibration.toml", rig.calibration.toml())
            self.guard.begin(info, self._tracked.frame, self._tracked.result, aiming=self.aiming and not suffix)
            return observation, self._report(info, np.zeros(2 * rig.devices))

    def _home(self, seed: int | None, options: dict[str, Any]) -> None:
        """Homing is an episode like any other, with a recording of its own."""
        rig = self._rig
        self.guard.forget()
        self._begin(seed, options, "-home")
        homing = Homing(rig.scenario, rig.limits, rig.devices, rig.period_s)
        with self._stopping():
            while not rig.stop_reason and (move := homing.next_move(self.guard)) is not None:
                if self._steps >= homing.most_steps:
                    rig.stop("homing did not bring the devices to their starts: put them back by hand")
                self._step(move / FULL_MOVE[: len(move)])
        self._finish(rig.stop_reason or "homed")
        self.guard.forget()  # the count has drifted over the way in and out

    def _step(self, action: np.ndarray) -> tuple[np.ndarray, dict[str, Any]]:
        rig, full = self._rig, FULL_MOVE[: 2 * self._rig.devices]
        move, held = np.zeros(len(full)), "stopped" if rig.stop_reason else "the episode has ended"
        if action.shape != full.shape or not np.isfinite(action).all():
            rig.stop(f"the action is not {len(full)} finite numbers")
        elif self._recorder and not rig.stop_reason:
            move, held = self.guard.allowed(np.clip(action, -1, 1) * full)
        rig.permitted = True
        observation, _, _, _, info = self.env.step(move / full)
        self._steps += 1
        if not rig.stop_reason:
            self.guard.review(info, self._tracked.frame, self._tracked.result)
        return observation, self._report(info | {"held": info["held"] or held}, action)

    def _report(self, info: dict[str, Any], action: np.ndarray) -> dict[str, Any]:
        rig, result = self._rig, self._tracked.result
        info |= {"is_success": self.guard.arrived and not rig.stop_reason, "judged_by": "tracker"}
        info |= {"sheathed": result.sheathed, "stop_reason": rig.stop_reason}
        if self._recorder:
            step = {name: info[name] for name in RECORDED}
            step |= {"action": action.copy(), "points_px": result.points_px, "confidence": result.confidence}
            self._recorder.add(rig.jpeg, step)
        return info

    def _finish(self, reason: str) -> None:
        if self._recorder:
            self._rig.halt()
            recorder, self._recorder = self._recorder, None
            recorder.close(reason)


def make_testbed(
    *,
    config: str,
    robot: Robot | Hardware | None = None,
    roadmap: bool = False,
    devices: int | None = None,
    point_spacing_mm: float = POINT_SPACING_MM,
    render_mode: str | None = None,
    tracker: Any = None,
    **tracker_settings: Any,
) -> Supervisor:
    """`robot` is a driver of the user's own. It and the tracker's settings take the place of the file's."""
    rig = CameraRobotEnv(read_config(config), robot, roadmap, point_spacing_mm, render_mode)
    if devices not in (None, rig.devices):
        raise UserError(
            f"the policy drives {devices} device(s), the robot {rig.devices}: train with --set devices={rig.devices}"
        )
    if tracker in (None, "bundled"):  # the file's settings are for our tracker alone
        stored = rig.config.model_dump(include={"tip", "roi", "expect"}, exclude_none=True)
        if rig.config.segmenter != "bundled":
            stored["segmenter"] = Path(rig.config.segmenter)  # a path is never taken for code
        tracker_settings = stored | tracker_settings
    return Supervisor(TrackedObservation(rig, calibration=rig.calibration, tracker=tracker, **tracker_settings))


make_testbed.metadata = RENDER_METADATA  # type: ignore[attr-defined]
