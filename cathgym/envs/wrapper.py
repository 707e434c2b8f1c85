"""The bridge: any environment that shows frames becomes one that reports tracked state."""

import copy
import math
from collections.abc import Sequence
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec, WrapperSpec
from numpy.typing import ArrayLike

from cathgym.calibration import Calibration
from cathgym.envs.actions import ActionScale
from cathgym.envs.geometry import Geometry
from cathgym.envs.lease import Lease
from cathgym.envs.observation import CONTROL_HZ, POINT_SPACING_MM, ObservationBuilder
from cathgym.errors import UserError
from cathgym.trackers.io.overlay import draw_overlay
from cathgym.trackers.loading import UserTracker, load_tracker
from cathgym.trackers.segmentation.preprocess import check_frame
from cathgym.trackers.tracker import Tracker
from cathgym.trackers.types import TipTracker, TrackResult

# A pan moves the whole picture alike. Any other change of view leaves the tracker's memory of no use, if it moves a
# tip this far in one step or has zoomed by this factor.
JUMP_PX, ZOOM_FACTOR = 8.0, 1.15
ALIKE_PX = 1.0


def _is_image(space: gym.Space) -> bool:
    return isinstance(space, spaces.Box) and len(space.shape) in (2, 3)


def _image_key(space: gym.Space, key: str | None) -> str | None:
    """The frame's name in a Dict observation, or None where the observation is the frame."""
    if not isinstance(space, spaces.Dict):
        if not _is_image(space):
            raise UserError(f"TrackedObservation needs an image observation, not {space}")
        if key is not None:
            raise UserError(f"key={key!r} applies only to a Dict observation, and this one is a plain image")
        return None
    images = [name for name, part in space.items() if _is_image(part)]
    if key not in images and (key is not None or len(images) != 1):
        raise UserError(f"key={key!r} must name the image to track; the observation's images are {images}")
    return key or images[0]


