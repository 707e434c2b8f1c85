"""Where the guidewire went, drawn on the vessels, and videos of failures."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import gymnasium as gym
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import EllipseCollection
from matplotlib.figure import Figure

from cathgym.agents.evaluation.episodes import Episode, play
from cathgym.agents.policies import Policy
from cathgym.envs.observation import CONTROL_HZ
from cathgym.scenarios import Scenario
from cathgym.storage.output import write_figure
from cathgym.trackers.io.writers import filming, steadied

MAX_PANELS, PANEL_COLUMNS = 12, 4
SUCCESS, FAILURE, TARGET, VESSEL = "#0072b2", "#d55e00", "#1c2330", "#dfe3e9"  # told apart with any colour vision
VIDEO_SIDE_PX, VIDEO_NOISE = 384, 20  # X-ray noise compresses badly, and the report holds its videos
SMOOTHED_NOISE = 7


@dataclass(frozen=True)
class Trajectory:
    episode: Episode
    tips_mm: np.ndarray  # the guidewire's true tip at each step, in the viewing plane
    target_mm: np.ndarray


def draw_trajectories(env: gym.Env, trajectories: Sequence[Trajectory], title: str, paths: Sequence[Path]) -> None:
    """A panel for each anatomy, those with a failure first. `env` gives an episode's anatomy back from its seed."""
    by_anatomy: dict[str | None, list[Trajectory]] = {}
    for trajectory in sorted(trajectories, key=lambda trajectory: trajectory.episode.success):
        by_anatomy.setdefault(trajectory.episode.scenario, []).append(trajectory)
    groups = list(by_anatomy.values())[:MAX_PANELS]
    columns = min(len(groups), PANEL_COLUMNS)
    rows, side = -(-len(groups) // columns), max(7 / columns, 3.2)
    figure = Figure(figsize=(side * columns, side * rows + 0.7), layout="constrained")
    for number, group in enumerate(groups, 1):
        env.reset(seed=group[0].episode.seed)
        _draw_panel(figure.add_subplot(rows, columns, number), env.get_wrapper_attr("scenario"), group)
    axes = figure.axes[0]
    axes.plot([], [], color=SUCCESS, label="success")
    axes.plot([], [], "x-", color=FAILURE, label="failure, dotted to its target")
    axes.plot([], [], "o", color=TARGET, fillstyle="none", label="target")
    figure.suptitle(title, parse_math=False)
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    for path in paths:
        write_figure(path, figure, dpi=110)


def _draw_panel(axes: Axes, scenario: Scenario, trajectories: list[Trajectory]) -> None:
    nodes = scenario.tree.nodes_mm
    joined = np.flatnonzero(np.diff(scenario.tree.branch_of) == 0)  # nodes whose next one is in the same branch
    discs = np.vstack([nodes[joined] + share * (nodes[joined + 1] - nodes[joined]) for share in np.linspace(0, 1, 5)])
    width, centres = 2 * discs[:, 3], scenario.project(discs)[:, :2]
    axes.add_collection(
        EllipseCollection(width, width, 0, units="xy", offsets=centres, offset_transform=axes.transData, color=VESSEL)
    )
    opacity = max(len(trajectories) ** -0.35, 0.25)  # many paths show as a density
    for trajectory in trajectories:
        if trajectory.episode.success:
            axes.plot(*trajectory.tips_mm.T, color=SUCCESS, linewidth=1, alpha=opacity)
        else:
            axes.plot(*trajectory.tips_mm.T, color=FAILURE, linewidth=1, alpha=max(opacity, 0.5), zorder=3)
            axes.plot(*np.transpose([trajectory.tips_mm[-1], trajectory.target_mm]), ":", color=FAILURE, linewidth=0.6)
            axes.plot(*trajectory.tips_mm[-1], "x", color=FAILURE, zorder=4)
        axes.plot(*trajectory.target_mm, "o", color=TARGET, fillstyle="none", markeredgewidth=0.7, zorder=5)
    left, top, right, bottom = scenario.box_mm
    points = np.vstack([[(left, top), (right, bottom)], *(trajectory.tips_mm for trajectory in trajectories)])
    (left, top), (right, bottom) = points.min(axis=0), points.max(axis=0)
    axes.set(xlim=(left, right), ylim=(bottom, top), aspect="equal", xlabel="x (mm)", ylabel="y (mm)")
    successes = sum(trajectory.episode.success for trajectory in trajectories)
    axes.set_title(f"{scenario.name}\n{successes} of {len(trajectories)} arrived", fontsize=9, parse_math=False)


def film_episode(env: gym.Env, policy: Policy, seed: int, path: Path) -> Episode:
    """Plays it into a WebM file. Of the codecs that OpenCV writes, browsers play VP8 and the much slower VP9."""
    shown: np.ndarray | None = None

    def keep(info: dict) -> None:
        nonlocal shown
        image = np.asarray(env.render())
        zoom = min(VIDEO_SIDE_PX / max(image.shape), 1)
        size = [2 * round(side * zoom / 2) for side in image.shape[1::-1]]  # video needs even sides
        image = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
        noise = VIDEO_NOISE
        if env.get_wrapper_attr("viewport").pans or "motion_mm" in info:  # faint vessels move, and must not be held
            image, noise = cv2.bilateralFilter(image, 7, VIDEO_NOISE, 3), SMOOTHED_NOISE
        shown = image if shown is None else steadied(image, shown, noise)
        movie.add(shown, movie.count / CONTROL_HZ)

    with filming(path, "failure") as movie:
        return play(env, policy, seed, keep)
