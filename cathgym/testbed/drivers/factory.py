"""The driver that a testbed's file names."""

from cathgym.testbed.config import RobotSettings
from cathgym.testbed.drivers.cathsim import CathSimRobot
from cathgym.testbed.drivers.grbl import Grbl
from cathgym.testbed.drivers.robot import DryRun, Robot


def make_robot(settings: RobotSettings, silent_s: float) -> Robot:
    if settings.driver == "dry-run":
        return DryRun()
    return Grbl(settings, silent_s) if settings.driver == "grbl" else CathSimRobot(settings, silent_s)
