"""Fine-tuning on footage that has no labels, with a check that the result is no worse."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np

from cathgym.errors import UserError
from cathgym.storage.folders import filling
from cathgym.storage.output import write_whole
from cathgym.trackers.io.overlay import draw_overlay
from cathgym.trackers.learning.footage import Lesson, lessons_of
from cathgym.trackers.learning.splits import USED
from cathgym.trackers.learning.training import Plan, train_segmenter
from cathgym.trackers.segmentation.manifest import ONNX, WEIGHTS, SegmenterManifest
from cathgym.trackers.segmentation.maps import Segmenter
from cathgym.trackers.segmentation.segmenters import CompactSegmenter, load_segmenter
from cathgym.trackers.tips.judge import JUDGE, RIGHT_WITHIN_PX
from cathgym.trackers.tracker import Tracker
from cathgym.trackers.types import Clip, Data, Sample

SHEET = "before-and-after.png"
HELD_OUT_SHARE = 0.2  # the end of each clip
REHEARSAL_SHARE, EXAMPLE_SHARE = 0.2, 0.25  # of the training pictures; the rest are drawn devices on the frames
TRAINING_PX, CHECK_PX = 128, 256
DRAWN_CHECKS, EXAMPLE_CHECKS, VALIDATION_SAMPLES = 60, 20, 64
KEPT_SHARE = 0.8  # of the steady tracks, which favour the segmenter that made them
SHEET_FRAMES, SHEET_TILE_PX = 5, 400

Overdraw = Callable[[Sample, int, int], Sample]  # draws devices on a frame, given a seed and a size


@dataclass(frozen=True)
class Adapted:
    frames: int
    examples: int
    checks: int
    errors_before: int
    errors_after: int
    followed_before: int  # of the frames that steady tracks labelled, those in which that tip is tracked
    followed_after: int

    @property
    def kept(self) -> bool:
        """The checks are mostly drawn devices, so the user's own must not be lost for their sake."""
        return self.errors_after <= self.errors_before and self.followed_after >= KEPT_SHARE * self.followed_before


def adapt_segmenter(
    clips: Sequence[Clip],
    out: Path,
    plan: Plan,
    overdraw: Overdraw,
    rehearse: Callable[[int], Sample],
    device: str = "auto",
    report: Callable[[float, float], None] | None = None,
) -> Adapted:
    """Writes the better of `plan.init` and its fine-tuned copy to `out`, which the caller holds as a `new_folder`.

    `rehearse` draws what the segmenter must not forget.
    """
    start = load_segmenter(plan.init)
    if not isinstance(start, CompactSegmenter):
        raise UserError(f"segmenter {plan.init} cannot be adapted: only one of the compact architecture can")
    training: list[Lesson] = []
    taught: list[list[Lesson]] = []
    held_out: list[tuple[Lesson, Clip]] = []
    for clip in clips:
        taught.append(lessons := lessons_of(clip, start))
        split = len(lessons) - math.ceil(HELD_OUT_SHARE * len(lessons))
        training += lessons[: max(split, 1)]
        held_out += [(lesson, clip) for lesson in lessons[split:]]
    checks = _checks(held_out, overdraw)
    with TemporaryDirectory() as scratch:
        data = _data(training, [lesson for lesson, _ in held_out], overdraw, rehearse)
        train_segmenter(data, Path(scratch), SegmenterManifest.read(start.folder), plan, device, report)
        tuned = load_segmenter(Path(scratch))
        examples = sum(lesson.example is not None for lesson in training)
        frames = sum(len(clip.samples) for clip in clips)
        errors = _errors(start, checks), _errors(tuned, checks)
        before, after = (_followed(each, clips, taught) for each in (start, tuned))
        adapted = Adapted(frames, examples, len(checks), *errors, before, after)
        chosen = Path(scratch) if adapted.kept else start.folder
        with filling(out) as draft:
            write_whole(draft / SHEET, cv2.imencode(".png", _sheet(clips, start, tuned)[..., ::-1])[1].tobytes())
            for name in (name for name in (WEIGHTS, ONNX, JUDGE, USED) if (chosen / name).is_file()):
                write_whole(draft / name, (chosen / name).read_bytes())
            SegmenterManifest.read(chosen).write(draft)
    return adapted


