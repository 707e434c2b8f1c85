"""Where a scenario lies in the frame."""

import math
from collections.abc import Mapping

import numpy as np

from cathgym.calibration import Calibration
from cathgym.errors import UserError
from cathgym.scenarios import Scenario

DEFAULT_SIZE_PX, DEFAULT_MM_PER_PX = 512, 0.4
MIN_SIZE_PX, MAX_SIZE_PX = 64, 4096
INTRODUCER_MM = 14.0  # the shaft is drawn this far behind the entry


class Viewport:
    """A frame centred on the scenario's box. With no size given, a larger box gets a larger frame.

    A scenario with a `field_mm` gets a frame that holds that square instead, and `pan` moves it by whole pixels.
    """

    def __init__(self, scenario: Scenario, frame_size: int | list[int] | None, mm_per_px: float | None) -> None:
        left, top, right, bottom = scenario.box_mm
        field_mm = scenario.view.field_mm
        needed_mm = np.array([field_mm or bottom - top, field_mm or right - left])
        if mm_per_px is not None and not (isinstance(mm_per_px, int | float) and 0 < mm_per_px <= 2):
            raise UserError(f"mm_per_px must be above 0 and at most 2, not {mm_per_px!r}")
        if field_mm and frame_size is None and mm_per_px is None:
            frame_size = DEFAULT_SIZE_PX
        if frame_size is None:
            mm_per_px = mm_per_px or DEFAULT_MM_PER_PX
            size = np.maximum(np.ceil(needed_mm / mm_per_px / 16) * 16, MIN_SIZE_PX if field_mm else DEFAULT_SIZE_PX)
        else:
            size = np.asarray(frame_size)
            if size.dtype.kind != "i" or size.shape not in ((), (2,)) or size.min() < MIN_SIZE_PX:
                raise UserError(f"frame_size must be a whole number or [height, width], from 64, not {frame_size!r}")
            size = np.broadcast_to(size, 2)
            fitted = float((needed_mm / size).max())
            mm_per_px = mm_per_px or (fitted if field_mm else math.ceil(fitted * 100) / 100)
            if mm_per_px < fitted:
                raise UserError(
                    f"frame_size={frame_size} at mm_per_px={mm_per_px} does not hold the scenario's "
                    f"{needed_mm[1]:.0f} x {needed_mm[0]:.0f} mm: leave one of them out"
                )
        if size.max() > MAX_SIZE_PX:
            raise UserError(f"a frame of {size.max():.0f} px is past the limit of {MAX_SIZE_PX}: raise mm_per_px")
        self.shape = (int(size[0]), int(size[1]))
        self.mm_per_px: float = mm_per_px
        self.pans = field_mm is not None
        self._home_mm = (np.array([left + right, top + bottom]) / 2 - (size[::-1] - 1) / 2 * mm_per_px).tolist()
        self.panned_px = (0, 0)
        self.pan(0, 0)
        self._scenario = scenario
        self.behind_entry_mm = scenario.tree.entry_mm - INTRODUCER_MM * scenario.tree.entry_direction

    def pan(self, x_px: int, y_px: int) -> None:
        """Move the view, so that the picture moves the other way. It is on a state-only step's path: no arrays."""
        (height, width), scale = self.shape, self.mm_per_px
        x_px, y_px = self.panned_px = self.panned_px[0] + x_px, self.panned_px[1] + y_px
        x, y = self._origin_mm = self._home_mm[0] + x_px * scale, self._home_mm[1] + y_px * scale
        self.centre_mm = x + (width - 1) / 2 * scale, y + (height - 1) / 2 * scale
        self.edges_mm = x - scale / 2, y - scale / 2, x + (width - 0.5) * scale, y + (height - 0.5) * scale
        self._calibration: Calibration | None = None

    @property
    def calibration(self) -> Calibration:
        if self._calibration is None:
            self._calibration = Calibration.scale(self.mm_per_px, self._origin_mm)
        return self._calibration

    def to_px(self, points_mm: np.ndarray) -> np.ndarray:
        """3-D points as x, y and depth in pixels."""
        return (self._scenario.project(points_mm) - [*self._origin_mm, 0]) / self.mm_per_px

    def tubes_px(self) -> list[np.ndarray]:
        tree = self._scenario.tree
        tubes = [tree.nodes_mm[span] for span in tree.spans.values()]
        tubes[0] = np.vstack([[*self.behind_entry_mm, tubes[0][0, 3]], tubes[0]])
        return [np.column_stack([self.to_px(tube)[:, :2], tube[:, 3] / self.mm_per_px]) for tube in tubes]

    def entry_of(self, route_mm: np.ndarray, near_mm: list[float]) -> np.ndarray:
        """Where a route in the viewing plane last comes into view, on its way to its point nearest `near_mm`."""
        route = self.calibration.to_px(route_mm)
        inside = np.clip(route, 0, np.subtract(self.shape[::-1], 1))
        shown = (inside == route).all(axis=1)
        nearest = int(np.lexsort((np.linalg.norm(route_mm - near_mm, axis=1), ~shown))[0])
        return inside[np.flatnonzero(~shown[: nearest + 1]).max(initial=0)]


class Framing:
    """Viewports for a cohort. The observation space is fixed, so every member gets a frame that would hold any."""

    def __init__(
        self, members: Mapping[str, Scenario], frame_size: int | list[int] | None, mm_per_px: float | None
    ) -> None:
        self.pans = any(scenario.view.field_mm for scenario in members.values())
        self._frame_size, self._mm_per_px, self._fixed_mm_per_px = frame_size, mm_per_px, mm_per_px
        if len(members) == 1:
            return
        shapes = []
        for name, scenario in members.items():
            try:
                shapes.append(self.viewport(scenario).shape)
            except UserError as error:
                raise UserError(f"scenario {name!r}: {error}") from None
        if frame_size is None:
            self._frame_size, self._fixed_mm_per_px = np.max(shapes, axis=0).tolist(), mm_per_px or DEFAULT_MM_PER_PX

    def viewport(self, scenario: Scenario) -> Viewport:
        mm_per_px = self._mm_per_px if scenario.view.field_mm else self._fixed_mm_per_px
        return Viewport(scenario, self._frame_size, mm_per_px)


def entry_in_view(scenario: Scenario, calibration: Calibration, shape: tuple[int, ...]) -> np.ndarray:
    """The pixel at which the first vessel comes into view."""
    tree = scenario.tree
    behind = tree.entry_mm - INTRODUCER_MM * tree.entry_direction
    trunk = calibration.to_px(scenario.project(np.vstack([behind, tree.nodes_mm[tree.branch_of == 0, :3]]))[:, :2])
    inside = np.clip(trunk, 0, np.subtract(shape[::-1], 1))
    return inside[max(int((inside == trunk).all(axis=1).argmax()) - 1, 0)]
