"""The outermost layer of the testbed: stops that need the tracker, arrival, and the recording."""

from datetime import datetime
from pathlib import Path
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np

from cathgym import RENDER_METADATA
from cathgym.envs.observation import POINT_SPACING_MM
from cathgym.envs.task import ARRIVAL_BONUS, SEEN_ARRIVAL_MM, STEP_COST
from cathgym.envs.wrapper import TrackedObservation
from cathgym.errors import UserError
from cathgym.storage.output import write_whole
from cathgym.testbed.config import read_config
from cathgym.testbed.drivers.robot import Robot
from cathgym.testbed.env import CameraRobotEnv
from cathgym.trackers.io.recording import Recorder
from cathgym.trackers.tracker import Tracker

STILL_MM = 3.0  # a tip that stays this near one place has not moved
REACH_MM = 40.0  # from where the tip was last seen, by whip or by blind travel
PATIENCE = 3  # times the scenario's steps, since limits slow the policy


class Supervisor(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Success here is judged by the tracker, since a testbed has no truth."""

    def __init__(self, env: TrackedObservation) -> None:
        gym.utils.RecordConstructorArgs.__init__(self)
        gym.Wrapper.__init__(self, env)
        self._tracked = env
        self._rig: CameraRobotEnv = env.unwrapped  # type: ignore[assignment]
        self._recorder: Recorder | None = None
        self._seen_mm = np.zeros(2)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        self._finish("reset")
        observation, info = self.env.reset(seed=seed, options=options)
        if isinstance(tracker := self._tracked.tracker, Tracker):
            tracker.tip = None  # it held for the first episode; the devices may be anywhere in the next
        rig = self._rig
        self.recording = Path(rig.config.recordings) / datetime.now().strftime("%Y%m%d-%H%M%S-%f")
        settings = rig.config.model_dump(exclude={"camera"})  # a URL may hold a password
        settings |= {name: info[name].tolist() for name in ("entry_px", "target_px", "route_mm")}
        self._recorder = Recorder(self.recording, settings)
        write_whole(self.recording / "calibration.toml", rig.calibration.toml())
        self._steps, self._seen_s, self._located = 0, info["time_s"], False
        self._anchor, self._pushed_mm = info["points_mm"][0, 0], 0.0
        return observation, self._review(info, np.zeros(2 * rig.devices))

    def step(self, action: np.ndarray) -> tuple[np.ndarray, SupportsFloat, bool, bool, dict[str, Any]]:
        rig, ended = self._rig, self._recorder is None
        try:
            length = rig.inserted_mm.max()
            # Nothing moves before a device has been seen, or after the episode. NaN passes through, to be refused.
            observation, _, _, _, info = self.env.step(np.asarray(action, float) * (self._located and not ended))
            self._steps += 1
            self._pushed_mm = max(self._pushed_mm + rig.inserted_mm.max() - length, 0)
            info = self._review(info, action)
        except BaseException as error:
            rig.stop(f"{type(error).__name__}: {error}")
            self._finish(rig.stop_reason)
            raise
        arrived = info["is_success"]
        truncated = not arrived and (ended or bool(rig.stop_reason) or self._steps >= PATIENCE * rig.scenario.max_steps)
        if arrived or truncated:
            self._finish(rig.stop_reason or ("arrived" if arrived else "out of time"))
        return observation, ARRIVAL_BONUS * (arrived and not ended) - STEP_COST, arrived, truncated, info

    def close(self) -> None:
        try:
            self._finish(self._rig.stop_reason or "closed")
        finally:
            self.env.close()

    def _review(self, info: dict[str, Any], action: np.ndarray) -> dict[str, Any]:
        rig, result, limits = self._rig, self._tracked.result, self._rig.limits
        tip = info["points_mm"][0, 0]
        # A wire inside a tracked catheter is not lost. A tip that turns up out of reach is something else.
        seen = result.found[0] or result.sheathed
        if seen and (not self._located or np.linalg.norm(tip - self._seen_mm) <= REACH_MM):
            self._seen_s, self._seen_mm = info["time_s"], tip
            self._locate(info)
        elif (info["time_s"] - self._seen_s) * rig.config.slowdown > limits.lost_s:
            rig.stop(f"lost track: no tip for {limits.lost_s:g} s")
        if np.linalg.norm(tip - self._anchor) > STILL_MM:
            self._anchor, self._pushed_mm = tip, 0.0
        elif self._pushed_mm > limits.stall_mm:
            rig.stop(f"stall: {limits.stall_mm:g} mm of pushing did not move the tip")
        near = np.linalg.norm(tip - info["target_mm"]) <= SEEN_ARRIVAL_MM
        info |= {"is_success": bool(near and result.found[0] and not rig.stop_reason), "judged_by": "tracker"}
        info |= {"sheathed": result.sheathed, "stop_reason": rig.stop_reason}
        if self._recorder:
            step = {name: info[name] for name in ("time_s", "applied_action", "found", "points_mm", "stop_reason")}
            step |= {
                "action": np.array(action, float),
                "points_px": result.points_px,
                "confidence": result.confidence,
            }
            self._recorder.add(self._tracked.frame, step)
        return info

    def _locate(self, info: dict[str, Any]) -> None:
        """Start the count of insertion from where the tips are, which a restart or a hand may have changed."""
        if self._located:
            return
        self._located, rig = True, self._rig
        nodes = rig.scenario.project(rig.scenario.tree.nodes_mm)[:, :2]
        for device in range(rig.devices):
            if info["found"][device] or (device == 0 and self._tracked.result.sheathed):
                depth = rig.scenario.tree.depth_mm[
                    np.linalg.norm(nodes - info["points_mm"][device, 0], axis=1).argmin()
                ]
                rig.inserted_mm[device] = depth if info["found"][device] else min(depth, rig.inserted_mm[device])

    def _finish(self, reason: str) -> None:
        if self._recorder:
            self._rig.halt()
            recorder, self._recorder = self._recorder, None
            recorder.close(reason)


def make_testbed(
    *,
    config: str,
    robot: Robot | None = None,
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
        stored = rig.config.model_dump(include={"tip", "roi", "expect"})
        stored["expect"] = stored["expect"] or ("both" if rig.devices == 2 else None)
        if rig.config.segmenter != "bundled":
            stored["segmenter"] = Path(rig.config.segmenter)  # a path is never taken for code
        tracker_settings = stored | tracker_settings
    return Supervisor(TrackedObservation(rig, calibration=rig.calibration, tracker=tracker, **tracker_settings))


make_testbed.metadata = RENDER_METADATA  # type: ignore[attr-defined]
