"""The tracker on synthetic sequences: against the paper's post-processing, and after fine-tuning.

python benchmarks/tracking.py [accuracy] [fine-tuning]
"""

import itertools
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
import torch

from cathgym.agents.evaluation.footage import simulated_footage
from cathgym.cli import run
from cathgym.trackers import Tracker
from cathgym.trackers.learning.metrics import Truth, score_tracker
from cathgym.trackers.tips.paper import PaperThresholds
from cathgym.trackers.types import Sample

TUNING, UNSEEN = range(10), range(100_000, 100_100)


def errors(tracker: Tracker, footage: list[Truth]) -> list[float]:
    scores = score_tracker(tracker, footage, masks_every=len(footage))
    return [scores[device]["mae_with_lost"] for device in ("guidewire", "catheter")]


def accuracy() -> None:
    tuning = list(simulated_footage(TUNING))[::12]
    grid = [PaperThresholds(*values) for values in itertools.product((2, 10, 30), (5, 20, 60), (15, 60))]
    tuning = [Truth(truth.sample, truth.points_px, truth.entry) for truth in tuning]
    best = min(grid, key=lambda t: sum(errors(Tracker(None, 0.4, preset="paper", thresholds=t), tuning)))
    print("default:", score_tracker(Tracker(None, 0.4), simulated_footage(UNSEEN), masks_every=20))
    footage = list(simulated_footage(UNSEEN[:30]))
    print("first 30 sequences, default:", errors(Tracker(None, 0.4), footage))
    print(f"first 30 sequences, {best}:", errors(Tracker(None, 0.4, preset="paper", thresholds=best), footage))


def unfamiliar(truth: Truth) -> Truth:
    """A rig seen through a wire mesh, which the bundled network has never met."""
    y, x = np.indices(truth.sample.image.shape)
    mesh = ((x + y // 5) % 23 < 2) | ((y - x // 5) % 23 < 2)
    image = (truth.sample.image * (1 - 0.3 * cv2.GaussianBlur(mesh.astype(np.float32), (0, 0), 0.7))).astype(np.uint8)
    return Truth(Sample(image, truth.sample.mask, truth.sample.tips_px), truth.points_px, truth.entry, truth.continues)


def fine_tuning() -> None:
    with TemporaryDirectory() as name:
        folder = Path(name)
        for part in ("images", "masks"):
            (folder / part).mkdir()
        for seed in TUNING:
            frames = list(simulated_footage(range(seed, seed + 1)))
            for i in np.linspace(0, len(frames) - 1, 5).astype(int):
                sample = unfamiliar(frames[i]).sample
                cv2.imwrite(str(folder / f"images/{seed}_{i}.png"), sample.image)
                cv2.imwrite(str(folder / f"masks/{seed}_{i}.png"), sample.mask)
        started = time.process_time()
        run(["segmenter", "train", name, "--init", "bundled", "--out", f"{name}/tuned"])
        print(f"fine-tuning took {(time.process_time() - started) / 60:.1f} CPU minutes")
        footage = [unfamiliar(truth) for truth in simulated_footage(UNSEEN[:12])]
        for segmenter in ("bundled", f"{name}/tuned"):
            print(Path(segmenter).name, errors(Tracker(None, 0.4, segmenter), footage))


if __name__ == "__main__":
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    for part, measure in {"accuracy": accuracy, "fine-tuning": fine_tuning}.items():
        if part in sys.argv[1:] or len(sys.argv) == 1:
            measure()
