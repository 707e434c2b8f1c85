"""How devices and their drive differ from nominal in each episode. Both engines take the result."""

from collections import deque
from dataclasses import replace
from typing import Annotated, TypeVar

import numpy as np
from pydantic import AfterValidator, Field

from cathgym.errors import UserError
from cathgym.scenarios import Scenario
from cathgym.storage.settings import Pair, Settings


def _ordered(bounds: tuple[float, float]) -> tuple[float, float]:
    if bounds[0] > bounds[1]:
        raise UserError("the low end comes first")
    return bounds


T = TypeVar("T")
Range = Annotated[Pair[T], AfterValidator(_ordered)]  # low and high, or one number for a fixed value
Factor = Range[Annotated[float, Field(gt=0, le=10)]]
Amount = Range[Annotated[float, Field(ge=0, le=50)]]
Share = Range[Annotated[float, Field(ge=0, lt=1)]]


class Randomisation(Settings):
    """Uniform ranges, drawn once an episode for each device or axis. The defaults change nothing."""

    friction: Amount = (1.0, 1.0)
    stiffness: Factor = (1.0, 1.0)
    tip_bend: Factor = (1.0, 1.0)
    gain: Factor = (1.0, 1.0)
    backlash_mm: Amount = (0.0, 0.0)
    backlash_rad: Amount = (0.0, 0.0)
    slip: Share = (0.0, 0.0)
    delay_steps: Amount = (0.0, 0.0)

    def vary(self, scenario: Scenario, rng: np.random.Generator) -> Scenario:
        guidewire, catheter = (
            device.scaled(stiffness=rng.uniform(*self.stiffness), bend=rng.uniform(*self.tip_bend))
            for device in scenario.devices
        )
        friction = scenario.friction * rng.uniform(*self.friction)
        return replace(scenario, guidewire=guidewire, catheter=catheter, friction=friction)


TYPICAL = Randomisation(
    friction=(0.5, 2.5),
    stiffness=(0.7, 1.4),
    tip_bend=(0.85, 1.15),
    gain=(0.85, 1.15),
    backlash_mm=(0, 1),
    backlash_rad=(0, 0.15),
    slip=(0, 0.15),
    delay_steps=(0, 1),
)


class Drive:
    """Turns commanded moves (mm, rad, mm, rad) into those that reach the devices."""

    def __init__(self, settings: Randomisation, rng: np.random.Generator) -> None:
        self._rng = rng
        self._gain = rng.uniform(*settings.gain, 4)
        self._play = np.array([rng.uniform(*r) for r in (settings.backlash_mm, settings.backlash_rad) * 2]) / 2
        self._slack = np.zeros(4)
        self._slip = rng.uniform(*settings.slip)
        whole, self._late = divmod(rng.uniform(*settings.delay_steps), 1)
        self._queue = deque([np.zeros(4)] * (int(whole) + 2), maxlen=int(whole) + 2)

    def transmit(self, move: np.ndarray) -> np.ndarray:
        self._queue.append(move)
        move = (self._late * self._queue[0] + (1 - self._late) * self._queue[1]) * self._gain
        taken_up = self._slack + move
        self._slack = np.minimum(np.maximum(taken_up, -self._play), self._play)
        return (taken_up - self._slack) * (1 - self._slip * self._rng.random(4))
