"""The tracker: frames in, the tips of guidewire and catheter out."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from cathgym.errors import UserError
from cathgym.trackers.hints import Entry, Hints, parse_entry, parse_expect, parse_roi, parse_tip
from cathgym.trackers.segmentation.foreign import UserSegmenter
from cathgym.trackers.segmentation.maps import Segmenter
from cathgym.trackers.segmentation.preprocess import (
    Preparation,
    PreparedFrame,
    check_frame,
    prepare_reference,
    region_of,
    working_zoom,
)
from cathgym.trackers.segmentation.segmenters import CompactSegmenter, load_segmenter
from cathgym.trackers.temporal.follower import Follower
from cathgym.trackers.temporal.whole_frames import MaskFollower, PaperMethod
from cathgym.trackers.tips.judge import Judge, load_judge
from cathgym.trackers.tips.paper import PaperThresholds
from cathgym.trackers.types import TrackResult


class Method(Protocol):
    """One way from prepared frames to tips, in the two stages that a pipeline runs on separate threads."""

    has_memory: bool  # whether `infer` needs the last frame's conclusion

    @property
    def path_px(self) -> np.ndarray | None: ...

    def reset(self, hints: Hints) -> None: ...

    def shift(self, shift_px: np.ndarray, shape: tuple[int, ...]) -> None:
        """The picture has moved by so much, in frames of this shape."""

    def preparation(self, working_zoom: float) -> Preparation:
        """How the next frame is to be prepared."""

    def infer(self, prepared: PreparedFrame, hints: Hints) -> Any:
        """Runs the segmenter, and returns the evidence for `conclude`."""

    def conclude(self, prepared: PreparedFrame, evidence: Any, hints: Hints) -> TrackResult: ...


class Tracker:
    """Tracks one sequence at a time; call `reset` between sequences.

    Args:
        entry: where the devices come into view: a side, or a pixel (x, y). Inferred if None.
        mm_per_px: the scale. Without it T1 and T2 lie 5 and 10 px behind the tip.
        segmenter: `bundled`, a segmenter's folder, an .onnx file, or a function from a frame to a mask.
        tip: the pixel (x, y) of the foremost tip in each sequence's first frame.
        roi: where to look, as left, top, right and bottom in pixels.
        expect: which devices there are: `both`, `guidewire` or `catheter`. Inferred if None.
        preset: `paper` for the paper's post-processing, on every whole frame and with no memory.
        point_spacing_mm: from T0 to T1, and from T1 to T2.
        reference: a frame of a fixed rig with no device in it.
        min_confidence: the least probability of a found tip. Raising it trades missed tips for fewer wrong ones.
        look_every: frames between whole-frame looks. Raising it trades slower recovery for speed.
        thresholds: d_merge, A_min and d_max of the `paper` preset.
        judge: in place of the segmenter's own, while one is being fitted.
    """

    def __init__(
        self,
        entry: str | Sequence[float] | None = None,
        mm_per_px: float | None = None,
        segmenter: str | Path | Segmenter | Callable[..., Any] = "bundled",
        *,
        tip: str | Sequence[float] | None = None,
        roi: str | Sequence[float] | None = None,
        expect: str | None = None,
        preset: str = "default",
        point_spacing_mm: float = 2.0,
        reference: np.ndarray | None = None,
        min_confidence: float = 0.5,
        look_every: int = 60,
        thresholds: PaperThresholds | None = None,
        judge: Judge | None = None,
    ) -> None:
        if preset not in ("default", "paper"):
            raise UserError(f"preset {preset!r} is not one of default, paper")
        positives = {"mm_per_px": mm_per_px, "point_spacing_mm": point_spacing_mm, "look_every": look_every}
        for name, value in positives.items():
            if value is not None and not 0 < value < np.inf:
                raise UserError(f"{name} must be a positive number, not {value}")
        if not 0 < min_confidence <= 1:
            raise UserError(f"min_confidence must be above 0 and at most 1, not {min_confidence}")
        self.entry, self.mm_per_px = self._given = parse_entry(entry), mm_per_px
        self._guidewire_mm: float | None = None
        self.tip, self.roi, self.expect = parse_tip(tip), parse_roi(roi), parse_expect(expect)
        self.point_spacing_mm, self.segmenter = point_spacing_mm, load_segmenter(segmenter)
        if reference is not None and isinstance(self.segmenter, UserSegmenter):
            raise UserError("your own segmenter gets each frame as it is, so it would ignore the reference frame")
        self._reference = None if reference is None else prepare_reference(reference)
        self._method: Method
        if preset == "paper":
            if tip is not None:
                raise UserError("the paper preset has no memory, so it would ignore the tip")
            self._method = PaperMethod(self.segmenter, thresholds or PaperThresholds())
        elif isinstance(self.segmenter, CompactSegmenter):
            judge = judge or load_judge(self.segmenter.folder)
            self._method = Follower(self.segmenter, judge, min_confidence, look_every)
        else:
            self._method = MaskFollower(self.segmenter, min_confidence)
        self.reset()

    @property
    def has_memory(self) -> bool:
        """Whether a frame's inference needs the last frame's result."""
        return self._method.has_memory

    @property
    def path_px(self) -> np.ndarray | None:
        """The shaft from the entry, as the last search traced it."""
        return self._method.path_px

    def reset(self) -> None:
        self._shape: tuple[int, ...] = ()
        self._method.reset(self._hints())
        if isinstance(self.segmenter, UserSegmenter):
            self.segmenter.reset()

    def forget(self) -> None:
        """Search afresh in the middle of a sequence, where the first frame's `tip` no longer holds."""
        self._method.reset(replace(self._hints(), tip=None))

    def shift(self, shift_px: ArrayLike) -> None:
        """The view has panned: in the next frame, all that stands still lies so much farther right and down."""
        if self._shape and np.any(shift_px):
            self._method.shift(np.asarray(shift_px, float), self._shape)

    def suggest(self, entry: Entry, mm_per_px: float, guidewire_mm: float | None = None) -> None:
        """What an environment knows of the coming frames. The arguments that this tracker was made with win."""
        self.entry, self.mm_per_px = self._given[0] or entry, self._given[1] or mm_per_px
        self._guidewire_mm = guidewire_mm

    def update(self, frame: np.ndarray) -> TrackResult:
        """Track a grey or RGB frame of any bit depth."""
        return self.postprocess(self.infer(self.preprocess(frame)))

    def preprocess(self, frame: np.ndarray) -> PreparedFrame:
        frame = check_frame(frame)
        return PreparedFrame(frame, self._preparation(frame), self._reference, self.roi)

    def infer(self, prepared: PreparedFrame) -> tuple[PreparedFrame, Any]:
        if prepared.frame.shape[:2] != self._shape:
            if self._shape:  # another size is another sequence
                self.reset()
            self._check_tip(prepared)
            self._shape = prepared.frame.shape[:2]
        # In a pipeline it was prepared before the last frame's conclusion.
        prepared = prepared.prepared_as(self._preparation(prepared.frame))
        return prepared, self._method.infer(prepared, self._hints())

    def postprocess(self, inferred: tuple[PreparedFrame, Any]) -> TrackResult:
        return self._method.conclude(*inferred, self._hints())

    def _hints(self) -> Hints:
        return Hints(self.entry, self.mm_per_px, self.point_spacing_mm, self.tip, self.expect, self._guidewire_mm)

    def _preparation(self, frame: np.ndarray) -> Preparation:
        zoom = working_zoom(frame[region_of(frame, self.roi)].shape, self.mm_per_px)
        return self._method.preparation(max(zoom, self._hints().least_zoom))

    def _check_tip(self, prepared: PreparedFrame) -> None:
        rows, columns = prepared.region
        if self.tip and not (columns.start <= self.tip[0] <= columns.stop and rows.start <= self.tip[1] <= rows.stop):
            height, width = prepared.frame.shape[:2]
            where = f"the roi {self.roi}" if self.roi else f"the {width}x{height} frame"
            raise UserError(f"the tip ({self.tip[0]:g}, {self.tip[1]:g}) lies outside {where}")
