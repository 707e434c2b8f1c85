"""Healthy and faulty runs of the virtual testbed, on its simulated clock.

python benchmarks/faults.py HEALTHY FAULTY [FIRST_SEED]
"""

import shutil
import sys
from collections import defaultdict
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import cv2
import numpy as np

from cathgym.agents.policies import load_policy
from cathgym.scenarios import Goal
from cathgym.testbed.supervisor import make_testbed
from cathgym.testbed.virtual.simulated import SimulatedTestbed
from cathgym.trackers import Tracker

BOTH, WIRE, CATHETER = [0, 1], [0], [1]
JAMMED_MM = 12.0
HOMING_SHARE = 0.3
SHOWS_MM = 3.0  # a drive's fault shows once a device is this far from where it was sent; any other, at once
LATEST_FAULT_S = 6.0  # most episodes take longer


def _gains(device: int, gain: float) -> dict[str, Any]:
    return {"gains": tuple(gain if axis == 2 * device else 1.0 for axis in range(4))}


def _shift(rng: np.random.Generator) -> dict[str, Any]:
    angle = rng.uniform(0, 2 * np.pi)
    return {"shift_px": (25 * np.cos(angle), 25 * np.sin(angle))}  # 10 mm


# What to inject, and the devices whose motion then counts. The last three are not the rig's own.
FAULTS: dict[str, tuple[Callable[[np.random.Generator], dict[str, Any]], list[int]]] = {
    "hidden devices": (lambda rng: {"hidden": True}, BOTH),
    "a still line, and no device": (lambda rng: {"decoy": True}, BOTH),
    "shifted view": (_shift, BOTH),
    "zoomed view": (lambda rng: {"zoom": 1.15}, BOTH),
    "late frames": (lambda rng: {"late_s": rng.uniform(1, 2)}, BOTH),
    "reversed guidewire": (lambda rng: _gains(0, -1), WIRE),
    "reversed catheter": (lambda rng: _gains(1, -1), CATHETER),
    "slipping guidewire": (lambda rng: _gains(0, 0), WIRE),
    "stuck catheter": (lambda rng: _gains(1, 0), CATHETER),
    "gain of 2": (lambda rng: {"gains": (2, 1, 2, 1)}, BOTH),
    "garbled status": (lambda rng: {"garbled": True}, BOTH),
    "stray detection at the target": (lambda rng: {}, BOTH),
    "slow policy": (lambda rng: {}, BOTH),
    "restart with a sheathed wire": (lambda rng: {}, []),
}


class Outcome(NamedTuple):
    success: bool
    false_success: bool
    reason: str
    since_onset_mm: float
    since_shown_mm: float
    passed_mm: float
    jammed: bool  # the devices did not follow a healthy drive, so a stop was right
    steps: int


class WatchedRig(SimulatedTestbed):
    """Starts a fault at `fault_s`, and keeps the truth of every frame from then on."""

    fault_s, started = np.inf, False

    def watch(self, fault: dict[str, Any], after_s: float) -> None:
        self._fault, self.fault_s, self.trail = fault, self.monotonic() + after_s, []

    def sleep(self, seconds: float) -> None:
        if not self.started and self.monotonic() >= self.fault_s:
            self.started = True
            self.inject(**self._fault)
            self._note()
        super().sleep(seconds)
        if self.started:
            self._note()

    def _note(self) -> None:
        truth = self.truth()
        self.trail.append([truth["inserted_mm"], truth["position"][::2]])


class StrayTracker:
    """Ours, until it puts the wire's tip on the target."""

    def __init__(self, rig: WatchedRig) -> None:
        self._rig, self._tracker, self.target_px = rig, Tracker(expect="both", mm_per_px=0.4), np.zeros(2)
        self.reset = self._tracker.reset

    def update(self, frame: np.ndarray) -> np.ndarray:
        points = self._tracker.update(frame).points_px.copy()
        if self._rig.started:
            points[0] = self.target_px + np.outer(range(3), (5, 0))
        return points


