"""A user's own rig: a robot object, and plain lines drawn along the phantom's vessels with no noise."""

import threading
from bisect import bisect_right

import numpy as np
from drawn import line

from cathgym import Calibration
from cathgym.scenarios import load_scenario
from cathgym.scenarios.tree import arc_lengths, rows_at
from cathgym.testbed.env import Hardware
from cathgym.testbed.supervisor import make_testbed
from cathgym.testbed.virtual.files import write_testbed
from cathgym.testbed.virtual.simulated import SimulatedClock

TARGET = ("left carotid", 40)
CALIBRATION = Calibration(Calibration.scale(0.4, (-28, -76)).matrix, size_px=(256, 448))
PHANTOM = load_scenario("phantom")
_NODES = PHANTOM.tree.nodes_mm[PHANTOM.tree.route(PHANTOM.node_at("left carotid", 80)), :2]
ROUTE = np.vstack([_NODES[0] + (0, 10), _NODES])
ARC = arc_lengths(ROUTE) - 10
TARGET_MM = PHANTOM.tree.depth_mm[PHANTOM.node_at(*TARGET)]


def points_px(*lengths_mm):
    return CALIBRATION.to_px(rows_at(ROUTE, ARC, np.array(lengths_mm, float)))


class PlainRobot:
    """It holds a lock, as a real driver does. `gains` and `play_mm` are its faults."""

    def __init__(self, inserted_mm=(34, 16), devices=2):
        self.lock, self.devices = threading.Lock(), devices
        self.inserted_mm, self.gains, self.play_mm = np.array(inserted_mm, float), np.ones(2), 0.0
        self.driven_mm, self._slack_mm, self.stops = np.zeros(2), np.zeros(2), 0

    def open(self):
        pass

    def move(self, speeds, duration_s):
        move = np.resize(speeds[::2] * duration_s, 2) * (1, self.devices - 1)
        self.driven_mm += move
        taken_up = self._slack_mm + move * self.gains
        self._slack_mm = taken_up.clip(-self.play_mm / 2, self.play_mm / 2)
        self.inserted_mm = self.inserted_mm + taken_up - self._slack_mm
        return speeds

    def stop(self):
        self.stops += 1

    def close(self):
        pass

    def picture(self, inserted_mm):
        image = np.full((448, 256, 3), 200, np.uint8)
        for length, colour, width in list(zip(inserted_mm, (50, 30), (2, 5), strict=True))[: self.devices]:
            line(image, points_px(*np.linspace(-10, length, 100)), (colour,) * 3, width)
        return image


class Exact:
    """A tracker that is told the truth, so that a test is of the supervisor alone."""

    def __init__(self, rig):
        self.rig, self.stray_mm = rig, None

    def reset(self):
        pass

    def update(self, frame):
        wire, catheter = self.rig.shown_mm
        wire = max(wire, catheter) if self.stray_mm is None else self.stray_mm
        points = np.array([points_px(length, length - 2, length - 4) for length in (wire, catheter)])
        return points * (np.nan if self.rig.hidden else 1)


class PlainRig(SimulatedClock):
    """The robot, and a camera that is `late_s` behind it, on a simulated clock."""

    period_s, unchanged_s = 1 / 30, 0.0

    def __init__(self, folder, inserted_mm=(34, 16), devices=2, exact=True, **limits):
        super().__init__()
        self.robot, self.late_s, self.hidden = PlainRobot(inserted_mm, devices), 0.15, False
        self._times, self._history = [-np.inf], [self.robot.inserted_mm]
        settings = {"limits": limits, "robot": {"devices": devices}}
        self.config = write_testbed(folder, CALIBRATION, "none", "none", settings)
        self.tracker = Exact(self) if exact else None
        self._blank = np.zeros((448, 256, 3), np.uint8)
        hardware = Hardware(self.robot, lambda: self, self)
        self.env = make_testbed(config=str(self.config), robot=hardware, tracker=self.tracker)

    def reset(self, **options):
        return self.env.reset(options={"target": TARGET} | options)[1]

    def drive(self, action, steps=200):
        """Until the episode ends. `action` may be a function of the step. Returns the last info."""
        for step in range(steps):
            *_, arrived, truncated, info = self.env.step(np.array(action(step) if callable(action) else action, float))
            if arrived or truncated:
                break
        return info

    def after(self, moment, deadline):
        if not deadline:
            return self._blank, self._now_s
        self._times.append(self._now_s)
        self._history.append(self.robot.inserted_mm)
        self._now_s = max(self._now_s, moment + self.period_s / 2)
        self.shown_mm = self._history[bisect_right(self._times, self._now_s - self.late_s) - 1]
        return self._blank if self.tracker else self.robot.picture(self.shown_mm), self._now_s

    def close(self):
        pass
