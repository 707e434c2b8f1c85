"""A scenario as 3D Slicer markups, by version 1.0.3 of its schema. Each function gives texts by file name."""

import json
import re
from typing import Any

import numpy as np

from cathgym.scenarios.scenario import Scenario

SCHEMA = (
    "https://raw.githubusercontent.com/slicer/slicer/master/Modules/Loadable/Markups/Resources/Schema/"
    "markups-schema-v1.0.3.json#"
)
GREY, PINK, BLUE, AMBER = (0.54, 0.58, 0.63), (0.84, 0.14, 0.43), (0.04, 0.43, 0.74), (0.73, 0.48, 0.0)
MAX_NAME = 80  # letters of a file's name


def scenario_markups(scenario: Scenario) -> dict[str, str]:
    """A curve for each branch, in a folder that `scenario import` reads again; the entry; and the targets."""
    tree = scenario.tree
    files: dict[str, str] = {}
    for name, span in tree.spans.items():
        radius = {"name": "Radius", "units": "mm", "controlPointValues": tree.nodes_mm[span, 3].round(3).tolist()}
        curve = _markup(scenario, "Curve", name, tree.nodes_mm[span], GREY) | {"measurements": [radius]}
        stem = re.sub(r"[^\w ()#-]", "_", name)[:MAX_NAME] or "_"
        while f"branches/{stem}.mrk.json".lower() in map(str.lower, files):  # some disks ignore case
            stem += "_"
        files[f"branches/{stem}.mrk.json"] = _document(curve)
    stretches = [
        _markup(scenario, "Curve", f"target in {target.branch}", tree.nodes_mm[scenario.target_nodes(target)], PINK)
        for target in scenario.targets
    ]
    entry = _markup(scenario, "Fiducial", "entry", tree.nodes_mm[:1], BLUE)
    return files | {"targets.mrk.json": _document(*stretches), "entry.mrk.json": _document(entry)}


def trajectory_markups(scenario: Scenario, tips_mm: np.ndarray, device_mm: np.ndarray) -> dict[str, str]:
    """The tip's path, with a point for each step, and the devices where they ended."""
    return {
        "trajectory.mrk.json": _document(_markup(scenario, "Curve", "trajectory", tips_mm, BLUE)),
        "devices.mrk.json": _document(_markup(scenario, "Curve", "devices", device_mm, AMBER)),
    }


def _markup(scenario: Scenario, kind: str, name: str, rows: np.ndarray, colour: tuple[float, ...]) -> dict[str, Any]:
    return {
        "type": kind,
        "name": name,
        "coordinateSystem": "LPS",
        "coordinateUnits": "mm",
        "locked": True,
        "controlPoints": [
            {"id": str(number + 1), "label": f"{name}-{number}", "position": point, "positionStatus": "defined"}
            for number, point in enumerate(scenario.in_source(rows).round(3).tolist())
        ],
        "display": {"color": colour, "selectedColor": colour, "pointLabelsVisibility": kind == "Fiducial"},
    }


def _document(*markups: dict[str, Any]) -> str:
    return json.dumps({"@schema": SCHEMA, "markups": markups}, indent=1)
