"""Frames to tips. This package knows nothing of simulators."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cathgym.trackers.tracker import Tracker, TrackResult

__all__ = ["TrackResult", "Tracker"]


def __getattr__(name: str) -> Any:
    # Loaded on use: state-only workers and --help need no OpenCV.
    if name not in __all__:
        raise AttributeError(f"module 'cathgym.trackers' has no attribute {name!r}")
    from cathgym.trackers import tracker

    return getattr(tracker, name)
