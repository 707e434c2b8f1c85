"""What `gym.make` calls for the simulated environments."""

from typing import Any

import gymnasium as gym

from cathgym import RENDER_METADATA
from cathgym.scenarios.settings import check_choice
from cathgym.simulation import SimulatedEnv

OBSERVATIONS = ("tracked", "true", "noisy", "frames")


def make_simulated(*, observation: str = "tracked", segmenter: str = "bundled", **settings: Any) -> gym.Env:
    check_choice("observation", observation, OBSERVATIONS)
    if observation != "tracked":
        return SimulatedEnv(observation=observation, **settings)
    from cathgym.wrapper import TrackedObservation

    return TrackedObservation(SimulatedEnv(observation="frames", **settings), segmenter=segmenter)


make_simulated.metadata = RENDER_METADATA  # type: ignore[attr-defined]
