"""The tracker: frames in, the tips of guidewire and catheter out."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cathgym.errors import UserError
from cathgym.trackers.segmentation.preprocess import Picture, Viewing, check_frame, prepare_reference, viewings
from cathgym.trackers.segmentation.segmenters import (
    DEVICE,
    Segmenter,
    load_segmenter,
    segment_in_tiles,
    segment_region,
)
from cathgym.trackers.temporal.history import History
from cathgym.trackers.temporal.search import Look, look_harder
from cathgym.trackers.temporal.windows import follow
from cathgym.trackers.tips.detect import CATHETER_FROM_MM, CATHETER_FROM_SHARE, Sight, find_tips
from cathgym.trackers.tips.entry import Entry, parse_entry
from cathgym.trackers.tips.paper import PaperThresholds, paper_tips
from cathgym.trackers.types import Detection, TrackResult

UNSCALED_SPACING_PX = 5.0
RETRY_VIEWINGS_EVERY = 15  # frames, while nothing has been found


@dataclass(frozen=True)
class Inference:
    """What the network made of a picture: tips in windows, or else maps of the whole."""

    picture: Picture
    followed: Detection | None = None
    maps: np.ndarray | None = None
    whole: bool = True  # false if the maps are filled only around the shaft


class Tracker:
    """Tracks one sequence at a time; call `reset` between sequences.

    Args:
        entry: where the devices come into view: a side, or a pixel (x, y). Inferred if None.
        mm_per_px: the scale. Without it T1 and T2 lie 5 and 10 px behind the tip.
        segmenter: `bundled`, or a folder from `cathgym segmenter train`.
        preset: `paper` for the paper's post-processing, on every whole frame and with no memory.
        point_spacing_mm: from T0 to T1, and from T1 to T2.
        reference: a frame of a fixed rig with no device in it.
        min_confidence: raising it trades missed tips for fewer wrong ones.
        look_every: frames between whole-frame looks. Raising it trades slower recovery for speed.
        thresholds: d_merge, A_min and d_max of the `paper` preset.
    """

    def __init__(
        self,
        entry: str | Sequence[float] | None = None,
        mm_per_px: float | None = None,
        segmenter: str | Path | Segmenter = "bundled",
        *,
        preset: str = "default",
        point_spacing_mm: float = 2.0,
        reference: np.ndarray | None = None,
        min_confidence: float = 0.5,
        look_every: int = 60,
        thresholds: PaperThresholds | None = None,
    ) -> None:
        if preset not in ("default", "paper"):
            raise UserError(f"preset {preset!r} is not one of default, paper")
        for name, value in (
            ("mm_per_px", mm_per_px),
            ("point_spacing_mm", point_spacing_mm),
            ("look_every", look_every),
        ):
            if value is not None and not 0 < value < np.inf:
                raise UserError(f"{name} must be a positive number, not {value}")
        if not 0 < min_confidence <= 1:
            raise UserError(f"min_confidence must be above 0 and at most 1, not {min_confidence}")
        self.entry, self.mm_per_px = self._given = parse_entry(entry), mm_per_px
        self.segmenter = load_segmenter(segmenter)
        self._paper = (thresholds or PaperThresholds()) if preset == "paper" else None
        self._reference = None if reference is None else prepare_reference(reference)
        self._spacing_mm, self._min_confidence, self._look_every = (
            point_spacing_mm,
            min_confidence,
            look_every,
        )
        self.reset()

    @property
    def has_memory(self) -> bool:
        """Whether a frame's inference needs the last frame's result."""
        return self._paper is None

    def reset(self) -> None:
        self._history = History()
        self._viewing: Viewing | None = None  # settled by the first device found
        self._shape: tuple[int, ...] = ()
        self._unsettled = 0
        self.path_px: np.ndarray | None = None  # the shaft at the last whole-frame look, from the entry

    def suggest(self, entry: Entry, mm_per_px: float) -> None:
        """What an environment knows of the coming frames. The arguments that this tracker was made with win."""
        self.entry, self.mm_per_px = self._given[0] or entry, self._given[1] or mm_per_px

    def update(self, frame: np.ndarray) -> TrackResult:
        """Track a grey or RGB frame of any bit depth."""
        return self.postprocess(self.infer(self.preprocess(frame)))

    def preprocess(self, frame: np.ndarray) -> Picture:
        frame = check_frame(frame)
        return Picture(frame, self._viewing_for(frame), self._reference)

    def infer(self, picture: Picture) -> Inference:
        if self._paper:
            return Inference(picture, maps=segment_in_tiles(self.segmenter, picture.grey, picture.white))
        if picture.frame.shape[:2] != self._shape:  # another size is another sequence
            self.reset()
            self._shape = picture.frame.shape[:2]
        if picture.viewing != self._viewing_for(picture.frame):  # it was prepared before that was settled
            picture = self.preprocess(picture.frame)
        history = self._history
        due = history.look_is_due(self._look_every)
        if self.segmenter.marks_tips and not due and np.isfinite(history.tips).any():
            detection = follow(self.segmenter, picture, self._sight(picture), history)
            if detection:
                return Inference(picture, followed=detection)
        region = history.region(picture.grey.shape, self._look_every) if self.segmenter.marks_tips else None
        if region and (maps := segment_region(self.segmenter, picture.grey, picture.white, region)) is not None:
            return Inference(picture, maps=maps, whole=False)
        return Inference(picture, maps=self._segment(picture))

    def postprocess(self, inference: Inference) -> TrackResult:
        picture, maps, detection = inference.picture, inference.maps, inference.followed or Detection()
        if maps is not None and self._paper:
            detection = paper_tips(maps, picture, self._sight(picture), self._paper)
            return self._result(picture, detection, detection.confidence > 0)
        if maps is not None:
            look = self._read(picture, maps)
            picture, maps, detection = look if self._viewing else self._settle(look)
            self._history.note_look(
                maps[DEVICE], detection, detection.confidence.max() >= self._min_confidence, inference.whole
            )
            self.path_px = None if detection.path is None else picture.to_frame(detection.path)
        return self._result(picture, detection, self._history.admit(detection, self._min_confidence))

    def _viewing_for(self, frame: np.ndarray) -> Viewing:
        return Viewing() if self._paper else self._viewing or viewings(frame, self.mm_per_px)[0]

    def _segment(self, picture: Picture) -> np.ndarray:
        if self.segmenter.marks_tips:  # small and purely convolutional: tiles would only add work
            return self.segmenter(picture.grey, picture.white)
        return segment_in_tiles(self.segmenter, picture.grey, picture.white)

    def _sight(self, picture: Picture) -> Sight:
        zoom = picture.viewing.zoom
        spacing_px = self._spacing_mm / self.mm_per_px if self.mm_per_px else UNSCALED_SPACING_PX
        wide_px = self._history.catheter_px and CATHETER_FROM_SHARE * self._history.catheter_px
        if self.mm_per_px:
            wide_px = CATHETER_FROM_MM / self.mm_per_px * zoom
        wire, catheter = np.isfinite(self._history.tips[:, 0]).tolist()
        lean = 0.25 * (catheter - wire) * (wide_px is None)
        return Sight(self.entry, min(spacing_px * zoom, 100), wide_px, self.segmenter.classes, lean)

    def _settle(self, look: Look) -> Look:
        """Until a device is found, now and then look harder."""
        first = look.picture.viewing
        if self._unsettled % RETRY_VIEWINGS_EVERY == 0 and self.segmenter.marks_tips:
            others = viewings(look.picture.frame, self.mm_per_px)[1:]
            look = look_harder(look, others, self.segmenter, self._read, self._min_confidence)
        self._unsettled += 1
        if look.detection.confidence.max() >= self._min_confidence:
            self._viewing = look.picture.viewing
        if look.picture.viewing != first:
            self._history = History()
        return look

    def _read(self, picture: Picture, maps: np.ndarray) -> Look:
        history = self._history if picture.viewing == self._viewing_for(picture.frame) else History()
        return Look(picture, maps, find_tips(maps, picture, self._sight(picture), history.favour, history.foremost))

    def _result(self, picture: Picture, detection: Detection, found: np.ndarray) -> TrackResult:
        points = np.where(found[:, None, None], picture.to_frame(detection.points), np.nan)
        sheathed = bool(found[1] and np.isnan(detection.points[0, 0, 0]))
        if sheathed:
            points[0] = points[1]
        return TrackResult(points, found, detection.confidence, sheathed)
