"""The supervisor's judgement of each step: what may move, when to stop, and whether the tip has arrived."""

import math
from typing import Any

import numpy as np

from cathgym.envs.task import SEEN_SHARE
from cathgym.testbed.env import CameraRobotEnv
from cathgym.testbed.supervision.limits import MoveLimits
from cathgym.testbed.supervision.pause import WAITING, Pause
from cathgym.testbed.supervision.vessels import VesselMap
from cathgym.testbed.supervision.view import ViewCheck
from cathgym.testbed.supervision.watch import Watch
from cathgym.trackers.types import TrackResult

UNTOUCHED_MM = 6.0  # a tip this near to where the last episode left it has not been moved by hand
DEVICE_REACH_MM = 3.0  # beyond the lumen, where a device may show


class Guard:
    def __init__(self, rig: CameraRobotEnv) -> None:
        self._rig, self._vessels = rig, VesselMap(rig.scenario)
        self._limits = MoveLimits(rig.limits, rig.scenario, rig.period_s)
        self.leeway_mm = 0.0  # for a drive whose gain and latency are being measured
        self.watch: Watch | None = None
        self.view: ViewCheck | None = None

    def forget(self) -> None:
        """Count afresh from where the tips are seen next."""
        self.watch = None

    def begin(self, info: dict[str, Any], frame: np.ndarray, result: TrackResult, aiming: bool) -> None:
        """At a reset. The count goes on unless the devices were moved, or each reset would forgive a stall."""
        rig = self._rig
        self._began_s = rig.frame_arrived
        self.pause, self._aiming = Pause(rig.limits, self._began_s, not self.leeway_mm), aiming
        self._arriving = self.arrived = False
        self._entry_mm = rig.calibration.to_mm(info["entry_px"])
        self._visible_from_mm = self._vessels.locate(self._entry_mm).progress_mm
        if self.watch and not self.watch.carries_on(self._tips_mm(info, result), UNTOUCHED_MM):
            self.forget()
        if not rig.stop_reason:
            self.review(info, frame, result)

    def allowed(self, move: np.ndarray) -> tuple[np.ndarray, str]:
        """The part of a move, in mm and rad, that may be made; and why, if some of it is held back."""
        held = self.pause.reason or ("making sure of the arrival" if self._arriving else "")
        if self._arriving:
            self.pause.wait_for({})
        if self.watch is None or held:
            return np.zeros_like(move), held or "no tip has been seen yet"
        move, waiting, limit = self._limits.allowed(move, self.watch.devices)
        self.pause.wait_for(waiting)
        return move, WAITING if waiting else limit

    def limited(self, move: np.ndarray) -> np.ndarray:
        """What the limits alone would leave of a move."""
        return self._limits.allowed(move, self.watch.devices)[0] if self.watch else np.zeros_like(move)

    def review(self, info: dict[str, Any], frame: np.ndarray, result: TrackResult) -> None:
        rig, tips_mm = self._rig, self._tips_mm(info, result)
        now_s, (ordered, moved) = rig.frame_arrived, rig.drives.changes()
        if self.watch and self.watch.began_wrongly(tips_mm):
            self.forget()
        if self.watch:
            self.watch.drive(ordered[::2], moved[::2], now_s)
            self.watch.see(tips_mm, now_s)
        elif np.isfinite(tips_mm).any():
            self.watch = Watch(self._vessels, rig.limits, rig.devices, tips_mm, self._visible_from_mm, now_s)
        if now_s - max(self._began_s, self.watch.seen_s if self.watch else 0) > rig.limits.lost_s:
            return rig.stop(self._misfit(frame) or f"lost track: no tip for {rig.limits.lost_s:g} s")
        if self.watch:
            doubt = self._misfit(frame) or self.watch.doubt(self.leeway_mm, self._view_is_checked)
            if reason := self.pause.review(self.watch, doubt, moved, now_s):
                return rig.stop(reason)
            self._judge_arrival(self.watch, tips_mm, self.watch.seen_s == now_s)

    def describe_view(self, frame: np.ndarray) -> str:
        if misfit := self._misfit(frame):
            return misfit
        if not self._view_is_checked:
            return "not checked: the view is too blank, so put marks on the phantom and calibrate again"
        return "fits the calibration" if self._rig.calibration.picture else "steady, but the calibration has no picture"

    @property
    def _view_is_checked(self) -> bool:
        return self.view is not None and self.view.has_marks

    def _judge_arrival(self, watch: Watch, tips_mm: np.ndarray, seen: bool) -> None:
        """A tip that has followed the commands comes near, and is still there once the frames have caught up."""
        goal = self._rig.scenario.goal
        believed = self._aiming and seen and watch.devices[goal.index].answers and not self.pause.doubt
        gap_mm = math.dist(tips_mm[goal.index], self._rig.task.target_mm)  # NaN if that tip was not found
        self._arriving = believed and gap_mm <= goal.within_mm * (1 if self._arriving else SEEN_SHARE)
        self.arrived = self._arriving and self.pause.at_rest

    def _misfit(self, frame: np.ndarray) -> str:
        rig, vessels = self._rig, self._vessels
        if self.view is None:
            tip_mm = self.watch.foremost_mm if self.watch else self._entry_mm
            route = rig.scenario.tree.route(vessels.nearest_node(tip_mm))
            devices = np.column_stack([vessels.nodes_mm[route, :2], vessels.radii_mm[route] + DEVICE_REACH_MM])
            self.view = ViewCheck(rig.calibration, frame, devices, vessels.nodes_mm[:, :2])
        return self.view.misfit(frame, rig.limits.view_mm)

    @staticmethod
    def _tips_mm(info: dict[str, Any], result: TrackResult) -> np.ndarray:
        return np.where(result.found[:, None], info["points_mm"][:, 0], np.nan)
