"""Both devices: which seen tip belongs to which, and what speaks against moving on."""

import math

import numpy as np

from cathgym.scenarios.devices import MIN_INSERTION_MM
from cathgym.testbed.config import Limits
from cathgym.testbed.supervision.response import Response
from cathgym.testbed.supervision.vessels import Place, VesselMap
from cathgym.trackers.types import CATHETER, DEVICES, GUIDEWIRE

REACH_MM = 40.0  # from where a tip was last seen, by whip or by blind travel
LEAP_MM = 6.0  # in one frame, beyond what was driven
LEVEL_MM = 3.0  # tips this near cannot be told apart
MERGED_MM = 8.0  # a catheter's tip may go unseen this near the wire's
MARGIN_MM = 12.0  # and this near the edge of the view
OUTSIDE_MM = 5.0  # beyond the walls, by an error of calibration or a wall that gives
NEAR_LIMIT_MM = 4.0  # what a late frame or two may hide
JOLT_MM = 5.0
ONE_TIP = (
    ". Only one tip has been seen: push the wire out, and check in the overlay that it is not taken for the catheter"
)
AGAINST_MM = 2.5  # of motion the wrong way that is borne at a limit


def _foremost(tips_mm: np.ndarray) -> np.ndarray:
    """The guidewire's tip, or the catheter's if only that was found."""
    return tips_mm[np.isfinite(tips_mm[:, 0]).argmax()]


