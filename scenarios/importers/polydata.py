"""VTK's files, which hold either centrelines or a surface. A mesh of the lumen's inside gives its surface."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from cathgym.errors import UserError

POLYDATA_SUFFIXES = (".vtp", ".vtk", ".vtu")


@dataclass(frozen=True, eq=False)
class PolyData:
    points: np.ndarray
    edges: np.ndarray  # (N, 2): the steps of all its lines
    triangles: np.ndarray  # (N, 3)
    arrays: dict[str, np.ndarray]  # a value for each point, by lower-case name


def read_polydata(path: Path) -> PolyData:
    try:
        from vtkmodules.util.numpy_support import vtk_to_numpy
        from vtkmodules.vtkCommonCore import vtkLogger, vtkObject
        from vtkmodules.vtkFiltersCore import vtkTriangleFilter
        from vtkmodules.vtkFiltersGeometry import vtkDataSetSurfaceFilter
        from vtkmodules.vtkIOLegacy import vtkDataSetReader
        from vtkmodules.vtkIOXML import vtkXMLPolyDataReader, vtkXMLUnstructuredGridReader
    except ImportError:
        raise UserError(f"reading {path.suffix} needs an extra: run pip install '.[vtp]' in the clone") from None
    vtkObject.GlobalWarningDisplayOff()
    vtkLogger.SetStderrVerbosity(vtkLogger.VERBOSITY_OFF)
    readers = {".vtp": vtkXMLPolyDataReader, ".vtu": vtkXMLUnstructuredGridReader, ".vtk": vtkDataSetReader}
    reader: Any = readers[path.suffix.lower()]()
    reader.SetFileName(str(path))
    if isinstance(reader, vtkDataSetReader):
        reader.ReadAllScalarsOn()
    reader.Update()
    held = reader.GetOutput()
    if held and held.IsA("vtkImageData"):
        raise UserError(f"{path} is a volume: save it as NIfTI, NRRD or MetaImage")
    skin = vtkDataSetSurfaceFilter()  # polydata passes through it unchanged
    skin.SetInputData(held)
    splitter = vtkTriangleFilter()  # it also splits lines into their steps
    splitter.SetInputConnection(skin.GetOutputPort())
    splitter.Update()
    data = splitter.GetOutput()
    if not data.GetNumberOfPoints():
        raise UserError(f"{path} holds no centreline curves and no surface: it is empty, cut short or not VTK polydata")
    points = vtk_to_numpy(data.GetPoints().GetData()).astype(float)
    edges, triangles = (
        vtk_to_numpy(cells.GetConnectivityArray()).astype(int).reshape(-1, corners)
        for cells, corners in ((data.GetLines(), 2), (data.GetPolys(), 3))
    )
    if any(((cells < 0) | (cells >= len(points))).any() for cells in (edges, triangles)):
        raise UserError(f"{path} is damaged: a cell names a point that it does not hold")
    found = (data.GetPointData().GetArray(i) for i in range(data.GetPointData().GetNumberOfArrays()))
    arrays = {
        array.GetName().lower(): vtk_to_numpy(array).astype(float) for array in found if array and array.GetName()
    }
    return PolyData(points, edges, triangles, arrays)
