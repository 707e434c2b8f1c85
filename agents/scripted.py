"""`scripted`: an operator with a roadmap, who advances, and after a wrong turn or a stall pulls back and tries anew."""

from typing import Any

import gymnasium as gym
import numpy as np

from cathgym.envs.observation import FULL_MOVE
from cathgym.scenarios import Scenario
from cathgym.scenarios.tree import rows_at

STEP_MM = float(FULL_MOVE[0])
P = dict(astray=0.3, astray0=0.5, window=6.0, stall=1.2, stallr=3.0, back=0.4, backr=0.6, slow=0.7, slow0=1.0, zone=1.0, zoner=1.0,
  look=1.0, lookr=0.5, aim=0.9, gain=3.0, spin=0.25, still=0.25, l0=0.2, l1=1.0, l2=3.0, l3=6.0, cruise=2.0, past=1.5, fast=0.9, caim=1.0, spinrate=0.6, turn=0.7, deep=0.15, slowmax=0.7, pull=0.4)


class Roadmap:
    """The way to the target and on beyond it, in the viewing plane, with a point every half millimetre."""

    def __init__(self, scenario: Scenario, target: int) -> None:
        tree = scenario.tree
        span = tree.spans[tree.branches[tree.branch_of[target]].name]
        route = tree.route(span.stop - 1)
        depths = tree.depth_mm[route]
        self.depth_mm = np.arange(0, depths[-1], 0.5)
        rows = rows_at(np.column_stack([scenario.project(tree.nodes_mm[route])[:, :2], tree.nodes_mm[route, 3]]), depths, self.depth_mm)
        self.points_mm, self.radius_mm = rows[:, :2], rows[:, 2]
        self.target_mm = tree.depth_mm[target]
        joints = tree.parents[[span.start for span in tree.spans.values()][1:]]
        on_route = joints[np.isin(joints, route)]
        self.forks_mm = np.unique(tree.depth_mm[on_route])
        self.turns_mm = depths[:-1][np.diff(tree.branch_of[route]) != 0]

    def index(self, depth_mm: float) -> int:
        return min(max(int(depth_mm * 2), 0), len(self.depth_mm) - 1)

    def place(self, tip: np.ndarray, expected_mm: float) -> tuple[float, float, float]:
        """How far along the way a tip is, how far outside its vessel, and that vessel's radius."""
        near = slice(self.index(expected_mm - 60), self.index(expected_mm + 60) + 1)
        gaps, depths, radii = np.hypot(*(self.points_mm[near] - tip).T), self.depth_mm[near], self.radius_mm[near]
        off = np.abs(depths - expected_mm)
        at = int(np.argmin(gaps + 0.1 * off + 0.5 * np.maximum(off - P["window"] - radii, 0)))
        around = np.abs(depths - depths[at]) <= 2 * radii + 2
        return float(depths[at]), float((gaps - radii)[around].min()), float(radii[at])


