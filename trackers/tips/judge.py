"""The fitted judgement: from the named features of some options to the probability that each is right.

Every decision about a tip is one of these questions:

- `tip`: which candidate, if any, ends at the foremost tip?
- `shaft`: is this candidate's path a device, wherever it ends?
- `window`: is this end, seen in a window, the tip that was followed?
- `junction`: at which place on a path, if any, does the catheter end and the wire go on?
- `kind`: is this lone device a catheter?
- `buried`: does this fit of a catheter's shaft end at its tip, which cannot be seen?
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal, Protocol

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from cathgym.storage.manifest import Stored
from cathgym.trackers.segmentation.manifest import BUNDLED

JUDGE = "judge.json"
RIGHT_WITHIN_PX = 7.0  # a tip is right if it lies within this of the true one, plus the device's width


class Option(Protocol):
    @property
    def features(self) -> Any:
        """A NamedTuple of numbers."""

    @property
    def path_px(self) -> np.ndarray:
        """In the frame, ending at the place in question."""

    @property
    def width_px(self) -> float: ...


@dataclass(frozen=True)
class Place:
    """An `Option` that is nothing more."""

    features: Any
    path_px: np.ndarray
    width_px: float


class Weights(BaseModel):
    """Log odds are a weighted sum of the features, plus that of a few tanh units.

    A feature's row holds its own weight and then its weight in each unit. `bias` is a feature that is always 1.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)
    features: dict[str, list[float]]
    units: list[float] = []


class JudgeFile(Stored):
    file_name = JUDGE
    kind: Literal["judge"] = "judge"
    questions: dict[str, Weights]
    fitting: dict[str, str | int | float] = Field(default_factory=dict)


class Judge:
    def __init__(self, questions: dict[str, Weights]) -> None:
        self._questions = questions
        self._arrays: dict[str, tuple[np.ndarray, np.ndarray, np.ndarray]] = {}

    def knows(self, question: str) -> bool:
        return question in self._questions

    def one_of(self, question: str, options: Sequence[Option]) -> np.ndarray:
        """Each option's probability, where at most one is right. What is left of 1 is that none is."""
        odds = np.exp(np.minimum(self.log_odds(question, options), 50))
        return odds / (1 + odds.sum())

    def each(self, question: str, options: Sequence[Option]) -> np.ndarray:
        """Each option's probability, on its own."""
        return 1 / (1 + np.exp(-np.maximum(self.log_odds(question, options), -50)))

    def log_odds(self, question: str, options: Sequence[Option]) -> np.ndarray:
        if question not in self._arrays:
            weights = self._questions[question]
            unused = [0.0] * (1 + len(weights.units))
            rows = np.array([weights.features.get(name, unused) for name in ("bias", *options[0].features._fields)])
            self._arrays[question] = rows[0], rows[1:], np.array(weights.units)
        bias, rows, units = self._arrays[question]
        sums = np.array([option.features for option in options], float) @ rows + bias
        return sums[:, 0] + np.tanh(sums[:, 1:]) @ units


def best_of(probabilities: np.ndarray, options: Sequence[Option]) -> tuple[int, float]:
    """The likeliest option and its probability. Options that name the same place add up."""
    if len(options) == 1:
        return 0, float(probabilities[0])
    places = np.array([option.path_px[-1] for option in options])
    agree = np.linalg.norm(places[:, None] - places, axis=2) <= [
        [RIGHT_WITHIN_PX + each.width_px / 2] for each in options
    ]
    pooled = agree @ probabilities
    best = int(np.argmax(probabilities * agree[pooled.argmax()]))
    return best, float(pooled[best])


@cache
def _bundled() -> Judge:
    return Judge(JudgeFile.read(BUNDLED).questions)


def load_judge(folder: Path) -> Judge:
    """The one fitted to the segmenter in `folder`, or else the bundled one."""
    has_its_own = folder != BUNDLED and (folder / JUDGE).is_file()
    return Judge(JudgeFile.read(folder).questions) if has_its_own else _bundled()
