"""Every architecture and class count, trained for one equal budget and scored as in the paper's tables 1 and 2.

python benchmarks/architectures.py runs/architectures [MINUTES]
"""

import sys
from pathlib import Path

import cv2
import torch

from cathgym.agents.evaluation.footage import simulated_footage
from cathgym.imaging.synthetic.samples import synthetic_data
from cathgym.trackers import Tracker
from cathgym.trackers.learning.metrics import Truth, score_tracker
from cathgym.trackers.learning.training import Plan, train_segmenter
from cathgym.trackers.segmentation.manifest import SegmenterManifest

if __name__ == "__main__":
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    root, minutes = Path(sys.argv[1]), float(sys.argv[2]) if len(sys.argv) > 2 else 2.0
    data = synthetic_data("synthetic-bench")
    stills = [Truth(t.sample, t.points_px, t.entry) for t in simulated_footage(range(100_000, 100_020))][::24]
    print(f"{len(stills)} frames: Dice, IoU, precision, recall, F1, fps; tip MAE in x, y, (x, y), median, misses")
    for architecture in ("unet", "unet-transformer", "segformer-b0", "compact"):
        for classes in (2, 3):
            out = root / f"{architecture}-{classes}"
            # The paper's rate of 1e-4 suits its 150 epochs; in minutes it learns next to nothing.
            recipe = {} if architecture == "compact" else {"recipe": "paper", "learning_rate": 2e-3}
            if not out.exists():
                plan = Plan(minutes=minutes, batch=8, crop_px=96, **recipe)
                train_segmenter(data, out, SegmenterManifest(architecture=architecture, classes=classes), plan)
            scores = score_tracker(Tracker(None, 0.4, out), stills)
            cells = [scores[name] for name in ("dice", "iou", "precision", "recall", "f1", "fps")]
            cells += [scores["guidewire"][name] for name in ("mae_x", "mae_y", "mae_xy", "median", "miss_rate")]
            print(
                f"| {architecture} | {classes} |",
                " | ".join("" if c is None else f"{c:.2f}" for c in cells),
                "|",
                flush=True,
            )