class Scripted:
    leader = 0

    def __init__(self) -> None:
        self.env_settings: dict[str, Any] = {}

    def start(self, env: gym.Env, seed: int) -> None:
        self._rng, self._size = np.random.default_rng(seed), gym.spaces.flatdim(env.action_space)
        scenario = env.get_wrapper_attr("scenario")
        self._map = Roadmap(scenario, env.get_wrapper_attr("task").node)
        self._at = np.array([device.start_mm for device in scenario.devices], float)
        wire = scenario.guidewire
        self._reach = max([end for end, s in zip(wire.ends_mm, wire.sections) if s.bend_deg] + [6])
        self._delivers = scenario.goal.index == 1
        self._best, self._pushed, self._back_to, self._strayed, self._pulled = 0.0, 0.0, None, 0, 0
        self._good = self._at[self.leader]
        self._moved = np.zeros(2)
        self._fork = -1e9
        self._lead, self._turns, self._mode = P["cruise"] * self._reach, np.ones(2), "aim"
        self._cbest, self._cpushed = 0.0, 0.0

    def _retry(self, radius: float, stalled: bool) -> None:
        rng, forks = self._rng, self._map.forks_mm
        before = forks[forks <= self._good + radius]
        fork = before[-1] if len(before) else self._good
        if self._good - fork > 3 * self._reach + 4 * radius and rng.random() > P["deep"]:
            fork = self._good
        elif len(before) > 1 and rng.random() < P["deep"] and fork - before[-2] < 3 * self._reach + 4 * radius:
            fork = before[-2]
        self._fork = fork
        radius = self._map.radius_mm[self._map.index(fork)]
        self._back_to = min(fork, self._good) - rng.uniform(0, 2) * (P["back"] * self._reach + P["backr"] * radius) + 0.5 * radius
        self._turns = rng.choice([-1, 1], 2) * rng.uniform(0, 1, 2)
        self._lead = self._reach * rng.choice([P["l0"], P["l1"], P["l2"], P["l3"]])
        u = rng.random()
        self._mode = "spin" if u < P["spin"] else "still" if u < P["spin"] + P["still"] else "aim"
        self._pulled = 0

    def __call__(self, observation: np.ndarray, info: dict[str, Any]) -> np.ndarray:
        points, found, roadmap, k = info["points_mm"], info["found"], self._map, self.leader
        placed = [roadmap.place(points[d, 0], self._at[d] + 0.7 * self._moved[d]) for d in (0, 1)]
        seen = found[1] or self._size == 2
        self._at = np.array([placed[0][0], placed[1][0] if seen else self._at[1] + self._moved[1]])
        at, outside, radius = placed[k]
        astray = outside > P["astray"] * min(radius, 5) + P["astray0"]
        self._strayed = self._strayed + 1 if astray else 0
        if outside < 0.3:
            self._good = at
        self._best, self._pushed = (at, 0.0) if at > self._best + 0.5 else (self._best, self._pushed + max(self._moved[k], 0.5))
        behind = self._at[1]
        self._cbest, self._cpushed = (behind, 0.0) if behind > self._cbest + 0.5 else (self._cbest, self._cpushed + max(self._moved[1], 0))
        patience = P["stall"] * self._reach + P["stallr"] * radius
        parked = self._delivers and k == 0 and self._good >= min(roadmap.target_mm + P["past"] * self._reach, roadmap.depth_mm[-1] - 3)
        beyond = self._delivers and k == 0 and self._good > roadmap.target_mm + 1
        stalled = self._pushed > patience
        parked = parked or (beyond and (astray or stalled))
        if self._back_to is None:
            if parked:
                if self._cpushed > 3 * patience + 30:
                    self._good = behind
                    self._retry(radius, True)
            elif self._strayed > 1 or stalled:
                self._retry(radius, stalled)
        out = found[0] or self._size == 2
        lead = self._lead
        if self._back_to is None and at - self._fork > 2 * self._lead + 2 * self._reach + 2 * radius:
            self._mode, lead = "aim", P["cruise"] * self._reach
        follow = (self._at[0] - self._at[1] - lead) / STEP_MM / 1.5
        if self._back_to is not None:
            self._pulled += 1
            speed = -np.clip((at - self._back_to) / STEP_MM + 2 * astray, P["pull"], 1)
            if (not astray and at <= self._back_to + 0.5 and self._pulled > 1) or self._pulled > 60 or (at < 10 and self._pulled > 3):
                self._back_to = None
            self._best, self._pushed, self._cbest, self._cpushed, self._strayed = at, 0.0, behind, 0.0, 0
            other = np.clip(speed + follow, -1, 0 if astray else 1) if out else -1
            action = [speed if out else 0, P["turn"] * self._turns[0], other, P["turn"] * self._turns[1]]
            if k:
                action = [speed, 0, speed, action[3]]
        elif parked:
            action = [-0.1 * (self._cpushed > patience) if out else 0.5, 0, np.clip((roadmap.target_mm + 2 - behind) / STEP_MM, -1, 1) if abs(roadmap.target_mm - behind) > 1 else .3, 0.5 * (self._cpushed > 8)]
        else:
            turns = [self._turn(points[d], placed[d], d) for d in (0, 1)]
            ahead = np.append(roadmap.turns_mm, self._fork) - at
            zone = P["zone"] * self._reach + P["zoner"] * radius
            careful = ((ahead < zone) & (ahead > -zone)).any()
            speed = min((P["slow"] * radius + P["slow0"]) / STEP_MM, P["slowmax"]) if careful else min(P["fast"], (1.5 * radius + 1) / STEP_MM)
            other = np.clip(speed + follow, -1, 1) if out else -0.5
            action = [speed, turns[0], other, turns[1]]
            if k:
                action = [speed - found[0], 0, speed, turns[1]]
        action = np.clip(action, -1, 1)
        self._moved = action[::2] * STEP_MM
        return action.astype(np.float32)[: self._size]

    def _turn(self, points: np.ndarray, placed: tuple[float, float, float], device: int) -> float:
        way = np.copysign(1, self._turns[device])
        if self._mode == "still":
            return 0.0
        if self._mode == "spin":
            return way * P["spinrate"] * (device == self.leader)
        at, _, radius = placed
        ahead = self._map.points_mm[self._map.index(at + P["look"] * self._reach + P["lookr"] * radius)] - points[2]
        heading = points[0] - points[2]
        aim = float(ahead @ heading / (np.linalg.norm(ahead) * np.linalg.norm(heading) + 1e-9))
        return way * float(np.clip((P["aim"] - aim) * P["gain"], 0, 1)) * (1 if device == self.leader else P["caim"])


class CatheterOnly(Scripted):
    leader = 1
