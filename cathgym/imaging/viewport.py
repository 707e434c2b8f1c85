"""Where a scenario lies in the frame."""

import math
from functools import cached_property

import numpy as np

from cathgym.calibration import Calibration
from cathgym.errors import UserError
from cathgym.scenarios import Scenario

DEFAULT_SIZE_PX, DEFAULT_MM_PER_PX = 512, 0.4
MAX_SIZE_PX = 4096
INTRODUCER_MM = 14.0  # the shaft is drawn this far behind the entry


class Viewport:
    """A frame centred on the scenario's box. With no size given, a larger box gets a larger frame."""

    def __init__(self, scenario: Scenario, frame_size: int | list[int] | None, mm_per_px: float | None) -> None:
        left, top, right, bottom = scenario.box_mm
        needed_mm = np.array([bottom - top, right - left])
        if mm_per_px is not None and not (isinstance(mm_per_px, int | float) and 0 < mm_per_px <= 2):
            raise UserError(f"mm_per_px must be above 0 and at most 2, not {mm_per_px!r}")
        if frame_size is None:
            mm_per_px = mm_per_px or DEFAULT_MM_PER_PX
            size = np.maximum(np.ceil(needed_mm / mm_per_px / 16) * 16, DEFAULT_SIZE_PX)
        else:
            size = np.asarray(frame_size)
            if size.dtype.kind != "i" or size.shape not in ((), (2,)) or size.min() < 64:
                raise UserError(f"frame_size must be a whole number or [height, width], from 64, not {frame_size!r}")
            size = np.broadcast_to(size, 2)
            fitted = float((needed_mm / size).max())
            mm_per_px = mm_per_px or math.ceil(fitted * 100) / 100
            if mm_per_px < fitted:
                raise UserError(
                    f"frame_size={frame_size} at mm_per_px={mm_per_px} does not hold the scenario's "
                    f"{needed_mm[1]:.0f} x {needed_mm[0]:.0f} mm: leave one of them out"
                )
        if size.max() > MAX_SIZE_PX:
            raise UserError(f"a frame of {size.max():.0f} px is past the limit of {MAX_SIZE_PX}: raise mm_per_px")
        self.shape = (int(size[0]), int(size[1]))
        self.mm_per_px: float = mm_per_px
        self._origin_mm = np.array([left + right, top + bottom]) / 2 - (size[::-1] - 1) / 2 * mm_per_px
        self.calibration = Calibration.scale(mm_per_px, self._origin_mm)
        self._scenario = scenario
        self.behind_entry_mm = scenario.tree.entry_mm - INTRODUCER_MM * scenario.tree.entry_direction

    def to_px(self, points_mm: np.ndarray) -> np.ndarray:
        """3-D points as x, y and depth in pixels."""
        return (self._scenario.project(points_mm) - [*self._origin_mm, 0]) / self.mm_per_px

    def tubes_px(self) -> list[np.ndarray]:
        tree = self._scenario.tree
        tubes = [tree.nodes_mm[span] for span in tree.spans.values()]
        tubes[0] = np.vstack([[*self.behind_entry_mm, tubes[0][0, 3]], tubes[0]])
        return [np.column_stack([self.to_px(tube)[:, :2], tube[:, 3] / self.mm_per_px]) for tube in tubes]

    @cached_property
    def entry_px(self) -> np.ndarray:
        return entry_in_view(self._scenario, self.calibration, self.shape)


def entry_in_view(scenario: Scenario, calibration: Calibration, shape: tuple[int, ...]) -> np.ndarray:
    """The pixel at which the first vessel comes into view."""
    tree = scenario.tree
    behind = tree.entry_mm - INTRODUCER_MM * tree.entry_direction
    trunk = calibration.to_px(scenario.project(np.vstack([behind, tree.nodes_mm[tree.branch_of == 0, :3]]))[:, :2])
    inside = np.clip(trunk, 0, np.subtract(shape[::-1], 1))
    return inside[max(int((inside == trunk).all(axis=1).argmax()) - 1, 0)]
