"""Pictures of a scenario, and of devices."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import EllipseCollection
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from cathgym.scenarios.devices import Device
from cathgym.scenarios.scenario import Scenario
from cathgym.scenarios.tree import arc_lengths, rows_at
from cathgym.storage.claims import check_output
from cathgym.storage.output import write_figure

PLOT = "scenario plot"  # the kind that its file is marked as
DEVICE_PLOT = "device plot"
DEVICES_IN_A_ROW, DEVICE_WIDTH_MM, SHAFT_SHOWN_MM, DRAWN_STEP_MM = 6, 50.0, 55.0, 0.1
STIFFNESS_SHOWN = (0.3, 1000)
MM_PER_INCH, HEIGHTS_INCH = 28.0, (10, 26)
MARK_STEPS_MM, MAX_MARKS = (10, 20, 50, 100, 200, 500, 1000), 60
NAME_POINTS, LETTER_POINTS = 8, 5.2  # a name's height, and the width of a letter
NAME_RINGS = (14, 30, 48, 70, 95)  # points from a branch's end, at which a free place for its name is sought


def draw_scenario(scenario: Scenario, path: Path) -> None:
    """The viewing plane, and beside it the view from the side unless the scenario is flat."""
    check_output(path, PLOT)
    tree = scenario.tree
    dense = []
    for span in tree.spans.values():
        arc = arc_lengths(tree.nodes_mm[span])
        dense.append(rows_at(tree.nodes_mm[span], arc, np.arange(0, arc[-1], 0.6)))
    rows = np.vstack(dense)
    points, nodes = scenario.project(rows), scenario.project(tree.nodes_mm)
    at_reset = scenario.project(scenario.along_start(np.linspace(0, scenario.guidewire.start_mm, 400)))
    height = np.clip(np.ptp(nodes[:, 1]) / MM_PER_INCH, *HEIGHTS_INCH)  # a whole body needs room for its head's names
    figure = Figure(figsize=(8 if scenario.is_flat else 13, height), layout="constrained")
    figure.suptitle(scenario.name, parse_math=False)
    columns = [0] if scenario.is_flat else [0, 2]
    for axes, across in zip(figure.subplots(1, len(columns), squeeze=False)[0], columns, strict=True):
        width, at = 2 * rows[:, 3], points[:, [across, 1]]
        axes.add_collection(
            EllipseCollection(width, width, 0, units="xy", offsets=at, offset_transform=axes.transData, color="#d9dde3")
        )
        for span in tree.spans.values():
            axes.plot(*nodes[span][:, [across, 1]].T, color="#8a93a0", linewidth=0.6)
        for i, target in enumerate(scenario.targets):
            line = nodes[scenario.target_nodes(target)][:, [across, 1]]
            axes.plot(*line.T, color="#d6246e", linewidth=3, label=None if i else "targets")
        axes.plot(*at_reset[:, [across, 1]].T, color="#b97a00", linewidth=2, label="guidewire at reset")
        axes.plot(*nodes[0, [across, 1]], "o", color="#0a6ebd", label="entry")
        if across == 0:
            left, top, right, bottom = scenario.box_mm
            label = "the view pans over" if scenario.view.field_mm else "in view"
            axes.add_patch(Rectangle((left, top), right - left, bottom - top, fill=False, linestyle="--", label=label))
        axes.set_aspect("equal", "datalim")
        axes.set(xlabel="depth (mm)" if across else "x (mm)", ylabel="y (mm)")
        axes.invert_yaxis()
        if across == 0:
            _mark_arc_length(axes, scenario)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=5, frameon=False)
    figure.draw_without_rendering()  # the names are placed by where things fall on the page
    _name_branches(figure.axes[0], scenario)
    write_figure(path, figure, PLOT, dpi=110)


def draw_devices(devices: dict[str, Device], path: Path) -> None:
    """The end of each device at rest, all at one scale, coloured by stiffness."""
    check_output(path, DEVICE_PLOT)
    columns = min(len(devices), DEVICES_IN_A_ROW)
    rows = -(-len(devices) // columns)
    figure = Figure(figsize=(2 * columns + 1, 3.2 * rows), layout="constrained")
    grid = figure.subplots(rows, columns, sharex=True, sharey=True, squeeze=False)
    for axes, (name, device) in zip(grid.flat, devices.items(), strict=False):
        behind_mm = np.arange(device.shaped_mm + SHAFT_SHOWN_MM, 0, -DRAWN_STEP_MM)
        bends_rad = np.radians(np.cumsum([0, *(section.bend_deg for section in device.sections)]))
        heading = bends_rad[-1] - np.interp(behind_mm, [0, *device.ends_mm], bends_rad)
        points = DRAWN_STEP_MM * np.cumsum(np.column_stack([np.sin(heading), np.cos(heading)]), axis=0)
        width = device.diameter_at(behind_mm)
        dots = EllipseCollection(width, width, 0, units="xy", offsets=points, offset_transform=axes.transData)
        dots.set(array=device.stiffness_at(behind_mm), norm=LogNorm(*STIFFNESS_SHOWN))
        axes.add_collection(dots)
        axes.update_datalim([*points, (-DEVICE_WIDTH_MM / 2, 0), (DEVICE_WIDTH_MM / 2, 0)])
        axes.autoscale_view()
        axes.set(aspect="equal", xlabel="mm")
        axes.set_title(name, fontsize=10, parse_math=False)
    for unused in grid.flat[len(devices) :]:
        unused.set_visible(False)
    figure.colorbar(dots, ax=grid, label="bending stiffness (N mm²)", shrink=0.6)
    write_figure(path, figure, DEVICE_PLOT, dpi=90)


def _mark_arc_length(axes: Axes, scenario: Scenario) -> None:
    """Measured from each branch's start, as targets are."""
    tree = scenario.tree
    lengths = np.array([tree.along_mm[span][-1] for span in tree.spans.values()])
    step = next((step for step in MARK_STEPS_MM if (lengths // step).sum() <= MAX_MARKS), MARK_STEPS_MM[-1])
    marks = []
    for span, length in zip(tree.spans.values(), lengths, strict=True):
        at = np.arange(step, length, step)
        marks.append(scenario.project(rows_at(tree.nodes_mm[span], tree.along_mm[span], at))[:, :2])
        for along_mm, point in zip(at, marks[-1], strict=True):
            axes.annotate(f"{along_mm:g}", point, (3, -2), textcoords="offset points", fontsize=6, color="#4a5360")
    axes.plot(*np.vstack(marks).T, ".", color="#4a5360", markersize=3, label=f"every {step} mm along a branch")


def _name_branches(axes: Axes, scenario: Scenario) -> None:
    """Each name points to its branch's end, from the nearest place that covers no vessel and no other name."""
    tree, aimed_at = scenario.tree, {target.branch for target in scenario.targets}
    nodes = scenario.project(tree.nodes_mm)[:, :2]
    to_points = 72 / axes.figure.dpi
    on_page, frame = axes.transData.transform(nodes) * to_points, axes.bbox.get_points() * to_points
    angles = np.arange(12) * np.pi / 6
    around = np.column_stack([np.cos(angles), np.sin(angles)])
    taken = np.empty((0, 4))  # the centres and half sizes of names
    for name, span in tree.spans.items():
        end, half = span.stop - 1, np.array([LETTER_POINTS * len(name), 1.4 * NAME_POINTS]) / 2
        offsets = np.vstack([around * (ring + half) for ring in NAME_RINGS])
        places = (on_page[end] + offsets)[:, None]
        clashes = (np.abs(places - taken[:, :2]) < half + taken[:, 2:]).all(axis=2).sum(axis=1)
        clashes += ((places - half < frame[0]) | (places + half > frame[1])).any(axis=(1, 2))
        covers = (np.abs(places - on_page) < half + NAME_POINTS).all(axis=2).any(axis=1)
        best = int(np.argmin(2 * clashes + covers))
        taken = np.vstack([taken, [*places[best, 0], *half]])
        colour = "#d6246e" if name in aimed_at else "black"
        line = {"arrowstyle": "-", "linewidth": 0.4, "color": colour, "shrinkA": 0, "shrinkB": 0}
        label = axes.annotate(name, nodes[end], offsets[best], textcoords="offset points", arrowprops=line)
        label.set(fontsize=NAME_POINTS, color=colour, ha="center", va="center", parse_math=False, in_layout=False)
