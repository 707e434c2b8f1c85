"""A picture of a scenario."""

from pathlib import Path

import numpy as np
from matplotlib.collections import EllipseCollection
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from cathgym.scenarios.scenario import Scenario
from cathgym.scenarios.tree import arc_lengths, rows_at
from cathgym.storage.claims import check_output
from cathgym.storage.output import write_figure

PLOT = "scenario plot"  # the kind that its file is marked as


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
    start = int(np.searchsorted(tree.along_mm[tree.branch_of == 0], scenario.guidewire.start_mm))
    figure = Figure(figsize=(7 if scenario.is_flat else 11, 8), layout="constrained")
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
            if across == 0:
                axes.annotate(
                    target.branch,
                    line[len(line) // 2],
                    (5, 0),
                    textcoords="offset points",
                    fontsize=8,
                    parse_math=False,
                )
        axes.plot(*nodes[: start + 1, [across, 1]].T, color="#b97a00", linewidth=2, label="guidewire at reset")
        axes.plot(*nodes[0, [across, 1]], "o", color="#0a6ebd", label="entry")
        if across == 0:
            left, top, right, bottom = scenario.box_mm
            axes.add_patch(
                Rectangle((left, top), right - left, bottom - top, fill=False, linestyle="--", label="in view")
            )
            figure.legend(loc="outside lower center", ncols=4, frameon=False)
        axes.set_aspect("equal", "datalim")
        axes.set(xlabel="depth (mm)" if across else "x (mm)", ylabel="y (mm)")
        axes.invert_yaxis()
    write_figure(path, figure, PLOT, dpi=110)
