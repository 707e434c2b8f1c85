"""The conditions that a study sweeps."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from cathgym.agents.evaluation.episodes import Episode
from cathgym.envs.noise import PAPER_ERRORS_MM, with_mean_error
from cathgym.errors import UserError


class Condition(NamedTuple):
    policy: str
    sweep: str
    level: Any
    tracker: str  # empty where the sweep observes state


Results = dict[Condition, list[list[Episode]]]  # for each of the policy's training seeds, its episodes


@dataclass(frozen=True)
class Sweep:
    name: str
    label: str  # of the axis
    levels: tuple[Any, ...]  # from mild to severe
    settings: Callable[[Any], dict[str, Any]]
    baseline: str = "true"  # the sweep that differences are taken from
    clean: float = 0.0  # the level that the baseline stands for

    @property
    def on_pixels(self) -> bool:
        return "tracked" in (self.name, self.baseline)


def _noise(name: str, label: str, levels: tuple[float, ...], model: Callable[[float], dict[str, Any]]) -> Sweep:
    return Sweep(name, label, levels, lambda level: {"observation": "noisy", "noise": model(level)})


def _image(name: str, label: str, levels: tuple[float, ...], clean: float) -> Sweep:
    return Sweep(
        name,
        label,
        levels,
        lambda level: {"observation": "tracked", "degrade": {name: level}},
        "tracked",
        clean,
    )


BUDGETED = {"jitter": "mm", "dropout": "of frames", "latency": "s"}
SWEEPS = (
    Sweep("true", "True state", ("",), lambda _: {"observation": "true"}),
    _noise(
        "jitter",
        "Mean tip error (mm)",
        (0.5, 1, 2, 3, 4, 6, 8, 12, 16),
        lambda v: with_mean_error(v).model_dump(),
    ),
    _noise("dropout", "Share of frames lost", (0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9), lambda v: {"dropout": v}),
    _noise("latency", "Latency (s)", (0.07, 0.13, 0.27, 0.4, 0.53, 0.8, 1.2), lambda v: {"latency_s": v}),
    _noise("shape", "Each point's own jitter (mm)", (0.1, 0.25, 0.5, 1, 2), lambda v: {"point_jitter_mm": v}),
    _noise("bias", "Bias behind the tip (mm)", (1, 2, 4, 8, 12), lambda v: {"bias_mm": -v}),
    _noise("offset", "Calibration offset (mm)", (1, 2, 4, 8, 12), lambda v: {"offset_mm": v}),
    _noise("outliers", "Share of outliers", (0.02, 0.05, 0.1, 0.25, 0.5), lambda v: {"outliers": v}),
    _noise("swaps", "Share of frames swapped", (0.02, 0.05, 0.1, 0.25, 0.5), lambda v: {"swaps": v}),
    Sweep(
        "preset",
        "The paper's errors",
        tuple(PAPER_ERRORS_MM),
        lambda name: {"observation": "noisy", "noise": name},
    ),
    Sweep("tracked", "From pixels", ("",), lambda _: {"observation": "tracked"}),
    _image("dose", "Relative dose", (0.25, 0.08), 1),
    _image("contrast", "Relative contrast", (0.5, 0.3), 1),
    _image("occlusion", "Share of the frame hidden", (0.05, 0.2), 0),
    _image("resolution", "Relative resolution", (0.5, 0.25), 1),
)
BY_NAME = {sweep.name: sweep for sweep in SWEEPS}


def choose_sweeps(only: Sequence[str], with_trackers: bool) -> list[Sweep]:
    """Those asked for, or all, and those that they are compared with."""
    if unknown := [name for name in only if name not in BY_NAME]:
        raise UserError(f"sweep {unknown[0]!r} is not one of {', '.join(BY_NAME)}")
    wanted = {"true", *only, *(BY_NAME[name].baseline for name in only), *(["tracked"] if with_trackers else [])}
    return [sweep for sweep in SWEEPS if sweep.name in wanted or not only]
