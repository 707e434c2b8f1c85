"""What `gym.make` calls for the simulated environments."""

from typing import Any

import gymnasium as gym

from cathgym import RENDER_METADATA
from cathgym.simulation import SimulatedEnv, check_choice

OBSERVATIONS = ("tracked", "true", "frames")


def make_simulated(*, observation: str = "tracked", segmenter: str = "bundled", **settings: Any) -> gym.Env:
    check_choice("observation", observation, OBSERVATIONS)
    if observation != "tracked":
        return SimulatedEnv(observation=observation, **settings)
    from cathgym.wrapper import TrackedObservation

    env = SimulatedEnv(observation="frames", **settings)
    return TrackedObservation(env, segmenter=segmenter, point_spacing_mm=env.point_spacing_mm)


make_simulated.metadata = RENDER_METADATA  # type: ignore[attr-defined]
