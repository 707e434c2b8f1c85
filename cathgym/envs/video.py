"""Footage as an environment. Actions move nothing, so a policy can be tried in shadow."""

import time
import warnings
from collections.abc import Generator, Sequence
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box

from cathgym import RENDER_METADATA
from cathgym.calibration import Calibration
from cathgym.envs.observation import CONTROL_HZ
from cathgym.envs.options import checked_options
from cathgym.envs.wrapper import TrackedObservation
from cathgym.errors import UserError
from cathgym.imaging.viewport import DEFAULT_MM_PER_PX
from cathgym.trackers.io.camera import NewestFrame
from cathgym.trackers.io.overlay import displayable
from cathgym.trackers.io.recording import RecordingManifest, is_recording, recorded_hints
from cathgym.trackers.io.sources import Frame, Source
from cathgym.trackers.segmentation.preprocess import check_frame

LIVE_WAIT_S = 5.0


def _at_control_rate(source: Source) -> Generator[Frame, None, None]:
    """For each tick, the frame that a controller would have had: the newest. A recording is already so."""
    if source.live:
        with closing(NewestFrame(source)) as camera:
            started = tick = time.monotonic()
            while seen := camera.after(tick, tick + LIVE_WAIT_S):
                yield Frame(0, seen[1] - started, seen[0])
                tick = max(tick + 1 / CONTROL_HZ, time.monotonic() - camera.period_s)
        return
    newest, tick = None, 0.0
    for frame in source:
        if frame.step:
            yield frame
            continue
        tick = tick if newest else frame.time_s
        while newest and frame.time_s > tick + 2e-3:  # containers round times to a millisecond
            yield Frame(newest.index, tick, newest.image)
            tick += 1 / CONTROL_HZ
        newest = frame
    if newest and newest.time_s > tick - 2e-3:
        yield Frame(newest.index, tick, newest.image)


class VideoEnv(gym.Env[np.ndarray, np.ndarray]):
    """Each episode plays the source once, and is truncated at its end."""

    metadata = RENDER_METADATA

    def __init__(self, source: Source, devices: int | None, render_mode: str | None) -> None:
        self._source, self.render_mode = source, render_mode
        with closing(_at_control_rate(source)) as frames:
            first = next(frames)
        image = check_frame(first.image)
        self._first_shape = image.shape[:2]
        self.devices = devices or len(first.step.get("applied_action", range(4))) // 2
        self.tracking_defaults = {"devices": self.devices}
        top = np.iinfo(image.dtype).max if image.dtype.kind == "u" else np.inf
        self.observation_space = Box(0, top, image.shape, image.dtype.type)
        self.action_space = Box(-1, 1, (2 * self.devices,), np.float32)
        self.geometry: dict[str, np.ndarray] = {"target_px": (np.array(image.shape[1::-1]) - 1) / 2}
        self._frames: Generator[Frame, None, None] | None = None
        self._taken, self._notes_told = 0, 0  # frames of this episode, and notes of the source
        self._tell_notes()

    def __getstate__(self) -> dict[str, Any]:
        """An open file cannot be copied. The copy opens its own, and reads on to the same place."""
        return self.__dict__ | {"_frames": None}

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        checked_options(options, ())
        super().reset(seed=seed)
        self.close()
        self._frames, self._taken = None, 0
        first = self._take()
        if first is None:
            raise UserError(f"{self._source.name} gives no more frames")
        self._frame = first
        self._next = None if self._source.live else self._take()
        return self._observe(np.zeros(2 * self.devices))

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        assert self._taken, "call reset first"
        following = self._take()
        # A file is read one frame ahead, so that its last frame ends the episode.
        self._frame, self._next = (following if self._source.live else self._next) or self._frame, following
        observation, info = self._observe(action)
        return observation, 0.0, False, following is None, info

    def render(self) -> np.ndarray | None:  # type: ignore[override]
        return displayable(check_frame(self._frame.image)) if self.render_mode else None

    def close(self) -> None:
        if self._frames is not None:
            self._frames.close()

    def _take(self) -> Frame | None:
        if self._frames is None:
            self._frames = _at_control_rate(self._source)
            skipped = 0 if self._source.live else self._taken
            next(islice(self._frames, skipped, skipped), None)
        frame, self._taken = next(self._frames, None), self._taken + 1
        self._tell_notes()
        return frame

    def _tell_notes(self) -> None:
        untold = self._source.notes[self._notes_told :]
        self._notes_told += len(untold)
        for note in untold:
            warnings.warn(note, stacklevel=2)

    def _observe(self, action: np.ndarray) -> tuple[np.ndarray, dict[str, Any]]:
        frame, image = self._frame, check_frame(self._frame.image)
        if image.shape[:2] != self._first_shape:
            raise UserError(f"frame {frame.index} of {self._source.name} has another size than the first")
        applied = np.array(frame.step.get("applied_action", action), np.float32)
        info = {"time_s": frame.time_s, "frame": frame.index, "applied_action": applied}
        return image.copy(), info | {name: value.copy() for name, value in self.geometry.items()}


def make_video(
    *,
    source: str,
    mm_per_px: float | None = None,
    calibration: str | Sequence[Sequence[float]] | None = None,
    fps: float | None = None,
    devices: int | None = None,
    render_mode: str | None = None,
    **wrapper_settings: Any,
) -> TrackedObservation:
    """A testbed's recording brings its own calibration, entry, target and route; a DICOM file its scale."""
    footage = Source(source, fps, mm_per_px=mm_per_px)
    env = VideoEnv(footage, devices, render_mode)
    known: Calibration | None = None
    if not footage.live and is_recording(Path(source)):
        settings = RecordingManifest.read(Path(source)).settings
        env.geometry = {name: np.array(settings[name]) for name in ("entry_px", "target_px", "route_mm")}
        known = Calibration.of(Path(source) / "calibration.toml")
        if wrapper_settings.get("tracker") in (None, "bundled") and "preset" not in wrapper_settings:
            hints = recorded_hints(Path(source))  # the wrapper works out the entry and the scale itself
            wrapper_settings = {name: hints[name] for name in hints.keys() - {"entry", "mm_per_px"}} | wrapper_settings
    if calibration is not None:
        return TrackedObservation(env, mm_per_px, calibration=calibration, **wrapper_settings)
    if footage.mm_per_px:
        known = Calibration(np.diag([*footage.mm_per_px, 1.0]))
    if known is None:
        warnings.warn(
            f"{footage.name} has no scale, so mm are nominal at {DEFAULT_MM_PER_PX} a pixel: give mm_per_px=",
            stacklevel=2,
        )
    return TrackedObservation(env, calibration=known or Calibration.scale(DEFAULT_MM_PER_PX), **wrapper_settings)


make_video.metadata = RENDER_METADATA  # type: ignore[attr-defined]
