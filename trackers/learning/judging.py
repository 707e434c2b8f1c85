"""Fitting the judge: track labelled clips, note every question with its right answer, and fit weights to those."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch

from cathgym.errors import UserError
from cathgym.storage.claims import check_output
from cathgym.storage.folders import locked
from cathgym.storage.output import write_whole
from cathgym.trackers.segmentation.segmenters import CompactSegmenter, load_segmenter
from cathgym.trackers.tips.judge import JUDGE, RIGHT_WITHIN_PX, Judge, JudgeFile, Option, Weights
from cathgym.trackers.tips.ridges import values_at
from cathgym.trackers.tracker import Tracker
from cathgym.trackers.types import CATHETER, GUIDEWIRE, Clip, Sample

# The first round is tracked with these, which trust the network's marks and nothing else.
STARTING_WEIGHTS = {
    "tip": {"bias": -1.5, "log_mark": 2.5, "log_length": 1.0},
    "shaft": {"bias": -3.0, "log_length": 2.0},
    "window": {"bias": 1.0, "log_mark": 2.5},
    "junction": {"bias": 0.5, "log_mark": 2.0},
    "kind": {"bias": -2.0, "looks_like_catheter": 4.0},
    "buried": {"bias": -3.0, "fit": 5.0},
}
ROUNDS = (0.15, 0.85)  # the shares of the clips; each round is tracked with the last one's weights
# Frames between whole looks, and the most frames to track so. Searches are rare in a good track, and matter most.
LOOKS = ((1, 6), (60, None), (3, 10), (60, None), (60, None))
ONE_OF = ("tip", "junction")  # the questions whose options compete
UNITS = 8
CLIPS_A_TASK = 24
WEIGHT_DECAY, UNIT_DECAY = 8.0, 16.0  # against the summed log loss, on standardised features; cross-validated
ON_SHAFT_SHARE, ON_SHAFT_PX = 0.8, 7
WINDOW_REACH_PX = 72
BURIED_WITHIN_PX = 20.0  # a shaft slides along itself, so it cannot place its tip as well as a sighting does


@dataclass(frozen=True)
class Answered:
    features: np.ndarray  # (options, features)
    right: np.ndarray  # (options,) bool


Answers = dict[tuple[str, tuple[str, ...]], list[Answered]]  # by question and the names of its features
RunTasks = Callable[[Callable[..., Answers], list[tuple[Any, ...]]], Iterable[tuple[int, Answers]]]


class _Examiner(Judge):
    """Answers as the judge does, and notes what the labels say. The answers never depend on the labels."""

    def __init__(self, questions: dict[str, Weights]) -> None:
        super().__init__(questions)
        self.answered: Answers = defaultdict(list)

    def show(self, sample: Sample) -> None:
        self._sample = sample
        self._near_shaft = cv2.dilate(sample.mask.clip(0, 1), np.ones((ON_SHAFT_PX,) * 2, np.uint8)).astype(np.float32)

    def log_odds(self, question: str, options: Sequence[Option]) -> np.ndarray:
        answered = self.answered[question, options[0].features._fields]
        verdicts = [(option.features, self._is_right(question, option)) for option in options]
        known = [(features, right) for features, right in verdicts if right is not None]
        if question == "tip" and not any(right for _, right in known) and any(map(self._is_bare_catheter, options)):
            known = []
        for group in filter(None, [known] if question in ONE_OF else [[each] for each in known]):
            answered.append(Answered(*map(np.array, zip(*group, strict=True))))
        return super().log_odds(question, options)

    def _is_right(self, question: str, option: Option) -> bool | None:
        """None where the labels cannot say."""
        tips, path = self._sample.tips_px, option.path_px
        has_wire = bool(np.isfinite(tips[GUIDEWIRE, 0]))
        foremost = GUIDEWIRE if has_wire else CATHETER
        ends_at = partial(self._ends_at, option)
        on_shaft = values_at(self._near_shaft, path).mean()
        if question == "kind":
            return not has_wire if ends_at(GUIDEWIRE) != ends_at(CATHETER) and ends_at(foremost) else None
        if question == "buried":
            return math.dist(path[-1], tips[CATHETER]) <= BURIED_WITHIN_PX
        if question == "junction":
            right = has_wire and ends_at(CATHETER)
            return right if right or on_shaft else None  # on a false path there is nothing to learn
        if question == "window" and not on_shaft and not math.dist(path[-1], tips[foremost]) < WINDOW_REACH_PX:
            return None  # a window cannot know that it follows the wrong thing
        if question != "window" and on_shaft < 0.5 and self._may_be_unlabelled_device(option):
            return None
        return bool(on_shaft > ON_SHAFT_SHARE) if question == "shaft" else ends_at(foremost)

    def _ends_at(self, option: Option, device: int) -> bool:
        return math.dist(option.path_px[-1], self._sample.tips_px[device]) <= RIGHT_WITHIN_PX + option.width_px

    def _is_bare_catheter(self, option: Option) -> bool:
        """At first sight it ends at the catheter's tip. If the wire cannot be seen, no answer is better."""
        return not option.features.tracked and self._ends_at(option, CATHETER)

    def _may_be_unlabelled_device(self, option: Option) -> bool:
        """A long, clear line where a real background is likely to hold a device of its own."""
        if self._sample.doubt is None:
            return False
        doubt = values_at(self._sample.doubt.astype(np.float32), option.path_px).mean() / 255
        clarity = option.features.shaft * min(option.features.log_length / 2.4, 1)  # in full from 100 px
        return bool(clarity > 1.02 - 0.7 * doubt)


