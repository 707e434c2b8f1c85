"""An operator with a roadmap: advance, and after a wrong turn or a stall pull back and try in another way.

It knows the anatomy and the target, and sees the devices only through `info["points_mm"]`. Its lengths are counted in
hooks, the length of the wire's bent end, so that it suits an aorta and a brain alike.
"""

from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np

from cathgym.agents.roadmap import Place, Roadmap
from cathgym.envs.observation import FULL_MOVE
from cathgym.trackers.types import CATHETER, GUIDEWIRE

STEP_MM = float(FULL_MOVE[0])
LEAST_HOOK_MM, WIDE_MM = 6.0, 5.0  # a wider vessel than this radius counts as one of it
ON_WAY_MM, ASTRAY_MM, ASTRAY_RADII = 0.3, 0.4, 0.3  # outside the wall of the way
PATIENCE_HOOKS, PATIENCE_RADII = 2.0, 2.0  # of pushing with no progress
CAREFUL_HOOKS, THROUGH_HOOKS, PAST_TARGET_HOOKS = 1.3, 2.0, 1.5
MOST_PULLS = 45
FAR_BACK_EVERY, FAR_BACK_HOOKS = 20, 3.0  # after so many failures, the wrong turn may have been an earlier one
AIMED, AIM_GAIN, SPIN = 0.92, 3.5, 0.7  # a tip turns until this cosine to the way ahead; or all the time, this fast
# What an attempt is drawn from, in hooks: the fields of `Attempt`, and how far to pull back before it.
LEADS, PACES, LOOKS, BACKS = (0.5, 1.3, 2.5, 5), (0.15, 0.25, 0.35), (1.3, 2), (0.2, 0.4, 0.7, 1.1)
SPIN_SHARE = 0.5
TUCKED_MM = 80.0  # inside the catheter, for a wire that is not used. Nearer, its bend would steer the catheter's end


@dataclass(frozen=True)
class Attempt:
    """One way of taking a fork. Lengths are in hooks, and pairs are ordered guidewire, catheter."""

    lead: float = 1.3  # of the wire over the catheter
    pace: float = 0.25  # in each step near a fork
    look: float = 1.3  # ahead, for the point to aim at
    spins: tuple[bool, ...] = (False, False)
    senses: tuple[float, ...] = (1.0, 1.0)  # of turning

    @classmethod
    def drawn(cls, rng: np.random.Generator) -> "Attempt":
        lead, pace, look = (rng.choice(each) for each in (LEADS, PACES, LOOKS))
        return cls(lead, pace, look, tuple(rng.random(2) < SPIN_SHARE), tuple(rng.choice([-1.0, 1.0], 2)))


class Progress:
    """How far a device has been pushed since its tip last got farther."""

    def __init__(self) -> None:
        self.best_mm = self.pushed_mm = 0.0

    def note(self, depth_mm: float, pushed_mm: float) -> None:
        self.pushed_mm += max(pushed_mm, 0)
        if depth_mm > self.best_mm + 0.5:
            self.best_mm, self.pushed_mm = depth_mm, 0.0


