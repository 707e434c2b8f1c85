"""The tracker's score on labelled real frames: a folder with images and a tips.csv.

python benchmarks/real_frames.py FOLDER
"""

import csv
import sys
from pathlib import Path

import numpy as np

from cathgym.trackers import Tracker
from cathgym.trackers.io.sources import first_image


def score(folder: Path) -> np.ndarray:
    """Each labelled tip's error in pixels, NaN if it was not found. Files under rig/ are one sequence."""
    errors, last = [], ""
    with (folder / "tips.csv").open() as file:
        for row in csv.DictReader(file):
            if row["file"] != last:
                if not (row["file"].startswith("rig/") and last.startswith("rig/")):
                    tracker = Tracker(row["entry"])
                result, last = tracker.update(first_image(folder / row["file"])), row["file"]
            device = {"guidewire": 0, "catheter": 1, "leading": int(result.sheathed)}[row["device"]]
            error = np.hypot(*(result.points_px[device, 0] - (float(row["x_px"]), float(row["y_px"]))))
            errors.append(error if result.found[device] else np.nan)
    return np.array(errors)


if __name__ == "__main__":
    px = score(Path(sys.argv[1]))
    print(f"{(px <= 5).sum()} of {len(px)} within 5 px, {(px > 20).sum()} over 20, median {np.nanmedian(px):.2f} px")