class Watch:
    """Made from the first frame that has a tip. `tips_mm` is (2, 2), with NaN for a tip that was not found.

    The tracker may take a lone wire for the catheter, so a lone tip goes to the device that the commands put foremost.
    """

    def __init__(
        self,
        vessels: VesselMap,
        limits: Limits,
        devices: int,
        tips_mm: np.ndarray,
        visible_from_mm: float,
        time_s: float,
    ) -> None:
        self._vessels, self._limits, self._visible_from_mm = vessels, limits, visible_from_mm + MARGIN_MM
        found = np.isfinite(tips_mm[:, 0])
        self.foremost_mm = _foremost(tips_mm)
        self.moved_mm, self.seen_s = 0.0, time_s  # of the foremost tip: its last step, and when it was last seen
        places = [vessels.locate(self.foremost_mm)] * 2
        self._outside_mm = places[GUIDEWIRE].outside_mm
        self._placed = bool(found.all())  # else the place of one device is assumed
        if self._placed:
            places[CATHETER] = vessels.locate(tips_mm[CATHETER])
        elif found[GUIDEWIRE]:
            unseen_mm = min(max(visible_from_mm, MIN_INSERTION_MM), places[GUIDEWIRE].progress_mm)
            places[CATHETER] = Place(unseen_mm, unseen_mm, 0.0)
        self.devices = [Response(DEVICES[device], places[device], limits, time_s) for device in range(devices)]
        if not found[GUIDEWIRE]:  # it is taken to reach the catheter's tip, which is the deepest that it can be
            self.devices[GUIDEWIRE].spare_mm = max(places[GUIDEWIRE].progress_mm - MIN_INSERTION_MM, 0)
        self._first_lead_mm = self._lead_mm()
        self._uncounted_lead_mm = self._lead_mm() - self._counted_lead_mm()  # when both tips were last seen
        self._first_catheter_mm = self.devices[-1].counted_mm
        self._jolted_from_mm: np.ndarray | None = None

    def carries_on(self, tips_mm: np.ndarray, within_mm: float) -> bool:
        """Whether a later episode's first tips are where this one left them."""
        found = np.isfinite(tips_mm[:, 0])
        if found.all():
            catheter = self.devices[CATHETER].expected_mm
            if abs(self._vessels.locate(tips_mm[CATHETER], catheter).progress_mm - catheter) > within_mm:
                return False
        return math.dist(_foremost(tips_mm), self.foremost_mm) <= within_mm

    def began_wrongly(self, tips_mm: np.ndarray) -> bool:
        """Whether the first frames missed a wire that now shows far ahead of the one tip that they had."""
        return self._lone and bool(np.isfinite(tips_mm).all()) and math.dist(tips_mm[0], self.foremost_mm) > REACH_MM

    def drive(self, ordered_mm: np.ndarray, moved_mm: np.ndarray, time_s: float) -> None:
        """Since the last frame: what the robot has taken on, and what it has done."""
        for device, ordered, moved in zip(self.devices, ordered_mm.tolist(), moved_mm.tolist(), strict=True):
            device.counted_mm += ordered
            device.drive(moved, time_s)

    def see(self, tips_mm: np.ndarray, time_s: float) -> None:
        found = np.isfinite(tips_mm[:, 0])
        tip = _foremost(tips_mm)
        moved_mm = math.dist(tip, self.foremost_mm)
        self.moved_mm = 0.0
        if not moved_mm <= REACH_MM:  # nothing was found, or something else
            return
        if moved_mm > LEAP_MM + max(abs(device.unseen_mm) for device in self.devices):
            self.devices[GUIDEWIRE].leap()
        before = self.foremost_mm
        self.foremost_mm, self.moved_mm, self.seen_s = tip, moved_mm, time_s
        place = self._vessels.locate(tip, max(device.expected_mm for device in self.devices))
        self._outside_mm = place.outside_mm
        if self._jolted_from_mm is None:
            self._jolted_from_mm = before if self._is_jolt(moved_mm, place.progress_mm) else None
        elif math.dist(tip, self._jolted_from_mm) < moved_mm:  # it is back, so it was a stray detection
            self._jolted_from_mm = None
        if len(self.devices) == 1:
            self.devices[GUIDEWIRE].see(place.progress_mm)
        elif found.all():
            self._see_both(place, tips_mm[CATHETER], time_s)
        else:
            self._see_one(place.progress_mm, sheathed=bool(found[CATHETER]))

    def doubt(self, leeway_mm: float, view_is_checked: bool) -> str:
        """What the frames show that should not be, if anything."""
        if self._jolted_from_mm is not None and not view_is_checked:
            return "the tip leapt, and the view is too blank to tell whether the camera moved: put marks in it"
        if self._outside_mm > OUTSIDE_MM:
            return (
                f"the tip is seen {self._outside_mm:.0f} mm outside the vessels: "
                "the view or the scenario does not fit the calibration, or something else is tracked"
            )
        both_hasty = sum(device.is_hasty for device in self.devices) == 2
        if fault := next(filter(None, (device.fault(leeway_mm, both_hasty) for device in self.devices)), ""):
            return fault
        if self._lone and self.devices[-1].counted_mm - self._first_catheter_mm > self._limits.stall_mm:
            return f"lost track: the catheter is driven, and may not be what is tracked{ONE_TIP}"
        if self._lead_mm() > max(self._limits.lead_mm, self._first_lead_mm) - NEAR_LIMIT_MM + leeway_mm:
            for device, way in zip(self.devices, (-1, 1), strict=False):
                if device.went_against(way) > AGAINST_MM:
                    return device.wrong_way()
        return ""

    def stall(self, device: int, way: int) -> str:
        return self.devices[device].stall(way) + ONE_TIP * self._lone

    @property
    def _lone(self) -> bool:
        """Whether two devices have only ever shown one tip."""
        return len(self.devices) == 2 and not self._placed

    def _is_jolt(self, moved_mm: float, progress_mm: float) -> bool:
        """Whether the foremost tip's step went aside or back, as when the whole image shifts. A bow springs forward."""
        leader = max(self.devices, key=lambda device: device.expected_mm)
        driven_mm = max(device.on_its_way_mm for device in self.devices)
        forward_mm = min(max(progress_mm - leader.seen_mm, 0), leader.unanswered_mm(1))
        return math.sqrt(max(moved_mm**2 - (forward_mm + driven_mm) ** 2, 0)) > JOLT_MM

    def _counted_lead_mm(self) -> float:
        return self.devices[GUIDEWIRE].counted_mm - self.devices[-1].counted_mm

    def _lead_mm(self) -> float:
        return self.devices[GUIDEWIRE].seen_mm - self.devices[-1].seen_mm

    def _see_both(self, place: Place, catheter_mm: np.ndarray, time_s: float) -> None:
        wire, catheter = self.devices
        behind = self._vessels.locate(catheter_mm, catheter.expected_mm if self._placed else None)
        if not self._placed:
            wire.lies_back(max(wire.expected_mm - place.progress_mm, 0))
            wire.spare_mm, self._placed = 0.0, True
            if abs(behind.progress_mm - catheter.expected_mm) > MERGED_MM:
                catheter = self.devices[CATHETER] = Response(catheter.name, behind, self._limits, time_s)
            self._first_lead_mm = max(self._first_lead_mm, place.progress_mm - behind.progress_mm)
        wire.see(place.progress_mm)
        catheter.see(behind.progress_mm)
        self._uncounted_lead_mm = wire.expected_mm - catheter.expected_mm - self._counted_lead_mm()

    def _see_one(self, progress_mm: float, sheathed: bool) -> None:
        wire, catheter = self.devices
        if sheathed:  # pushing counts only with a proven catheter, or a still line would be pushed at without end
            wire.lies_back(max((wire.expected_mm if catheter.proven else wire.seen_mm) - progress_mm, 0))
        lead_mm = self._counted_lead_mm() + self._uncounted_lead_mm
        if lead_mm < (LEVEL_MM if sheathed else -LEVEL_MM):
            catheter.see(progress_mm)
            wire.reckon(progress_mm)
            return
        wire.see(progress_mm)
        if sheathed and catheter.expected_mm > progress_mm - MERGED_MM:
            catheter.see(min(catheter.expected_mm, progress_mm))
        elif not self._visible_from_mm < catheter.expected_mm < progress_mm - MERGED_MM:
            catheter.reckon(progress_mm)
