"""Readers of other programs' centrelines: 3D Slicer, VMTK, SimVascular, SWC and stEVE."""

import io
import json
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from natsort import natsorted

from cathgym.errors import UserError
from cathgym.scenarios.importers.anatomy import RAS_TO_LPS, Anatomy, counted, is_unnamed
from cathgym.scenarios.importers.polydata import PolyData
from cathgym.scenarios.tree import Branch
from cathgym.storage.settings import read_text

RADIUS_ARRAYS = ("maximuminscribedsphereradius", "radius")
SLICER_FRAME = "LPS, as 3D Slicer saves it (it shows RAS)"
SLICER_UNITS_MM = {"mm": 1.0, "um": 0.001}
MALFORMED = (ValueError, KeyError, TypeError, AttributeError, IndexError)
Curves = list[tuple[str, np.ndarray]]  # names, and rows of x, y, z and radius


def read_curves(path: Path, scale: float = 1.0) -> Anatomy:
    """An SWC or JSON file, or a folder of 3D Slicer curves. `scale` turns the file's unit into mm."""
    if path.suffix.lower() == ".swc" and not path.is_dir():
        return _read_swc(path, scale)
    files = [path]
    if path.is_dir():
        files = natsorted(p for p in path.iterdir() if p.name.lower().endswith(".mrk.json") and p.name[0] != ".")
    curves = []
    for file in files:
        text = read_text(file)
        try:
            document = json.loads(text)
            if file == path and "branches" in document:
                return _steve_anatomy(path, document, scale)
            curves += _slicer_curves(file, document)
        except UserError:
            raise
        except MALFORMED as error:
            raise UserError(f"{file} is not a 3D Slicer markups file or a stEVE vessel tree: {error!r}") from None
    return anatomy_of(path, curves, scale, frame=SLICER_FRAME, is_traced=True)


def polydata_curves(path: Path, data: PolyData, scale: float) -> Anatomy:
    """VMTK writes a line for each outlet, and SimVascular a cell for each step. Both become chains between forks."""
    radii = next((data.arrays[name] for name in RADIUS_ARRAYS if name in data.arrays), None)
    if radii is None or radii.ndim != 1:
        raise UserError(f"{path} has no radii: it needs a point array named MaximumInscribedSphereRadius or Radius")
    rows = np.column_stack([data.points, radii])
    is_simvascular = "centerlineid" in data.arrays  # its first point is the inlet
    stated = {"inflow_mm": rows[0, :3] * scale, "is_usually_cm": True} if is_simvascular else {}
    edges = data.edges
    if len(np.unique(edges)) == edges.size:  # each step has its own copies of its points
        _, first, same = np.unique(data.points, axis=0, return_index=True, return_inverse=True)
        edges = first[same.ravel()][edges]
    return anatomy_of(path, [("", rows[chain]) for chain in _chains(edges)], scale, is_traced=True, **stated)


def anatomy_of(path: Path, curves: Curves, scale: float, **stated: Any) -> Anatomy:
    """Leaves out curves of no length, and fills in the radii that a tracing program left at zero."""
    curves = [(name, rows) for name, rows in curves if len(rows) > 1 and np.ptp(rows[:, :3], axis=0).any()]
    if not curves:
        raise UserError(f"{path} holds no centreline curves")
    branches, filled, bare = [], 0, 0
    for name, rows in curves:
        if not np.isfinite(rows[:, :3]).all():
            raise UserError(f"{path} holds a point that is not a finite number")
        known = np.flatnonzero((rows[:, 3] > 0) & np.isfinite(rows[:, 3]))
        if len(known):
            radii = np.interp(np.arange(len(rows)), known, rows[known, 3])
            branches.append(Branch(name, np.column_stack([rows[:, :3], radii]) * scale))
            filled += len(rows) - len(known)
        else:
            bare += 1
    if not branches:
        raise UserError(f"{path} has no radius above zero")
    notes = [f"Guessed: the radius at {counted(filled, 'point')} that had none, from those beside."] * bool(filled)
    notes += [f"Cut: {counted(bare, 'curve')} with no radius above zero."] * bool(bare)
    return Anatomy(branches, notes=notes, **stated)