def _followed(segmenter: Segmenter, clips: Sequence[Clip], taught: list[list[Lesson]]) -> int:
    """In how many of the frames that a steady track labelled this segmenter tracks the same tip."""
    count = 0
    for clip, lessons in zip(clips, taught, strict=True):
        tracker = Tracker(clip.entry, clip.mm_per_px, segmenter, expect=clip.expect)
        for example in (lesson.example for lesson in lessons if lesson.example):
            tip = example.tips_px[int(np.isnan(example.tips_px[0, 0]))]
            count += math.dist(tracker.update(example.image).points_px[0, 0], tip) <= 2 * RIGHT_WITHIN_PX
    return count


def _data(
    training: list[Lesson], held_out: list[Lesson], overdraw: Overdraw, rehearse: Callable[[int], Sample]
) -> Data:
    def draw(lessons: list[Lesson], number: int) -> Sample:
        rng = np.random.default_rng(number)
        kind, examples = rng.random(), [lesson.example for lesson in lessons if lesson.example]
        if kind < REHEARSAL_SHARE:
            return rehearse(number)
        if kind < REHEARSAL_SHARE + EXAMPLE_SHARE and examples:
            return examples[rng.integers(len(examples))]
        return overdraw(lessons[rng.integers(len(lessons))].background, number + 1, TRAINING_PX)

    validation = [draw(held_out, 2**31 + 2 * number) for number in range(VALIDATION_SAMPLES)]
    return Data("unlabelled footage", lambda number: draw(training, 2 * number), validation, varied=True)


def _checks(held_out: list[tuple[Lesson, Clip]], overdraw: Overdraw) -> list[Clip]:
    """Stills: devices drawn on held-out frames, and those of the frames that a steady track labelled."""
    examples = [
        Clip([lesson.example], clip.entry, clip.mm_per_px, clip.expect) for lesson, clip in held_out if lesson.example
    ]
    drawn = (overdraw(held_out[n % len(held_out)][0].background, n, CHECK_PX) for n in range(DRAWN_CHECKS))
    return [*(Clip([sample]) for sample in drawn), *examples[:: len(examples) // EXAMPLE_CHECKS + 1]]


def _errors(segmenter: Segmenter, checks: list[Clip]) -> int:
    """Foremost tips that are missed or wrong. One on what may be the frame's own device is neither."""
    errors = 0
    for check in checks:
        sample = check.samples[0]
        result = Tracker(check.entry, check.mm_per_px, segmenter, expect=check.expect).update(sample.image)
        tip, true = (tips[int(np.isnan(tips[0, 0]))] for tips in (result.points_px[:, 0], sample.tips_px))
        if np.isnan(tip[0]):
            errors += bool(np.isfinite(true[0]))
        elif not math.dist(tip, true) <= RIGHT_WITHIN_PX:
            x, y = np.clip(tip.round().astype(int), 0, np.subtract(sample.mask.shape[::-1], 1))
            errors += sample.doubt is None or bool(sample.doubt[y, x] < 255)
    return errors


def _sheet(clips: Sequence[Clip], before: Segmenter, after: Segmenter) -> np.ndarray:
    """The same few frames, each tracked on its own: above by the first segmenter, and below by the second."""
    frames = [(clip, sample.image) for clip in clips for sample in clip.samples]
    picks = np.unique(np.linspace(0, len(frames) - 1, SHEET_FRAMES).astype(int))
    rows = []
    for name, segmenter in (("before", before), ("after", after)):
        tiles = []
        for clip, image in (frames[pick] for pick in picks):
            result = Tracker(clip.entry, clip.mm_per_px, segmenter, expect=clip.expect).update(image)
            zoom = SHEET_TILE_PX / len(image)
            size = round(zoom * image.shape[1]), SHEET_TILE_PX
            tile = cv2.resize(draw_overlay(image, result), size, interpolation=cv2.INTER_AREA)
            caption = f"{name}: " + (f"{result.confidence.max():.2f}" if result.found.any() else "not found")
            cv2.rectangle(tile, (0, 0), (175, 24), (0, 0, 0), -1)
            tiles.append(
                cv2.putText(tile, caption, (5, 17), cv2.FONT_HERSHEY_SIMPLEX, 0.55, (255,) * 3, 1, cv2.LINE_AA)
            )
        rows.append(np.hstack(tiles))
    return np.vstack(rows)
