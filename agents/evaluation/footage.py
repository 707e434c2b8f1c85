"""Simulated sequences with exact labels, for scoring trackers."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from cathgym.agents.baselines import Scripted
from cathgym.envs.simulated import SimulatedEnv
from cathgym.trackers.learning.metrics import Truth
from cathgym.trackers.segmentation.preprocess import check_frame, to_grey
from cathgym.trackers.types import Sample


def simulated_footage(seeds: range, steps: int = 60, **settings: Any) -> Iterator[Truth]:
    """The scripted policy on true state in the flat phantom. Even seeds are X-ray and odd ones camera."""
    envs = [SimulatedEnv(engine="rod", imaging=imaging, **settings) for imaging in ("fluoro", "camera")]
    policy = Scripted()
    for seed in seeds:
        env = envs[seed % 2]
        observation, info = env.reset(seed=seed)
        policy.start(env, seed)
        for step in range(steps):
            grey = to_grey(check_frame(env.frame()))
            points = env.viewport.calibration.to_px(info["true_points_mm"])
            if info["sheathed"]:
                points[0] = np.nan
            sample = Sample(grey, env.scene.mask(), points[:, 0])
            yield Truth(sample, points, tuple(env.viewport.entry_px), continues=step > 0)
            observation, _, arrived, _, info = env.step(policy(observation, info))
            if arrived:
                break
