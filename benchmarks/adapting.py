"""`segmenter adapt` on looks that the bundled network has never met, scored on other clips of each look.

python benchmarks/adapting.py [LOOK ...]
"""

import sys
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
import torch
from real_frames import WRONG_PX

from cathgym.agents.evaluation.footage import simulated_footage
from cathgym.cli import run
from cathgym.trackers import Tracker

ADAPTED_TO, UNSEEN = range(4), range(100_000, 100_008)
SIDE_PX = 512
Look = Callable[[np.ndarray, int], np.ndarray]  # changes a frame of the clip with this seed


def shaded(image: np.ndarray, pattern: np.ndarray, depth: float) -> np.ndarray:
    return (image * (1 - depth * cv2.GaussianBlur(pattern.astype(np.float32), (0, 0), 0.7))).astype(np.uint8)


def mesh(image: np.ndarray, seed: int) -> np.ndarray:
    """A rig seen through a wire mesh, which lies a little differently in each clip."""
    y, x = np.indices(image.shape) + seed % 17
    return shaded(image, ((x + y // (4 + seed % 3)) % 23 < 2) | ((y - x // (4 + seed % 3)) % 23 < 2), 0.3)


def clips_and_coils(image: np.ndarray, seed: int) -> np.ndarray:
    """Metal left by surgery: many short, dark arcs, each with two free ends."""
    rng, pattern = np.random.default_rng(seed), np.zeros(image.shape, np.uint8)
    for x, y, turn in rng.integers(SIDE_PX, size=(70, 3)).tolist():
        cv2.ellipse(pattern, (x, y), (13, 9), turn, 0, 230, 1, 2)
    return shaded(image, pattern, 0.45)


def scan_lines(image: np.ndarray, seed: int) -> np.ndarray:
    """A monitor filmed by a camera: lines that roll, and a moiré."""
    y, x = np.indices(image.shape)
    phase = float(image[::7, ::7].sum() % 63) / 10  # another in each frame
    bands = 0.5 + 0.5 * np.sin(y * 1.1 + 0.12 * x + phase + 3 * np.sin(x / 60 + seed))
    return shaded(image, bands**2, 0.4)


LOOKS: dict[str, Look] = {"mesh": mesh, "clips": clips_and_coils, "scan-lines": scan_lines}


def clip(look: Look, seed: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """Each frame, and its foremost tip."""
    return [
        (look(truth.sample.image, seed), truth.points_px[int(np.isnan(truth.points_px[0, 0, 0])), 0])
        for truth in simulated_footage(range(seed, seed + 1), steps=40)
    ]


def score(look: Look, segmenter: str) -> str:
    errors = []
    for seed in UNSEEN:
        tracker = Tracker("bottom", 0.4, segmenter)
        errors += [np.hypot(*(tracker.update(frame).points_px[0, 0] - tip)) for frame, tip in clip(look, seed)]
    return f"{np.isnan(errors).mean():.0%} missed, {np.mean(np.array(errors) > WRONG_PX):.0%} wrong"


def measure(name: str, folder: Path) -> None:
    inputs = [folder / str(seed) for seed in ADAPTED_TO]
    for seed, frames in zip(ADAPTED_TO, inputs, strict=True):
        frames.mkdir()
        for number, (frame, _) in enumerate(clip(LOOKS[name], seed)):
            cv2.imwrite(str(frames / f"{number}.png"), frame)
    started, out = time.process_time(), str(folder / "adapted")
    run(["segmenter", "adapt", *map(str, inputs), "--out", out, "--entry", "bottom", "--mm-per-px", "0.4"])
    minutes = (time.process_time() - started) / 60
    print(f"{name}: {score(LOOKS[name], 'bundled')}; after {minutes:.1f} CPU minutes {score(LOOKS[name], out)}")


if __name__ == "__main__":
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    for name in sys.argv[1:] or LOOKS:
        with TemporaryDirectory() as folder:
            measure(name, Path(folder))
