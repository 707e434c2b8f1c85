"""Importing users' anatomy: `python benchmarks/anatomy.py [--anatomy FOLDER] [--episodes N] [--only PART]`.

`sizes` times the import of a large drawn surface and mask, and measures their centrelines against the drawing. `real`
imports each file in FOLDER, plays `scripted` in it, and compares our centreline of the bifurcation with VMTK's.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import trimesh
from vessels import ARCH, depths, errors, rows_in_file, surface, write_volume

from cathgym.agents.evaluation.episodes import play_seeds
from cathgym.scenarios import Scenario, load_scenario
from cathgym.scenarios.importers.proposal import propose_scenario
from cathgym.scenarios.importers.sources import read_anatomy

# The peak is the child's own: `getrusage` would count what it inherited from us.
MEASURED = """
import sys, time
from cathgym.cli import run
assert run(sys.argv[1:]) == 0
print(time.process_time(), next(line.split()[1] for line in open("/proc/self/status") if "VmHWM" in line))
"""
STEVE_EPISODES = 10  # in each of its arches


def timed_import(title: str, path: Path) -> None:
    out, began = path.with_name(f"{path.name}.toml"), time.perf_counter()
    command = [sys.executable, "-c", MEASURED, "scenario", "import", str(path), "--out", str(out)]
    cpu_s, peak_kb = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.split()[-2:]
    taken_s, scenario = time.perf_counter() - began, load_scenario(out)
    off_mm, radius_error = errors(rows_in_file(scenario), np.vstack(list(ARCH.values())))
    print(
        f"| {title} | {taken_s:.0f} s ({float(cpu_s):.0f} s of CPU), {int(peak_kb) / 1e6:.1f} GB | "
        f"{len(scenario.tree.branches)} of {len(ARCH)} branches; {off_mm:.2f} mm; {radius_error:.1%} |",
        flush=True,
    )


def sizes(folder: Path) -> None:
    mesh = trimesh.Trimesh(*surface(list(ARCH.values()), 0.42), process=False)
    for each in (mesh, mesh.subdivide()):
        each.export(folder / f"{len(each.faces)}.stl")
        timed_import(f"a surface of {len(each.faces):,} triangles", folder / f"{len(each.faces)}.stl")
    for slices in (600, 1000):
        spacing = (0.45, 0.45, 360 / slices)
        inside, origin = depths(list(ARCH.values()), spacing, (512, 512, slices))
        path = write_volume(folder / f"{slices}.nii.gz", (inside > 0).astype(np.int16), spacing, origin)
        del inside
        timed_import(f"a 512x512x{slices} mask", path)


def imported(path: Path) -> Scenario:
    return propose_scenario(path.name, read_anatomy(path, 10 if path.parent.name == "patients" else None))[0]


def arrivals(scenario: Scenario, seeds: range) -> list[bool]:
    settings = {"scenario": scenario, "observation": "true"}
    return [episode.success for episode in play_seeds("scripted", "CathTrack-Arch-v0", settings, seeds)]


def real(folder: Path, episodes: int) -> None:
    theirs = read_anatomy(folder / "surfaces/bifurcation_centreline.vtp").curves
    ours = rows_in_file(imported(folder / "surfaces/bifurcation.stl"))
    off_mm, radius_error = errors(ours, np.vstack([curve.rows_mm for curve in theirs]))
    print(f"against VMTK: median {off_mm:.2f} mm; radius {radius_error:.1%}")
    paths = [*sorted(folder.glob("patients/*.vtp")), folder / "aorta_to_brain", folder / "steve_dual.json"]
    for path in [*paths, *sorted(folder.glob("surfaces/*"))]:
        scenario = imported(path)
        print(
            f"| {path.name} | {len(scenario.tree.branches)} branches | {len(scenario.targets)} targets | "
            f"{scenario.guidewire.diameter_mm} mm | {np.mean(arrivals(scenario, range(episodes))):.0%} |",
            flush=True,
        )
    arches = [imported(path) for path in sorted(folder.glob("steve_arches/*.json"))]
    played = [arrivals(arch, range(i * STEVE_EPISODES, (i + 1) * STEVE_EPISODES)) for i, arch in enumerate(arches)]
    counts = sorted({len(arch.tree.branches) for arch in arches})
    print(f"| {len(arches)} stEVE arches | {counts} branches | {np.mean(played):.0%} of {np.size(played)} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--anatomy", type=Path, help="the folder of real anatomy")
    parser.add_argument("--episodes", type=int, default=40)
    parser.add_argument("--only", choices=("sizes", "real"))
    options = parser.parse_args()
    if options.only != "real":
        with tempfile.TemporaryDirectory() as scratch:
            sizes(Path(scratch))
    if options.only != "sizes" and options.anatomy:
        real(options.anatomy, options.episodes)
