"""Simulated sequences with exact labels, for scoring trackers."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from cathgym.agents.scripted import Scripted
from cathgym.envs.simulated import SimulatedEnv
from cathgym.imaging.backgrounds import Background
from cathgym.imaging.synthetic.clips import drawn_clip, empty_clip, injection_clip
from cathgym.imaging.synthetic.real_catheters import real_clip
from cathgym.trackers.learning.metrics import Truth
from cathgym.trackers.segmentation.preprocess import check_frame, to_grey
from cathgym.trackers.types import Clip, Sample

EMPTY_SHARE = 0.2
SIMULATED_EVERY, REAL_EVERY = 6, 8  # of eight clips, one has a real catheter, one no device, and one an injection


def _truth(env: SimulatedEnv, info: dict[str, Any], continues: bool) -> Truth:
    grey = to_grey(check_frame(env.frame()))
    points = env.viewport.calibration.to_px(info["true_points_mm"])
    if info["sheathed"]:
        points[0] = np.nan
    return Truth(Sample(grey, env.scene.mask(), points[:, 0]), points, tuple(env.entry_px), continues)


def simulated_footage(seeds: range, steps: int = 60, **settings: Any) -> Iterator[Truth]:
    """The scripted policy on true state in the flat phantom. Even seeds are X-ray and odd ones camera."""
    envs = [SimulatedEnv(engine="rod", imaging=imaging, **settings) for imaging in ("fluoro", "camera")]
    policy = Scripted()
    for seed in seeds:
        env = envs[seed % 2]
        observation, info = env.reset(seed=seed)
        policy.start(env, seed)
        for step in range(steps):
            yield _truth(env, info, step > 0)
            observation, _, arrived, _, info = env.step(policy(observation, info))
            if arrived:
                break


def simulated_clip(seed: int) -> Clip:
    """Some frames from the middle of a random episode on either anatomy; one in five shows no device."""
    rng = np.random.default_rng(seed)
    present = rng.random() > EMPTY_SHARE
    env = SimulatedEnv(
        scenario=str(rng.choice(["phantom", "arch"])),
        engine="rod",
        imaging=str(rng.choice(["fluoro", "camera"], p=[0.7, 0.3])),
        degrade={"contrast": float(present)},
    )
    env.reset(seed=seed)
    hinted = rng.random() < (0.75 if present else 0.3)
    expect = "both" if rng.random() < 0.7 else None
    skipped, frames = rng.integers(60) * (rng.random() < 0.55), rng.integers(8, 36) if present else 1
    samples, drift = [], rng.uniform([0, 0, -0.3, 0], [0.7, 0, 0.7, 0])
    for step in range(skipped + frames):
        info = env.step(np.clip(drift + rng.uniform(-1, 1, 4), -1, 1))[4]
        if step >= skipped:
            sample = _truth(env, info, False).sample
            samples.append(sample if present else Sample(sample.image, 0 * sample.mask, np.nan * sample.tips_px))
    return Clip(samples, tuple(env.entry_px), env.viewport.mm_per_px, expect) if hinted else Clip(samples)


def judging_clip(number: int, backgrounds: Sequence[Background] = (), catheters: Sequence[Sample] = ()) -> Clip:
    """What the judge is fitted to. Evaluation uses seeds under 2**32."""
    seed = 2**40 + number
    if catheters and number % REAL_EVERY == 1:
        return real_clip(catheters, seed)
    if number % REAL_EVERY == 5 and (radiographs := [each for each in backgrounds if each.bone_is_bright]):
        return empty_clip(seed, radiographs)
    if number % REAL_EVERY == 3:
        return injection_clip(seed, backgrounds)
    return simulated_clip(seed) if number % SIMULATED_EVERY == 0 else drawn_clip(seed, backgrounds)