class TrackedObservation(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Segments each frame, tracks both devices and builds the simulator's observation.

    What is not given here is read from the inner environment's `info`, at reset and at any step that has it:
    `calibration`, `entry_px`, `target_px` and `route_mm`. So are `guidewire_mm`, `applied_action` and `time_s`.

    Args:
        mm_per_px: the scale; or give `calibration`, a `Calibration`, its file, or a 3x3 matrix from pixels to mm.
        entry: a side or a pixel. With none here or in `info`, it is inferred.
        target_px: the target's pixel.
        key: the image's name in a Dict observation that holds several.
        roadmap, devices, point_spacing_mm: as the simulator's settings. Around our own environments, theirs by default.
        control_hz: the inner environment's steps a second, for steps whose `info` has no `time_s`.
        tracker: your own, as an object, a class or FILE.py:NAME.
        tracker_settings: passed to `Tracker`, such as `segmenter`, `tip`, `roi` and `expect`.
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
        control_hz: float = CONTROL_HZ,
        tracker: str | TipTracker | type | None = None,
        **tracker_settings: Any,
    ) -> None:
        arguments = {name: value for name, value in locals().items() if name not in ("self", "env", "tracker_settings")}
        gym.utils.RecordConstructorArgs.__init__(self, _disable_deepcopy=True, **arguments, **tracker_settings)
        gym.Wrapper.__init__(self, env)
        self._key = _image_key(env.observation_space, key)
        if not 0 < control_hz < math.inf:
            raise UserError(f"control_hz must be a positive number, not {control_hz!r}")
        self._period_s: float = 1 / control_hz
        if mm_per_px is not None:
            if calibration is not None:
                raise UserError("give mm_per_px or calibration, not both")
            calibration = Calibration.scale(mm_per_px)
        # Only our environments have this attribute. Another's `devices` may mean something else altogether.
        inherited = getattr(env.unwrapped, "tracking_defaults", {})
        self.roadmap = inherited.get("roadmap", False) if roadmap is None else roadmap
        self.devices: int = inherited.get("devices", 2) if devices is None else devices
        if point_spacing_mm is None:
            point_spacing_mm = inherited.get("point_spacing_mm", POINT_SPACING_MM)
        self.point_spacing_mm = point_spacing_mm
        self._steers: bool = inherited.get("pans", False)
        if self._steers and calibration is not None:
            raise UserError(
                "this environment's view pans, so its calibration changes: leave out mm_per_px and calibration"
            )
        known = None if calibration is None else Calibration.of(calibration)
        self._geometry: Geometry = Geometry(known, entry, target_px, self.roadmap)
        self._scale_action: ActionScale = ActionScale(env.action_space)
        self._builder: ObservationBuilder = ObservationBuilder(self._scale_action.size, self.roadmap, self.devices)
        self.observation_space, self.layout = self._builder.space, self._builder.layout
        if tracker in (None, "bundled"):
            tracker_settings = {"expect": inherited.get("expect")} | tracker_settings
        loaded = load_tracker(tracker, point_spacing_mm=point_spacing_mm, **tracker_settings)
        shared = loaded.tracker if isinstance(loaded, UserTracker) else loaded
        self._tracker: Lease[Tracker | UserTracker] = Lease("tracker", loaded, shared)

    @property
    def tracker(self) -> Tracker | UserTracker:
        return self._tracker.value

    @property
    def calibration(self) -> Calibration:
        """That of the last frame."""
        return self._geometry.calibration

    @property
    def spec(self) -> EnvSpec | None:  # type: ignore[override]
        """As Gymnasium's, without the deep copy on which `gym.make` fails if a tracker holds a lock or a session."""
        spec = copy.copy(self.env.spec)
        if spec is not None:
            entry_point = f"{self.__module__}:{type(self).__name__}"
            spec.additional_wrappers += (WrapperSpec(self.class_name(), entry_point, self._saved_kwargs),)
            spec.kwargs = dict(spec.kwargs)
        return spec

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        geometry = self._geometry
        geometry.reset(info)
        self._tracker.take().reset()
        if isinstance(self.tracker, Tracker):
            self._first_mm_per_px = self.calibration.mm_per_px(geometry.target_px)
            self.tracker.suggest(geometry.entry, self._first_mm_per_px, geometry.guidewire_mm)
        self._time_s = _time_s(info)
        points_mm = self._track(observation)
        entry_mm = geometry.entry_mm(self.frame)
        state = self._builder.reset(points_mm, self.result.found, entry_mm, geometry.target_mm, geometry.route_mm)
        return state, self._report(info)

    def step(self, action: Any) -> tuple[np.ndarray, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        geometry = self._geometry
        calibration = geometry.calibration
        if geometry.update(info):
            self._follow_view(calibration)
            self._builder.aim(geometry.target_mm, geometry.route_mm)
        applied = self._scale_action(info.get("applied_action", action))
        points_mm = self._track(observation)
        state = self._builder.step(points_mm, self.result.found, applied, self._elapsed_s(info))
        return state, reward, terminated, truncated, self._report(info)

    def close(self) -> None:
        self._tracker.release()
        self.env.close()

    def render(self) -> Any:
        """The last frame, with the tips as tracked and the target."""
        return self.overlay() if self.render_mode == "rgb_array" else self.env.render()

    def overlay(self) -> np.ndarray:
        return draw_overlay(self.frame, self.result, self._geometry.target_px)

    def _follow_view(self, before: Calibration) -> None:
        """Tell our tracker of the view. The user's is told nothing, since its protocol is frames alone."""
        tracker, now = self.tracker, self.calibration
        if not isinstance(tracker, Tracker):
            return
        tips_mm, mm_per_px = self._builder.points_mm[:, 0], now.mm_per_px(self._geometry.target_px)
        corners = np.array([(0, 0), (1, 0), (0, 1), (1, 1)]) * self.frame.shape[1::-1]
        shifts_px = now.to_px(before.to_mm(corners)) - corners
        jumped = False
        if np.ptp(shifts_px, axis=0).max() < ALIKE_PX:
            tracker.shift(shifts_px.mean(axis=0).round(6))  # without the calibrations' rounding errors
        else:
            jumped = np.linalg.norm(now.to_px(tips_mm) - before.to_px(tips_mm), axis=1).max() > JUMP_PX
        if jumped or not 1 / ZOOM_FACTOR < mm_per_px / self._first_mm_per_px < ZOOM_FACTOR:
            tracker.forget()
            self._first_mm_per_px = mm_per_px
        tracker.suggest(self._geometry.entry, mm_per_px, self._geometry.guidewire_mm)

    def _elapsed_s(self, info: dict[str, Any]) -> float:
        last_s, now_s = self._time_s, _time_s(info)
        if last_s is not None and now_s is not None:
            self._time_s = now_s
            return max(now_s - last_s, 0.0)
        self._time_s = now_s if last_s is None else last_s + self._period_s
        return self._period_s

    def _track(self, observation: Any) -> np.ndarray:
        self.frame = check_frame(observation if self._key is None else observation[self._key])
        self.calibration.check_size(self.frame)
        self.result: TrackResult = self.tracker.update(self.frame)
        if self.devices == 1:
            self.result = self.result.as_one_device()
        points_mm = self.calibration.to_mm(self.result.points_px)
        if self._steers:
            self.env.unwrapped.report_tips(points_mm[:, 0])  # type: ignore[attr-defined]
        return points_mm

    def _report(self, info: dict[str, Any]) -> dict[str, Any]:
        return {**info, "points_mm": self._builder.points_mm, "found": self.result.found.copy()}


def _time_s(info: dict[str, Any]) -> float | None:
    if (time_s := info.get("time_s")) is None:
        return None
    if np.shape(time_s) or not np.issubdtype(np.asarray(time_s).dtype, np.number) or not np.isfinite(time_s):
        raise UserError(f"time_s in the environment's info is a finite number of seconds, not {time_s!r:.60}")
    return float(time_s)