def fit_weights(names: Sequence[str], answered: Sequence[Answered]) -> Weights:
    """Maximises the probability of the right options, or of none where none is right."""
    rows = np.vstack([each.features for each in answered]).astype(float)
    mean, spread = rows.mean(axis=0), rows.std(axis=0) + 0.05
    inputs = torch.tensor(np.column_stack([np.ones(len(rows)), (rows - mean) / spread]))
    group = torch.tensor(np.repeat(np.arange(len(answered)), [len(each.right) for each in answered]))
    right = torch.tensor(np.concatenate([each.right for each in answered]))
    none = torch.tensor([not each.right.any() for each in answered]).double()
    generator = torch.Generator().manual_seed(0)
    weights = (0.1 * torch.randn(len(names) + 1, 1 + UNITS, generator=generator).double()).requires_grad_()
    units = torch.full((UNITS,), 0.3, dtype=torch.float64, requires_grad=True)
    optimiser = torch.optim.LBFGS([weights, units], max_iter=300, line_search_fn="strong_wolfe")

    def loss() -> torch.Tensor:
        optimiser.zero_grad()
        sums = inputs @ weights
        odds = (sums[:, 0] + sums[:, 1:].tanh() @ units).clamp(-30, 30).exp()
        total = (torch.ones_like(none).index_add(0, group, odds) / none.index_add(0, group, odds * right)).log().sum()
        total += WEIGHT_DECAY * weights[1:, 0].square().sum()
        total += UNIT_DECAY * (weights[1:, 1:].square().sum() + units.square().sum())
        total.backward()
        return total

    optimiser.step(loss)
    fitted = weights.detach().numpy()
    plain = fitted[1:] / spread[:, None]
    table = np.vstack([fitted[0] - mean @ plain, plain]).round(4).tolist()
    return Weights(
        features=dict(zip(("bias", *names), table, strict=True)), units=units.detach().numpy().round(4).tolist()
    )


def examine(segmenter: Any, questions: dict[str, Weights], draw: Callable[[int], Clip], numbers: range) -> Answers:
    """Tracks the clips of these numbers."""
    examiner = _Examiner(questions)
    for number in numbers:
        clip, (look_every, frames) = draw(number), LOOKS[number % len(LOOKS)]
        settings: dict[str, Any] = {"expect": clip.expect, "tip": clip.tip, "look_every": look_every}
        tracker = Tracker(clip.entry, clip.mm_per_px, segmenter, judge=examiner, **settings)
        for sample in clip.samples[:frames]:
            examiner.show(sample)
            tracker.update(sample.image)
    return dict(examiner.answered)


def refit(questions: dict[str, Weights], parts: Iterable[Answers]) -> dict[str, Weights]:
    merged: Answers = defaultdict(list)
    for part in parts:
        for asked, answered in part.items():
            merged[asked] += answered
    return questions | {
        question: fit_weights(names, answered) for (question, names), answered in merged.items() if answered
    }


def _is_judge(path: Path) -> bool:
    return b'"questions"' in path.read_bytes()


def fit_judge(folder: Path, draw: Callable[[int], Clip], clips: int, described: str, run: RunTasks) -> JudgeFile:
    """Fits a judge to the segmenter in `folder`, and stores it there. `draw` maps any whole number to a clip."""
    if not isinstance(load_segmenter(folder), CompactSegmenter):
        raise UserError(f"{folder} marks no tips, so it needs no judge: only the compact architecture does")
    questions = {
        question: Weights(features={name: [weight] for name, weight in weights.items()})
        for question, weights in STARTING_WEIGHTS.items()
    }
    with locked(folder):
        check_output(folder / JUDGE, _is_judge)
        done = 0
        for share in ROUNDS:
            numbers = range(done, done := done + math.ceil(share * clips))
            tasks = [
                (folder, questions, draw, numbers[i : i + CLIPS_A_TASK]) for i in range(0, len(numbers), CLIPS_A_TASK)
            ]
            parts = dict(run(examine, tasks))
            questions = refit(questions, (parts[index] for index in sorted(parts)))
        stored = JudgeFile(questions=questions, fitting={"data": described, "clips": clips})
        write_whole(folder / JUDGE, stored.model_dump_json() + "\n")
    return stored
