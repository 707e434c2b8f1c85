"""The tracker's scores on real frames: a folder with images, tips.csv, hard_tips.csv and patients' runs.

python benchmarks/real_frames.py FOLDER [SEGMENTER]
"""

import csv
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from cathgym.trackers import Tracker
from cathgym.trackers.io.sources import Source, first_image

WITHIN_PX = {"tips.csv": 5, "hard_tips.csv": 7}
WRONG_PX, HEARTBEAT_PX, SURE = 20, 60, 0.9


@dataclass(frozen=True)
class Scored:
    file: str
    error_px: float  # NaN if the tip was not found
    confidence: float


def labels(folder: Path, table: str) -> list[dict[str, Any]]:
    with (folder / table).open() as file:
        return [row | {"tip": (float(row["x_px"]), float(row["y_px"]))} for row in csv.DictReader(file)]


def score(folder: Path, table: str = "tips.csv", only: str = "", **settings: Any) -> list[Scored]:
    """Each labelled tip whose file starts with `only`. Files under rig/ are one sequence, and the rest stills."""
    scored, last = [], ""
    for row in (row for row in labels(folder, table) if row["file"].startswith(only)):
        if row["file"] != last:
            if not (row["file"].startswith("rig/") and last.startswith("rig/")):
                tracker = Tracker(**{"entry": row["entry"]} | settings)
            result, last = tracker.update(first_image(folder / row["file"])), row["file"]
        device = {"guidewire": 0, "catheter": 1, "leading": int(not result.found[0])}[row["device"]]
        error = np.hypot(*(result.points_px[device, 0] - row["tip"])) if result.found[device] else np.nan
        scored.append(Scored(row["file"], error, result.confidence[device]))
    return scored


def runs(folder: Path, clicked: bool, **settings: Any) -> tuple[np.ndarray, np.ndarray]:
    """For each frame of patients' runs: the foremost tip's distance from its first label, and the devices found."""
    distances, devices = [], []
    for row in labels(folder, "hard_tips.csv"):
        if row["file"].startswith("patients/"):
            tracker = Tracker(row["entry"], tip=row["tip"] if clicked else None, **settings)
            results = [tracker.update(frame.image) for frame in Source((folder / row["file"]).parent)]
            distances.append([np.hypot(*(r.points_px[int(not r.found[0]), 0] - row["tip"])) for r in results])
            devices.append([r.found.sum() for r in results])
    return np.array(distances), np.array(devices)


def describe(scored: list[Scored], within_px: float) -> str:
    errors = np.array([tip.error_px for tip in scored])
    hits, wrong, found = (errors <= within_px).sum(), (errors > WRONG_PX).sum(), errors[np.isfinite(errors)]
    median = f", median {np.median(found):.1f} px" if len(found) else ""
    return f"{hits} of {len(errors)} within {within_px} px, {wrong} wrong{median}"


def main(folder: Path, segmenter: str) -> None:
    everything = []
    for table, within_px in WITHIN_PX.items():
        everything += (scored := score(folder, table, segmenter=segmenter))
        print(f"{table}, entry given: {describe(scored, within_px)}")
        print(f"{table}, no entry: {describe(score(folder, table, entry=None, segmenter=segmenter), within_px)}")
    print(f"rig/ with entry bottom: {describe(score(folder, only='rig/', entry='bottom', segmenter=segmenter), 5)}")
    print(f"confidence {SURE} or more: {describe([tip for tip in everything if tip.confidence >= SURE], 7)}")
    for clicked in (False, True):
        distances, devices = runs(folder, clicked, segmenter=segmenter)
        print(
            f"patients' runs{', tip given' * clicked}: {np.mean(distances <= HEARTBEAT_PX):.0%} of frames near, "
            f"{np.mean(distances > HEARTBEAT_PX):.1%} far off; a second device in {np.mean(devices == 2):.1%}, "
            f"and in {(devices[:, 0] == 2).sum()} of {len(devices)} first frames"
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2] if len(sys.argv) > 2 else "bundled")