def _chains(edges: np.ndarray) -> list[list[int]]:
    """Steps between points, joined into runs from one end or fork to the next."""
    neighbours: dict[int, set[int]] = defaultdict(set)
    for a, b in edges[edges[:, 0] != edges[:, 1]].tolist():
        neighbours[a].add(b)
        neighbours[b].add(a)
    stops = {point for point, others in neighbours.items() if len(others) != 2}
    chains = []
    for start in [*sorted(stops), *sorted(neighbours)]:  # what the stops leave over is rings
        while neighbours[start]:
            chain = [start]
            while len(chain) == 1 or (chain[-1] not in stops and neighbours[chain[-1]]):
                onward = min(neighbours[chain[-1]])
                neighbours[chain[-1]].remove(onward)
                neighbours[onward].remove(chain[-1])
                chain.append(onward)
            chains.append(chain)
    return chains


def _curve_name(label: str) -> str:
    """`Centerline curve - LCCA` was named by its author; `Centerline curve (2)` was not."""
    label = re.sub(r"(?i)(\.mrk)?(\.json)?$", "", label)
    name = re.sub(r"(?i)^centerline curve[ _-]*", "", label)
    return re.sub(r"^\(?(\d*)\)?$", r"curve \1", name).strip()


def _slicer_curves(path: Path, document: Any) -> Curves:
    markups = [markup for markup in document["markups"] if markup.get("type", "Curve") == "Curve"]
    curves = []
    for number, markup in enumerate(markups):
        name = _curve_name(path.name)
        if len(markups) > 1:
            name = _curve_name(markup["name"]) if markup.get("name") else f"{name} ({number})"
        points = markup.get("controlPoints", [])
        measured = {m["name"].lower(): m.get("controlPointValues", []) for m in markup.get("measurements", [])}
        radii = np.array(next((measured[key] for key in RADIUS_ARRAYS if key in measured), []), float).ravel()
        if len(points) != len(radii):
            raise UserError(f"{path} has no radii: export its curve with a measurement named Radius")
        placed = [i for i, point in enumerate(points) if point.get("positionStatus", "defined") == "defined"]
        rows = np.array([[*points[i]["position"], radii[i]] for i in placed], float).reshape(len(placed), 4)
        if markup.get("coordinateSystem") == "RAS":
            rows[:, :3] *= RAS_TO_LPS
        unit = markup.get("coordinateUnits", "mm")  # a code, or a list that begins with one
        curves.append((name, rows * SLICER_UNITS_MM.get(unit if isinstance(unit, str) else unit[0], 1.0)))
    return curves


def _steve_anatomy(path: Path, document: Any, scale: float) -> Anatomy:
    curves = [(_curve_name(b["name"]), np.array(b["xyzr"], float).reshape(-1, 4)) for b in document["branches"]]
    entry = document.get("insertion_point")
    entry_mm = None if entry is None else np.array(entry, float).reshape(3) * scale
    targets = [_curve_name(name) for name in document.get("target_branches", [])]
    return anatomy_of(path, curves, scale, entry_mm=entry_mm, targets=tuple(t for t in targets if not is_unnamed(t)))


def _read_swc(path: Path, scale: float) -> Anatomy:
    text = read_text(path)
    try:
        table = np.loadtxt(io.StringIO(text + "\n0 0 0 0 0 0 0"), usecols=range(7), ndmin=2)[:-1]
    except ValueError as error:
        raise UserError(f"{path} is not SWC (id, type, x, y, z, radius, parent, split by spaces): {error}") from None
    if not np.isfinite(table).all():
        raise UserError(f"{path} holds a value that is not a finite number")
    row_of = {point: row for row, point in enumerate(table[:, 0])}
    if unknown := [parent for parent in table[:, 6] if parent > 0 and parent not in row_of]:
        raise UserError(f"{path}: parent {unknown[0]:.0f} is not a point, so the tree is disconnected")
    parents = [row_of.get(parent, -1) for parent in table[:, 6]]
    curves, taken = [], set()
    for leaf in sorted(set(range(len(table))) - set(parents)):
        rows = [leaf]
        while rows[-1] not in taken and parents[rows[-1]] >= 0:
            taken.add(rows[-1])
            rows.append(parents[rows[-1]])
        curves.append(("", table[rows[::-1], 2:6]))
    return anatomy_of(path, curves, scale, inflow_mm=table[parents.index(-1), 2:5] * scale if -1 in parents else None)
