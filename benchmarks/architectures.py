"""Every architecture and class count, trained for one equal budget and scored as in the paper's tables 1 and 2.

python benchmarks/architectures.py runs/architectures [MINUTES]
"""

import sys
from pathlib import Path

import cv2
import torch

from cathgym.imaging.synthetic import synthetic_data
from cathgym.trackers.learning.training import Plan, train_segmenter
from cathgym.trackers.manifest import SegmenterManifest

if __name__ == "__main__":
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    root, minutes = Path(sys.argv[1]), float(sys.argv[2]) if len(sys.argv) > 2 else 3.0
    data = synthetic_data("synthetic-bench")
    for architecture in ("unet", "unet-transformer", "segformer-b0", "compact"):
        for classes in (2, 3):
            out = root / f"{architecture}-{classes}"
            # The paper's rate of 1e-4 suits its 150 epochs; in minutes it learns next to nothing.
            recipe = {} if architecture == "compact" else {"recipe": "paper", "learning_rate": 2e-3}
            if not out.exists():
                plan = Plan(minutes=minutes, batch=8, crop_px=96, **recipe)
                train_segmenter(
                    data, out, SegmenterManifest(architecture=architecture, classes=classes), plan
                )
