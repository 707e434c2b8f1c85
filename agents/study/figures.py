"""The plots of a study and of training."""

from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from cathgym.agents.study.conditions import BUDGETED, BY_NAME, SWEEPS
from cathgym.agents.study.statistics import TOLERATED_LOSS
from cathgym.envs.noise import PAPER_ERRORS_MM

STYLE: Any = {
    "text.parse_math": False,  # a policy's name is text
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": "cycler(color=['#0072b2', '#d55e00', '#009e73', '#cc79a7', '#e69f00', '#56b4e9'])",
    "savefig.dpi": 130,
}
CAPTIONS = {
    "budget": "Success against tip error, dropout and latency. The dashed line is 5 points under true state.",
    "noise": "Success against the other kinds of noise.",
    "presets": "Success under the errors that the paper reports, at each preset's mean error.",
    "images": "Success from pixels, through the real tracker, as the image degrades.",
}


def _success_axis(axes: Axes) -> None:
    axes.set_ylim(0, 1.03)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(axis="y", alpha=0.3)


def _panel(axes: Axes, rows: list[dict[str, Any]], name: str) -> None:
    sweep = BY_NAME[name]
    for i, policy in enumerate(dict.fromkeys(row["policy"] for row in rows)):
        line = [
            row for kind in (sweep.baseline, name) for row in rows if (row["policy"], row["sweep"]) == (policy, kind)
        ]
        x = [
            sweep.clean,
            *(PAPER_ERRORS_MM[r["level"]][2] if name == "preset" else r["level"] for r in line[1:]),
        ]
        y, low, high = (np.array([row[key] for row in line]) for key in ("success_rate", "ci_low", "ci_high"))
        if name == "preset":
            axes.errorbar(
                x[1:],
                y[1:],
                [(y - low)[1:], (high - y)[1:]],
                fmt="o",
                color=f"C{i}",
                markersize=4,
                linewidth=1,
            )
        else:
            axes.plot(x, y, "o-", color=f"C{i}", markersize=4)
            axes.fill_between(x, low, high, color=f"C{i}", alpha=0.15, linewidth=0)
        if name in BUDGETED:
            axes.axhline(y[0] - TOLERATED_LOSS, color=f"C{i}", linestyle="--", linewidth=0.8)
    axes.set_xlabel("Mean tip error (mm)" if name == "preset" else sweep.label)
    if sweep.clean:
        axes.invert_xaxis()
    _success_axis(axes)


def draw_study(rows: list[dict[str, Any]], folder: Path) -> list[Path]:
    """Each figure as PNG and PDF. Bands are 95% Wilson intervals."""
    swept, policies = {row["sweep"] for row in rows}, list(dict.fromkeys(row["policy"] for row in rows))
    images = [sweep.name for sweep in SWEEPS if sweep.baseline == "tracked"]
    others = [name for name in BY_NAME if name not in (*BUDGETED, *images, "true", "tracked", "preset")]
    folder.mkdir(exist_ok=True)
    written = []
    with matplotlib.rc_context(STYLE):
        for title, names in zip(CAPTIONS, (BUDGETED, others, ["preset"], images), strict=True):
            if panels := [name for name in names if name in swept]:
                figure = Figure(figsize=(max(min(3.4 * len(panels), 12), 7), 3.4), layout="constrained")
                grid = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
                for axes, name in zip(grid, panels, strict=True):
                    _panel(axes, rows, name)
                grid[0].set_ylabel("Success")
                keys = [grid[0].plot([], [], "o-", color=f"C{i}")[0] for i in range(len(policies))]
                figure.legend(keys, policies, loc="outside upper center", ncols=3, frameon=False)
                for suffix in (".pdf", ".png"):
                    figure.savefig(folder / f"{title}{suffix}")
                written.append(folder / f"{title}.png")
    return written


def draw_learning_curves(curves: dict[str, Path], path: Path) -> None:
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(6, 3.6), layout="constrained")
        axes = figure.subplots()
        for name, table in curves.items():
            rows = np.array([line.split(",") for line in table.read_text().split()[1:]], float).reshape(-1, 4)
            axes.plot(rows[:, 0] / 1e6, rows[:, 2], label=name)
        axes.set(xlabel="Steps (millions)", ylabel="Success while training")
        axes.legend(frameon=False, loc="lower right")
        _success_axis(axes)
        figure.savefig(path)
