"""The driver that a testbed's file names."""

import time

import serial

from cathgym.testbed.config import RobotSettings
from cathgym.testbed.drivers.cathsim import CathSimRobot
from cathgym.testbed.drivers.grbl import Grbl
from cathgym.testbed.drivers.robot import DryRun, Robot


def make_robot(settings: RobotSettings, silent_s: float) -> Robot:
    if settings.driver == "dry-run":
        return DryRun()
    port = serial.Serial(None, settings.baud, timeout=0.02, write_timeout=silent_s, exclusive=True)
    port.port = settings.port
    return (Grbl if settings.driver == "grbl" else CathSimRobot)(settings, silent_s, port, time)
