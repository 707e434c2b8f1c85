"""What `testbed check` measured, as a file, and how to train for it."""

from pathlib import Path
from typing import Any

import numpy as np

from cathgym.scenarios.settings import Settings, read_settings

FORMAT_VERSION = 1
AXES = ("guidewire advance", "guidewire rotation", "catheter advance", "catheter rotation")


class Axis(Settings):
    name: str
    gain: float  # the tip's motion over the command; negative if reversed. One view cannot sign a rotation
    backlash: float  # mm or rad


class Findings(Settings):
    format_version: int = FORMAT_VERSION
    size_px: tuple[int, int]
    fps: float
    devices: int
    found: tuple[float, float]  # the share of frames, for guidewire and catheter
    jitter_mm: float
    latency_s: float | None = None  # from a command to its image
    axes: tuple[Axis, ...] = ()


def training_settings(path: Path) -> dict[str, Any]:
    """Environment settings with ranges around the measured values."""
    from cathgym.physics.randomisation import TYPICAL

    findings = read_settings(path, Findings, FORMAT_VERSION)
    if wrong := [axis for axis in findings.axes if not 0.25 <= axis.gain <= 4]:
        raise ValueError(f"{path}: {wrong[0].name} has a gain of {wrong[0].gain}: correct robot.scales and check again")
    ranges = TYPICAL.model_dump()
    if findings.axes:
        gains = [axis.gain for axis in findings.axes]
        ranges["gain"] = (0.85 * min(gains), 1.15 * max(gains))
        for name, axes in (("backlash_mm", findings.axes[::2]), ("backlash_rad", findings.axes[1::2])):
            ranges[name] = (
                0.0,
                1.5 * max((axis.backlash for axis in axes), default=0.0) + ranges[name][1] / 4,
            )
    error = {"jitter_mm": findings.jitter_mm + 0.1, "point_jitter_mm": 0.1, "offset_mm": 0.5, "dropout": 0.03}
    noise = [error | {"latency_s": share * (findings.latency_s or 0.1)} for share in np.linspace(0.6, 1.4, 3).tolist()]
    return {"devices": findings.devices, "randomise": ranges, "noise": ["fitted", *noise]}
