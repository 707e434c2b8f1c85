"""One device: what its drive was told, against what its tip did. Lengths are mm along the vessel."""

from collections import deque

import numpy as np

from cathgym.scenarios.devices import MIN_INSERTION_MM
from cathgym.testbed.config import Limits
from cathgym.testbed.supervision.vessels import Place

ANSWER_MM, ANSWER_STEP_MM = 3.0, 1.2  # a tip has answered once it has come this far, in steps that count up to this
UNPROVEN_MM = 13.0  # of drive, within which a tip must first answer
LEAST_GAIN = 0.5  # a device that bows along an outer wall gains about this much on the shortest way
GAIN_SPREAD = 0.2  # of a healthy drive, above 1
SWING_MM = 6.0  # by which turning a bent tip, or the other device, can move it on
BACKLASH_MM = 8.0  # strokes up to this long may leave a tip standing
FIRST_BOW = 0.08  # of the way in: length that may lie spare in a device when it is first seen
HASTE, HASTY_FRAMES = 1.5, 3  # a tip that goes this many times as fast as its drive, in so many frames
LATEST_S = 2.5  # frames that are later than this look like a stall
LAG_MM = 1.0  # of tracking error in a lag
TRAIL_STEP_MM, TRAIL_POINTS = 0.3, 200


