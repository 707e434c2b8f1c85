"""The bridge: any environment that shows frames becomes one that reports tracked state."""

from collections.abc import Sequence
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from cathgym.calibration import Calibration
from cathgym.envs.observation import CONTROL_HZ, POINT_SPACING_MM, ObservationBuilder
from cathgym.errors import UserError
from cathgym.trackers.io.overlay import draw_overlay
from cathgym.trackers.loading import load_tracker
from cathgym.trackers.segmentation.preprocess import check_frame
from cathgym.trackers.tips.entry import SIDES, parse_entry
from cathgym.trackers.tracker import Tracker
from cathgym.trackers.types import TipTracker, TrackResult


def _is_image(space: gym.Space) -> bool:
    return isinstance(space, spaces.Box) and len(space.shape) in (2, 3)


class TrackedObservation(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Segments each frame, tracks both devices and builds the simulator's observation.

    What is not given here is read from the inner environment's `info` at reset: `calibration`, `entry_px`,
    `target_px` and `route_mm`. At each step `applied_action` and `time_s` are used where they are present.

    Args:
        mm_per_px: the scale; or give `calibration`, a `Calibration`, its file, or a 3x3 matrix from pixels to mm.
        entry: a side or a pixel. With none here or in `info`, it is inferred.
        target_px: the target's pixel.
        key: the image's name in a Dict observation that holds several.
        roadmap, devices, point_spacing_mm: by default, the inner environment's.
        tracker: your own, as an object, a class or FILE.py:NAME.
        tracker_settings: passed to `Tracker`, such as `segmenter`.
    """

    def __init__(
        self,
        env: gym.Env,
        mm_per_px: float | None = None,
        entry: str | Sequence[float] | None = None,
        target_px: ArrayLike | None = None,
        *,
        calibration: Calibration | str | ArrayLike | None = None,
        key: str | None = None,
        roadmap: bool | None = None,
        devices: int | None = None,
        point_spacing_mm: float | None = None,
        tracker: str | TipTracker | None = None,
        **tracker_settings: Any,
    ) -> None:
        arguments = {name: value for name, value in locals().items() if name not in ("self", "env", "tracker_settings")}
        gym.utils.RecordConstructorArgs.__init__(self, _disable_deepcopy=True, **arguments, **tracker_settings)
        gym.Wrapper.__init__(self, env)
        space = env.observation_space
        if isinstance(space, spaces.Dict):
            images = [name for name, part in space.items() if _is_image(part)]
            if key not in images and (key is not None or len(images) != 1):
                raise UserError(f"key={key!r} must name the image to track; the observation's images are {images}")
            key = key or images[0]
        elif not _is_image(space):
            raise UserError(f"TrackedObservation needs an image observation, not {space}")
        if mm_per_px is not None and calibration is not None:
            raise UserError("give mm_per_px or calibration, not both")
        if target_px is not None and (np.shape(target_px) != (2,) or not np.isfinite(target_px).all()):
            raise UserError(f"target_px is a pixel (x, y), not {target_px!r}")
        self._calibration = None if calibration is None else Calibration.of(calibration)
        if mm_per_px is not None:
            self._calibration = Calibration.scale(mm_per_px)
        self._key, self._entry, self._target_px = key, parse_entry(entry), target_px

        def inherited(name: str, given: Any, default: Any) -> Any:
            return getattr(env.unwrapped, name, default) if given is None else given

        self.roadmap, self.devices = inherited("roadmap", roadmap, False), inherited("devices", devices, 2)
        self.point_spacing_mm = inherited("point_spacing_mm", point_spacing_mm, POINT_SPACING_MM)
        self.tracker = load_tracker(tracker, point_spacing_mm=self.point_spacing_mm, **tracker_settings)
        self._builder = ObservationBuilder(spaces.flatdim(env.action_space), self.roadmap, self.devices)
        self.observation_space, self.layout = self._builder.space, self._builder.layout

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)

        def from_info(name: str, argument: str) -> Any:
            if name not in info:
                raise UserError(f"TrackedObservation needs {argument}{name!r} in the environment's info at reset")
            return info[name]

        self.calibration = self._calibration or Calibration.of(from_info("calibration", "mm_per_px=, calibration= or "))
        self._goal_px = np.array(
            from_info("target_px", "target_px= or ") if self._target_px is None else self._target_px
        )
        route_mm = from_info("route_mm", "") if self.roadmap else None
        entry = self._entry or (parse_entry(info["entry_px"]) if "entry_px" in info else None)
        self.tracker.reset()
        if isinstance(self.tracker, Tracker):
            self.tracker.suggest(entry, self.calibration.mm_per_px(self._goal_px))
        self._time_s = info.get("time_s", 0.0)
        points_mm = self._track(observation)
        centre = (np.array(self.frame.shape[1::-1]) - 1) / 2
        entry_px = entry if isinstance(entry, tuple) else centre + centre * SIDES[entry or "bottom"]
        entry_mm, target_mm = self.calibration.to_mm(np.array([entry_px, self._goal_px]))
        return self._report(self._builder.reset(points_mm, self.result.found, entry_mm, target_mm, route_mm), info)

    def step(self, action: Any) -> tuple[np.ndarray, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        applied = np.array(spaces.flatten(self.action_space, info.get("applied_action", action)), float)
        if isinstance(self.action_space, spaces.Box):
            applied = np.clip(applied, self.action_space.low.ravel(), self.action_space.high.ravel())
        last_s, self._time_s = self._time_s, info.get("time_s", self._time_s + 1 / CONTROL_HZ)
        points_mm = self._track(observation)
        state = self._builder.step(points_mm, self.result.found, np.nan_to_num(applied), float(self._time_s - last_s))
        state, info = self._report(state, info)
        return state, reward, terminated, truncated, info

    def render(self) -> Any:
        """The last frame, with the tips as tracked and the target."""
        return self.overlay() if self.render_mode == "rgb_array" else self.env.render()

    def overlay(self) -> np.ndarray:
        return draw_overlay(self.frame, self.result.points_px, self.result.found, self._goal_px)

    def _track(self, observation: Any) -> np.ndarray:
        self.frame = check_frame(observation if self._key is None else observation[self._key])
        self.calibration.check_size(self.frame)
        self.result: TrackResult = self.tracker.update(self.frame)
        if self.devices == 1:
            self.result = self.result.as_one_device()
        return self.calibration.to_mm(self.result.points_px)

    def _report(self, state: np.ndarray, info: dict[str, Any]) -> tuple[np.ndarray, dict[str, Any]]:
        return state, {**info, "points_mm": self._builder.points_mm, "found": self.result.found.copy()}
