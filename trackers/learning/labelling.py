"""Choosing the frames worth labelling, and pre-filling their labels for labelme."""

import json
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from cathgym.errors import UserError
from cathgym.storage.folders import filling, new_folder
from cathgym.storage.output import write_whole
from cathgym.trackers.io.overlay import displayable
from cathgym.trackers.io.sources import Source
from cathgym.trackers.learning.outlines import lines_of
from cathgym.trackers.segmentation.preprocess import check_frame, to_grey
from cathgym.trackers.tracker import Tracker
from cathgym.trackers.types import CATHETER_LABEL

CANDIDATES = 2000  # a long video is thinned to about this many


def choose_frames(source: Source, tracker: Tracker, count: int) -> list[int]:
    """Each pick is the frame most unlike those before it, weighted by the tracker's doubt."""
    candidates, every = [], 1
    for frame in source:
        result = tracker.update(frame.image)
        if frame.index % every == 0:
            thumbnail = cv2.resize(to_grey(check_frame(frame.image)), (24, 24), interpolation=cv2.INTER_AREA)
            doubt = 1 - result.confidence[int(result.sheathed)]
            tips = np.nan_to_num(result.points_px[:, 0]).ravel() / max(frame.image.shape)
            candidates.append((frame.index, doubt, np.append(thumbnail / (thumbnail.mean() + 1e-9), tips)))
        if len(candidates) > CANDIDATES:
            candidates, every = candidates[::2], 2 * every
    indices, doubts, looks = map(np.array, zip(*candidates, strict=True))
    apart, chosen = np.full(len(indices), 1e6), []
    for _ in range(min(count, len(indices))):
        pick = int(np.argmax(apart * (0.25 + doubts)))
        chosen.append(int(indices[pick]))
        unlike = np.linalg.norm(looks - looks[pick], axis=1) + 0.1 * np.abs(indices - indices[pick]) / (indices[-1] + 1)
        apart = np.minimum(apart, unlike)
    return sorted(chosen)


def _shapes(tracker: Tracker, image: np.ndarray) -> list[dict[str, Any]]:
    tracker.reset()
    lines = lines_of(tracker.update(image), tracker.path_px)
    return [
        {
            "label": "catheter" if label == CATHETER_LABEL else "guidewire",
            "points": (cv2.approxPolyDP(line.astype(np.float32), 0.6, False)[:, 0].astype(float) + 0.5)
            .round(2)
            .tolist(),
            "group_id": None,
            "description": "model-labelled",
            "shape_type": "linestrip",
            "flags": {},
        }
        for label, line in lines.items()
    ]


def write_labels(source: Source, tracker: Tracker, out: Path, count: int) -> list[Path]:
    """A PNG and a labelme file for each chosen frame."""
    if source.live:
        raise UserError(f"{source.name} is live: record it first, then label the recording")
    with new_folder(out), filling(out) as draft:  # an earlier one may hold corrected labels
        chosen, written = set(choose_frames(source, tracker, count)), []
        for frame in (frame for frame in source if frame.index in chosen):
            image = displayable(check_frame(frame.image))
            path = draft / f"{Path(source.name).stem.lstrip('.')}_{frame.index:06d}.png"
            write_whole(path, cv2.imencode(".png", image[..., ::-1])[1].tobytes())
            document: dict[str, Any] = {
                "version": "5.5.0",
                "flags": {},
                "shapes": _shapes(tracker, frame.image),
                "imagePath": path.name,
            }
            document |= {"imageData": None, "imageHeight": image.shape[0], "imageWidth": image.shape[1]}
            write_whole(path.with_suffix(".json"), json.dumps(document, indent=1))
            written.append(out / path.name)
    return written