class Scripted:
    leader = GUIDEWIRE

    def __init__(self) -> None:
        self.env_settings: dict[str, Any] = {}

    def start(self, env: gym.Env, seed: int) -> None:
        self._rng, self._size = np.random.default_rng(seed), gym.spaces.flatdim(env.action_space)
        scenario = env.get_wrapper_attr("scenario")
        self._roadmap = Roadmap(scenario, env.get_wrapper_attr("task").node)
        self._hook_mm = max(scenario.guidewire.shaped_mm, LEAST_HOOK_MM)
        self._delivers = self.leader != scenario.goal.index == CATHETER
        self._depths_mm = np.array([device.start_mm for device in scenario.devices], float)
        self._inserted_mm, self._moved_mm = self._depths_mm.copy(), np.zeros(2)  # as commanded
        self._on_way_mm = self._depths_mm[self.leader]  # where the leading tip was last seen on the way
        self._trouble_mm, self._failures = -np.inf, 0
        self._attempt, self._progress = Attempt(), [Progress(), Progress()]
        self._to_pull_mm, self._pulls = 0.0, 0

    def __call__(self, observation: np.ndarray, info: dict[str, Any]) -> np.ndarray:
        points, wire_is_out = info["points_mm"], bool(info["found"][GUIDEWIRE]) or self._size == 2
        places = self._locate(points, bool(info["found"][CATHETER]))
        place = places[self.leader]
        radius_mm = min(place.radius_mm, WIDE_MM)
        patience_mm = PATIENCE_HOOKS * self._hook_mm + PATIENCE_RADII * radius_mm
        astray = place.outside_mm > ASTRAY_MM + ASTRAY_RADII * radius_mm
        failed = astray or self._progress[self.leader].pushed_mm > patience_mm
        parked = self._wire_is_parked(failed)
        if parked:
            failed = self._progress[CATHETER].pushed_mm > 5 * patience_mm
        if failed and not self._to_pull_mm:
            self._try_anew(place)
        elif self._failures and place.depth_mm > self._trouble_mm + THROUGH_HOOKS * (self._hook_mm + radius_mm):
            self._attempt, self._failures = Attempt(lead=max(self._attempt.lead, Attempt.lead)), 0
        if self._to_pull_mm:
            advances, turns = self._pull(astray, wire_is_out), self._pull_turns
        elif parked:
            advances, turns = self._deliver(wire_is_out, patience_mm)
        else:
            advances = self._push(place, wire_is_out)
            turns = np.array([self._turn(points[device], places[device], device) for device in (0, 1)])
        advances = np.clip(advances, -1, 1)
        self._moved_mm = STEP_MM * advances
        self._inserted_mm += self._moved_mm
        return np.column_stack([advances, turns]).astype(np.float32).ravel()[: self._size]

    def _locate(self, points: np.ndarray, catheter_is_seen: bool) -> list[Place]:
        expected_mm = self._depths_mm + 0.7 * self._moved_mm
        places = [self._roadmap.place(points[device, 0], expected_mm[device]) for device in (0, 1)]
        unseen_mm = self._depths_mm[CATHETER] + self._moved_mm[CATHETER]
        self._depths_mm[:] = places[GUIDEWIRE].depth_mm, places[CATHETER].depth_mm if catheter_is_seen else unseen_mm
        if places[self.leader].outside_mm < ON_WAY_MM:
            self._on_way_mm = places[self.leader].depth_mm
        for device, progress in enumerate(self._progress):
            progress.note(self._depths_mm[device], self._moved_mm[device])
        return places

    def _wire_is_parked(self, failed: bool) -> bool:
        """Past the target, and as far as it need go or can go."""
        roadmap = self._roadmap
        far_mm = min(roadmap.target_mm + PAST_TARGET_HOOKS * self._hook_mm, roadmap.end_mm - 3)
        return self._delivers and self._on_way_mm > roadmap.target_mm + 1 and (failed or self._on_way_mm >= far_mm)

    def _try_anew(self, place: Place) -> None:
        rng = self._rng
        self._attempt, self._failures, self._trouble_mm = Attempt.drawn(rng), self._failures + 1, self._on_way_mm
        back = rng.choice(BACKS) if self._failures % FAR_BACK_EVERY else FAR_BACK_HOOKS
        self._to_pull_mm, self._pulls = back * (self._hook_mm + place.radius_mm), 0
        self._pull_turns = rng.uniform(-SPIN, SPIN, 2) * rng.integers(2)

    def _pull(self, astray: bool, wire_is_out: bool) -> np.ndarray:
        """The length to pull counts from when the tip is back on the way."""
        self._pulls += 1
        pulled_mm = STEP_MM if astray else min(self._to_pull_mm, STEP_MM)
        if not astray:
            self._to_pull_mm -= pulled_mm
        if self._pulls >= MOST_PULLS:
            self._to_pull_mm = 0.0
        self._progress = [Progress(), Progress()]
        wire, catheter = self._with_follower(-pulled_mm / STEP_MM)
        if self.leader == GUIDEWIRE and not wire_is_out:
            return np.array([0.0, -1.0])
        return np.array([wire, min(catheter, 0) if astray else catheter])

    def _push(self, place: Place, wire_is_out: bool) -> np.ndarray:
        forks_mm = np.append(self._roadmap.turns_mm, self._trouble_mm)
        careful = np.abs(forks_mm - place.depth_mm).min() < CAREFUL_HOOKS * self._hook_mm + place.radius_mm
        pace_mm = self._attempt.pace * self._hook_mm if careful else 1.5 * place.radius_mm + 1
        advances = self._with_follower(min(pace_mm / STEP_MM, 1.0))
        if self.leader == GUIDEWIRE and not wire_is_out:
            advances[CATHETER] = -0.5
        return advances

    def _with_follower(self, advance: float) -> np.ndarray:
        """The leader's advance, and the other device's to keep its distance."""
        surplus_mm = self._depths_mm[GUIDEWIRE] - self._depths_mm[CATHETER] - self._attempt.lead * self._hook_mm
        return np.array([advance, advance + surplus_mm / (1.5 * STEP_MM)])

    def _deliver(self, wire_is_out: bool, patience_mm: float) -> tuple[np.ndarray, np.ndarray]:
        """The catheter slides over the resting wire. If it sticks, it turns, and the wire is drawn taut."""
        stuck = self._progress[CATHETER].pushed_mm > patience_mm
        left_mm = self._roadmap.target_mm + 2 - self._depths_mm[CATHETER]
        return np.array([-0.1 * stuck if wire_is_out else 0.5, left_mm / STEP_MM]), np.array([0, SPIN * stuck])

    def _turn(self, points: np.ndarray, place: Place, device: int) -> float:
        attempt = self._attempt
        if attempt.spins[device]:
            return attempt.senses[device] * SPIN
        aim_mm = self._roadmap.point_at(place.depth_mm + attempt.look * self._hook_mm + place.radius_mm / 2)
        ahead, heading = aim_mm - points[2], points[0] - points[2]
        cosine = float(ahead @ heading / (np.hypot(*ahead) * np.hypot(*heading) + 1e-9))
        return attempt.senses[device] * min(max((AIMED - cosine) * AIM_GAIN, 0.0), 1.0)


class CatheterOnly(Scripted):
    """The same operator steers the catheter, with the wire kept inside it. This shows what the wire is worth."""

    leader = CATHETER

    def _with_follower(self, advance: float) -> np.ndarray:
        surplus_mm = self._inserted_mm[GUIDEWIRE] - self._inserted_mm[CATHETER] + TUCKED_MM
        return np.array([advance - surplus_mm / STEP_MM, advance])
