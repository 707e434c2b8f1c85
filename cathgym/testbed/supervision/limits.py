"""How much of a move the limits allow. No limit starts a move of its own."""

from collections.abc import Sequence

import numpy as np

from cathgym.envs.actions import within_lead
from cathgym.scenarios import Scenario
from cathgym.scenarios.devices import MIN_INSERTION_MM
from cathgym.testbed.config import Limits
from cathgym.testbed.supervision.response import Response

SLACK_MM = 30.0  # a bowed device needs more length than the way to its tip


class MoveLimits:
    def __init__(self, limits: Limits, scenario: Scenario, period_s: float) -> None:
        self._lead_mm = limits.lead_mm
        self._largest = np.tile([limits.speed_mm_s, limits.rotation_rad_s], 2) * period_s
        deepest = max(scenario.tree.depth_mm[scenario.target_nodes(target)].max() for target in scenario.targets)
        self._longest = [min(limits.insertion_mm or deepest + SLACK_MM, d.length_mm) for d in scenario.devices]

    def allowed(self, move: np.ndarray, devices: Sequence[Response]) -> tuple[np.ndarray, dict[int, int], str]:
        """Too fast a move is slowed as a whole, which keeps its path.

        Returns:
            The move in mm and rad; the devices that wait for their tips, each with its way; and the limit that cut it.
        """
        move, waiting, limit = move / max(np.abs(move / self._largest[: len(move)]).max(), 1), {}, ""
        advances = move[::2]
        for index, device in enumerate(devices):
            out, farther = MIN_INSERTION_MM - device.shallowest_mm, self._longest[index] - device.deepest_mm
            wanted = float(np.clip(advances[index], min(out, 0), max(farther, 0)))
            if wanted != advances[index]:
                limit = "at limits.insertion_mm" if wanted < advances[index] else "at the entry"
            way = 1 if wanted > 0 else -1
            room = device.room(way)
            advances[index] = way * min(abs(wanted), room)
            if abs(wanted) > room:
                waiting[index] = way
        if len(devices) == 2:
            wire, catheter = devices
            lead_mm = max(wire.counted_mm - catheter.counted_mm, wire.expected_mm - catheter.expected_mm)
            if (led := within_lead(advances, self._lead_mm - lead_mm)) != tuple(advances):
                advances[:], limit = led, "at limits.lead_mm"
        return move, waiting, limit
