"""How well a segmenter and its tracker do on labelled frames."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from cathgym.errors import UserError
from cathgym.trackers.hints import Entry
from cathgym.trackers.learning.outlines import points_of_mask
from cathgym.trackers.segmentation.maps import DEVICE, IS_CATHETER
from cathgym.trackers.segmentation.preprocess import PreparedFrame
from cathgym.trackers.tracker import Tracker
from cathgym.trackers.types import CATHETER_LABEL, DEVICES, GUIDEWIRE_LABEL, UNSPECIFIED_LABEL, Sample


@dataclass(frozen=True)
class Truth:
    sample: Sample
    points_px: np.ndarray  # (2, 3, 2), NaN for a device that is absent or sheathed
    entry: Entry
    continues: bool = False  # the next frame of a sequence, rather than a still or a first frame


def stills(samples: Iterable[Sample], entry: Entry) -> Iterator[Truth]:
    for sample in samples:
        traced = points_of_mask(sample.mask, entry)
        tips = traced[:, 0] if sample.coverage is None else sample.tips_px  # masks alone give no better tips
        traced[:, 0] = tips
        yield Truth(sample, traced, entry)


def _overlaps(maps: np.ndarray, mask: np.ndarray, classes: int) -> list[tuple[int, int, int]]:
    """Pixels in both, predicted, and true: of guidewire, of catheter, and of a device that the labels do not name."""
    device, catheter = maps[DEVICE] > 0.5, maps[IS_CATHETER] > 0.5

    def count(seen: np.ndarray, true: np.ndarray) -> tuple[int, int, int]:
        return int((seen & true).sum()), int(seen.sum()), int(true.sum())

    none = (0, 0, 0)
    if classes == 2:
        return [none, none, count(device, mask > 0)]
    return [count(device & ~catheter, mask == GUIDEWIRE_LABEL), count(device & catheter, mask == CATHETER_LABEL), none]


def _tip_scores(rows: np.ndarray, unit: float) -> dict[str, float | None]:
    """Rows hold the error in x and y, the direction's error, and whether the tip was found."""
    found = rows[rows[:, 3] > 0]
    errors, angles = np.hypot(*found[:, :2].T) * unit, found[np.isfinite(found[:, 2]), 2]
    held = np.hypot(*rows[:, :2].T) * unit
    scores = {"tips": len(rows), "miss_rate": 1 - len(found) / len(rows), "mae_with_lost": held.mean()}
    for name, values, summary in (
        ("mae_x", np.abs(found[:, 0]) * unit, np.mean),
        ("mae_y", np.abs(found[:, 1]) * unit, np.mean),
        ("mae_xy", errors, np.mean),
        ("median", errors, np.median),
        ("p95", errors, lambda v: np.percentile(v, 95)),
        ("direction_deg", angles, np.mean),
    ):
        scores[name] = summary(values) if len(values) else None  # type: ignore[operator, assignment]
    return {name: None if value is None else round(float(value), 4) for name, value in scores.items()}


def score_tracker(tracker: Tracker, truths: Iterable[Truth], masks_every: int = 1) -> dict[str, Any]:
    """Mask scores are means over the device classes. Tip errors are in mm if the scale is known.

    `mae_with_lost` counts a lost tip where a policy would see it: at its last place, or else the frame's centre.
    """
    counts, seconds, frames = [], 0.0, 0
    rows: list[list[list[float]]] = [[], []]
    for frames, truth in enumerate(truths, 1):
        image, mask, true = truth.sample.image, truth.sample.mask, truth.points_px
        if frames == 1:
            tracker.update(image)  # compilation is not tracking
        if not truth.continues:
            tracker.reset()
            tracker.entry, held = truth.entry, np.zeros((2, 3, 2)) + np.array(image.shape[::-1]) / 2
        started = time.perf_counter()
        result = tracker.update(image)
        seconds += time.perf_counter() - started
        classes = 2 if (mask == UNSPECIFIED_LABEL).any() else tracker.segmenter.classes
        if (frames - 1) % masks_every == 0 and mask.any():
            counts.append(_overlaps(tracker.segmenter.segment(PreparedFrame(image)), mask, classes))
        if classes == 2:
            result, true = (
                result.as_one_device(),
                np.stack([true[int(np.isnan(true[0, 0, 0]))], np.nan * true[1]]),
            )
        held = np.where(np.isfinite(result.points_px), result.points_px, held)
        for device in np.flatnonzero(np.isfinite(true[:, 0, 0])):
            ours, theirs = (complex(*(points[device, 0] - points[device, 2])) for points in (held, true))
            angle = abs(np.degrees(np.angle(ours * theirs.conjugate())))
            rows[device].append([*(held[device, 0] - true[device, 0]), angle, result.found[device]])
    if not counts:
        raise UserError("no frame has a labelled device")
    both, predicted, actual = np.array(counts, float).transpose(2, 0, 1)
    present = actual.sum(axis=0) > 0
    precision = (both.sum(axis=0) / np.maximum(predicted.sum(axis=0), 1))[present].mean()
    recall = (both.sum(axis=0) / np.maximum(actual.sum(axis=0), 1))[present].mean()
    either = np.ma.masked_equal(predicted + actual, 0)
    scores: dict[str, Any] = {
        "dice": (2 * both / either).mean(axis=0)[present].mean(),
        "iou": (both / (either - both)).mean(axis=0)[present].mean(),
        "precision": precision,
        "recall": recall,
        "f1": 2 * precision * recall / max(precision + recall, 1e-9),
        "fps": frames / seconds,
    }
    scores = {name: round(float(value), 4) for name, value in scores.items()}
    scores |= {"frames": frames, "unit": "mm" if tracker.mm_per_px else "px"}
    return scores | {
        name: _tip_scores(np.array(r), tracker.mm_per_px or 1) for name, r in zip(DEVICES, rows, strict=True) if r
    }
