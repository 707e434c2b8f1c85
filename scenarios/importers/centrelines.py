"""Readers of other programs' centrelines. Each gives loose curves, as branches with no parent."""

import io
import json
import re
from pathlib import Path

import numpy as np
from natsort import natsorted

from cathgym.errors import UserError
from cathgym.scenarios.tree import Branch
from cathgym.storage.settings import read_text

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp")
RADIUS_ARRAYS = ("maximuminscribedsphereradius", "radius")


def read_curves(path: Path, scale: float = 1.0, mm_per_px: float | None = None) -> list[Branch]:
    """A file, or a folder of 3D Slicer curves. `scale` turns the file's unit into mm."""
    if not path.exists():
        raise UserError(f"{path} does not exist")
    suffix = path.suffix.lower()
    if path.is_dir():
        files = natsorted(p for p in path.iterdir() if p.name.lower().endswith(".mrk.json") and p.name[0] != ".")
        curves = [curve for file in files for curve in _read_slicer(file)]
    elif suffix in IMAGE_SUFFIXES:
        from cathgym.scenarios.importers.silhouette import read_silhouette

        curves = read_silhouette(path, mm_per_px)
    elif reader := {".json": _read_slicer, ".vtp": _read_vtp, ".swc": _read_swc}.get(suffix):
        curves = reader(path)
    else:
        raise UserError(f"{path} is not a .mrk.json, .vtp or .swc file, an image, or a folder of .mrk.json files")
    curves = [(name, rows) for name, rows in curves if len(rows) > 1 and np.ptp(rows[:, :3], axis=0).any()]
    if not curves:
        raise UserError(f"{path} holds no centreline curves")
    return [Branch(name, rows * scale) for name, rows in curves]


def _read_slicer(path: Path) -> list[tuple[str, np.ndarray]]:
    curves, text = [], read_text(path)
    # "Centerline curve - LCCA" was named by its author; "Centerline curve (2)" was not.
    name = re.sub(r"(?i)^centerline curve[ _-]*", "", re.sub(r"(?i)(\.mrk)?\.json$", "", path.name))
    name = re.sub(r"^\(?(\d*)\)?$", r"curve \1", name).strip()
    try:
        for markup in json.loads(text)["markups"]:
            if markup.get("type", "Curve") != "Curve":
                continue
            points = np.array([point["position"] for point in markup["controlPoints"]], float).reshape(-1, 3)
            if markup.get("coordinateSystem") == "RAS":
                points *= (-1, -1, 1)
            measured = {m["name"].lower(): m.get("controlPointValues", []) for m in markup.get("measurements", [])}
            curves.append((name, points, np.array(measured.get("radius", []), float).ravel()))
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UserError(f"{path} is not a 3D Slicer markups file: {error!r}") from None
    if any(len(points) != len(radii) for _, points, radii in curves):
        raise UserError(f"{path} has no radii: export its curve with a measurement named Radius")
    return [(name, np.column_stack([points, radii])) for name, points, radii in curves]


def _read_vtp(path: Path) -> list[tuple[str, np.ndarray]]:
    try:
        from vtkmodules.util.numpy_support import vtk_to_numpy
        from vtkmodules.vtkCommonCore import vtkObject
        from vtkmodules.vtkIOXML import vtkXMLPolyDataReader
    except ImportError:
        raise UserError("reading .vtp needs an extra: run pip install '.[vtp]' in the clone") from None
    vtkObject.GlobalWarningDisplayOff()
    reader = vtkXMLPolyDataReader()
    reader.SetFileName(str(path))
    reader.Update()
    lines, arrays = reader.GetOutput().GetLines(), reader.GetOutput().GetPointData()
    if not lines.GetNumberOfCells():
        return []
    named = {arrays.GetArrayName(i).lower(): arrays.GetArray(i) for i in range(arrays.GetNumberOfArrays())}
    radii = next((named[name] for name in RADIUS_ARRAYS if name in named), None)
    if radii is None:
        raise UserError(f"{path} has no radii: it needs a point array named MaximumInscribedSphereRadius or Radius")
    rows = np.column_stack([vtk_to_numpy(reader.GetOutput().GetPoints().GetData()), vtk_to_numpy(radii)]).astype(float)
    cells = np.split(vtk_to_numpy(lines.GetConnectivityArray()), vtk_to_numpy(lines.GetOffsetsArray())[1:-1])
    return [(f"curve {i}", rows[cell]) for i, cell in enumerate(cells)]


def _read_swc(path: Path) -> list[tuple[str, np.ndarray]]:
    text = read_text(path)
    try:
        table = np.loadtxt(io.StringIO(text + "\n0 0 0 0 0 0 0"), usecols=range(7), ndmin=2)[:-1]
    except ValueError as error:
        raise UserError(f"{path} is not SWC (id, type, x, y, z, radius, parent, split by spaces): {error}") from None
    if not np.isfinite(table).all():
        raise UserError(f"{path} holds a value that is not a finite number")
    if len(table) and table[:, 5].min() <= 0:
        raise UserError(f"{path} has no radius for point {table[table[:, 5].argmin(), 0]:.0f}")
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
        curves.append((f"curve {table[leaf, 0]:.0f}", table[rows[::-1], 2:6]))
    return curves