class Response:
    """A device's spare length lies in bows, so its tip may fall behind the drive and catch up, but never get ahead."""

    def __init__(self, name: str, place: Place, limits: Limits, time_s: float) -> None:
        self.name, self._limits = name, limits
        self.counted_mm = max(place.progress_mm, place.depth_mm)  # inserted, by the commands alone
        self.seen_mm = place.progress_mm  # or reckoned, while there is a reason not to see it
        self.unseen_mm = 0.0  # driven since then
        self.spare_mm = 0.0  # by which a wire that has only been hidden may lie farther back
        self.proven = False  # whether it has ever answered
        self._answered_mm = 0.0
        self._bow_mm = FIRST_BOW * place.progress_mm
        self._hasty = self._hasty_way = 0
        self._hidden = False
        self._stood_at_mm, self._stood_through = self.seen_mm, [0.0]  # a place, and the drive's way since it came there
        self._driven_mm = 0.0
        self._recent = deque([(time_s, 0.0)])  # when, and how far it had been driven
        self._trail = deque([(0.0, self.seen_mm)], TRAIL_POINTS)  # how far it had been driven, and where it was
        self._offset_mm = -self.seen_mm  # driven less seen, when it was last at rest

    @property
    def expected_mm(self) -> float:
        return self.seen_mm + self.unseen_mm

    @property
    def answers(self) -> bool:
        """Whether the tip has followed the commands since it last leapt."""
        return self._answered_mm >= ANSWER_MM

    @property
    def on_its_way_mm(self) -> float:
        """The most motion that the next frame may show."""
        steps = np.abs(np.diff(self._driven_within(self._limits.late_s)))
        return max(abs(self.unseen_mm), float(steps.max(initial=0)))

    @property
    def is_hasty(self) -> bool:
        return self._hasty >= HASTY_FRAMES

    @property
    def deepest_mm(self) -> float:
        """A tip that has just been too fast may be so in the frames that are still to come."""
        return max(self.counted_mm, self.expected_mm + 2 * HASTE * self.on_its_way_mm * (self._hasty > 0))

    @property
    def shallowest_mm(self) -> float:
        return max(min(self.counted_mm, self.expected_mm) - self.spare_mm, 0)

    def drive(self, moved_mm: float, time_s: float) -> None:
        """The drive has moved by this much since the last frame."""
        self._driven_mm += moved_mm
        self.unseen_mm += moved_mm
        self._recent.append((time_s, self._driven_mm))
        while self._recent[1][0] < time_s - LATEST_S - self._limits.late_s:
            self._recent.popleft()
        if moved_mm > 0:
            self._bow_mm += moved_mm * (1 + GAIN_SPREAD * (self._bow_mm < 0))
        else:  # a pull that the tip does not follow is a stall, not a gain
            self._bow_mm = max(self._bow_mm + moved_mm, min(self._bow_mm, 0))

    def see(self, progress_mm: float) -> None:
        step = progress_mm - self.seen_mm
        self._bow_mm -= step
        steps = np.diff(self._driven_within(self._limits.late_s))
        along, against = (max(way * np.sign(step) * steps, default=0) for way in (1, -1))
        gained = min(abs(step), along, ANSWER_STEP_MM) if along > 0 else -min(abs(step), against)
        self._answered_mm = float(np.clip(self._answered_mm + gained, 0, 2 * ANSWER_MM))
        self.proven |= self.answers
        if abs(steps[-1:].sum()) > TRAIL_STEP_MM:  # the count stands while the robot is held
            hasty = along > 0 and abs(step) > HASTE * along + LAG_MM / 4
            self._hasty = max(self._hasty + 1 if hasty else self._hasty - 1, 0)
            self._hasty_way = int(np.sign(step)) if hasty else self._hasty_way
        if abs(progress_mm - self._stood_at_mm) > ANSWER_MM / 2:
            self._stood_at_mm, self._stood_through = progress_mm, [self._driven_mm]
        elif abs(self._driven_mm - self._stood_through[-1]) >= TRAIL_STEP_MM:
            self._stood_through = [*self._stood_through[-TRAIL_POINTS:], self._driven_mm]
        self._hidden = False
        shown_mm = self._recent[-min(len(self._recent), 2)][1]  # a frame shows the drive as it was about a step ago
        self._note(progress_mm, shown_mm)

    def reckon(self, at_most_mm: float) -> None:
        """There is a reason not to see the tip, as long as it lies no farther than this."""
        self._bow_mm = FIRST_BOW * self.seen_mm + ANSWER_MM  # it may show again anywhere within this
        self._stood_at_mm, self._hidden = np.inf, True
        self._stood_through = [self._driven_mm]
        self._note(min(self.expected_mm, at_most_mm), self._driven_mm)

    def leap(self) -> None:
        """The tip has jumped, so it may be something else."""
        self._answered_mm = 0.0

    def lies_back(self, by_mm: float) -> None:
        """A hidden wire turns out to lie farther back than was assumed."""
        by_mm = min(by_mm, self.spare_mm)
        self.spare_mm -= by_mm
        self.counted_mm = max(self.counted_mm - by_mm, MIN_INSERTION_MM)
        self.seen_mm -= by_mm
        self._offset_mm += by_mm
        self._trail = deque([(driven, seen - by_mm) for driven, seen in self._trail], TRAIL_POINTS)

    def rest(self) -> None:
        """The robot stands, and the frames have caught up."""
        self._offset_mm = self._driven_mm - self.expected_mm

    def room(self, way: int) -> float:
        """How much farther it may be driven in (1) or out (-1) before the tip has to follow."""
        limit = self._limits.stall_mm if self.proven else min(self._limits.stall_mm, UNPROVEN_MM)
        return max(limit - self.unanswered_mm(way), 0)

    def unanswered_mm(self, way: int) -> float:
        """By how much the tip has lately failed to follow the drive in (1) or out (-1)."""
        driven, seen = np.transpose(self._trail)
        unanswered = way * (self._driven_mm - driven) - np.maximum(way * (self.seen_mm - seen), 0) / LEAST_GAIN
        return max(float(unanswered.max()), 0)

    def lag_s(self) -> float:
        """How long ago the drive had the tip where it is seen, or 0 if it never did. Backlash or a bow looks alike."""
        times, driven = np.transpose(self._recent)[:, ::-1]
        at = self.seen_mm + self._offset_mm
        passed = (np.minimum.accumulate(driven) - LAG_MM < at) & (at < np.maximum.accumulate(driven) + LAG_MM)
        return float(times[0] - times[max(passed.argmax() - 1, 0)])

    def fault(self, leeway_mm: float, both_are_hasty: bool) -> str:
        """Motion that the commands cannot explain. With leeway, only what goes that much farther."""
        driven = self._driven_within(np.inf)
        if self._bow_mm < -SWING_MM - leeway_mm:
            if np.ptp(driven) < LAG_MM:
                return f"the {self.name}'s tip moved with no command: is something else tracked, or was it touched?"
            return self.wrong_way() if self.went_against(-1) > ANSWER_MM else self._too_far()
        if not self.proven and max(self.went_against(1), self.went_against(-1)) > SWING_MM + leeway_mm:
            return self.wrong_way()
        if leeway_mm:
            return ""
        # Going in, a bow that straightens is hasty too, but only as long as it lasts, and in one device.
        if self.is_hasty and (self._hasty_way < 0 or both_are_hasty or self._bow_mm < -LAG_MM):
            return self._too_far()
        to_and_fro = np.abs(np.diff(self._stood_through)).sum() > self._limits.stall_mm + LAG_MM
        return self.stall(1) if to_and_fro and np.ptp(self._stood_through) > BACKLASH_MM else ""

    def stall(self, way: int) -> str:
        """Why there is no room."""
        if abs(self.unseen_mm) > ANSWER_MM:
            return f"lost track: the {self.name}'s tip is not seen while it is driven"
        if self._hidden:
            return f"stall: the {self.name} does not come out of the catheter: pull that back until the wire shows"
        if self.went_against(way) > SWING_MM:
            return self.wrong_way()
        if self.proven:
            return f"stall: the {self.name}'s tip has stopped following its drive: it is stuck, or the drive slips"
        return (
            f"stall: the {self.name}'s tip does not answer commands: "
            "its drive slips or is off, or something else is tracked"
        )

    def went_against(self, way: int) -> float:
        """How far the tip has gone the other way, over the last stretch that it was driven in this one."""
        driven, seen = way * np.transpose(self._trail)[:, ::-1]
        stretch = np.cumprod(np.diff(driven, prepend=way * self._driven_mm) < TRAIL_STEP_MM) > 0
        stretch &= way * self._driven_mm - driven > LAG_MM
        return float((seen[stretch] - way * self.seen_mm).max(initial=0))

    def wrong_way(self) -> str:
        return f"the {self.name}'s tip moves the wrong way: check the sign of its entry in robot.scales"

    def _note(self, progress_mm: float, driven_mm: float) -> None:
        self.seen_mm, self.unseen_mm = progress_mm, 0.0
        if abs(driven_mm - self._trail[-1][0]) >= TRAIL_STEP_MM and self._bow_mm > -SWING_MM:
            self._trail.append((driven_mm, progress_mm))

    def _driven_within(self, span_s: float) -> np.ndarray:
        """From the last frame before that span."""
        times, driven = np.transpose(self._recent)
        return driven[max(np.searchsorted(times, times[-1] - span_s) - 1, 0) :]

    def _too_far(self) -> str:
        return f"the {self.name}'s tip moves farther than it is told to: check its entry in robot.scales"
