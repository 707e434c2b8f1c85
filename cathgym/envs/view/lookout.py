"""A view that pans needs observed tips. Where frames go to no wrapper that reports them, this tracks them itself."""

from typing import Any

import numpy as np

from cathgym.envs.view.table import Table
from cathgym.imaging.viewport import Viewport
from cathgym.trackers.tracker import Tracker


class Lookout:
    """The bundled tracker, run as `TrackedObservation` runs it, so that an episode has the same frames in both."""

    def __init__(self, tracking_defaults: dict[str, Any]) -> None:
        self._devices = tracking_defaults["devices"]
        self.tracker = Tracker(
            expect=tracking_defaults["expect"], point_spacing_mm=tracking_defaults["point_spacing_mm"]
        )

    def steer(self, frame: np.ndarray, viewport: Viewport, table: Table, guidewire_mm: float) -> None:
        """Track the present frame, and pan for the next."""
        self.tracker.suggest(tuple(table.entry_px.tolist()), viewport.mm_per_px, guidewire_mm)
        result = self.tracker.update(frame)
        if self._devices == 1:
            result = result.as_one_device()
        table.observe(viewport.calibration.to_mm(result.points_px[:, 0]))
        self.tracker.shift(np.negative(table.step()))
