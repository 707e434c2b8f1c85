"""When to hold the robot still, and when a doubt has lasted long enough to be a fault."""

import math
from collections import deque

import numpy as np

from cathgym.testbed.config import Limits
from cathgym.testbed.supervision.response import ANSWER_MM, LATEST_S
from cathgym.testbed.supervision.watch import Watch

DOUBT_S = 0.6  # beyond the frames' own delay; a wrong detection or a passing hand is over by then
STILL_MM, STILL_SHARE = 0.3, 0.3  # a tip's step is motion from this size, and from this share of the drive's
STILL_FRAMES, LATE_FRAMES = 2, 3  # that show rest; that show motion after the robot's
LATE_MM = 1.2  # of motion after the robot's, which jitter does not reach
BETWEEN_S = 1.0  # from one look at rest to the next
WAIT_S = 2.0  # for a tip to follow its drive
WAITING = "waiting for the tip to follow"
LATE = "late frames: the tip still moves {:g} s after the robot has stopped. Is the camera's stream buffered?"


class Pause:
    """Backlash, a bow, a stray detection and late frames look alike in motion. At rest they differ."""

    def __init__(self, limits: Limits, time_s: float, looks_into_lags: bool) -> None:
        self._late_s, self._looks_into_lags = limits.late_s, looks_into_lags
        self.doubt = ""
        self._doubted_s = self._moved_s = self._now_s = time_s
        self._rested_s = time_s - BETWEEN_S
        self._settle_s = 0.0  # for how long the robot must stand, while a lag is looked into
        self._steps_mm: deque[float] = deque([0.0], 8)  # of the drive, when it last moved
        self._still = self._late = 0
        self._stopped_at_mm = np.zeros(2)  # the tip, once the frames should have caught up
        self._waits: dict[int, tuple[int, float]] = {}  # by device: its way, and since when
        self._unanswered = False  # whether one of those has never answered

    @property
    def reason(self) -> str:
        """Why nothing may move now."""
        if self._unanswered:
            return self.doubt or WAITING
        return self.doubt or ("waiting for the tip to come to rest" if self._settle_s else "")

    @property
    def at_rest(self) -> bool:
        """Whether the last frame shows all that the robot has done, however late frames may be."""
        beyond_s = self._now_s - self._moved_s - self._late_s
        return beyond_s > 0 and (self._still >= STILL_FRAMES or beyond_s > LATEST_S)

    def wait_for(self, waiting: dict[int, int]) -> None:
        """The devices that may not be driven farther until their tips follow."""
        self._waits = {device: (way, self._waits.get(device, (way, self._now_s))[1]) for device, way in waiting.items()}

    def review(self, watch: Watch, doubt: str, moved: np.ndarray, time_s: float) -> str:
        """Takes in a frame and the robot's move since the last, and returns a reason to stop if there is one."""
        self._now_s, robot_moved = time_s, bool(moved.any())
        if robot_moved:
            self._moved_s, self._still, self._late = time_s, 0, 0
            self._steps_mm.append(float(np.abs(moved[::2]).max()))
        moving = watch.moved_mm > max(STILL_MM, STILL_SHARE * sum(self._steps_mm) / len(self._steps_mm))
        quiet_s = time_s - self._moved_s
        self._still = 0 if moving or watch.seen_s < time_s else self._still + (not robot_moved)
        if quiet_s <= self._late_s:
            self._stopped_at_mm = watch.foremost_mm
        self._late += moving and any(self._steps_mm) and self._late_s < quiet_s < LATEST_S + self._late_s
        if self._late >= LATE_FRAMES and math.dist(watch.foremost_mm, self._stopped_at_mm) > LATE_MM:
            return LATE.format(self._late_s)
        if not self._settle_s:
            lag_s = max(device.lag_s() for device in watch.devices)
            if self._looks_into_lags and moving and lag_s > self._late_s and time_s - self._rested_s > BETWEEN_S:
                # After the lag, late frames have shown all that is left, unless they have only just gone back in time.
                went_back = any(device.went_against(way) > ANSWER_MM for device in watch.devices for way in (1, -1))
                self._settle_s = LATEST_S if went_back else lag_s
        elif quiet_s > self._settle_s and self.at_rest:
            self._settle_s, self._rested_s = 0.0, time_s
            for device in watch.devices:
                device.rest()
        self._unanswered = any(not watch.devices[device].proven for device in self._waits)
        return self._lasting(doubt) or self._stall(watch)

    def _lasting(self, doubt: str) -> str:
        if not self.doubt:
            self._doubted_s = self._now_s
        self.doubt = doubt
        return doubt if self._now_s - self._doubted_s > self._late_s + DOUBT_S else ""

    def _stall(self, watch: Watch) -> str:
        """The wait gives a buckled wire time to spring free, and late frames time to show."""
        if self._settle_s:
            self._waits = {device: (way, self._now_s) for device, (way, _) in self._waits.items()}
        overdue = (watch.stall(d, way) for d, (way, since) in self._waits.items() if self._now_s - since > WAIT_S)
        return next(overdue, "")
