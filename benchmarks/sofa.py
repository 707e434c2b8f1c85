"""The rod against recorded runs of SOFA with BeamAdapter: `python benchmarks/sofa.py RUNS ARCHES`.

RUNS holds `index.json` and a CSV for each run, and ARCHES the stEVE arches that they name. The rod is given each run's
inserted length and rotation, and its tip is compared with SOFA's at every step. The last line printed is JSON, for
the rod set up as SOFA's scene is.
"""

import argparse
import json
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cathgym.physics.rod.engine import RodEngine
from cathgym.scenarios import Branch, Device, Scenario, Section, Target, VesselTree
from cathgym.scenarios.devices import MIN_INSERTION_MM
from cathgym.scenarios.scenario import DRIVE_FORCE_N

STEP_S, LAG_S = 0.132, 0.2  # SOFA's damping time, by which its rotation also lags the command
CLEARANCE_MM = 0.3  # between the wire's centreline and the wall
WIRE = [
    Section(length_mm=15.2, diameter_mm=2 * CLEARANCE_MM, stiffness_n_mm2=524, bend_deg=np.degrees(15.2 / 12.1)),
    Section(length_mm=435, diameter_mm=2 * CLEARANCE_MM, stiffness_n_mm2=2464),
]
NO_CATHETER = [Section(length_mm=10, diameter_mm=2.01 * CLEARANCE_MM, stiffness_n_mm2=1e-9)]
PARENTS = {"aorta": None, "rcca": "bct", "rsa": "bct"}  # the others leave the aorta
DEPTHS_MM = ((0, 100), (100, 160), (160, np.inf))
# Each setup adds to the one before. Every figure is from SOFA's scene, and none is fitted.
NO_SLIP_N, CLAMPED = 1e9, {"grip_mm": 0.0, "poisson_ratio": 0.49}
DAMPED = {"damping_steps": LAG_S / STEP_S, "tolerance_mm": 0.01, "iterations": 40}
SETUPS = {
    "as the environments run it": (DRIVE_FORCE_N, {}),
    "with SOFA's drive, which never slips": (NO_SLIP_N, CLAMPED),
    "and with its damping, solved to 0.01 mm": (NO_SLIP_N, CLAMPED | DAMPED),
}


class Replay(NamedTuple):
    depths_mm: np.ndarray  # inserted at each step
    gaps_mm: np.ndarray  # between the two tips
    same_vessel: bool


def arch_scenario(path: Path) -> Scenario:
    """As SOFA has it: nothing is joined, moved or smoothed, and the wire is clamped at the insertion point."""
    arch = json.loads(path.read_text())
    rows = {branch["name"]: np.array(branch["xyzr"]) for branch in arch["branches"]}
    rows["aorta"] = rows["aorta"][np.linalg.norm(rows["aorta"][:, :3] - arch["insertion_point"], axis=1).argmin() :]
    branches = []
    for name, own in rows.items():
        if parent := PARENTS.get(name, "aorta"):  # some start on its wall: link those by a thread that no wire fits
            gaps = np.linalg.norm(rows[parent][:, :3] - own[0, :3], axis=1)
            if gaps.min() > rows[parent][gaps.argmin(), 3] - 0.2:
                own = np.vstack([own[0] + (rows[parent][gaps.argmin()] - own[0]) * [0.1, 0.1, 0.1, 0], own])
        branches.append(Branch(name, own, parent))
    devices = (Device(length_mm=450, start_mm=MIN_INSERTION_MM, sections=each) for each in (WIRE, NO_CATHETER))
    return Scenario(path.stem, VesselTree(branches), (Target(branch="aorta", from_mm=0, to_mm=1),), *devices)


def vessel_at(tree: VesselTree, point: np.ndarray) -> str:
    """The one that it lies deepest in."""
    depths_mm = tree.nodes_mm[:, 3] - np.linalg.norm(tree.nodes_mm[:, :3] - point, axis=1)
    return tree.branches[tree.branch_of[depths_mm.argmax()]].name


def start_rotation(rod: RodEngine, scenario: Scenario, bend_direction: np.ndarray) -> float:
    """The rotation at which the free tip curls toward a direction."""
    entry, axis, curls = scenario.tree.entry_mm, scenario.tree.entry_direction, []
    toward = bend_direction - bend_direction @ axis * axis
    for angle in (0, np.pi / 2):
        rod.reset(scenario, np.full(2, MIN_INSERTION_MM), np.array([angle, 0]))
        curls.append((rod.nodes_mm[-1] - entry) @ toward)
    return float(np.arctan2(curls[1], curls[0]))


def replay(rod: RodEngine, scenario: Scenario, run: dict, table: np.ndarray) -> Replay:
    turned = start_rotation(rod, scenario, np.array(run["bend_direction"]))
    rod.reset(scenario, np.full(2, MIN_INSERTION_MM), np.array([turned, 0]))
    theirs = np.column_stack([table[f"tip_{axis}"] for axis in "xyz"])
    ours, lagged = [], table["rotation_rad"][0]
    for before, row in zip(table[np.maximum(np.arange(len(table)) - 1, 0)], table, strict=True):
        # The lag's exact answer to a command that rises evenly through the step.
        behind = (row["rotation_rad"] - before["rotation_rad"]) * LAG_S / STEP_S
        now = row["rotation_rad"] - behind + (lagged - before["rotation_rad"] + behind) * np.exp(-STEP_S / LAG_S)
        rod.step(np.array([row["length_mm"] - rod.inserted_mm[0], 0]), np.array([now - lagged, 0]))
        ours.append(rod.nodes_mm[-1].copy())
        lagged = now
    inserted = table["length_mm"] >= MIN_INSERTION_MM  # the rod is never shorter
    gaps = np.linalg.norm(np.array(ours) - theirs, axis=1)
    same = vessel_at(scenario.tree, ours[-1]) == vessel_at(scenario.tree, theirs[-1])
    return Replay(table["length_mm"][inserted], gaps[inserted], same)


def main(runs: Path, arches: Path) -> None:
    index = json.loads((runs / "index.json").read_text())
    tables = [np.genfromtxt(runs / f"{run['name']}.csv", delimiter=",", names=True) for run in index]
    scenarios = {name: arch_scenario(arches / name) for name in {run["arch"] for run in index}}
    print("| the rod | median | 90th percentile | median by depth | same last vessel |")
    for title, (drive_force_n, settings) in SETUPS.items():
        replays = [
            replay(RodEngine(**settings), replace(scenarios[run["arch"]], drive_force_n=drive_force_n), run, table)
            for run, table in zip(index, tables, strict=True)
        ]
        depths, gaps = np.concatenate([[one.depths_mm, one.gaps_mm] for one in replays], axis=1)
        median, p90 = np.percentile(gaps, [50, 90]).round(2).tolist()
        by_depth = ", ".join(f"{np.median(gaps[(low <= depths) & (depths < high)]):.1f}" for low, high in DEPTHS_MM)
        same = sum(one.same_vessel for one in replays)
        print(f"| {title} | {median} mm | {p90} mm | {by_depth} mm | {same} of {len(index)} |", flush=True)
    print(json.dumps({"runs": len(index), "median_mm": median, "p90_mm": p90, "same_vessel": same}))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path)
    parser.add_argument("arches", type=Path)
    main(**vars(parser.parse_args()))