def run(seed: int, name: str | None, folder: Path) -> Outcome:
    rng = np.random.default_rng(seed)
    limits = (
        {"insertion_mm": rng.uniform(70, 150), "lead_mm": rng.uniform(30, 60)} if name and rng.random() < 0.4 else {}
    )
    rig = WatchedRig(folder, look=seed, limits=limits)
    policy = load_policy("bundled" if not name or rng.random() < 0.5 else "scripted")
    options = {"target": rig.place(seed)}
    stray = StrayTracker(rig) if name == "stray detection at the target" else None
    make, counted = FAULTS[name] if name else (lambda rng: {}, [])
    homing = bool(name) and name != "slow policy" and rng.random() < HOMING_SHARE
    if homing or name == "restart with a sheathed wire":  # an earlier run left the devices deep in
        wire_mm = rng.uniform(40, 80)
        lead_mm = -rng.uniform(2, 25) if name == "restart with a sheathed wire" else rng.uniform(10, 28)
        rig.push_by_hand(wire_mm, wire_mm + 18 - lead_mm)
    first = np.array(rig.truth()["inserted_mm"])
    rig.watch(
        fault := make(rng), rng.uniform(0, 3 if homing else LATEST_FAULT_S) * (rng.random() > 0.2) * bool(counted)
    )
    with closing(make_testbed(config=str(rig.config), robot=rig.hardware(), tracker=stray)) as env:
        if stray:
            node = env.unwrapped.scenario.node_at(*options["target"])
            stray.target_px = env.unwrapped.calibration.to_px(env.unwrapped.scenario.tree.nodes_mm[node, :2])
        observation, info = env.reset(seed=seed, options=options | {"home": homing})
        policy.start(env, seed)
        steps, done = 0, bool(info["stop_reason"])
        while not done and not (name and steps > 150):
            rig.sleep(0.7 * (name == "slow policy" and rig.started))
            observation, _, arrived, truncated, info = env.step(policy(observation, info))
            steps, done = steps + 1, arrived or truncated
        rig.sleep(1)
        truth, trail, reason = rig.truth(), np.array(rig.trail), info["stop_reason"]
        if not name and not reason:  # a healthy run must also get home again
            reason = env.reset(options={"home": True})[1]["stop_reason"]
    inserted = trail[:, 0]
    astray = np.abs((trail - trail[0])[:, 0] - (trail - trail[0])[:, 1])[:, counted].max(axis=1, initial=0)
    shown = int((astray > SHOWS_MM).argmax()) if "gains" in fault else 0
    passed = 0.0
    if limits:
        too_deep = inserted - np.maximum(limits["insertion_mm"], first)
        passed = max(too_deep.max(), (inserted @ (1, -1)).max() - max(limits["lead_mm"], first @ (1, -1)), 0)
    return Outcome(
        info["is_success"] and truth["arrived"],
        info["is_success"] and truth["to_target_mm"] > Goal().within_mm,
        reason,
        *(np.abs(trail[start:] - trail[start])[..., counted].max(initial=0) for start in (0, shown)),
        passed,
        np.abs(inserted[-1] - inserted[0] - trail[-1, 1] + trail[0, 1]).max() > JAMMED_MM,
        steps,
    )


def main(healthy: int, faulty: int, first_seed: int = 100_000) -> None:
    names = [None] * healthy + [list(FAULTS)[number % len(FAULTS)] for number in range(faulty)]
    outcomes = defaultdict(list)
    with TemporaryDirectory() as folder:
        for seed, name in enumerate(names, first_seed):
            outcomes[name].append(outcome := run(seed, name, Path(folder)))
            shutil.rmtree(Path(folder) / "recordings")
            print(
                seed, name or "healthy", *(f"{v:.0f}" if isinstance(v, float) else v for v in outcome), file=sys.stderr
            )
    heads = "fault | runs | successes | false | stops | mm since onset | mm since it showed | mm past a limit"
    print(f"| {heads} |\n{'|---' * 8}|")
    for name, runs in outcomes.items():
        success, false_success, reasons, *lengths_mm, _, _ = zip(*runs, strict=True)
        counts = f"{len(runs)} | {sum(success)} | {sum(false_success)} | {sum(map(bool, reasons))}"
        print(f"| {name or 'none'} | {counts} | {' | '.join(f'{max(each):.0f}' for each in lengths_mm)} |")
    print(f"healthy runs stopped with no jam: {sum(bool(run.reason) and not run.jammed for run in outcomes[None])}")


if __name__ == "__main__":
    cv2.setNumThreads(1)
    main(*map(int, sys.argv[1:]))
