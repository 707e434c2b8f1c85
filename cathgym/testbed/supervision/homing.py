"""The moves that bring the devices back to their starts."""

import numpy as np

from cathgym.scenarios import Scenario
from cathgym.testbed.config import Limits
from cathgym.testbed.supervision.guard import Guard

STEP_MM, FIRST_STEP_MM = 2.0, 1.0  # the second until the tip has followed, so that a reversed drive gets nowhere
NEAR_MM, HOME_MM = 0.5, 3.0  # where the moves end; where a device at rest counts as home
SLOWING_MM = 10.0  # before the start, so that a late frame costs little
LEAST_LEAD_MM = 6.0  # of a wire that can still be seen


class Homing:
    def __init__(self, scenario: Scenario, limits: Limits, devices: int, period_s: float) -> None:
        wire_mm, catheter_mm = (device.start_mm for device in scenario.devices)
        led_mm = min(wire_mm, catheter_mm + limits.lead_mm)
        self._starts_mm = np.array([led_mm, catheter_mm] if devices == 2 else [wire_mm])
        self._least_lead_mm = min(LEAST_LEAD_MM, limits.lead_mm / 2)
        slowest_mm = min(FIRST_STEP_MM, limits.speed_mm_s * period_s)
        self.most_steps = int(2 * scenario.guidewire.length_mm / slowest_mm)
        self._left_mm: np.ndarray | None = None

    def next_move(self, guard: Guard) -> np.ndarray | None:
        """In mm and rad, or None once the devices are home."""
        move = np.zeros(2 * len(self._starts_mm))
        if guard.watch is None:
            return move
        devices = guard.watch.devices
        at = np.array([device.expected_mm for device in devices])
        left = self._starts_mm - at
        if self._left_mm is None:
            self._left_mm = np.where(np.abs(left) > HOME_MM, left, 0)
        # A device is done once it is seen to reach its start. What was on its way then takes it a little past.
        self._left_mm = np.where((np.sign(self._left_mm) * left > NEAR_MM) | (np.abs(left) > 2 * HOME_MM), left, 0)
        if not self._left_mm.any():
            return None if guard.pause.at_rest and not guard.pause.reason else move
        steps = np.array([STEP_MM if device.proven else FIRST_STEP_MM for device in devices])
        steps = np.minimum(steps, FIRST_STEP_MM + np.abs(left) / SLOWING_MM)
        move[::2] = np.clip(self._left_mm, -steps, steps)
        if len(devices) == 2 and move[2] < 0 and at[0] - at[1] < self._least_lead_mm:
            move[0] = 0  # the wire is pulled only where it shows, so the catheter uncovers it first
        if np.abs(guard.limited(move)).max() < NEAR_MM / 10 and np.abs(left).max() < 2 * HOME_MM:
            self._left_mm[:] = 0  # a limit lets them come no nearer
        return move
