"""Panning as an operator does. It is told where the tips were observed, and never where they are."""

import math

import numpy as np
from numba import njit

from cathgym.envs.observation import FULL_MOVE
from cathgym.imaging.viewport import Viewport
from cathgym.scenarios import Scenario
from cathgym.trackers.types import CATHETER, GUIDEWIRE

STEP_MM = 1.5 * float(FULL_MOVE[0])  # along each axis: it gains on a device at full speed
# These are shares of the view's side, from its centre.
DEAD_ZONE = 0.15  # the foremost tip moves freely within it,
FOREMOST_REACH = 0.35  # and may be this far out where that keeps the other tip in view,
REARMOST_REACH = 0.42  # as far out as this
VESSEL_REACH = 0.4  # some vessel is always within it
WHIP_MM = 15.0  # the foremost tip is kept this far from the edge too, where the view has room
PATIENCE = 8  # steps for which a lost wire's last place is kept in view


@njit(cache=True)
def _shows_a_vessel(discs: np.ndarray, x: float, y: float, reach_x: float, reach_y: float) -> bool:
    for disc in discs:  # noqa: SIM110
        if abs(disc[0] - x) < reach_x + disc[2] and abs(disc[1] - y) < reach_y + disc[2]:
            return True
    return False


def _within(value: float, centre: float, reach: float) -> float:
    return centre - reach if value < centre - reach else centre + reach if value > centre + reach else value


class Table:
    """Moves one episode's viewport. It starts on the place where the scenario says that the devices start."""

    def __init__(self, viewport: Viewport, scenario: Scenario, target: int) -> None:
        tree, self._viewport = scenario.tree, viewport
        self._discs = np.column_stack([scenario.project(tree.nodes_mm)[:, :2], tree.nodes_mm[:, 3]])
        self._sides_mm = [side * viewport.mm_per_px for side in viewport.shape[::-1]]
        self._wire_reach_mm = [max(min(FOREMOST_REACH * s, s / 2 - WHIP_MM), DEAD_ZONE * s) for s in self._sides_mm]
        self._most_px = math.ceil(STEP_MM / viewport.mm_per_px)
        route = tree.route(target)
        self._route = np.vstack([scenario.project(viewport.behind_entry_mm)[:2], self._discs[route, :2]])
        starts_mm = np.array([device.start_mm for device in scenario.devices])
        starts_mm[GUIDEWIRE] = starts_mm.max()  # a sheathed wire is seen at the catheter's tip
        self._tips: list[list[float]] = scenario.project(scenario.along_start(starts_mm))[:, :2].tolist()
        self._missed, self._told = [0, 0], False
        viewport.pan(*(-px for px in viewport.panned_px))  # the last episode must not affect the rounding
        viewport.pan(*self._pixels_to(self._tips[GUIDEWIRE]))
        viewport.pan(*self._pixels_to(self._wanted_mm()))

    @property
    def entry_px(self) -> np.ndarray:
        """Where the stretch of the route that the foremost tip is beside comes into view."""
        return self._viewport.entry_of(self._route, self._tips[self._foremost])

    def observe(self, tips_mm: np.ndarray) -> None:
        """(2, 2), with NaN for a lost device. A sheathed wire has the catheter's tip."""
        for device, tip in enumerate(tips_mm.tolist()):
            if math.isfinite(tip[0] + tip[1]):
                self._tips[device], self._missed[device], self._told = tip, 0, True
            else:
                self._missed[device] += 1

    def step(self) -> tuple[int, int]:
        """Pan by what has been observed since the last step, and return by how many pixels."""
        if not self._told:
            return 0, 0
        self._told, viewport, most = False, self._viewport, self._most_px
        x, y = self._pixels_to(self._wanted_mm())
        if not (x or y):
            return 0, 0
        x, y = min(max(x, -most), most), min(max(y, -most), most)
        (at_x, at_y), (width, height), scale = viewport.centre_mm, self._sides_mm, viewport.mm_per_px
        to_x, to_y = at_x + x * scale, at_y + y * scale
        if not _shows_a_vessel(self._discs, to_x, to_y, VESSEL_REACH * width, VESSEL_REACH * height):
            return 0, 0
        viewport.pan(x, y)
        return x, y

    @property
    def _foremost(self) -> int:
        return CATHETER if self._missed[GUIDEWIRE] > PATIENCE and not self._missed[CATHETER] else GUIDEWIRE

    def _wanted_mm(self) -> list[float]:
        """The nearest centre that suits the tips. Of two demands, the later one wins.

        A lost catheter's last place still counts, so that one that was left behind is seen again as soon as can be.
        """
        foremost, catheter = self._tips[self._foremost], self._tips[CATHETER]
        wanted = []
        for axis, side in enumerate(self._sides_mm):
            at = _within(self._viewport.centre_mm[axis], foremost[axis], DEAD_ZONE * side)
            at = _within(at, catheter[axis], REARMOST_REACH * side)
            if not self._missed[GUIDEWIRE]:
                at = _within(at, foremost[axis], self._wire_reach_mm[axis])
            wanted.append(at)
        return wanted

    def _pixels_to(self, centre_mm: list[float]) -> tuple[int, int]:
        (x, y), scale = self._viewport.centre_mm, self._viewport.mm_per_px
        return round((centre_mm[0] - x) / scale), round((centre_mm[1] - y) / scale)
