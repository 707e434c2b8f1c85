"""How often the tracker reports what is not there, and how it fares when everything moves.

python benchmarks/false_tips.py BACKGROUNDS [SEGMENTER]
"""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from real_frames import WRONG_PX

from cathgym.envs.simulated import SimulatedEnv
from cathgym.imaging.backgrounds import list_backgrounds
from cathgym.imaging.shaft import Shaft
from cathgym.imaging.synthetic.clips import Motion, play
from cathgym.imaging.synthetic.scenes import DrawnScene
from cathgym.trackers import Tracker

UNSEEN = 100_000
SCENES, CLIPS, FRAMES, NEAR_PX = 100, 16, 16, 7
MOTIONS = {
    "still": Motion(),
    "advancing": Motion((4, 3)),
    "heartbeat": Motion((2, 1), heartbeat=18),
    "breathing": Motion((2, 1), breathing=15),
    "pan": Motion((2, 1), pan=4),
    "zoom": Motion((2, 1), zoom=0.012),
}


def simulated_stills(shares: tuple[float, float]) -> Iterator[np.ndarray]:
    """Both anatomies and imagings. Each device runs along this share of the shaft."""
    envs = [
        SimulatedEnv(scenario=scenario, engine="rod", imaging=imaging, anatomies="test")
        for scenario in ("phantom", "arch")
        for imaging in ("fluoro", "camera")
    ]
    for seed in range(UNSEEN, UNSEEN + SCENES):
        env = envs[seed % len(envs)]
        env.reset(seed=seed)
        for _ in range(10 + seed % 40):
            env.step(np.array([0.7, 0.3, 0.7, 0]))
        env.frame()
        shaft = env.scene.shaft
        yield env.scene.renderer.render(Shaft(shaft.points_px, tuple(np.multiply(shares, max(shaft.lengths_px)))))


def devices_found(frames: Any, segmenter: Any, **hints: Any) -> np.ndarray:
    return np.array([Tracker(segmenter=segmenter, **hints).update(frame).found.sum() for frame in frames])


def false_tips(backgrounds: Path, segmenter: Any) -> None:
    chests = [picture.load() for picture in list_backgrounds(backgrounds, held_out=True) if picture.bone_is_bright]
    chests = [picture.max() - picture for picture in chests]  # as fluoroscopy shows them
    for entry in (None, "bottom"):
        found = devices_found(chests, segmenter, entry=entry) > 0
        print(f"held-out chest radiographs, entry {entry}: a tip on {found.sum()} of {len(found)}")
    print(f"simulator, no device: a tip on {np.mean(devices_found(simulated_stills((0, 0)), segmenter) > 0):.0%}")
    for name, shares in {"wire": (1, 0), "catheter": (0, 1)}.items():
        found = devices_found(simulated_stills(shares), segmenter)
        print(f"simulator, a lone {name}: found in {np.mean(found > 0):.0%}, a second in {np.mean(found > 1):.0%}")


def moving(backgrounds: Path, segmenter: Any) -> None:
    """Drawn devices on held-out chest radiographs, with no hints."""
    pictures = [picture for picture in list_backgrounds(backgrounds, held_out=True) if picture.bone_is_bright]
    scenes = (DrawnScene(np.random.default_rng(seed), 384, True, pictures, 1) for seed in range(UNSEEN, 2 * UNSEEN))
    cases = {name: (motion, False, False) for name, motion in MOTIONS.items()}
    cases |= {
        "starting out of view": (MOTIONS["advancing"], True, False),
        "injection": (MOTIONS["heartbeat"], False, True),
    }
    for name, (motion, late, dyed) in cases.items():
        errors = []
        for _ in range(CLIPS):
            scene = next(scene for scene in scenes if scene.real and scene.injects == dyed)
            tracker = Tracker(segmenter=segmenter)
            for sample in play(scene, motion, FRAMES, late=late):
                result, true = tracker.update(sample.image), sample.tips_px[int(np.isnan(sample.tips_px[0, 0]))]
                if true[0] >= 0:  # it is in view
                    errors.append(np.hypot(*(result.points_px[0, 0] - true)))
        near, wrong = np.mean(np.array(errors) <= NEAR_PX), np.mean(np.array(errors) > WRONG_PX)
        print(f"{name}: {near:.0%} of foremost tips within {NEAR_PX} px, {wrong:.0%} wrong")


if __name__ == "__main__":
    for measure in (false_tips, moving):
        measure(Path(sys.argv[1]), sys.argv[2] if len(sys.argv) > 2 else "bundled")
