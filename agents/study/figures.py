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
from cathgym.storage.output import write_figure

STYLE: Any = {
    "text.parse_math": False,  # a policy's name is text
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": "cycler(color=['#0072b2', '#d55e00', '#009e73', '#cc79a7', '#e69f00', '#56b4e9'])",
    "savefig.dpi": 130,
}
CAPTIONS = {
    "trackers": "Success on true state and through each tracker, on clean images.",
    "budget": "Success against tip error, dropout and latency. The dashed line is 5 points under true state.",
    "noise": "Success against the other kinds of noise.",
    "presets": "Success under the errors that the paper reports, at each preset's mean error.",
    "images": "Success from pixels, through each tracker, as the image degrades.",
}


def _success_axis(axes: Axes) -> None:
    axes.set_ylim(0, 1.03)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(axis="y", alpha=0.3)


def _lines(rows: list[dict[str, Any]], name: str) -> dict[str, list[dict[str, Any]]]:
    """By its label, each policy's and tracker's baseline and then its levels."""
    several_trackers = len({row["tracker"] for row in rows if row["tracker"]}) > 1
    lines: dict[str, list[dict[str, Any]]] = {}
    for row in (row for kind in (BY_NAME[name].baseline, name) for row in rows if row["sweep"] == kind):
        label = f"{row['policy']}, tracker {row['tracker']}" if several_trackers and row["tracker"] else row["policy"]
        lines.setdefault(label, []).append(row)
    return lines


def _panel(axes: Axes, rows: list[dict[str, Any]], name: str) -> None:
    sweep = BY_NAME[name]
    for i, line in enumerate(_lines(rows, name).values()):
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


def _sweeps_figure(rows: list[dict[str, Any]], names: list[str]) -> Figure:
    figure = Figure(figsize=(max(min(3.4 * len(names), 12), 7), 3.6), layout="constrained")
    grid = figure.subplots(1, len(names), sharey=True, squeeze=False)[0]
    for axes, name in zip(grid, names, strict=True):
        _panel(axes, rows, name)
    grid[0].set_ylabel("Success")
    labels = list(_lines(rows, names[0]))
    keys = [grid[0].plot([], [], "o-", color=f"C{i}")[0] for i in range(len(labels))]
    figure.legend(keys, labels, loc="outside lower center", ncols=3, frameon=False)
    return figure


def _trackers_figure(rows: list[dict[str, Any]]) -> Figure:
    shown = [row for row in rows if row["sweep"] in ("true", "tracked")]
    policies = list(dict.fromkeys(row["policy"] for row in shown))
    figure = Figure(figsize=(7, 1.2 + 0.35 * len(shown)), layout="constrained")
    axes = figure.subplots()
    for place, row in enumerate(shown):
        colour = f"C{policies.index(row['policy'])}"
        axes.plot([row["ci_low"], row["ci_high"]], [place, place], color=colour)
        axes.plot(row["success_rate"], place, "o", color=colour, markerfacecolor=colour if row["tracker"] else "white")
    labels = [f"{row['policy']}, " + (f"tracker {row['tracker']}" if row["tracker"] else "true state") for row in shown]
    axes.set_yticks(range(len(shown)), labels)
    axes.set(xlim=(-0.02, 1.02), ylim=(len(shown) - 0.5, -0.5), xlabel="Success")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(axis="x", alpha=0.3)
    return figure


def draw_study(rows: list[dict[str, Any]], where: str, folder: Path) -> list[Path]:
    """Each figure as PNG and PDF, under the title `where`. Bands and bars are 95% Wilson intervals."""
    swept = {row["sweep"] for row in rows}
    images = [sweep.name for sweep in SWEEPS if sweep.baseline == "tracked"]
    others = [name for name in BY_NAME if name not in (*BUDGETED, *images, "true", "tracked", "preset")]
    groups = {"budget": list(BUDGETED), "noise": others, "presets": ["preset"], "images": images}
    with matplotlib.rc_context(STYLE):
        figures = {"trackers": _trackers_figure(rows)} if "tracked" in swept else {}
        for title, names in groups.items():
            if panels := [name for name in names if name in swept]:
                figures[title] = _sweeps_figure(rows, panels)
        for title, figure in figures.items():
            figure.suptitle(where, fontsize=9)
            for suffix in (".pdf", ".png"):
                write_figure(folder / f"{title}{suffix}", figure)
    return [folder / f"{title}.png" for title in figures]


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
        write_figure(path, figure)
